"""An observed switching variable as graphs of its model's variables, on its own data or on new."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pytensor
from pymc.pytensorf import inputvars, reseed_rngs
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import discrete_dtypes

from pymc_nhms.distributions.arguments import as_data
from pymc_nhms.distributions.chains import OverDraws
from pymc_nhms.distributions.draws import draw, per_step_inputs
from pymc_nhms.distributions.graphs import NUMPY_MODE, current_value
from pymc_nhms.distributions.process import Inputs, Process
from pymc_nhms.distributions.sampled_chain import SampledChain, draws_of
from pymc_nhms.distributions.variable import new_rngs

# Up to so many steps in all the paths, a loop in Python is sooner done than a compilation.
_STEPS_TO_COMPILE = 5_000


@dataclass(frozen=True, eq=False)
class SeriesGraph:
    """A ``process`` whose ``inputs`` read the value variables of a ``sampled`` model."""

    sampled: SampledChain
    process: Process
    inputs: Inputs
    value: TensorVariable
    observed: np.ndarray

    @classmethod
    def of(cls, sampled: SampledChain) -> Self | None:
        """Return the graph, or None if the chain is no observed switching variable."""
        model, variable = sampled.model, sampled.model[sampled.name]
        if (process := getattr(variable.owner.op, "process", None)) is None:
            return None
        value = model.rvs_to_values[variable]
        if (observed := current_value(value)) is None:
            return None
        inputs = process.unpack(model.replace_rvs_by_values(variable.owner.inputs))
        return cls(sampled, process, inputs, value, observed)

    @property
    def has_feedback(self) -> bool:
        """Whether a value feeds later steps."""
        return self.process.has_state or self.process.step(self.inputs).reads_past

    def per_step(self, inputs: Inputs) -> list[TensorVariable]:
        """Return what has a row for each step."""
        return per_step_inputs(self.process, inputs, self.process.step(inputs))

    def evaluate(self, graphs: Sequence[Variable], picks: np.ndarray) -> list[np.ndarray]:
        """Return the graphs' values under some of the draws, along a first axis."""
        variables = inputvars(graphs)
        values = [array[picks] for array in draws_of(self.sampled.draws, variables)]
        return OverDraws(graphs, variables).arrays(len(picks), *values)

    def new_data(self, data: Any) -> dict[SharedVariable, SharedVariable]:
        """Return a stand-in for each ``pm.Data`` that ``data`` names."""
        known = {variable.name: variable for variable in self.sampled.model.data_vars}
        if data is not None and not hasattr(data, "items"):
            raise ValueError(
                "data must map the names of pm.Data to their values, as {'x': x} does."
            )
        replacements = {}
        for name, values in () if data is None else data.items():
            if (old := known.get(name)) is None:
                raise ValueError(f"data names {name!r}, but the model's pm.Data are {list(known)}.")
            array = np.asarray(current_value(as_data(values, name)) if np.ndim(values) else values)
            if array.ndim != old.ndim:
                raise ValueError(f"{name!r} needs {old.ndim} dimension(s); got {array.shape}.")
            if old.dtype in discrete_dtypes and (array % 1 != 0).any():
                raise ValueError(f"{name!r} holds whole numbers in the model, so data must too.")
            replacements[old] = _like(old, array)
        return replacements

    def on(self, replacements: Mapping[Variable, Variable], steps: int) -> Inputs:
        """Return the inputs on new data, which must be all that has a value for each step."""
        model = self.sampled.model
        sizes = {
            model.dim_lengths[dim]: pytensor.shared(np.array(steps, model.dim_lengths[dim].dtype))
            for dim in [self.sampled.dim(0)]
            if isinstance(model.dim_lengths.get(dim), SharedVariable)
        }
        flat = clone_replace(self.inputs.flat(), {**sizes, **replacements})
        return self.process.unpack(flat)

    def step_data(self) -> list[Variable]:
        """Return the process's constants and ``pm.Data`` that have a value for each step."""
        roots = graph_inputs([*self.per_step(self.inputs)])
        return [root for root in roots if len(self.observed) in _data_shape(root)]

    def draw(
        self,
        inputs: Inputs,
        given: Mapping[Variable, np.ndarray],
        picks: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a path's values and regimes for each pick. ``given`` has a row for each pick."""
        rngs = new_rngs(len(inputs.rngs))
        reseed_rngs(rngs, rng.integers(2**63))
        advanced, *outputs = draw(self.process, replace(inputs, rngs=rngs))
        variables = [variable for variable in inputvars(outputs) if variable not in given]
        arrays = [array[picks] for array in draws_of(self.sampled.draws, variables)]
        steps = len(picks) * np.asarray(current_value(inputs.steps))
        mode = NUMPY_MODE if steps <= _STEPS_TO_COMPILE else None
        updates = dict(zip(rngs, advanced, strict=True))
        function = pytensor.function(
            [*variables, *given], outputs, mode, updates=updates, on_unused_input="ignore"
        )
        arrays += given.values()
        paths = [function(*(array[path] for array in arrays)) for path in range(len(picks))]
        return np.array([path[0] for path in paths]), np.array([path[1] for path in paths])


def _like(old: SharedVariable, array: np.ndarray) -> SharedVariable:
    return type(old)(type=old.type, value=array.astype(old.dtype), strict=False, name=old.name)


def _data_shape(root: Variable) -> tuple[int, ...]:
    if isinstance(root, SharedVariable):
        return np.shape(root.get_value(borrow=True))
    return np.shape(root.data) if isinstance(root, Constant) else ()
