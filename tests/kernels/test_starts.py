import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

from pymc_nhms.kernels.first_state import GIVEN, STATIONARY, start_laws, start_laws_pullback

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
