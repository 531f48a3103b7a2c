import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import expit, softmax

from pymc_nhms.distributions import gaussian_kernel_transition, logit_transition, probit_transition
from pymc_nhms.distributions.probabilities import as_logits
from tests.distributions.reference import evaluate


def test_logit_layouts_agree():
    square = np.random.default_rng(0).normal(size=(5, 3, 3))
    moves = ~np.eye(3, dtype=bool)
    expected = softmax(square * moves, axis=-1)
    for logits in (square, square[:, moves].reshape(5, 3, 2)):
        np.testing.assert_allclose(evaluate(logit_transition(logits)), expected)


def test_floors_of_two_regimes():
    floor, logits = np.array([[0.1, 0.05], [0.0, 0.2]]), np.array([0.3, -1.0])
    leave = floor[[0, 1], [1, 0]] + (1 - floor.sum(axis=1)) * expit(logits)
    expected = [[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]]
    np.testing.assert_allclose(evaluate(logit_transition(logits, floor)), expected)
    with pytest.raises(ValueError, match="sum to less than 1"):
        logit_transition(logits, 0.5)


def test_floors_with_extreme_and_forbidden_moves():
    logits = pt.tensor(shape=(3, 2))
    floor = np.array([[0.1, 0.0, 0.1], [0.0, 0.0, 0.0], [0.1, 0.1, 0.1]])
    matrix = logit_transition(logits, floor)
    values = np.array([[-np.inf, 800], [-800, -np.inf], [-np.inf, 0]])
    found, gradient = evaluate(matrix, pt.grad(matrix[2, 1], logits), at={logits: values})
    np.testing.assert_allclose(found, [[0.1, 0, 0.9], [0, 1, 0], [0.1, 0.45, 0.45]])
    np.testing.assert_allclose(gradient, [[0, 0], [0, 0], [0, 0.7 / 4]], atol=1e-15)


def test_probit_is_exact_far_into_the_tails():
    probits, values = pt.tensor(shape=(3, 2)), np.array([[0.0, -0.7], [40, -40], [800, 3]])
    leaving = as_logits(probit_transition(probits), "transition")[:, [0, 1], [1, 0]]
    with np.errstate(all="ignore"):  # the interpreter also computes the branches not taken
        found, gradient = evaluate(leaving, pt.grad(leaving.sum(), probits), at={probits: values})
    tails = stats.norm.logcdf(values), stats.norm.logsf(values)
    np.testing.assert_allclose(found, tails[0] - tails[1], atol=1e-14)
    np.testing.assert_allclose(gradient, np.exp(stats.norm.logpdf(values) - tails).sum(axis=0))


def test_gaussian_kernel():
    rng = np.random.default_rng(1)
    x, mu, q = rng.normal(size=(4, 2)), rng.normal(size=(3, 3, 2)), rng.dirichlet(np.ones(3), 3)
    covariance = np.array([[2.0, 0.6], [0.6, 1.0]])
    weights = q * stats.multivariate_normal(cov=covariance).pdf(x[:, None, None] - mu)
    found = evaluate(gaussian_kernel_transition(x, q, mu, covariance))
    np.testing.assert_allclose(found, weights / weights.sum(axis=-1, keepdims=True))
