"""The law of the regime on a chain's first row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from pymc_nhms.chain.start_rules import is_irreducible
from pymc_nhms.chain.state_space import StateSpace
from pymc_nhms.components.component import Part
from pymc_nhms.data.formulas import Design, Formula, parse_formula
from pymc_nhms.data.tables import Table
from pymc_nhms.kernels.first_state import GIVEN, STATIONARY
from pymc_nhms.parameters.blocks import REGIME, Block, SimplexBlock
from pymc_nhms.specification.default_initial import DefaultLaw, PooledLaw, Starts
from pymc_nhms.specification.steps import Inputs, Requirements, Steps
from pymc_nhms.transitions.transition import Transition, parse_right_side

_CHOICES = "'stationary', 'estimated', 'uniform', a vector, a regime's number or a formula '~ x'"


@dataclass(frozen=True, eq=False, kw_only=True)
class InitialBlock(SimplexBlock):
    """Logits of the first regime, or of the first ``order`` regimes together.

    A second row holds those of the restarts after gaps.
    """

    order: int = 1

    @classmethod
    def of(cls, design: Design, used: np.ndarray, regimes: int, order: int = 1) -> Block:
        """Return the block in which each row has the columns marked in ``used`` (rows, terms)."""
        outcomes = StateSpace.of_histories(regimes, order).size
        block = cls.against(
            np.zeros(len(used), int), "initial", outcomes, design,
            row_dims=(), width_dim=REGIME, order=order,
        )  # fmt: skip
        return block.holding(~used[:, None], 0.0)

    @property
    def coords(self) -> dict[str, Sequence]:
        *_, terms = super().coords.items()
        regimes = range(round(self.index.shape[1] ** (1 / self.order)))
        coords: dict[str, Sequence] = {"start": ["first", "restart"]} if len(self.index) > 1 else {}
        coords |= {f"{REGIME}_lag{lag}": regimes for lag in range(self.order - 1, 0, -1)}
        return coords | {REGIME: regimes} | ({} if self.is_constant else dict([terms]))

    def move_regimes(self, entries: np.ndarray, order: np.ndarray) -> np.ndarray:
        return entries[..., StateSpace(len(order), self.index.shape[1]).renumbered(order), :]


@dataclass(frozen=True, eq=False)
class Initial:
    """The rules of :mod:`pymc_nhms.kernels.first_state` for sequences' starts and for restarts.

    Under ``GIVEN`` the logits are the predictor of ``block``: a fixed ``law``, or a ``formula``.
    """

    description: str
    rule: int
    restart_rule: int
    law: np.ndarray | None = None
    formula: Formula | None = None
    #: The model's transition if no law was chosen, so that the default is still to be settled.
    default_for: Transition | None = None
    #: What the default came to. A saved model brings its own, which holds whatever the rule is now.
    settled: DefaultLaw | PooledLaw | None = None
    block: Block | None = None
    #: Whether ``GIVEN`` chains are conditioned as in :mod:`pymc_nhms.likelihood.presample`.
    reads_presample: bool = False

    @property
    def is_fitted_by_default(self) -> bool:
        """Whether the block holds parameters that the user did not ask for."""
        return self.settled is not None and self.block is not None and self.block.is_free

    def first_inputs(self, transition: Transition) -> Inputs:
        """Return what a chain's first row must have."""
        own = frozenset() if self.formula is None else self.formula.inputs
        return own if self.rule == self.restart_rule == GIVEN else own | transition.inputs

    def rules(self, is_restart: np.ndarray) -> np.ndarray:
        """Return the rule of each chain."""
        return np.where(is_restart, self.restart_rule, self.rule)

    def places(self, regimes: int, states: int) -> np.ndarray:
        """Return the state that each column of the block stands for."""
        width = regimes if self.block is None else self.block.index.shape[1]
        return StateSpace(regimes, states).held if width == regimes else np.arange(width)

    def fitted_to(self, regimes: int, table: Table, needs: Requirements, steps: Steps) -> "Initial":
        """Settle the default, now that the chains are known, and lay out the block."""
        if self.default_for is not None:
            starts = Starts(table, needs, steps, self.default_for)
            law = starts.settle(regimes) if self.settled is None else self.settled
            if isinstance(law, PooledLaw):
                return _pooled(law, starts, regimes) if law.is_fitted else stationary_default()
            return (
                _fitted(law, starts, regimes) if law.first or law.restarts else stationary_default()
            )
        if self.law is not None:
            with np.errstate(divide="ignore"):
                logits = Block.given("initial", np.log(self.law)[None, :, None])
            return replace(self, block=replace(logits, width_dim=REGIME))
        if self.formula is None:
            return self
        design = Design(self.formula, table, steps.rows[steps.starts])
        used = np.ones((1, len(design.names)), bool)
        return replace(self, block=InitialBlock.of(design, used, regimes))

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


