"""The unconstrained space that NUTS and variational EM move in."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.components.capping import capped_block, from_share, to_share
from pymc_nhms.components.compilation import interpreted
from pymc_nhms.components.component import Part
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.priors import Prior
from pymc_nhms.priors.pieces import data, held

# In a coordinate that stretches a bounded parameter, a larger standard deviation comes from a
# mode on the boundary.
_WIDEST_STRETCHED = 1.5


class Space:
    """The coordinates of all the blocks' priors, end to end. Random effects are not among them."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.edges = np.cumsum([0, *(own.size for own in prior.blocks)]).tolist()
        self.size = self.edges[-1]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_functions"}

    def graph(self, point: TensorVariable) -> tuple[list[list[TensorVariable]], TensorVariable]:
        """Return the pieces' values, and the log density of the prior, at points (..., size)."""
        values, densities, blocks = [], [], self.prior.blocks
        for own, first, stop in zip(blocks, self.edges, self.edges[1:], strict=False):
            pieces, jacobian = own.constrain(point[..., first:stop])
            values.append(pieces)
            densities.append(jacobian)
        for place, cap in self._caps(values):
            logit, log_slope = from_share(blocks[place].write(values[place]), cap)
            values[place] = blocks[place].read(logit)
            densities.append(log_slope.sum(axis=-1))
        densities += [own.logp(v, point.ndim - 1) for own, v in zip(blocks, values, strict=True)]
        return values, pt.add(*densities)

    @cached_property
    def _capped(self) -> dict[int, Part]:
        """By their blocks' places, the parts that have the coordinates of ``capping.py``."""
        by_block = {capped_block(part): part for part in self.prior.problem.spec.parts}
        return {
            place: by_block[own.block]
            for place, own in enumerate(self.prior.blocks)
            if own.block in by_block
            and own.pieces[0].is_default
            and own.pieces[0].shape == (own.block.index.size,)
        }

    @property
    def is_normal(self) -> bool:
        """Whether the coordinates are standard normal under the prior, and linear in coefs."""
        return self.prior.is_normal and not self._capped

    def _caps(self, values: list[list[TensorVariable]]) -> list[tuple[int, TensorVariable]]:
        free = {own.block: (own, v) for own, v in zip(self.prior.blocks, values, strict=True)}

        def flat(block: Block) -> TensorVariable:
            return free[block][0].write(free[block][1]) if block in free else data(held(block))

        return [(n, p.component.cap([*map(flat, p.blocks)])) for n, p in self._capped.items()]

    def to_coefs(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients (n, ...) at ``points`` (n, size), and the log prior (n,)."""
        return self._functions[0](points)

    def pullback(
        self, points: np.ndarray, d_coefs: np.ndarray, prior_weight: float = 1.0
    ) -> np.ndarray:
        """Return the gradients (n, size) that follow from the coefficients', with the prior's."""
        return self._functions[1](points, d_coefs, prior_weight)

    @cached_property
    def _functions(self) -> tuple[Callable, Callable]:
        points, cotangent, weight = pt.dmatrix(), pt.dmatrix(), pt.dscalar()
        values, density = self.graph(points)
        coefs = self.prior.write(values)
        gradient = pt.grad(weight * density.sum(), points, known_grads={coefs: cotangent})
        return (
            interpreted([points], [coefs, density]),
            interpreted([points, cotangent, weight], gradient),
        )

    def locate(self, coefs: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the point of ``coefs``, and the directions (size, size) of ``axes`` from there."""
        blocks, given = self.prior.blocks, pt.dmatrix()
        values = self.prior.read(given)
        for place, cap in self._caps(values):
            values[place] = blocks[place].read(to_share(blocks[place].write(values[place]), cap))
        real = [own.unconstrain(v) for own, v in zip(blocks, values, strict=True)]
        point = interpreted([given], pt.concatenate(real, axis=1))(coefs[None])[0]
        point = np.nan_to_num(point, posinf=20.0, neginf=-20.0)

        free = np.concatenate([self.prior.places(own.block) for own in blocks])
        picks = (free[:, None] == np.arange(len(coefs))) * 1.0
        jacobian = self.pullback(np.tile(point, (self.size, 1)), picks, 0.0)
        directions = np.linalg.solve(jacobian, axes[:, free].T).T
        pieces = [piece for own in blocks for piece in own.pieces]
        capped = [blocks[place].pieces[0] for place in self._capped]
        widest = np.repeat(
            [
                np.inf if p.transform is None and p not in capped else _WIDEST_STRETCHED
                for p in pieces
            ],
            [np.prod(piece.real_shape) for piece in pieces],
        )
        return point, directions * np.minimum(1, widest / np.linalg.norm(directions, axis=0))
