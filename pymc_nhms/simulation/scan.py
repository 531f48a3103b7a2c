"""The compiled route for long series with feedback: one PyTensor scan along each chain."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import collect_default_updates
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.tensor import TensorVariable

from pymc_nhms.chain.state_space import row_of
from pymc_nhms.components.compilation import announcing_compilation, without_checks
from pymc_nhms.components.numpy_functions import cached_function
from pymc_nhms.data.formulas import Design
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.simulation.predictors import Predictors

# The loop over steps takes about as long for one series as for a hundred, and the scan does not.
# The choice rests on sizes, never on what is compiled already, so that a seed means one thing.
SHORTEST_CHAIN = 50_000
MOST_SERIES = 16


def is_worth_compiling(predictors: Predictors) -> bool:
    """Tell whether the chains are long and few, and feed back together with no column of labels."""
    steps, table = predictors.problem.steps, predictors.problem.table
    longest = steps.lengths.max()
    if (
        predictors.states
        or longest < SHORTEST_CHAIN
        or predictors.draws * len(steps) > MOST_SERIES * longest
    ):
        return False
    names = {name for fed in predictors.fed.values() for e in fed for name, _ in e.inputs}
    return bool(steps.ready[:, steps.shown].all()) and all(
        isinstance(table.columns[name], np.ndarray) for name in names - predictors.history.keys()
    )


def finish_chains(predictors: Predictors, states: np.ndarray, rng: np.random.Generator) -> None:
    """Draw all the steps after each chain's first, into ``states`` and the history."""
    problem, history = predictors.problem, list(predictors.history.values())
    steps, blocks = problem.steps, _blocks(predictors)
    function = cached_function(problem.spec, partial(_graph, predictors), "NUMBA", rng)
    series = [np.ascontiguousarray(values) for _, values in _series(predictors)]
    for draw in range(predictors.draws):
        own = [predictors.coefs[block.name] for block in blocks]
        coefs = [np.ascontiguousarray(c[draw % len(c)]) for c in own]
        for start, length in zip(steps.starts, steps.lengths, strict=True):
            if length == 1:
                continue
            later = slice(start + 1, start + length)
            rows = predictors.slots[later]
            before = np.maximum(rows[0] - np.arange(1, predictors.depth + 1), 0)
            past = np.stack([y[draw, before] for y in history], axis=1)
            given = [values[later] for values in series]
            with announcing_compilation():
                states[draw, later], drawn = function(
                    np.array(states[draw, start]), past, rng.random(length - 1), *given, *coefs
                )
            for y, values in zip(history, drawn.T, strict=True):
                y[draw, rows] = values


def _blocks(predictors: Predictors) -> list[Block]:
    return [block for part in predictors.problem.spec.parts for block in part.blocks]


def _series(predictors: Predictors) -> Iterator[tuple[object, np.ndarray]]:
    """Yield what is known of each step beforehand, time first, each under a key."""
    problem = predictors.problem
    table, rows = problem.table, problem.steps.rows
    for design in dict.fromkeys(block.design for block in _blocks(predictors)):
        if design is None:
            continue
        if (given := predictors.given(design)) is not None:
            yield design, given.T
        inputs = frozenset().union(*(encoder.inputs for encoder in predictors.fed[design]))
        for name, lag in sorted(inputs):
            if name not in predictors.history:
                yield (design, name, lag), table.lagged(name, lag, rows)
    if problem.spec.needs.memory:
        # The steps that only fill a chain's memory keep the table's responses.
        yield "shown", problem.steps.shown.astype(float)
        yield (
            "observed",
            np.stack([y[0, predictors.slots] for y in predictors.history.values()], axis=1),
        )


def _graph(predictors: Predictors) -> tuple[list, list]:
    """Return the scan's inputs, and its states (steps,) and responses (steps, responses)."""
    past = pt.tensor(dtype="float64", shape=(predictors.depth, len(predictors.history)))
    series = {k: pt.tensor(shape=(None, *v.shape[1:])) for k, v in _series(predictors)}
    coefs = {block.name: pt.tensor(shape=block.index.shape) for block in _blocks(predictors)}
    state, uniforms = pt.lscalar(), pt.dvector()
    row = {key: pt.tensor(shape=values.type.shape[1:]) for key, values in series.items()}
    inner = [pt.dscalar(), *row.values(), state.type(), past.type()]
    results = _step(predictors, coefs, row, inner[0], *inner[-2:])
    updates = collect_default_updates(results)

    def step(*arguments: Variable) -> list[Variable]:
        replaced = dict(zip([*inner, *updates], arguments, strict=True))
        return clone_replace([*results, *updates.values()], replaced)

    drawn, states, *_ = pytensor.scan(
        step,
        sequences=[uniforms, *series.values()],
        outputs_info=[None, state, past, *updates],
        return_updates=False,
    )
    return [state, past, uniforms, *series.values(), *coefs.values()], [states, drawn]


def _step(
    predictors: Predictors,
    coefs: dict[str, TensorVariable],
    row: dict,
    uniform: TensorVariable,
    state: TensorVariable,
    past: TensorVariable,
) -> list[TensorVariable]:
    """Return the next responses, state and past, in which row 0 is the latest."""
    spec, names = predictors.problem.spec, list(predictors.history)

    def source(design: Design, name: str, lag: int) -> TensorVariable:
        if name not in names:
            return row[design, name, lag]
        fitted = predictors.problem.table.columns[name]
        return predictors.families[name].as_column(past[lag - 1, names.index(name)], fitted)

    def predictor(block: Block) -> TensorVariable:
        design = block.design
        if design is None or design.is_constant:
            return coefs[block.name]
        terms = design.evaluate(partial(source, design), 1, predictors.fed[design]).ravel()
        terms = terms * row.get(design, 1)
        return (coefs[block.name] * terms).sum(axis=2, keepdims=True)

    logits = spec.transition.component.graph([predictor(b) for b in spec.transition.blocks])
    logits = without_checks(logits)[row_of(state, spec.rows(spec.transition.component)), :, 0]
    totals = pt.exp(logits - logits.max()).cumsum()
    state = spec.state_space.after(state, (totals[:-1] <= uniform * totals[-1]).sum())
    drawn = []
    for part in spec.emissions:
        combined = part.component.combine([predictor(block) for block in part.blocks])
        y = part.component.draw([p[row_of(state, p.shape[0])] for p in combined])
        drawn.append(without_checks(y)[:, 0].astype("float64"))
    y = pt.concatenate(drawn)
    y = pt.switch(row["shown"], y, row["observed"]) if "shown" in row else y
    return [y, state, past.type.filter_variable(pt.concatenate([y[None], past[:-1]]))]
