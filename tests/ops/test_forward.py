import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pymc_nhms.ops import forward_loglik
from pymc_nhms.ops.forward_op import Backward, Forward
from tests import enumeration

NEVER = -np.inf
HALVES = np.log([0.5, 0.5])


@pytest.fixture(scope="module")
def compiled():
    inputs = [pt.dmatrix(), pt.dtensor3(), pt.dvector()]
    starts = pt.lvector()
    total = forward_loglik(*inputs, starts).sum()
    return pytensor.function([*inputs, starts], [total, *pytensor.grad(total, inputs)])


def evaluate(compiled, y, matrix, initial):
    emission = stats.norm.logpdf(np.array(y)[:, None], [0, 100])
    return compiled(emission, np.tile(matrix, (len(y), 1, 1)), initial, [0])


def test_value_and_gradient_share_one_forward_pass(compiled):
    ops = [type(node.op) for node in compiled.maker.fgraph.apply_nodes]
    assert (ops.count(Forward), ops.count(Backward)) == (1, 1)


def test_ragged_sequences_match_enumeration(compiled):
    rng = np.random.default_rng(1)
    emission, moves, law = rng.normal(size=(8, 3)), rng.normal(size=(8, 3, 3)), rng.normal(size=3)
    value, d_emission, d_moves, d_law = compiled(emission, moves, law, [0, 4, 5])
    spans = slice(4), slice(4, 5), slice(5, 8)
    parts = [(emission[rows].T, moves[rows].transpose(1, 2, 0), law) for rows in spans]
    smoothed, pairs = zip(*(enumeration.posterior(*part) for part in parts), strict=True)
    assert_allclose(value, sum(enumeration.loglik(*part) for part in parts), rtol=1e-12)
    assert_allclose(d_emission.T, np.hstack(smoothed))
    assert_allclose(d_moves.transpose(1, 2, 0), np.dstack(pairs))
    assert_allclose(d_law, sum(part[:, 0] for part in smoothed))


@pytest.mark.parametrize(
    ("y", "matrix", "initial", "expected"),
    [
        ([0, 100], [[0, NEVER], HALVES], [0, NEVER], -5001.837877),
        ([100, 0, 0, 0], [[0, NEVER], [NEVER, 0]], HALVES, -5004.368901),
        ([0], [HALVES, HALVES], HALVES, stats.norm.logpdf(0) + np.log(0.5)),
        ([0, np.inf, 0], [HALVES, HALVES], HALVES, NEVER),
    ],
)
def test_regimes_that_scaling_would_lose(compiled, y, matrix, initial, expected):
    value, *gradients = evaluate(compiled, y, matrix, initial)
    assert_allclose(value, expected, atol=1e-6)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_one_regime_sums_the_densities(compiled):
    value = compiled([[-1.0], [-2.5]], np.zeros((2, 1, 1)), [0.0], [0])[0]
    assert_allclose(value, -3.5)


@pytest.mark.parametrize(
    ("shapes", "starts", "message"),
    [
        ([(5, 2), (4, 2, 2), 2], [0], "each step"),
        ([(5, 3), (5, 2, 2), 2], [0], "number of regimes"),
        ([(5, 4), (5, 4, 2), 4], [0], "square"),
        ([(5, 2), (5, 2, 2), 3], [0], "log_initial"),
        ([(5, 2), (5, 2, 2), 2], [1], "row 0"),
        ([(5, 2), (5, 2, 2), 2], [0, 3, 3], "rise"),
        ([(5, 2), (5, 2, 2), 2], [0, 5], "past the last"),
        ([(0, 2), (0, 2, 2), 2], [0], "past the last"),
    ],
)
def test_mismatched_shapes_are_refused(compiled, shapes, starts, message):
    with pytest.raises(ValueError, match=message):
        compiled(*map(np.zeros, shapes), starts)


@pytest.mark.parametrize("mode", ["NUMBA", "FAST_COMPILE"])
def test_batch_axes_broadcast(mode):
    rng = np.random.default_rng(2)
    emission, matrix = rng.normal(size=(3, 5, 2)), rng.normal(size=(2, 2))
    batch, moves = pt.tensor(shape=(None, None, 2)), pt.tensor(shape=(2, 2))
    totals = forward_loglik(batch, moves, HALVES).sum(axis=-1)
    function = pytensor.function([batch, moves], [totals, pt.grad(totals.sum(), moves)], mode=mode)
    values, d_moves = function(emission, matrix)
    assert_allclose(values, [enumeration.loglik(e.T, matrix, HALVES) for e in emission])
    pairs = sum(enumeration.posterior(e.T, matrix, HALVES)[1].sum(axis=2) for e in emission)
    assert_allclose(d_moves, pairs)
