"""Users' priors, matched to the parameters that they name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
from pymc.logprob.utils import ParameterValueError

from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.priors.laws import DIRICHLET, Law
from pymc_nhms.priors.pieces import Piece, is_plain, is_simplex, link_of, places

_OUTSIDE = {"log": [-1e-9], "logit": [-1e-9, 1 + 1e-9]}


@dataclass(frozen=True, eq=False)
class Override:
    """A ``law`` for the entries of a block that ``where`` marks. All have the block's shape."""

    key: str
    block: Block
    law: Law
    where: np.ndarray

    def is_symmetric(self, order: np.ndarray) -> bool:
        """Tell whether the prior stays the same when the regimes are renumbered."""
        arrays = [np.where(self.where, values, 0) for values in self.law.parameters.values()]
        return all(np.array_equal(self.block.move_regimes(a, order), a) for a in arrays)

    def selections(self) -> Iterator[np.ndarray]:
        """Yield the flat places of each random variable, in the shape that it has."""
        block = self.block
        every = np.arange(block.index.size).reshape(block.index.shape)
        first = places(block)[0]
        if self.law.name == DIRICHLET:
            possible = np.isfinite(block.fixed)
            rows = np.unique(first // block.index.shape[1])
            if possible[rows].all():
                yield every[rows, :, 0]
            else:
                yield from (every[row][possible[row]] for row in rows)
        else:
            yield first[self.where.ravel()[first]]


def match(laws: Mapping[str, Law], blocks: Sequence[Block]) -> list[Override]:
    """Return the overrides for names such as ``y_sigma``, or ``y_mu_coef[x]`` for one term."""
    free = {block.label: block for block in blocks if block.is_free and not block.hidden}
    overrides = []
    for key, law in laws.items():
        label, term = (key, None) if key in free else _split(key)
        if label not in free:
            raise ValueError(f"priors= names {key!r}, which is not one of {list(free)}.")
        block = free[label]
        where, shape = np.ones(block.index.shape, bool), tuple(map(len, block.coords.values()))
        if term is not None:
            if block.is_constant or term not in block.terms:
                known = "has no terms" if block.is_constant else f"has the terms {block.terms}"
                raise ValueError(f"priors= names {key!r}, but {label} {known}.")
            where, shape = where & (np.array(block.terms) == term), shape[:-1]
        elif not block.is_constant:
            # A term's own prior wins over that of the whole parameter.
            where &= [f"{label}[{name}]" not in laws for name in block.terms]
        override = Override(key, block, _spread(key, law, shape, block), where)
        _check(override)
        if (where & (block.index >= 0)).any():
            overrides.append(override)
    return overrides


def _split(key: object) -> tuple[str, str]:
    label, _, term = str(key).removesuffix("]").partition("[")
    return label, term


def _spread(key: str, law: Law, shape: tuple[int, ...], block: Block) -> Law:
    def spread(values: np.ndarray) -> np.ndarray:
        values = np.broadcast_to(values, shape).reshape(*block.index.shape[:2], -1)
        return np.broadcast_to(values, block.index.shape)

    try:
        return law.mapped(spread)
    except ValueError:
        dims = list(block.coords)[: len(shape)]
        raise ValueError(
            f"The prior of {key} must broadcast to the shape {shape}, over {dims}."
        ) from None


def _check(override: Override) -> None:
    key, block, law = override.key, override.block, override.law
    if not is_plain(block):
        raise ValueError(f"{key} takes only its default prior. To add to that, extend to_pymc().")
    if is_simplex(block) != (law.name == DIRICHLET):
        rule = "must" if is_simplex(block) else "holds no probabilities that sum to 1, so it cannot"
        raise ValueError(f"{key} {rule} have a Dirichlet prior.")
    first, marks = places(block)
    for values in law.parameters.values():
        at_first = values.ravel()[first]
        if (marks & (values.reshape(-1, 1) != at_first)).any():
            raise ValueError(f"A shared value of {key} must have the same prior in every regime.")
    for selection in override.selections():
        dist = law.at(selection).dist(selection.shape)
        try:
            with np.errstate(all="ignore"):
                pm.logp(dist, np.ones(selection.shape)).eval(mode=NUMPY_MODE)
                for value in _OUTSIDE.get(link_of(block).name, []):
                    logp = pm.logp(dist, np.full(selection.shape, value)).eval(mode=NUMPY_MODE)
                    if np.isfinite(logp).any():
                        raise ValueError(
                            f"The prior of {key} allows values outside its range. Use one that "
                            "does not, such as a HalfNormal, Gamma, Beta or TruncatedNormal."
                        )
        except ParameterValueError as error:
            raise ValueError(f"The prior of {key} needs {str(error).splitlines()[0]}.") from None


def pieces_of(overrides: Sequence[Override]) -> Iterator[tuple[Piece, np.ndarray]]:
    """Yield the pieces of one block's overrides, each with marks of the parameters that it sets.

    ``writing`` is left as for a block with no default piece.
    """
    selections = [(o, selection) for o in overrides for selection in o.selections()]
    for override, selection in selections:
        block, flat = override.block, selection.ravel()
        marks = places(block)[1]
        reading = marks[flat].astype(float)
        law = override.law.at(selection)
        moves = reading.T.copy()
        if law.name == DIRICHLET:
            # The one entry of each row that is not free is the reference of its logits.
            row = flat // block.index.shape[1]
            moves -= moves @ ((row[:, None] == row) & ~reading.any(axis=1))
        shift = np.zeros(len(flat))
        piece = Piece(law, selection.shape, link_of(block), reading, shift, marks @ moves)
        yield piece, reading.any(axis=0)
