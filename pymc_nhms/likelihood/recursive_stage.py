"""A family that carries a state. It runs over all the table's rows, of which some are steps."""

from collections.abc import Callable

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_nhms.components.compilation import compile_part
from pymc_nhms.components.component import Part
from pymc_nhms.components.numpy_functions import numpy_function
from pymc_nhms.families import RecursiveFamily
from pymc_nhms.likelihood.stage import Directions, Stage, Views
from pymc_nhms.specification.problem import Problem


class RecursiveStage:
    """Answers as a :class:`Stage` over all the steps does."""

    def __init__(self, problem: Problem, part: Part, coefs: Views, gradient: Views) -> None:
        self._family, self._data = part.component, problem.row_data(part)
        self._steps, self._rows = problem.step_columns, len(problem.table)
        density = compile_part(part, self._data)
        self._stage = Stage(
            problem.on_every_row, part.blocks, slice(None), coefs, gradient, density, self._data
        )
        self.update = self._stage.update

    @property
    def predictors(self) -> list[np.ndarray]:
        """The latest predictors on the steps, and then the states."""
        arrays = [*self._stage.predictors, self.states()]
        return [p[..., self._steps] if p.shape[2] > 1 else p for p in arrays]

    def states(self) -> np.ndarray:
        """Return the states (K, responses, rows) that enter each row, for the latest predictors."""
        y, _, feeds, begins = self._data
        arrays = [*self._stage.predictors, y, feeds.astype(float), begins.astype(float)]
        with np.errstate(all="ignore"):
            return numpy_function(self._family, _states, arrays)(*arrays)

    def value(self) -> np.ndarray:
        """Return the log densities (K, T)."""
        return np.ascontiguousarray(self._stage.value()[:, self._steps])

    def pull(self, cotangent: np.ndarray) -> None:
        """Add the gradient that follows from the ``cotangent`` of the latest value."""
        self._stage.pull(self._on_rows(cotangent))

    def push(self, along: Directions) -> tuple[np.ndarray, Callable[[np.ndarray], None]]:
        """Differentiate :meth:`value` and :meth:`pull`."""
        rates, pull = self._stage.push(along)
        return rates[..., self._steps], lambda h_value: pull(self._on_rows(h_value))

    def _on_rows(self, by_step: np.ndarray) -> np.ndarray:
        by_row = np.zeros((*by_step.shape[:-1], self._rows))
        by_row[..., self._steps] = by_step
        return by_row


def _states(family: RecursiveFamily, inputs: list) -> TensorVariable:
    *predictors, y, feeds, begins = inputs
    return family.states(predictors, y, feeds > 0, begins > 0)


def states_on_rows(problem: Problem, part: Part, coefs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the states (draws, rows, K, responses) that enter ``rows`` under each draw."""
    layout, own = problem.spec.layout, np.empty(coefs.shape[1])
    stage = RecursiveStage(problem, part, layout.split(own), layout.split(np.empty_like(own)))
    states = np.empty((len(coefs), len(rows), problem.regimes, len(part.component.responses)))
    for state, draw in zip(states, coefs, strict=True):
        own[:] = draw
        stage.update()
        state[:] = stage.states()[..., rows].transpose(2, 0, 1)
    return states
