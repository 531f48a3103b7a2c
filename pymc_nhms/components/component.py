"""What families and transitions have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_nhms.data.formulas import Design, Formula
from pymc_nhms.data.tables import Table
from pymc_nhms.parameters.blocks import Block, Reported


@dataclass
class Context:
    """What a component needs to lay out its blocks: ``rows`` are those where it has its inputs.

    A model that ``is_single`` scores one row. It can only be evaluated, and takes no units from it.
    """

    regimes: int
    table: Table
    rows: np.ndarray
    is_single: bool = False
    _designs: dict[tuple, Design] = field(default_factory=dict)

    def design(self, formula: Formula) -> Design:
        """Fit a right-hand side to the rows, once however many parameters use it."""
        key = formula.term_names, formula.is_zero
        if key not in self._designs:
            self._designs[key] = Design(formula, self.table, self.rows, self.is_single)
        return self._designs[key]


class Component:
    """A declaration that turns predictors into log weights, by a PyTensor graph.

    ``arguments`` are the constructor's, as plain values that JSON can hold, the first of them
    positional: they are what is printed and saved. ``formulas`` holds every right-hand side in use.
    """

    arguments: dict[str, Any]
    formulas: dict[str, Formula]
    #: Whether :meth:`graph` needs the numbers of rows and columns when it is built.
    static_shapes = False
    #: Lines printed above the fitted equations, where those alone would not show the model's form.
    form: Sequence[str] = ()
    #: Set on loading a file from before format 3, which counted coefficients that no row uses.
    keeps_unused = False

    @property
    def inputs(self) -> frozenset[tuple[str, int]]:
        """The (column, lag) pairs that the formulas read."""
        return frozenset().union(*(formula.inputs for formula in self.formulas.values()))

    @property
    def graph_key(self) -> tuple:
        """Equal for built-in components with the same graph. It spares them building it."""
        return (type(self),)

    def blocks(self, context: Context) -> list[Block]:
        """Return the blocks whose predictors :meth:`graph` takes, in order."""
        raise NotImplementedError

    def graph(self, predictors: Sequence[TensorVariable], *data: TensorVariable) -> TensorVariable:
        """Return log weights from predictors (rows, width, steps or 1)."""
        raise NotImplementedError

    def derived(
        self, blocks: Sequence[Block], coefs: Sequence[np.ndarray]
    ) -> Mapping[str, Reported]:
        """Return further variables to report, from coefficients (..., rows, width, terms)."""
        return {}

    def derived_coords(self, blocks: Sequence[Block]) -> Mapping[str, Sequence]:
        """Return the labels of dimensions that only :meth:`derived` variables have."""
        return {}

    @property
    def capped(self) -> int | None:
        """The place of a constant block with a logit link whose range the others narrow, if any."""
        return None

    def cap(self, linked: Sequence[TensorVariable]) -> TensorVariable:
        """Return the upper limit of the :attr:`capped` parameter, from the blocks' coefficients."""
        raise NotImplementedError

    def fault(self, coefs: Sequence[np.ndarray]) -> str:
        """Say why the blocks' coefficients (..., rows, width, terms) cannot go together, if so."""
        return ""

    def caution(self, coefs: Sequence[np.ndarray], rows: int) -> str:
        """Say what is in doubt about estimates from so many ``rows``, if anything is."""
        return ""

    def __repr__(self) -> str:
        (_, first), *others = self.arguments.items()
        shown = [f"{key}={value!r}" for key, value in others if value not in (None, [])]
        return f"{type(self).__name__}({', '.join([repr(first), *shown])})"


@dataclass(frozen=True, eq=False)
class Part[C: Component]:
    """A component with its blocks, in one model."""

    component: C
    blocks: tuple[Block, ...]
