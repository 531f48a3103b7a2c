"""The law of the regime on a chain's first row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from pymc_nhms.distributions.starting import DefaultLaw, default_for, is_irreducible, mostly_short
from pymc_nhms.kernels.starts import GIVEN, STATIONARY
from pymc_nhms.model.blocks import REGIME, Block, SimplexBlock
from pymc_nhms.model.component import Context, Part
from pymc_nhms.model.formulas import Formula, parse_formula, spelt
from pymc_nhms.model.steps import Inputs, Needs, Steps
from pymc_nhms.model.tables import Table
from pymc_nhms.model.transitions.base import Transition, parse_right_side

_CHOICES = "'stationary', 'estimated', 'uniform', a vector, a regime's number or a formula '~ x'"


@dataclass(frozen=True, eq=False)
class Initial:
    """The rule (see :mod:`pymc_nhms.kernels.starts`) for sequences' first chains and for restarts.

    Under ``GIVEN`` the logits are the predictor of ``block``: a fixed ``law``, or a ``formula``.
    """

    description: str
    rule: int
    restart_rule: int
    law: np.ndarray | None = None
    formula: Formula | None = None
    is_default: bool = False
    #: What the default came to. A saved model brings its own, which holds whatever the rule is now.
    settled: DefaultLaw | None = None
    block: Block | None = None

    def first_inputs(self, transition: Transition) -> Inputs:
        """Return what a chain's first row must have."""
        own = frozenset() if self.formula is None else self.formula.inputs
        return own if self.rule == self.restart_rule == GIVEN else own | transition.inputs

    def rules(self, steps: Steps, table: Table) -> np.ndarray:
        """Return the rule of each chain."""
        return np.where(steps.restarts(table), self.restart_rule, self.rule)

    def fitted_to(self, regimes: int, table: Table, needs: Needs, steps: Steps) -> "Initial":
        """Settle the default, now that the chains are known, and lay out the block."""
        initial = self._for_many_starts(regimes, table, needs, steps) if self.is_default else self
        if initial.law is not None:
            with np.errstate(divide="ignore"):
                logits = Block.given("initial", np.log(initial.law)[None, :, None])
            return replace(initial, block=replace(logits, width_dim=REGIME))
        if initial.formula is None:
            return initial
        rows = steps.rows[steps.starts[initial.rules(steps, table) == GIVEN]]
        design = Context(regimes, table, rows).design(initial.formula)
        block = SimplexBlock.against(
            np.zeros(1, int), "initial", regimes, design, row_dims=(), width_dim=REGIME
        )
        # The user did not ask for these terms, so one that does not vary is no error.
        return replace(initial, block=block.holding(design.redundant & self.is_default, 0.0))

    def check_moves(self, moves: Part[Transition], coefs: Mapping[str, np.ndarray]) -> None:
        """Refuse a stationary start for a given matrix in which some regime cannot recur."""
        block = moves.blocks[0]
        if self.rule != STATIONARY or not moves.component.is_linear or moves.component.order > 1:
            return
        if not is_irreducible(coefs[block.name][..., 0] > -np.inf):
            raise ValueError(
                f"With the zeros in {block.label}, some regime cannot recur, so the chain cannot "
                "start from a stationary law. Give the model an initial=, or allowed= in Logit."
            )

    def _for_many_starts(self, regimes: int, table: Table, needs: Needs, steps: Steps) -> "Initial":
        """Fit the law of the starts, where the stationary one would bias the estimates."""
        lags, restarts = needs.feedback(needs.step_inputs), steps.restarts(table)
        everywhere = bool(lags) and mostly_short(table.lengths)
        count = len(restarts) if everywhere else restarts.sum()
        is_at_risk = bool(lags or needs.later)
        if needs.memory:
            # The chain starts on the earliest of the rows that are conditioned on.
            lags = frozenset((f.responses[0], 0) for f in needs.families if f.memory)
        numbers = {pair for pair in needs.later if isinstance(table.columns[pair[0]], np.ndarray)}
        settled = self.settled or default_for(count * is_at_risk, regimes, len(lags | numbers))
        if not settled.is_fitted:
            return replace(self, settled=settled)
        terms = spelt(lags | numbers if settled.has_covariates else lags, " + ")
        law = f"logit in {terms}" if terms else "law"
        where = "at every start" if everywhere else "after each gap, and stationary at first"
        return Initial(
            f"a fitted {law} {where} ({count} starts)",
            GIVEN if everywhere else STATIONARY,
            GIVEN,
            formula=parse_formula(terms or "~ 1"),
            settled=settled,
        )


def choose_initial(choice: Any, regimes: int, transition: Transition, can_recur: bool) -> Initial:
    """Interpret ``initial=``."""
    settled, choice = (choice, None) if isinstance(choice, DefaultLaw) else (None, choice)
    if not transition.is_hidden:
        if choice is not None:
            raise ValueError(f"{type(transition).__name__} leaves no initial law to choose.")
        return Initial("given by the data", 0, 0)
    if choice is None and not can_recur:
        description = "regime 0, since the chain is not irreducible"
        return _given(description, law=np.eye(regimes)[0])
    if choice is None or (isinstance(choice, str) and choice == "stationary"):
        if not can_recur:
            raise ValueError("initial='stationary' needs a chain in which every regime can recur.")
        return Initial(
            "stationary", STATIONARY, STATIONARY, is_default=choice is None, settled=settled
        )
    if isinstance(choice, str):
        if choice == "uniform":
            return _given(choice, law=np.full(regimes, 1 / regimes))
        if choice == "estimated":
            return _given(choice, formula=parse_formula("~ 1"))
        if "~" in choice:
            return _given(f"a logit, {choice}", formula=parse_right_side(choice, "initial="))
    elif isinstance(choice, Integral) and not isinstance(choice, bool):
        if not 0 <= int(choice) < regimes:
            raise ValueError(f"initial={choice} is no regime: they run from 0 to {regimes - 1}.")
        return Initial(f"one step after regime {choice}", int(choice), int(choice))
    elif np.ndim(choice) == 1 and np.asarray(choice).dtype.kind in "biuf":
        law = np.asarray(choice, float)
        if len(law) != regimes or (law < 0).any() or not np.isclose(law.sum(), 1, atol=1e-6):
            raise ValueError(f"initial must hold {regimes} probabilities that sum to 1.")
        return _given(str(law.tolist()), law=law)
    raise ValueError(f"initial must be {_CHOICES}, not {choice!r}.")


def _given(description: str, **source: Any) -> Initial:
    return Initial(description, GIVEN, GIVEN, **source)


def held_states(regimes: int, states: int) -> np.ndarray:
    """Return for each regime the state in which it has held for as long as the chain remembers."""
    return np.arange(regimes) * ((states - 1) // max(regimes - 1, 1))
