import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

from pymc_nhms.kernels.first_state import GIVEN, STATIONARY, start_laws, start_laws_pullback
from pymc_nhms.kernels.first_state_tangents import push_start_laws

RULES = np.array([STATIONARY, STATIONARY, GIVEN, 1, 1, STATIONARY])


def laws_of(logits, rules, given):
    laws = np.empty_like(given)
    start_laws(logits, np.arange(len(rules)), rules, given, laws)
    return laws


@pytest.mark.parametrize(("states", "regimes"), [(2, 2), (5, 5), (9, 3)])
def test_each_rule_gives_its_law(states, regimes):
    rng = np.random.default_rng(states)
    logits, given = rng.normal(size=(states, regimes)), rng.normal(size=(6, states))
    matrix = np.zeros((states, states))
    for i in range(states):
        matrix[i, (i * regimes + np.arange(regimes)) % states] = softmax(logits[i])
    limit = np.linalg.matrix_power(matrix, 4096)[0]
    expected = [limit, limit, softmax(given[2]), matrix[1], matrix[1], limit]
    assert_allclose(np.exp(laws_of(logits, RULES, given)), expected, atol=1e-11)


def test_the_stationary_law_survives_extreme_and_reducible_chains():
    def stationary(logits):
        return laws_of(np.array(logits), RULES[:1], np.zeros((1, 2)))[0]

    assert_allclose(stationary([[0, -800.0], [-801, 0]]), log_softmax([-801, -800]))
    assert_allclose(stationary([[0, -800.0], [800, 0]]), [0, -800])
    assert_allclose(stationary([[0, 0], [-np.inf, 0]]), [-np.inf, 0])


@pytest.mark.parametrize("spread", [1, 300])
@pytest.mark.parametrize("shape", [(4, 4), (4, 4, 6), (8, 2, 6)])
def test_gradient_matches_differences(shape, spread):
    rng = np.random.default_rng(spread)
    logits, given = spread * rng.normal(size=shape), rng.normal(size=(6, shape[0]))
    logits[0, 1] = -np.inf
    laws = laws_of(logits, RULES, given)
    possible = np.isfinite(laws)
    d_laws = rng.normal(size=laws.shape) * possible
    d_logits, d_given = np.zeros(shape), np.empty_like(given)
    start_laws_pullback(logits, np.arange(6), RULES, laws, d_laws, d_logits, d_given)
    for _ in range(5):
        u, v = 1e-5 * rng.normal(size=shape), 1e-5 * rng.normal(size=given.shape)
        up, down = (laws_of(logits + s * u, RULES, given + s * v)[possible] for s in (1, -1))
        slope = (d_logits * u).sum() + (d_given * v).sum()
        assert_allclose(slope, d_laws[possible] @ (up - down) / 2, rtol=1e-5)


@pytest.mark.parametrize("spread", [1, 300])
@pytest.mark.parametrize("closed", [[], [0], [2, 3]], ids=str)
@pytest.mark.parametrize("shape", [(4, 4), (4, 4, 6), (8, 2, 6)])
def test_second_derivatives_match_differences(shape, closed, spread):
    rng = np.random.default_rng(spread)
    logits, given = spread * rng.normal(size=shape), rng.normal(size=(6, shape[0]))
    logits[0, 1] = given[2, 0] = -np.inf
    for state in closed:
        logits[state, [j for j in range(shape[1]) if j % 4 not in closed][: shape[1] - 1]] = -np.inf
    possible = np.isfinite(laws_of(logits, RULES, given))
    u, v = rng.normal(size=(3, *shape)), rng.normal(size=(3, *given.shape))
    d_laws, h_laws = rng.normal(size=given.shape) * possible, rng.normal(size=v.shape) * possible
    columns = np.atleast_3d(logits)
    v_laws, pull = push_start_laws(columns, RULES, given, u.reshape(3, *columns.shape), v)

    def results(n, step):
        moved = logits + step * u[n]
        laws = laws_of(moved, RULES, given + step * v[n])
        cotangent, gradients = d_laws + step * h_laws[n], (np.zeros(shape), np.empty_like(given))
        start_laws_pullback(moved, np.arange(6), RULES, laws, cotangent, *gradients)
        return np.where(possible, laws, 0.0), *gradients

    for n, found in enumerate(zip(v_laws * possible, *pull(d_laws, h_laws), strict=True)):
        for exact, up, down in zip(found, results(n, 1e-5), results(n, -1e-5), strict=True):
            assert_allclose(exact.reshape(up.shape), (up - down) / 2e-5, atol=1e-7)
