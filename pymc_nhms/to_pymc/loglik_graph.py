"""The one-step terms of the log-likelihood as one graph, composed as ``segment.py`` composes them.

The data are shared variables of unknown length, so a graph is compiled once for all data sets.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.shape import Shape

from pymc_nhms.chain.state_space import row_of
from pymc_nhms.components.compilation import interpreted, without_checks
from pymc_nhms.components.component import Part
from pymc_nhms.kernels.first_state import GIVEN
from pymc_nhms.likelihood.holes import across_graph
from pymc_nhms.likelihood.presample import conditioned_chains, presample_parts
from pymc_nhms.ops import chain_loglik, start_laws
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.priors.pieces import data
from pymc_nhms.specification.problem import Problem
from pymc_nhms.specification.random_effects import Effects


def observations(problem: Problem) -> np.ndarray:
    """Return the responses (T, responses), NaN where they are not scored."""
    return np.vstack([np.where(seen, y, np.nan)[0] for y, seen in problem.responses]).T


def one_step_terms(
    problem: Problem, effects: Effects, coefs: Mapping[str, TensorVariable]
) -> TensorVariable:
    """Return log p(step | earlier steps) (T,), from the flat coefficients of blocks by name.

    Blocks that ``coefs`` lacks are fixed. The problem's responses and designs may be graphs.
    """
    spec = problem.spec

    def predictor(block: Block) -> TensorVariable:
        return _predictor(problem, effects, block, coefs)

    densities = []
    for part, (y, observed) in zip(spec.emissions, problem.responses, strict=True):
        if part.component.is_recursive:
            densities.append(_recursive_density(problem, effects, part, coefs))
            continue
        family, predictors = problem.suited[part].component, [*map(predictor, part.blocks)]
        density = without_checks(family.graph(predictors, data(y, 2), data(observed, 2)))
        is_known = isinstance(y, np.ndarray)
        densities.append(with_data_computed(density, predictors) if is_known else density)
    rows = [spec.rows(part.component) for part in spec.emissions]
    if problem.evidence is not None:
        densities, rows = [*densities, data(problem.evidence, 1)], [*rows, spec.regimes]
    emission = pt.add(
        *(_to_states(d, n, spec.states) for d, n in zip(densities, rows, strict=True))
    )

    moves = spec.transition
    predictors = [predictor(block) for block in moves.blocks]
    logits = without_checks(
        moves.component.graph(predictors, *(data(x, 2) for x in problem.move_data))
    )
    logits = logits if problem.skipped is None else across_graph(logits, problem.skipped)
    logits = _to_states(logits, spec.rows(moves.component), spec.states)
    logits = pt.specify_shape(logits, (spec.states, spec.regimes, None))
    if problem.skipped is None and all(p.type.shape[2] == 1 for p in predictors):
        logits = logits[:, :, 0]

    starts = problem.steps.starts.astype(np.int64)
    # A constant 0 becomes a slice, which compiles sooner than an array of indices.
    starts = data(starts, 0) if len(starts) > 1 else pt.constant(starts)
    laws = data(np.full((len(problem.rules), spec.states), -np.inf), 0)
    if spec.initial.block is not None:
        given = predictor(spec.initial.block)
        if len(spec.initial.block.index) > 1:
            given = pt.where(data(problem.law_rows > 0, 0), given[1:], given[:1])
        laws = laws[:, spec.initial.places(spec.regimes, spec.states)].set(given[0].T)
    if (problem.rules != GIVEN).any():
        laws = start_laws(logits, starts, data(problem.rules.astype(np.int64), 0), laws)
    if len(conditioned_chains(problem)[0]):
        emission = _with_presamples(problem, predictor, emission, logits, laws)
    return chain_loglik(emission, logits, laws, starts, normalise=True)


def _recursive_density(
    problem: Problem, effects: Effects, part: Part, coefs: Mapping[str, TensorVariable]
) -> TensorVariable:
    predictors = [_predictor(problem.on_every_row, effects, block, coefs) for block in part.blocks]
    by_row = part.component.graph(predictors, *(data(x, 2) for x in problem.row_data(part)))
    steps = problem.step_columns
    if isinstance(steps, slice):
        return without_checks(by_row)[:, data(np.array(steps.start)) : data(np.array(steps.stop))]
    return without_checks(by_row)[:, data(steps, 0)]


def with_data_computed(graph: TensorVariable, inputs: Sequence[TensorVariable]) -> TensorVariable:
    """Compute now the arrays that need only the data, such as log(y), rather than at every call."""
    moving, from_data = set(inputs), set[TensorVariable]()
    found: dict[TensorVariable, TensorVariable] = {}
    for node in toposort([graph], blockers=inputs):
        if moving.intersection(node.inputs):
            moving.update(node.outputs)
            found |= {v: v for v in node.inputs if v in from_data and v.ndim}
        elif any(v in from_data or isinstance(v, SharedVariable) for v in node.inputs):
            from_data.update([] if isinstance(node.op, Shape) else node.outputs)
    if not found:
        return graph
    arrays = interpreted([], list(found))()
    shared = [
        pytensor.shared(np.array(array, order="C"), shape=like.type.shape)
        for array, like in zip(arrays, found, strict=True)
    ]
    return graph_replace(graph, dict(zip(found, shared, strict=True)))


def _with_presamples(
    problem: Problem,
    predictor: Callable[[Block], TensorVariable],
    emission: TensorVariable,
    logits: TensorVariable,
    laws: TensorVariable,
) -> TensorVariable:
    """Add the log weights of :mod:`pymc_nhms.likelihood.presample` to ``emission``."""
    spec, (chains, steps) = problem.spec, conditioned_chains(problem)
    ends, memory, density = data(steps[:, -1], 0), steps.shape[1], pt.zeros(())
    for part in presample_parts(spec):
        own = [predictor(b)[..., ends + 1] if b.varies else predictor(b) for b in part.blocks]
        density += _to_states(part.component.graph(own), part.component.histories, spec.states)
    last, starts = slice(memory - 1, None, memory), data(memory * np.arange(len(chains)), 0)
    evidence = pt.zeros((spec.states, memory * ends.shape[0]))[:, last].set(density)
    logits = logits[:, :, data(steps.ravel(), 0)] if logits.ndim == 3 else logits
    terms = chain_loglik(evidence, logits, laws[data(chains, 0)], starts, normalise=True)
    return emission[:, ends].inc(density - terms[last])


def _predictor(
    problem: Problem, effects: Effects, block: Block, coefs: Mapping[str, TensorVariable]
) -> TensorVariable:
    """Return (rows, width, steps), or (rows, width, 1) for a constant."""
    rows, width, terms = block.index.shape
    matrix = problem.matrix(block)
    if block.name not in coefs:
        return data(np.array(block.fixed)) if matrix is None else data(block.fixed @ matrix, 2)
    if block.is_constant:
        result = coefs[block.name].reshape((rows, width, 1))
    else:
        result = coefs[block.name].reshape((rows * width, terms)) @ data(matrix, 1)
        result = result[:, None] if width == 1 else result.reshape((rows, width, result.shape[1]))
    for effect in effects:
        if effect.block is block:
            values = coefs[effect.values.name].reshape(effect.values.index.shape)
            result += values[:, :, data(effect.codes(problem), 0)]
    return pt.specify_shape(result, (rows, width, None))


def _to_states(weights: TensorVariable, rows: int, states: int) -> TensorVariable:
    return weights if rows == states else weights[row_of(np.arange(states), rows)]
