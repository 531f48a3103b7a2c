"""The default initial law of a formula model: which starts are fitted, and with which terms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_nhms.chain.start_rules import (
    chosen_terms,
    fits_histories,
    fitted_starts,
    mostly_short,
)
from pymc_nhms.chain.state_space import StateSpace
from pymc_nhms.data.formulas import INTERCEPT, Design, Formula, parse_formula, spelt
from pymc_nhms.data.tables import Table
from pymc_nhms.specification.steps import Inputs, Requirements, Steps
from pymc_nhms.transitions.transition import Transition


class DefaultLaw(NamedTuple):
    """The columns of the logit for the sequences' ``first`` starts, and of that for ``restarts``.

    Without any, those starts are stationary. ``order`` is how many regimes a start draws.
    """

    first: tuple[str, ...] = ()
    restarts: tuple[str, ...] = ()
    order: int = 1


class PooledLaw(NamedTuple):
    """The default in files of formats 1 and 2: one logit, in the untransformed inputs."""

    is_fitted: bool
    has_covariates: bool


def saved_law(fields: Mapping[str, Any]) -> DefaultLaw | PooledLaw:
    """Undo the ``_asdict`` of either."""
    if "is_fitted" in fields:
        return PooledLaw(bool(fields["is_fitted"]), bool(fields["has_covariates"]))
    return DefaultLaw(tuple(fields["first"]), tuple(fields["restarts"]), int(fields["order"]))


@dataclass(frozen=True, eq=False)
class Starts:
    """The starts of a table's chains, and the terms that could tell of their regimes."""

    table: Table
    needs: Requirements
    steps: Steps
    transition: Transition

    @property
    def rows(self) -> np.ndarray:
        """The first row of each chain."""
        return self.steps.rows[self.steps.starts]

    @property
    def lags(self) -> Inputs:
        """The responses that a chain's first row is conditioned on."""
        if self.needs.memory:
            # The chain starts on the earliest of them.
            return frozenset((f.responses[0], 0) for f in self.needs.families if f.memory)
        return self.needs.feedback(self.needs.step_inputs)

    def settle(self, regimes: int) -> DefaultLaw:
        """Apply the rules of :mod:`pymc_nhms.chain.start_rules`."""
        table, is_restart = self.table, self.steps.restarts(self.table)
        lengths = table.lengths[table.sequence_numbers[self.rows[~is_restart]]]
        # A gap that only hold_back= makes tells nothing of the regime after it.
        restarts = int(is_restart.sum()) if self.lags or self.needs.later else 0
        is_fitted = fitted_starts(lengths, restarts)
        if regimes == 1 or not any(is_fitted):
            return DefaultLaw()
        kinds = ~is_restart & is_fitted[0], is_restart & is_fitted[1]
        order = self.transition.order
        outcomes = StateSpace.of_histories(regimes, order).size
        if not fits_histories(max(k.sum() for k in kinds), outcomes):
            order, outcomes = 1, regimes
        design = self._whole
        names = np.array(design.names)[1:][~design.offsets[1:]]
        values = design.matrix(table, self.rows)[1:][~design.offsets[1:]]
        is_lag = np.isin(design.terms, _in_inputs(self.lags).term_names)[1:][~design.offsets[1:]]

        def columns(kind: np.ndarray) -> tuple[str, ...]:
            chosen = chosen_terms(values[:, kind], is_lag, outcomes)
            return INTERCEPT, *names[chosen].tolist()

        first, later = (columns(kind) if kind.any() else () for kind in kinds)
        return DefaultLaw(first, later, order)

    def design(self, law: DefaultLaw) -> Design:
        """Return a design that has all the columns of ``law``."""
        whole, wanted = self._whole, {*law.first, *law.restarts}
        needed = {t for t, name in zip(whole.terms, whole.names, strict=True) if name in wanted}
        # A factor's coding depends on the other terms, so either all covariates stay or none.
        for formula in parse_formula("~ 1"), _in_inputs(self.lags):
            if needed <= set(formula.term_names):
                return self._design(formula)
        return whole

    def pooled(self, law: PooledLaw) -> tuple[Design, bool]:
        """Return the design of an earlier format's law, and whether sequences start from it too."""
        needs, table = self.needs, self.table
        everywhere = bool(needs.feedback(needs.step_inputs)) and mostly_short(table.lengths)
        numbers = {pair for pair in needs.later if isinstance(table.columns[pair[0]], np.ndarray)}
        formula = _in_inputs(self.lags | numbers if law.has_covariates else self.lags)
        rows = self.rows[self.steps.restarts(table) | everywhere]
        return Design(formula, table, rows), everywhere

    @cached_property
    def _whole(self) -> Design:
        """The lags, and then the transition's own terms."""
        lags = _in_inputs(self.lags)
        terms = dict(zip(lags.term_names, lags.terms, strict=True))
        for formula in self.transition.formulas.values():
            terms |= dict(zip(formula.term_names, formula.terms, strict=True))
        return self._design(replace(lags, text=" + ".join(terms), terms=tuple(terms.values())))

    def _design(self, formula: Formula) -> Design:
        # Levels and knots come from all the steps, since the starts may lack some.
        rows = self.steps.rows
        return Design(formula, self.table, rows[self.table.has(formula.inputs)[rows]])


def _in_inputs(inputs: Inputs) -> Formula:
    return parse_formula(spelt(inputs, " + ") or "~ 1")
