"""A state carried through time: a switching GARCH, in which each regime has its own variance."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import pymc_nhms as nhms

P, START = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([0.75, 0.25])
OMEGA, ALPHA, BETA = np.array([0.1, 1.0]), np.array([0.1, 0.2]), np.array([0.7, 0.4])
FIRST = OMEGA / (1 - ALPHA - BETA)
Y, LABELS = np.random.default_rng(0).standard_t(5, 30), np.repeat([0, 1], [18, 12])


def garch(omega):
    def step(past, h):
        return pm.Normal.dist(0, pt.sqrt(h)), P, lambda y: omega + ALPHA * y**2 + BETA * h

    return step, omega / (1 - ALPHA - BETA)


def plain_filter(y, omega=OMEGA):
    """Return the terms, the predictive distribution function, and the next law and variances."""
    law, h, terms, reached = START, omega / (1 - ALPHA - BETA), [], []
    for value in y:
        joint = law * stats.norm.pdf(value, 0, np.sqrt(h))
        terms.append(np.log(joint.sum()))
        reached.append(law @ stats.norm.cdf(value, 0, np.sqrt(h)))
        law, h = joint / joint.sum() @ P, omega + ALPHA * value**2 + BETA * h
    return np.array(terms), np.array(reached), law, h


def variances(law, h, steps):
    """Return E y^2 at each step, from the linear recursion of m[i, k] = E h[k] 1{regime i}."""
    moments, results = law[:, None] * h, []
    for _ in range(steps):
        results.append(moments.trace())
        moments = P.T @ (
            law[:, None] * OMEGA + moments.diagonal()[:, None] * ALPHA + moments * BETA
        )
        law = law @ P
    return np.array(results)


def assert_variances(y, expected):
    errors = (y**2).std(axis=0) / np.sqrt(len(y))
    np.testing.assert_array_less(np.abs((y**2).mean(axis=0) - expected), 4 * errors)


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        step, first = garch(pm.Flat("omega", shape=2))
        nhms.MarkovSwitching("y", step, state=first, sequence=LABELS, observed=pm.Data("data", Y))
    return model


def loglik(omega):
    return sum(plain_filter(y, omega)[0].sum() for y in (Y[:18], Y[18:]))


@pytest.mark.thorough
def test_each_sequence_has_the_likelihood_and_gradient_of_a_plain_filter(model):
    function = model.compile_fn([model.logp(), model.dlogp()])
    value, gradient = function({"omega": OMEGA})
    assert value == pytest.approx(loglik(OMEGA), rel=1e-12)
    slopes = [(loglik(OMEGA + step) - loglik(OMEGA - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-6)

    pm.set_data({"data": np.where(np.arange(30) == 3, np.nan, Y)}, model=model)
    with pytest.raises(ValueError, match=r"with state=, no value|gaps of a kind"):
        function({"omega": OMEGA})
    with pytest.raises(ValueError, match="with state=, no value"):
        model.logp()
    pm.set_data({"data": Y}, model=model)


def test_results_and_forecasts_go_on_from_each_sequences_last_state(model):
    result = nhms.from_pymc(model, xr.Dataset({"omega": (("draw", "k"), [OMEGA] * 3)}))
    terms, reached, laws, states = zip(*map(plain_filter, (Y[:18], Y[18:])), strict=True)
    np.testing.assert_allclose(result.log_scores(), np.hstack(terms))
    np.testing.assert_allclose(stats.norm.cdf(result.residuals()["y"]), np.hstack(reached))

    ahead = result.forecast(4, draws=5000, seed=0, quantiles=[0.01])
    expected = np.hstack([variances(law, h, 4) for law, h in zip(laws, states, strict=True)])
    assert_variances(ahead["y"].to_numpy(), expected)
    for cut, law, h in zip(ahead["y_quantile"][0, ::4].to_numpy(), laws, states, strict=True):
        assert law @ stats.norm.cdf(cut, 0, np.sqrt(h)) == pytest.approx(0.01)


def test_drawn_values_feed_the_state():
    step, first = garch(OMEGA)
    series = nhms.MarkovSwitching.dist(step, state=first, sequence=np.arange(20_000).repeat(6))
    y = pm.draw(series, random_seed=0).reshape(-1, 6)
    assert_variances(y, variances(START, FIRST, 6))


@pytest.mark.thorough
def test_a_state_follows_the_lags_and_covariates_and_may_drive_the_moves():
    """A state that remembers the value two steps back is that lag."""
    x = np.linspace(-1, 1, 28)

    def parts(last, earlier, x):
        leaving = np.array([1.0, -0.5]) * earlier
        return pm.Normal.dist(np.array([0.3, -0.4]) * earlier + last + x), nhms.logit_transition(
            leaving
        )

    def remembering(past, x, state):
        return *parts(past[0], state, x), lambda y: past[0]

    carried = nhms.MarkovSwitching.dist(remembering, presample=Y[1:2], covariates=x, state=Y[0])
    lagged = nhms.MarkovSwitching.dist(
        lambda past, x: parts(*past, x), presample=Y[:2], covariates=x
    )
    np.testing.assert_allclose(*pm.draw([pm.logp(series, Y[2:]) for series in (carried, lagged)]))
    np.testing.assert_allclose(pm.draw(carried, random_seed=1), pm.draw(lagged, random_seed=1))


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (garch(OMEGA)[0], {"observed": [1.0, np.nan, 2.0]}, "no value of observed"),
        (lambda past, h: garch(OMEGA)[0](past, h)[:2], {}, "a function from the step's value"),
        (
            lambda past, h: (*garch(OMEGA)[0](past, h)[:2], lambda y: y),
            {},
            r"shape \(2,\) of state",
        ),
        (garch(OMEGA)[0], {"state": [1.0, np.inf]}, "finite"),
    ],
)
def test_refusals(step, options, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        nhms.MarkovSwitching("y", step, **{"state": FIRST, "observed": Y} | options)
