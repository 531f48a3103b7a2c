"""The random variable beneath the three distributions, and its hooks into PyMC."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.distributions.shape_utils import _change_dist_size
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType

from pymc_nhms.distributions.draws import draw, length
from pymc_nhms.distributions.one_step_terms import one_step_terms
from pymc_nhms.distributions.process import Inputs, Process

NO_BATCHES = "a switching distribution is one series; stack several, and label them with sequence="


class SwitchingRV(SymbolicRandomVariable):
    """A series of shape (T, *event) from a ``Process``, with the regime summed out.

    The variable of a formula model has no process.
    """

    def __init__(self, *args: Any, process: Process, title: str, **kwargs: Any) -> None:
        self.process = process
        self._print_name = (title, f"\\operatorname{{{title}}}")
        super().__init__(*args, name=title, **kwargs)

    def dist_params(self, node: Apply) -> tuple[Variable, ...]:
        """Return what users passed, which PyMC prints, without the layout of the series."""
        inputs = self.process.unpack(node.inputs)
        return *inputs.covariates, *inputs.parameters


def _signature(variables: Sequence[Variable], prefix: str) -> str:
    return ",".join(
        "[rng]"
        if isinstance(variable.type, RandomType)
        else f"({','.join(f'{prefix}{i}_{axis}' for axis in range(variable.ndim))})"
        for i, variable in enumerate(variables)
    )


def new_rngs(count: int) -> list[Variable]:
    """Return random generators that nothing else uses."""
    return [pt.random.shared_rng(seed=None) for _ in range(count)]


def switching_variable(
    process: Process, inputs: Inputs, title: str, dtype: str | None
) -> TensorVariable:
    """Return the random variable, with generators of its own in place of ``inputs.rngs``."""
    own = sum(isinstance(variable.type, RandomType) for variable in process.graph.inputs)
    outer = replace(inputs, rngs=new_rngs(own + 1)).flat()
    inner = [variable.type() for variable in outer]
    rngs, values, _ = draw(process, process.unpack(inner))
    outputs = [*rngs, values.astype(dtype or values.dtype)]
    signature = f"{_signature(inner, 'i')}->{_signature(outputs, 'o')}"
    op = SwitchingRV(inner, outputs, process=process, title=title, extended_signature=signature)
    return op(*outer)


@_logprob.register(SwitchingRV)
def _switching_logprob(op: SwitchingRV, values: list, *flat: Variable, **_: Any) -> TensorVariable:
    return one_step_terms(op.process, op.process.unpack(flat), *values)


@_support_point.register(SwitchingRV)
def _switching_support_point(op: SwitchingRV, rv: TensorVariable, *flat: Variable) -> Variable:
    inputs = op.process.unpack(flat)
    arguments = [inputs.presample[0, ::-1], *(covariate[0] for covariate in inputs.covariates)]
    step = op.process.step(inputs, arguments)
    point = support_point(step.emission)
    shape = length(op.process, inputs, step), *op.process.event_shape
    return pt.broadcast_to(point[:, 0] if op.process.timed_emission else point[0], shape)


@_change_dist_size.register(SwitchingRV)
def _resize_switching(
    op: SwitchingRV, rv: TensorVariable, new_size: tuple, expand: bool
) -> Variable:
    if len(new_size):
        raise ValueError(NO_BATCHES)
    inputs = op.process.unpack(rv.owner.inputs)
    return op(*replace(inputs, rngs=new_rngs(len(inputs.rngs))).flat())
