import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_softmax

import pymc_nhms as nhms
from pymc_nhms.likelihood.segment import Weights
from tests import enumeration

MEANS = {"y_mu": [0.0, 2.0], "y_sigma": [1.0, 0.7]}


def model_of(data, transition, regimes=2, **options):
    emission = options.pop("emission", nhms.Normal("y ~ 1"))
    return nhms.Model(data, regimes=regimes, emission=emission, transition=transition, **options)


def densities(y):
    return stats.norm.logpdf(np.asarray(y), *(np.array(v)[:, None] for v in MEANS.values()))


@pytest.fixture(scope="module")
def driven():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 500))
    regime = np.cumsum(rng.logistic(size=500) < -1.5 + a - b / 2) % 2
    return pd.DataFrame({"y": rng.normal(3 * regime), "a": 1000 + 10 * a, "b": a + b})


@pytest.mark.parametrize("slope", [1.2, 25.0])
def test_probit_against_enumeration(plain, slope):
    data, coefs = plain[:7], np.array([[[0, 0], [-0.5, slope]], [[0.3, -0.8], [0, 0]]])
    probits = coefs[[0, 1], [1, 0]] @ np.array([np.ones(7), data.x])
    stay, leave = stats.norm.logsf(probits), stats.norm.logcdf(probits)
    moves = np.array([[stay[0], leave[0]], [leave[1], stay[1]]])
    expected = enumeration.loglik(densities(data.y), moves, np.log([0.5, 0.5]))
    model = model_of(data, nhms.Probit("~ x"), initial="uniform")
    assert model.loglik({**MEANS, "transition_coef": coefs}) == pytest.approx(expected)


def test_constant_probit_is_the_same_matrix(plain):
    probit, logit = (model_of(plain, t).fit() for t in (nhms.Probit(), nhms.Logit()))
    np.testing.assert_allclose(probit.params["transition"], logit.params["transition"], atol=1e-6)
    np.testing.assert_allclose(probit.summary().se, logit.summary().se, rtol=1e-3)
    assert probit.model.loglik(logit.params) == pytest.approx(logit.loglik)


@pytest.mark.parametrize("covariance", [None, [[50.0, 1.0], [1.0, 3.0]]])
def test_the_kernel_formula_gives_the_fitted_matrices(driven, covariance):
    fit = model_of(driven, nhms.GaussianKernel("~ lag(a, 1) + lag(b, 1)", covariance)).fit()
    logit = model_of(driven, nhms.Logit("~ lag(a, 1) + lag(b, 1)")).fit()
    assert (fit.loglik, fit.n_params) == (pytest.approx(logit.loglik), logit.n_params)

    z, params = driven[["a", "b"]].to_numpy()[:-1], fit.params
    q, mu = params["transition_q"].values, params["transition_mu"].values
    np.testing.assert_allclose(q.sum(axis=1), 1)
    np.testing.assert_allclose(mu.sum(axis=1), 0, atol=1e-12)
    np.testing.assert_allclose(params["transition_centre"], z.mean(axis=0))
    np.testing.assert_allclose(params["transition_covariance"], covariance or np.cov(z.T))
    assert list(params["transition_covariate"]) == ["lag(a, 1)", "lag(b, 1)"]
    kernel = stats.multivariate_normal(cov=params["transition_covariance"].values)
    weights = q[..., None] * kernel.pdf(z - z.mean(axis=0) - mu[:, :, None])
    logits = logit.params["transition_coef"].values @ np.vstack([np.ones(len(z)), z.T])
    np.testing.assert_allclose(
        weights / weights.sum(axis=1, keepdims=True), np.exp(log_softmax(logits, 1)), atol=1e-6
    )


def test_threshold_intervals_are_closed_on_the_right():
    data = {"x": [0.0, 1.0, 1.5, 2.0, 2.5, -3.0], "y": [0.3, -0.2, 1.9, 2.4, 5.0, 0.1]}
    params = {"y_mu": [0, 2, 4], "y_sigma": [1, 1, 1]}
    fit, regimes = model_of(data, nhms.Threshold("x", [1, 2]), 3).at(params), [0, 0, 1, 1, 2, 0]
    assert fit.viterbi().tolist() == regimes
    np.testing.assert_array_equal(fit.predicted(), np.eye(3)[regimes])
    assert (fit.simulate(draws=3, seed=0)["regime"] == regimes).all()
    assert fit.loglik == pytest.approx(stats.norm.logpdf(data["y"], 2 * np.array(regimes)).sum())