def stationary_default() -> Initial:
    """Return the default of a model that fits no initial law."""
    return Initial("stationary", STATIONARY, STATIONARY, settled=DefaultLaw())


def _fitted(law: DefaultLaw, starts: Starts, regimes: int) -> Initial:
    design, is_restart = starts.design(law), starts.steps.restarts(starts.table)
    used = np.array([np.isin(design.names, own) for own in (law.first, law.restarts) if own])
    first = f"{_in_words(design, law.first)} at the start of {(~is_restart).sum():,} sequence(s)"
    later = f"; {_in_words(design, law.restarts)} after {is_restart.sum():,} gap(s)"
    return Initial(
        first + later * bool(is_restart.any()),
        GIVEN if law.first else STATIONARY,
        GIVEN if law.restarts else STATIONARY,
        settled=law,
        block=InitialBlock.of(design, used, regimes, law.order),
        reads_presample=starts.needs.memory > 0,
    )


def _pooled(law: PooledLaw, starts: Starts, regimes: int) -> Initial:
    design, everywhere = starts.pooled(law)
    where = "at every start" if everywhere else "after each gap, and stationary at first"
    return Initial(
        f"{_in_words(design, design.names)} {where}",
        GIVEN if everywhere else STATIONARY,
        GIVEN,
        settled=law,
        block=InitialBlock.of(design, ~design.redundant[None], regimes),
    )


def _in_words(design: Design, columns: Sequence[str]) -> str:
    terms = [term for term, name in zip(design.terms, design.names, strict=True) if name in columns]
    if len(terms) > 1:
        return f"a fitted logit in {' + '.join(dict.fromkeys(terms[1:]))}"
    return "a fitted law" if terms else "stationary"


def choose_initial(choice: Any, regimes: int, transition: Transition, can_recur: bool) -> Initial:
    """Interpret ``initial=``."""
    is_saved = isinstance(choice, DefaultLaw | PooledLaw)
    settled, choice = (choice, None) if is_saved else (None, choice)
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
        moves = transition if choice is None else None
        return Initial("stationary", STATIONARY, STATIONARY, default_for=moves, settled=settled)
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
        if transition.is_continuous:
            return _given(f"regime {choice}", law=np.eye(regimes)[int(choice)])
        return Initial(f"one step after regime {choice}", int(choice), int(choice))
    elif np.ndim(choice) == 1 and np.asarray(choice).dtype.kind in "biuf":
        law = np.asarray(choice, float)
        if len(law) != regimes or (law < 0).any() or not np.isclose(law.sum(), 1, atol=1e-6):
            raise ValueError(f"initial must hold {regimes} probabilities that sum to 1.")
        return _given(str(law.tolist()), law=law)
    raise ValueError(f"initial must be {_CHOICES}, not {choice!r}.")


def _given(description: str, **source: Any) -> Initial:
    return Initial(description, GIVEN, GIVEN, **source)
