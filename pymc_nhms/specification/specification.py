"""A model apart from any one data set: its parts, their blocks and the layout of those."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.chain.start_rules import is_irreducible
from pymc_nhms.chain.state_space import StateSpace, by_regime
from pymc_nhms.components.component import Context, Part
from pymc_nhms.data.formulas import Formula, lagged, spelt
from pymc_nhms.data.tables import Columns, Table
from pymc_nhms.data.tables.table import ELAPSED
from pymc_nhms.families import Family
from pymc_nhms.families.seen import Seen
from pymc_nhms.limits import MAX_PARAMETERS, MAX_ROWS, MAX_STATES, check_array, check_count
from pymc_nhms.parameters.blocks import Block, SimplexBlock
from pymc_nhms.parameters.layout import Layout
from pymc_nhms.specification.identification import without_unused
from pymc_nhms.specification.initial_distribution import Initial, choose_initial
from pymc_nhms.specification.known_column import (
    allowed_on_steps,
    allowed_regimes,
    check_moves,
    silent_regimes,
)
from pymc_nhms.specification.named_parameters import aligned
from pymc_nhms.specification.steps import Requirements, Steps, plan_steps
from pymc_nhms.specification.usage import is_all_used, usages
from pymc_nhms.transitions.transition import Transition, parse_right_side


@dataclass(frozen=True, eq=False)
class Specification:
    """All that stays the same when a model meets other rows."""

    state_space: StateSpace
    columns: Columns
    needs: Requirements
    emissions: tuple[Part[Family], ...]
    transition: Part[Transition]
    initial: Initial
    #: The parameter by which the regimes are numbered, if the user chose one.
    order_by: str | None = None

    @property
    def regimes(self) -> int:
        """The number of regimes, K."""
        return self.state_space.regimes

    @property
    def states(self) -> int:
        """The number of states, S."""
        return self.state_space.size

    def rows(self, component: Family | Transition) -> int:
        """Return how many kinds of state a family or the transition tells apart."""
        return self.state_space.rows(component.regimes_read)

    @property
    def parts(self) -> tuple[Part, ...]:
        """The emissions, then the transition."""
        return *self.emissions, self.transition

    @property
    def blocks(self) -> list[Block]:
        """The parts' blocks, then the initial law's."""
        blocks = [block for part in self.parts for block in part.blocks]
        return blocks if self.initial.block is None else [*blocks, self.initial.block]

    @cached_property
    def layout(self) -> Layout:
        """How the blocks make one vector."""
        return Layout(self.blocks)

    @property
    def has_feedback(self) -> bool:
        """Whether any formula reads a lagged response, or any family a state."""
        if self.needs.is_recursive:
            return True
        designs = [block.design for block in self.blocks if block.design is not None]
        return any(name in self.needs.responses for design in designs for name, _ in design.inputs)

    @property
    def possible_moves(self) -> np.ndarray:
        """Marks the moves (K, K) that are neither forbidden nor fixed at probability zero."""
        return self.transition.component.possible_moves(self.regimes, self.transition.blocks)

    @property
    def unmissable(self) -> list[int]:
        """The regimes that are never left and whose entry is seen: no unmarked row is in one."""
        exact = self.transition.component.exact
        return [regime for regime in exact if self.possible_moves[regime].sum() == 1]

    def by_regime(self, laws: np.ndarray) -> np.ndarray:
        """Sum the probabilities of the states (S, ...) into those of the regimes (K, ...)."""
        return by_regime(laws, self.regimes)

    def with_blocks(self, changed: Sequence[Block]) -> "Specification":
        """Return the model with the blocks of the same names replaced."""
        by_name = {block.name: block for block in changed}
        *emissions, transition = (
            replace(part, blocks=tuple(by_name.get(block.name, block) for block in part.blocks))
            for part in self.parts
        )
        initial = replace(self.initial, block=by_name.get("initial", self.initial.block))
        return replace(self, emissions=tuple(emissions), transition=transition, initial=initial)

    def holding(self, values: Mapping[str, Any]) -> "Specification":
        """Return the model with reported parameters fixed at ``values``; NaN leaves one free."""
        blocks = {block.label: block for block in self.blocks if not block.hidden}
        for unknown in sorted(set(values) - set(blocks)):
            raise ValueError(f"fixed= names {unknown!r}, which is not one of {list(blocks)}.")
        return self.with_blocks([_held(blocks[label], value) for label, value in values.items()])


def _held(block: Block, value: Any) -> Block:
    values = aligned(block, value)
    if isinstance(block, SimplexBlock) and block.is_constant:
        block, values = block.with_zeros(values)
    coefs, wanted = block.read(values), ~np.isnan(values).reshape(block.index.shape)
    is_simplex = isinstance(block, SimplexBlock)
    # What is certain, or cannot happen, has no slopes to estimate.
    settled = np.isinf(coefs[..., :1]) & ~wanted & (block.index >= 0)
    is_needed = np.isin(block.index, block.index[~wanted & ~settled])
    settled &= ~is_needed
    coefs, wanted = np.where(settled, 0.0, coefs), wanted | settled
    if not block.admits(coefs)[wanted].all():
        rule = (
            " Fix whole rows, each summing to 1, or single entries at 0."
            if is_simplex and block.is_constant
            else ""
        )
        raise ValueError(f"fixed= gives {block.label} a value outside its range.{rule}")
    if np.isin(block.index[~wanted], block.index[wanted & (block.index >= 0)]).any():
        raise ValueError(f"fixed= must hold a shared value of {block.label} in every regime.")
    return replace(block.holding(wanted, coefs), searched=block.searched and not wanted.all())


def specify(
    data: Any,
    *,
    regimes: int,
    emission: Family | Sequence[Family] | None,
    transition: Transition,
    initial: Any,
    sequence: str | None,
    time: str | None,
    freq: Any,
    known: str | None,
    hold_back: int | str,
    order_by: str | None,
    fixed: Mapping[str, Any],
) -> tuple[Specification, Table, Steps]:
    """Check a model's description against its table, and fit the formulas' transforms to it."""
    regimes, held = check_count("regimes", regimes), frozenset[tuple[str, int]]()
    if isinstance(hold_back, str):
        held, hold_back = parse_right_side(hold_back, "hold_back=").inputs, 0
    hold_back = check_count("hold_back", hold_back, 0)
    if is_seen := emission is None:
        if known is None or regimes < 2 or initial is not None:
            raise ValueError(
                "Give an emission, such as Normal('y ~ 1'). A chain that is seen needs known=, two "
                "regimes or more, and no initial=, since its first regime is conditioned on."
            )
        emission, initial = Seen(known, regimes), "uniform"
    families: list = list(emission) if isinstance(emission, list | tuple) else [emission]
    if not families or not all(isinstance(family, Family) for family in families):
        raise ValueError("emission must be a family, such as Normal('y ~ 1'), or a list of them.")
    if not isinstance(transition, Transition):
        raise ValueError(f"transition must be one such as Logit('~ x'), not {transition!r}.")
    # The model keeps the options that they have now, whatever the user later does to them.
    *families, transition = map(copy.copy, [*families, transition])
    if transition.exact and known is None:
        raise ValueError("exact= needs known=, the column that marks the rows of those regimes.")
    if transition.is_continuous and any(f.memory or f.is_recursive for f in families):
        raise ValueError("A family with a memory counts in steps, and cannot be used with Rates.")
    remembered = max(component.regimes_read for component in (*families, transition))
    space = transition.state_space(regimes, min(remembered, MAX_STATES))
    if max(remembered, space.size) > MAX_STATES:
        raise ValueError(
            f"{regimes} regimes remembered over {remembered} step(s) make more states than the "
            f"limit of {MAX_STATES}. Use fewer regimes or a lower order."
        )

    def build(source: Any, may_restart: bool) -> tuple[Specification, Table, Steps]:
        start = choose_initial(initial, regimes, transition, may_restart)
        start = replace(start, description="conditioned on") if is_seen else start
        first = start.first_inputs(transition)
        needs = Requirements(
            families, first, transition.inputs, hold_back, held, may_restart, is_seen=is_seen
        )
        formulas = [f for part in (*families, transition) for f in part.formulas.values()]
        formulas += [] if start.formula is None else [start.formula]
        for formula in (f for f in formulas if f.idle and not isinstance(source, Table)):
            raise ValueError(f"In {formula.text!r}, {formula.idle}.")
        columns = _columns(needs, formulas, sequence, time, known)
        if transition.is_continuous:
            columns = replace(columns, unit=transition.unit or pd.Timedelta(days=1))
        columns, table = columns.settled(source, freq, _margin(needs, transition))
        if transition.unit is not None and table.times.dtype.kind in "iuf":
            raise ValueError(f"unit= is for dates. Rates are per unit of {table.times.name!r}.")
        spec, steps = _laid_out(table, space, columns, needs, transition, start, fixed)
        return spec.holding(fixed), table, steps

    spec, table, steps = build(data, is_irreducible(transition.allowed_moves(regimes)))
    # Only the finished blocks show which moves fixed= rules out, and that changes how chains start.
    if spec.needs.may_restart and not is_irreducible(spec.possible_moves):
        spec, table, steps = build(table, False)
    if known is not None:
        check_moves(spec, table, steps, allowed_on_steps(spec, table, steps))
    return _identified(replace(spec, order_by=order_by), table, steps), table, steps


def _laid_out(
    table: Table,
    space: StateSpace,
    columns: Columns,
    needs: Requirements,
    transition: Transition,
    start: Initial,
    fixed: Mapping[str, Any],
) -> tuple[Specification, Steps]:
    families = [family.fitted_to(table) for family in needs.families]
    if columns.known is not None:
        marks = allowed_regimes(table, columns.known, space.regimes)
        allowed = transition.allowed_moves(space.regimes)
        for family in families:
            # Fixed values say what a regime emits, as that a dead bird is not seen.
            names = {
                family.prefixed(p.name) + end for p in family.parameters for end in ("", "_coef")
            }
            if not family.keeps_unused and (transition.exact or names.isdisjoint(fixed)):
                family.silent = silent_regimes(family, table, marks, allowed)
    needs = replace(needs, families=families)
    steps, regimes = checked_steps(table, needs), space.regimes
    check_array("The transitions", space.size, regimes if transition.inputs else 1, len(steps))

    context = partial(Context, regimes, table, is_single=bool(steps.scored.sum() == 1))
    emissions = [
        Part(family, tuple(family.blocks(context(steps.rows[ready]))))
        for family, ready in zip(families, steps.ready, strict=True)
    ]
    moving = steps.rows[table.has(transition.inputs)[steps.rows]]
    if not len(moving):
        raise ValueError(f"No row has the inputs of {transition}: {spelt(transition.inputs)}.")
    moves = Part(transition, tuple(transition.blocks(context(moving))))
    start = start.fitted_to(regimes, table, needs, steps)
    spec = Specification(space, columns, needs, tuple(emissions), moves, start)
    _check_names(spec.blocks)
    return spec, steps


def checked_steps(table: Table, needs: Requirements) -> Steps:
    """Plan the steps of a table, which must leave something to score."""
    for family in needs.families:
        family.check(table)
    steps = plan_steps(table, needs)
    if not steps.ready.any(axis=1).all():
        for name, column in table.columns.items():
            if not table.has_any([name]).any():
                raise ValueError(f"Column {name!r} is missing on all {len(column)} rows.")
        raise ValueError(
            f"No row has a response together with {spelt(needs.inputs) or 'the rows held back'}. "
            "Are the sequences shorter than the lags?"
        )
    if not needs.may_restart and (restarts := steps.restarts(table)).any():
        place = table.describe_row(steps.rows[steps.starts[restarts.argmax()]])
        raise ValueError(
            f"The transition lacks an input ({spelt(needs.later)}) at or just before {place}, "
            "and a chain that cannot return to every regime has no law to restart from. Fill in "
            "the value, or end the sequence there."
            + (" If no step is missing there, give freq=False." if table.inserted else "")
        )
    return steps


def _margin(needs: Requirements, transition: Transition) -> int:
    """Return how many steps at each end of a long hole must have rows."""
    restarts = needs.later or (needs.response_lags and needs.may_restart)
    # No power of one matrix takes a state, or a chain of higher order, across the rest.
    is_stepped = needs.is_recursive or (transition.order > 1 and not restarts)
    return MAX_ROWS if is_stepped else needs.depth + needs.hold_back + 1


def _columns(
    needs: Requirements,
    formulas: list[Formula],
    sequence: str | None,
    time: str | None,
    known: str | None,
) -> Columns:
    responses = needs.responses
    inputs = needs.inputs | needs.held
    for name in responses:
        if responses.count(name) > 1:
            raise ValueError(f"{name!r} is a response twice.")
        if (name, 0) in inputs:
            raise ValueError(
                f"The response {name!r} must be lagged on a right-hand side: {lagged(name, 1)}."
            )
    groups = tuple(group for formula in formulas for group in formula.groups)
    names = [*responses, *sorted({name for name, _ in inputs} - {ELAPSED}), *groups]
    names += [] if known is None else [known]
    factors = frozenset().union(*(formula.factor_columns for formula in formulas)) - {*responses}
    return Columns(tuple(dict.fromkeys(names)), sequence, time, None, known, groups, factors)


def _check_names(blocks: Sequence[Block]) -> None:
    names = [block.name for block in blocks]
    for block in blocks:
        if names.count(block.name) > 1:
            raise ValueError(f"Two parameters are called {block.name!r}. Give a family a name=.")


def _identified(spec: Specification, table: Table, steps: Steps) -> Specification:
    """Return the model without the parameters that its table does not use."""
    if steps.scored.sum() > 1 and not is_all_used(spec, steps):
        found, responses = usages(spec, table, steps), spec.needs.responses
        spec = spec.with_blocks([without_unused(usage, table, responses) for usage in found])
    if sum(block.index.size for block in spec.blocks) > MAX_PARAMETERS:
        count = sum(len(np.unique(block.index[block.index >= 0])) for block in spec.blocks)
        if count > MAX_PARAMETERS:
            raise ValueError(
                f"With {spec.regimes} regimes the model has {count:,} parameters; the limit is "
                f"{MAX_PARAMETERS:,}. Use fewer regimes or terms, or forbid moves with allowed=."
            )
    return spec