def test_simulated_values_set_the_threshold_regime(plain):
    fit = model_of(plain, nhms.Threshold("lag(y, 2)", 1.0)).at(MEANS)
    drawn = fit.simulate(draws=3, seed=0)
    np.testing.assert_array_equal(drawn["regime"][:, 2:], drawn["y"][:, :-2] > 1)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("family", ["Normal", "Poisson"])
def test_higher_order_panels_against_enumeration(order, family):
    rng, lengths, states = np.random.default_rng(order), [5, 1, 4], 2**order
    data = pd.DataFrame({"id": np.repeat([0, 1, 2], lengths), "x": rng.normal(size=10)})
    data["y"] = rng.poisson(1.5, 10)
    coefs = rng.normal(size=(states, 2, 2))
    coefs[np.arange(states), np.arange(states) % 2] = 0
    params = MEANS if family == "Normal" else {"y_mu": [0.5, 2.5]}
    emission = densities(data.y)
    if family == "Poisson":
        emission = stats.poisson.logpmf(data.y, [[0.5], [2.5]])
    moves = log_softmax(coefs @ np.array([np.ones(10), data.x]), axis=1)

    loglik, smoothed = 0.0, []
    for steps in np.split(np.arange(10), np.cumsum(lengths)[:-1]):
        square = np.zeros((states, states))
        for state, regime in np.ndindex(states, 2):
            square[state, (2 * state + regime) % states] = np.exp(moves[state, regime, steps[0]])
        law = np.log(np.linalg.matrix_power(square, 2000)[0])
        logs = np.tile(emission[:, steps], (states // 2, 1)), moves[:, :, steps], law
        loglik += enumeration.loglik(*logs)
        smoothed.append(enumeration.posterior(*logs)[0].reshape(-1, 2, len(steps)).sum(axis=0))

    transition, emission = nhms.Logit("~ x", order=order), getattr(nhms, family)("y ~ 1")
    model = model_of(data, transition, emission=emission, sequence="id")
    fit = model.at({**params, "transition_coef": coefs.reshape(*[2] * order, 2, 2)})
    assert fit.loglik == pytest.approx(loglik)
    np.testing.assert_allclose(fit.smoothed().T, np.hstack(smoothed))
    assert set(fit.viterbi()) <= {0, 1}
    # The kernels get K moves from each state, not one to every other state.
    chain = Weights(model.definition.problem).chain(fit.coefs)
    assert chain.log_transition.shape == (states, 2, 10)


@pytest.mark.parametrize(
    "transition",
    [
        nhms.Logit("~ x", floor=0.01, moves=[(0, 1)]),
        nhms.Probit("~ x"),
        nhms.GaussianKernel("~ x", np.array([[2.0]])),
        nhms.Threshold("x", np.array([1, 2])),
        nhms.Threshold(("lag(y, 1)", "lag(y, 2)"), share=0.1),
    ],
    ids=repr,
)
def test_arguments_rebuild_it_from_json(transition):
    arguments = json.loads(json.dumps(transition.arguments))
    copy = type(transition)(**{k: v for k, v in arguments.items() if v is not None})
    assert (repr(copy), copy.graph_key) == (repr(transition), transition.graph_key)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda d: model_of(d, nhms.Probit(), 3), "regimes=2"),
        (lambda d: nhms.GaussianKernel("~ 1"), "needs covariates"),
        (lambda d: nhms.GaussianKernel("~ 0 + x"), "an intercept"),
        (lambda d: nhms.GaussianKernel("~ x", [[-1]]), "positive definite"),
        (lambda d: model_of(d, nhms.GaussianKernel("~ x", np.eye(2))), "for each of"),
        (lambda d: nhms.Threshold("x + truth"), "one term"),
        (lambda d: nhms.Threshold(["x", "x"]), "different"),
        (lambda d: nhms.Threshold("x", [2, 1]), "rise"),
        (lambda d: nhms.Threshold("x", share=15), "share"),
        (lambda d: model_of(d, nhms.Threshold("x", [1, 2])), "regimes=2"),
        (lambda d: model_of(d, nhms.Threshold("C(truth)")), "one column of numbers"),
        (lambda d: model_of(d.assign(x=0.1), nhms.Threshold("x")), "x is constant"),
        (lambda d: model_of(d, nhms.Threshold("y")), "must be lagged"),
        (lambda d: model_of(d, nhms.Threshold("x"), initial="uniform"), "no initial law"),
    ],
)
def test_bad_input(plain, build, message):
    with pytest.raises(ValueError, match=message):
        build(plain)
