"""What users wrote for the emission and the transition, as a graph apart from their model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.pytensorf import resolve_shapes
from pymc.util import check_dist_not_registered
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FrozenFunctionGraph
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs, variable_depends_on
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from pymc_nhms.distributions.graphs import is_distribution
from pymc_nhms.distributions.probabilities import as_logits


class Labels(NamedTuple):
    """What pandas input said of the rows' times and sequences, and of the columns."""

    times: pd.Index | None = None
    sequences: pd.Index | None = None
    columns: pd.Index | None = None


class Earlier(NamedTuple):
    """What came before sequences that carry on from observed rows.

    ``filtered`` (n, K) holds the probabilities of the regime on the row before. ``sequences`` (n,)
    numbers them as in the data, and ``restarts`` marks those whose chain had broken off.
    """

    filtered: TensorVariable
    sequences: np.ndarray
    restarts: np.ndarray


@dataclass(frozen=True)
class Inputs:
    """The inputs of a switching variable. There are n sequences, T steps and K regimes."""

    steps: TensorVariable
    starts: TensorVariable  # (n,)
    presample: TensorVariable  # (n, lags, *event), oldest first
    covariates: Sequence[TensorVariable]  # each (T, ...); with a state, last its first (n, ...)
    parameters: Sequence[Variable]
    rngs: Sequence[Variable]  # the process's own, and last the one that draws regimes
    earlier: Earlier | None = None  # only in a forecast, and no input of the Op

    def flat(self) -> list[Variable]:
        """Return the inputs in the order of the Op."""
        layout = self.steps, self.starts, self.presample
        return [*layout, *self.covariates, *self.parameters, *self.rngs]


@dataclass(frozen=True)
class Step:
    """One step, as graphs of its ``arguments``: the past, each covariate's row, any state."""

    arguments: Sequence[TensorVariable]
    emission: TensorVariable  # (K, *event)
    logits: TensorVariable  # (K, K)
    initial: TensorVariable  # (K,), or (n, K) by sequence: logits, should a chain start here
    value: TensorVariable | None = None  # the observation, which only ``next_state`` reads
    next_state: TensorVariable | None = None

    @property
    def outputs(self) -> list[TensorVariable]:
        """The emission, the logits, the initial logits and any next state."""
        carried = [] if self.next_state is None else [self.next_state]
        return [self.emission, self.logits, self.initial, *carried]

    @property
    def placeholders(self) -> list[TensorVariable]:
        """The arguments and, with a state, the value."""
        return [*self.arguments, *([] if self.value is None else [self.value])]

    @property
    def reads_past(self) -> bool:
        """Whether any of the outputs depends on earlier values."""
        return self.arguments[0] in graph_inputs(self.outputs)


@dataclass(frozen=True)
class Process:
    """A switching process without its inputs.

    ``graph`` maps (a step's placeholders, parameters, generators) to its outputs. A ``timed``
    emission or transition has time as a further, first, axis, and reads neither the past nor
    covariates.
    """

    graph: FrozenFunctionGraph
    regimes: int
    event_shape: tuple[int, ...]
    n_covariates: int
    timed_emission: bool
    timed_transition: bool
    initial_rule: int  # a rule of kernels.starts
    restart_rule: int  # the same, after a gap
    has_restart_law: bool  # the initial logits are (2, K): at first, and after a gap
    may_restart: bool
    is_panel: bool
    has_missing_inputs: bool  # when it was built, in the presample or the covariates
    has_matrix: bool  # the graph gives probabilities in place of the logits
    has_state: bool = False  # it counts as the last covariate
    labels: Labels = field(default=Labels(), compare=False)

    def unpack(self, flat: Sequence[Variable]) -> Inputs:
        """Group the inputs of the Op."""
        covariates, rest = flat[3 : 3 + self.n_covariates], flat[3 + self.n_covariates :]
        rngs = [variable for variable in rest if isinstance(variable.type, RandomType)]
        return Inputs(flat[0], flat[1], flat[2], covariates, rest[: -len(rngs)], rngs)

    def step(
        self,
        inputs: Inputs,
        arguments: Sequence[TensorVariable] | None = None,
        value: TensorVariable | None = None,
    ) -> Step:
        """Return one step, by default as a function of new variables."""
        if arguments is None:
            arguments = [variable.type() for variable in self.graph.inputs[: 1 + self.n_covariates]]
        values = []
        if self.has_state:
            kind = self.graph.inputs[len(arguments)].type
            values = [kind() if value is None else kind.filter_variable(value.astype(kind.dtype))]
        outer = [*arguments, *values, *inputs.parameters, *inputs.rngs[:-1]]
        emission, moves, initial, *next_state = self.graph.bind(outer)
        logits = as_logits(moves, "transition") if self.has_matrix else moves
        return Step(arguments, emission, logits, initial, *values, *next_state)

    def kernel_logits(self, logits: TensorVariable) -> TensorVariable:
        """Return logits as (K, K) or (K, K, T), with a static K for the kernel to unroll."""
        if self.timed_transition:
            logits = pt.moveaxis(logits, 0, -1)
        return pt.specify_shape(logits, (self.regimes, self.regimes, None)[: logits.ndim])


def check_emission(emission: object) -> None:
    """Raise a ValueError unless ``emission`` is a distribution outside any model."""
    if not is_distribution(emission):
        raise ValueError(
            "emission must be made by a PyMC distribution's .dist(), such as "
            "pm.Normal.dist(mu, sigma); wrap anything else in pm.CustomDist.dist"
        )
    check_dist_not_registered(emission)


def _with_components(emission: TensorVariable) -> set[Variable]:
    """Return the emission and the distributions inside it, as in a mixture or under censoring."""
    found = {emission}
    if isinstance(emission.owner.op, SymbolicRandomVariable):
        for operand in emission.owner.inputs:
            if is_distribution(operand) and operand.name is None:
                found |= _with_components(operand)
    return found


def closed_over(step: Step) -> list[Variable]:
    """Return what a step takes from outside: model variables, data and other random variables."""
    arguments = step.placeholders
    seen: set[Variable] = set(arguments)
    own = _with_components(step.emission)
    found: list[Variable] = []
    pending = [(output, False) for output in reversed(step.outputs)]
    while pending:
        variable, only_shape = pending.pop()
        if variable in seen or isinstance(variable, Constant):
            continue
        if isinstance(variable.type, RandomType):
            continue
        outside = variable.name is not None or (is_distribution(variable) and not only_shape)
        if variable.owner is None or (
            outside and variable not in own and not variable_depends_on(variable, arguments)
        ):
            found.append(variable)
        else:
            reads_shape = isinstance(variable.owner.op, Shape | Shape_i)
            pending += [(operand, reads_shape) for operand in reversed(variable.owner.inputs)]
            if only_shape:
                continue  # it may yet be met for its value
        seen.add(variable)
    return found


def detach(step: Step) -> tuple[FrozenFunctionGraph, list[Variable]]:
    """Cut a step from its model; return the graph of a ``Process``, and the parameters it takes."""
    outside = closed_over(step)
    stand_ins = {variable: variable.type() for variable in outside}
    # Resolved shapes no longer mention distributions that were used for their shape alone.
    outputs = resolve_shapes(clone_replace(step.outputs, stand_ins))
    roots = list(graph_inputs(outputs))
    parameters = [variable for variable in outside if stand_ins[variable] in roots]
    rngs = [root for root in roots if isinstance(root.type, RandomType)]
    inputs = [*step.placeholders, *(stand_ins[variable] for variable in parameters), *rngs]
    return FrozenFunctionGraph.from_io(inputs, outputs), parameters
