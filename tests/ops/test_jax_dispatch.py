import subprocess
import sys

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy.stats import norm

from pymc_nhms.kernels.first_state import GIVEN, STATIONARY
from pymc_nhms.ops import chain_loglik, forward_loglik, start_laws
from pymc_nhms.ops.exponential_op import Exponentials
from pymc_nhms.ops.recursion_op import linear_recursion

pytest.importorskip("jax")

NEVER = -np.inf


def both_backends(build, *arrays):
    """Return the output and the gradients of a weighted sum of it, from JAX and the kernels."""
    inputs = [pt.tensor(shape=array.shape) for array in arrays]
    output = build(*inputs)
    weights = np.random.default_rng(0).uniform(0.5, 2, output.type.shape)
    gradients = pt.grad(None, inputs, known_grads={output: pt.switch(output > NEVER, weights, 0)})
    return [
        pytensor.function(inputs, [output, *gradients], mode=mode)(*arrays)
        for mode in ("JAX", "FAST_COMPILE")
    ]


@pytest.mark.parametrize(
    ("states", "regimes", "per_step", "normalise", "scale"),
    [
        (3, 3, True, True, 1),
        (2, 2, False, False, 1),
        (4, 2, True, False, 1),
        (2, 2, True, True, 800),
    ],
)
def test_forward_matches_the_kernels(states, regimes, per_step, normalise, scale):
    rng = np.random.default_rng(1)
    emission = scale * rng.normal(size=(states, 9))
    transition = scale * rng.normal(size=(states, regimes, 9)[: 2 + per_step])
    initial = rng.normal(size=(3, states))
    transition[0, 1] = initial[0, 1] = emission[1, 5] = NEVER
    ours, expected = both_backends(
        lambda *x: chain_loglik(*x, [0, 3, 4], normalise=normalise), emission, transition, initial
    )
    for a, b in zip(ours, expected, strict=True):
        assert np.isfinite(a).all()
        np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize(
    ("y", "transition", "initial", "expected"),
    [
        ([0, 100], [[1, 0], [0.5, 0.5]], [1, 0], -5001.837877),
        ([100, 0, 0, 0], np.eye(2), [0.5, 0.5], -5004.368901),
        ([0, np.inf, 0], np.full((2, 2), 0.5), [0.5, 0.5], NEVER),
    ],
)
def test_far_out_and_impossible_observations(y, transition, initial, expected):
    with np.errstate(divide="ignore"):
        arrays = norm.logpdf(np.c_[y], [0, 100]), np.log(transition), np.log(initial)
    terms, *gradients = both_backends(forward_loglik, *arrays)[0]
    np.testing.assert_allclose(np.sum(terms), expected, atol=1e-6, rtol=0)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize(
    ("shape", "scale", "forbidden"),
    [
        ((3, 3), 1, []),
        ((4, 2, 5), 1, []),
        ((3, 3, 5), 800, [(0, 2)]),
        ((3, 3), 1, [(1, 0), (2, 0)]),
    ],
)
def test_start_laws_match_the_kernels(shape, scale, forbidden):
    rng = np.random.default_rng(2)
    logits, given = scale * rng.normal(size=shape), rng.normal(size=(4, shape[0]))
    for move in forbidden:
        logits[move] = NEVER
    rules = [STATIONARY, GIVEN, 1, STATIONARY]
    ours, expected = both_backends(
        lambda x, given: start_laws(x, [0, 1, 2, 4], rules, given), logits, given
    )
    for a, b in zip(ours, expected, strict=True):
        assert not np.isnan(a).any()
        np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-11)


def test_mismatched_shapes_are_refused():
    emission, transition = pt.matrix(), pt.tensor3()
    terms = chain_loglik(emission, transition, np.zeros((1, 2)), [0])
    function = pytensor.function([emission, transition], terms, mode="JAX")
    with pytest.raises(ValueError, match="one for each step"):
        function(np.zeros((2, 5)), np.zeros((2, 2, 4)))


def test_jax_is_imported_only_when_a_graph_needs_it():
    script = """
import sys
import pytensor.tensor as pt
from pymc_nhms.ops import forward_loglik
x = pt.tensor(shape=(1, 1))
terms = forward_loglik(x, [[0.0]], [0.0])
assert (x + 1).eval({x: [[2.0]]}, mode="FAST_COMPILE") == 3 and "jax" not in sys.modules
assert terms.eval({x: [[2.0]]}, mode="JAX") == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_recursions_and_exponentials_match_the_kernels():
    added, kept = np.random.default_rng(0).random((2, 3, 3, 7))
    for build, *arrays in (linear_recursion, added, kept), (Exponentials(), 3 * added):
        for ours, expected in zip(*both_backends(build, *arrays), strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-10)
