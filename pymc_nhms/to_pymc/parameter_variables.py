"""Each reported parameter as one PyMC variable, in the user's units.

Shared and fixed entries stay in the variable. As for ``pm.ZeroSumNormal``, its transform leaves
them out, and the sampler moves in the prior's standardised coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.compile import SharedVariable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorVariable

from pymc_nhms.parameters.blocks import Block
from pymc_nhms.priors.pieces import (
    FORWARD,
    BlockPrior,
    data,
    held,
    is_plain,
    is_simplex,
    link_of,
    places,
)
from pymc_nhms.specification.random_effects import Effect


def variable_name(block: Block) -> str:
    """Return a block's name in the ``pm.Model``: its label, unless it stays on the link scale."""
    return block.label if is_plain(block) else f"{block.name}_link"


def reported(block: Block, flat: TensorVariable) -> TensorVariable:
    """Return the variable, given the block's flat coefficients."""
    if is_plain(block) and is_simplex(block):
        flat = pt.special.softmax(flat.reshape(block.index.shape[:2]), axis=-1)
    elif is_plain(block):
        flat = link_of(block).symbolic_inverse(flat)
    return flat.reshape(tuple(map(len, block.coords.values())))


def free_parameters(block: Block, variable: TensorVariable) -> TensorVariable:
    """Return the block's free parameters, on the link scale, given the variable."""
    first, flat = places(block)[0], variable.ravel()
    if not is_plain(block):
        return flat[first]
    if is_simplex(block):
        row, width = first // block.index.shape[1], block.index.shape[1]
        return pt.log(flat[first]) - pt.log(flat[row * width + block.reference[row]])  # type: ignore[attr-defined]
    return FORWARD[link_of(block).name](flat[first])


def coefficients(block: Block, variable: TensorVariable) -> TensorVariable:
    """Undo :func:`reported`. Fixed entries, which may be infinite, stay out of the gradient."""
    free, marks = free_parameters(block, variable), places(block)[1]
    if np.array_equal(marks, np.eye(len(marks))):
        return free
    # Compiling a matrix product takes seconds, and gains nothing at this size.
    return data(held(block)) + (data(marks * 1.0) * free).sum(axis=1)


def spread_effects(effect: Effect, free: TensorVariable) -> TensorVariable:
    """Return the effects (rows x width, levels), given those (free, levels) of free intercepts."""
    return pt.dot(places(effect.sd)[1] * 1.0, free)


@dataclass(frozen=True, eq=False)
class _Standardised(Transform):
    prior: BlockPrior
    name = "standardised"

    def forward(self, value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        return self.prior.unconstrain(self.prior.read(free_parameters(self.prior.block, value)))

    def backward(self, value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        flat = self.prior.write(self.prior.constrain(value)[0])
        return with_constants(reported(self.prior.block, flat), value)

    def log_jac_det(self, value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        return self.prior.constrain(value)[1]


@dataclass(frozen=True, eq=False)
class _NonCentred(Transform):
    """Its inputs are those of the effects' variable: the size, then the standard deviations."""

    effect: Effect
    name = "standardised"

    def scales(self, sd: TensorVariable) -> TensorVariable:
        return sd.ravel()[places(self.effect.sd)[0], None]

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        by_level = value.reshape((self.effect.sd.index.size, len(self.effect.values.levels)))
        return by_level[places(self.effect.sd)[0]] / self.scales(inputs[1])

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        free = value * self.scales(inputs[1])
        return reported(self.effect.values, spread_effects(self.effect, free))

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        return value.shape[1] * pt.log(self.scales(inputs[1])).sum()


def parameter_variable(prior: BlockPrior) -> TensorVariable:
    """Add a free block to the model in context. Its density is that of the prior's pieces."""
    block = prior.block
    return _variable(
        block,
        draw=lambda _: reported(block, prior.write([piece.dist() for piece in prior.pieces])),
        logp=lambda value: prior.logp(prior.read(free_parameters(block, value))),
        transform=_Standardised(prior),
    )


def effect_variable(effect: Effect, sd: TensorVariable) -> TensorVariable:
    """Add random effects to the model in context, given the variable of their ``sd``."""
    transform = _NonCentred(effect)
    shape = len(places(effect.sd)[0]), len(effect.values.levels)

    def logp(value: TensorVariable, sd: TensorVariable) -> TensorVariable:
        standard = transform.forward(value, None, sd)
        return pm.logp(pm.Normal.dist(), standard).sum() - transform.log_jac_det(standard, None, sd)

    return _variable(
        effect.values,
        sd,
        draw=lambda sd, size: transform.backward(pm.Normal.dist(shape=shape), size, sd),
        logp=logp,
        transform=transform,
    )


def signature(inputs: tuple[TensorVariable, ...], ndim: int) -> str:
    """Return the signature of a variable with ``ndim`` axes, none of which are batch axes."""

    def axes(prefix: str, count: int) -> str:
        return f"({','.join(f'{prefix}{axis}' for axis in range(count))})"

    return f"{','.join(axes(f'i{n}_', v.ndim) for n, v in enumerate(inputs))}->{axes('o', ndim)}"


def with_constants(drawn: TensorVariable, *kept: TensorVariable) -> TensorVariable:
    """Turn shared arrays into constants, but for those behind ``kept``.

    PyMC's inner graphs and transforms may bring in no shared variables of their own.
    """
    shared = [v for v in graph_inputs([drawn], kept) if isinstance(v, SharedVariable)]
    values = {variable: variable.get_value() for variable in shared}
    arrays = {v: pt.constant(a) for v, a in values.items() if isinstance(a, np.ndarray)}
    return graph_replace(drawn, arrays)


def _variable(
    block: Block, *inputs: TensorVariable, draw: Callable, logp: Callable, transform: Transform
) -> TensorVariable:
    return pm.CustomDist(
        variable_name(block),
        *inputs,
        dist=lambda *arguments: with_constants(draw(*arguments)),
        logp=logp,
        signature=signature(inputs, len(block.coords)),
        class_name="Prior",
        default_transform=transform,
        dims=tuple(block.coords),
    )
