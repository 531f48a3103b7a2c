"""Missing entries, lags and covariates."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats
from scipy.special import expit

import pymc_nhms as nhms
from pymc_nhms import HiddenMarkov, MarkovSwitching, SwitchingAR, logit_transition
from tests.distributions.reference import evaluate, observed_terms, terms, two_regimes

P = np.array([[0.9, 0.1], [0.3, 0.7]])
SLOPES = np.array([0.5, -1.0])
Y = np.array([0.2, 2.5, np.nan, -0.4, 1.0, 2.2, 0.7])
LAG = np.r_[1.5, Y[:-1]]
DENSITY = np.nan_to_num(stats.norm.logpdf(Y[:, None], LAG[:, None] * SLOPES))
MEANS = np.array([[0.0, 1.0, -1.0], [3.0, 2.0, 0.5]])
COVS = stats.wishart(5, np.eye(3)).rvs(2, random_state=0)


def autoregression(past):
    return pm.Normal.dist(SLOPES * past[0]), P


def logit_in_the_lag(past):
    return pt.special.softmax(past[0] * np.arange(2), axis=-1)


def assert_gradient(logp, variable, value):
    """Compare with central differences, which a NaN left behind a mask would fail."""
    shifts = 1e-5 * np.random.default_rng(0).normal(size=value.shape)
    ahead, behind = (evaluate(logp, at={variable: value + h}) for h in (shifts, -shifts))
    gradient = evaluate(pt.grad(logp, variable), at={variable: value})
    assert (gradient * shifts).sum() == pytest.approx((ahead - behind) / 2, rel=1e-6)


@pytest.mark.parametrize("nu", [None, 4.0])
@pytest.mark.parametrize("timed", [False, True])
def test_partly_observed_rows_have_their_marginal_density(nu, timed):
    y = np.random.default_rng(0).normal(size=(5, 3))
    y[0, 1] = y[2] = y[3, :2] = np.nan
    x, density = np.linspace(0, 1, 5), np.zeros((5, 2))
    for t, k in np.ndindex(5, 2):
        if (seen := ~np.isnan(y[t])).any():
            mean, cov = MEANS[k, seen] + x[t], COVS[k][np.ix_(seen, seen)]
            law = (
                stats.multivariate_t(mean, cov, nu) if nu else stats.multivariate_normal(mean, cov)
            )
            density[t, k] = law.logpdf(y[t, seen])

    factor = pt.tensor(shape=COVS.shape)

    def emission(x):
        parameters = {"mu": MEANS + x, "chol": pt.tril(factor)}
        return pm.MvStudentT.dist(nu, **parameters) if nu else pm.MvNormal.dist(**parameters)

    if timed:
        series = HiddenMarkov.dist(emission(x[:, None, None]), P)
    else:
        series = MarkovSwitching.dist(lambda _, x: (emission(x), P), covariates=x)
    logp, value = pm.logp(series, y), np.linalg.cholesky(COVS)
    np.testing.assert_allclose(evaluate(logp, at={factor: value}), terms(density, P), atol=1e-12)
    assert_gradient(logp.sum(), factor, value)


@pytest.mark.parametrize(
    ("initial", "first", "again"),
    [
        (None, None, None),
        (1, P[1], P[1]),
        ([[0.2, 0.8]], [0.2, 0.8], [0.2, 0.8]),
        (logit_in_the_lag, expit([-1.5, 1.5]), expit([0.4, -0.4])),
    ],
)  # fmt: skip
def test_chain_restarts_after_a_lost_lag(initial, first, again):
    found = observed_terms(
        MarkovSwitching, autoregression, presample=[1.5], initial=initial, observed=Y
    )
    expected = [*terms(DENSITY[:3], P, first), 0, *terms(DENSITY[4:], P, again)]
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_each_sequence_restarts_from_its_own_law():
    found = observed_terms(
        MarkovSwitching, autoregression, presample=[[np.nan], [1.5]], sequence=np.repeat([0, 1], 7),
        initial=P, observed=np.tile(Y, 2),
    )  # fmt: skip
    first = [0, *terms(DENSITY[1:3], P, P[0]), 0, *terms(DENSITY[4:], P, P[0])]
    second = [*terms(DENSITY[:3], P, P[1]), 0, *terms(DENSITY[4:], P, P[1])]
    np.testing.assert_allclose(found, first + second, atol=1e-12)


def test_left_to_right_chain_moves_on_through_a_lost_lag():
    onward = np.array([[0.8, 0.2], [0.0, 1.0]])
    found = observed_terms(
        MarkovSwitching, lambda past: (autoregression(past)[0], onward), presample=[1.5], observed=Y
    )
    np.testing.assert_allclose(found, terms(DENSITY, onward, [1, 0]), atol=1e-12)


def test_only_a_covariate_of_the_transition_ends_the_chain():
    y, x = np.nan_to_num(Y), np.random.default_rng(0).normal(size=(7, 3))
    x[1, 0] = x[4, 1] = x[6, 2] = np.nan  # the last column is never read
    slopes = pt.tensor(shape=(2,))
    series = MarkovSwitching.dist(
        lambda _, x: (pm.Normal.dist(slopes * x[0]), logit_transition(slopes * x[1])), covariates=x
    )
    density = np.nan_to_num(stats.norm.logpdf(y[:, None], x[:, :1] * SLOPES))
    matrices = two_regimes(x[:, 1:2] * SLOPES)
    expected = [*terms(density[:4], matrices[:4]), 0, *terms(density[5:], matrices[5:])]
    logp = pm.logp(series, y)
    np.testing.assert_allclose(evaluate(logp, at={slopes: SLOPES}), expected, atol=1e-12)
    assert_gradient(logp.sum(), slopes, SLOPES)


@pytest.mark.thorough
def test_draws_that_would_need_a_missing_input_are_missing(interpreted):
    def step(past, x):
        return pm.Poisson.dist(x[0] + [1, 2]), logit_transition(SLOPES * x[1])

    x = np.ones((7, 3))
    x[1, 0] = x[3, 1] = x[6, 2] = np.nan
    series = MarkovSwitching.dist(step, covariates=x, sequence=[0] * 5 + [1] * 2)
    assert list(np.flatnonzero(np.isnan(pm.draw(series)))) == [1, 3, 4]
    series = MarkovSwitching.dist(autoregression, presample=[[1], [np.nan]], sequence=[0, 0, 1, 1])
    assert list(np.flatnonzero(np.isnan(pm.draw(series)))) == [2, 3]

    future = pytensor.shared(np.ones((7, 3)))
    series = MarkovSwitching.dist(step, covariates=future)
    future.set_value(x)
    with pytest.raises(ValueError, match="covariates now have missing values"):
        pm.draw(series)


def test_lynx_with_gaps_is_that_of_the_formula_interface(lynx_published, caplog):
    table = nhms.datasets.lynx()
    table.loc[[30, 31, 70, 113], "y"] = np.nan
    fit = nhms.Model(
        table, regimes=2, emission=nhms.Normal("y ~ lag(y, 1) + lag(y, 2)"),
        transition=nhms.Logit("~ lag(y, 2)"),
    ).at(lynx_published)  # fmt: skip
    with pm.Model() as model, caplog.at_level("INFO", "pymc.nhms"):
        SwitchingAR(
            "y", *lynx_published.values(), transition_lags=[2], presample=table["y"][:2],
            observed=table["y"][2:],
        )  # fmt: skip
    assert "missing lag or covariate: 5 of 112. Restarts: 2" in caplog.text
    assert evaluate(model.logp()) == pytest.approx(fit.loglik)
    found = nhms.recover_regimes(xr.Dataset(), model).assign_coords(y_dim_0=range(2, 114))
    assert list(found["y_dim_0"][found["y_regime"] < 0]) == [31, 32, 33, 71, 72]
    # A fit drops the empty row at the end.
    np.testing.assert_allclose(
        found["y_smoothed"].dropna("y_dim_0")[:-1], fit.smoothed(), atol=1e-12
    )


def test_gaps_swapped_in_later():
    with pm.Model() as model:
        data = pm.Data("data", np.nan_to_num(Y))
        MarkovSwitching("y", autoregression, presample=[1.5], observed=data)
        stale = model.logp()
        pm.set_data({"data": Y})
    expected = terms(DENSITY[:3], P).sum() + terms(DENSITY[4:], P).sum()
    assert model.compile_logp()({}) == pytest.approx(expected)
    with pytest.raises(ValueError, match="compile it again"):
        evaluate(stale)


@pytest.mark.parametrize(("gaps", "added"), [(29, []), (30, ["y_initial_coef"])])
def test_many_restarts_get_a_fitted_law(gaps, added):
    y = np.r_[np.tile(Y, gaps), np.ones(100)]
    y[10] += 1  # a lag that is the same at every restart would be left out
    with pm.Model(coords={"regime": ["a", "b"]}) as model:
        moves = pm.Dirichlet("moves", np.ones((2, 2)))
        MarkovSwitching(
            "y", lambda past: (autoregression(past)[0], moves), presample=[1.5], observed=y
        )
    assert [rv.name for rv in model.free_RVs] == ["moves", *added]
    if added:
        assert model.named_vars_to_dims[added[0]][-1] == "regime"
        fixed = pm.do(model, {"moves": P, added[0]: np.array([[-0.5, 0.5], [1.0, -1.0]])})
        logit = 1 - 2 * (Y[3] - np.nanmean(y)) / np.nanstd(y)
        expected = terms(DENSITY[4:], P, expit([-logit, logit]))
        np.testing.assert_allclose(evaluate(*fixed.logp(sum=False))[4:7], expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Cannot cache compiled function")  # as PyTensor does
def test_a_fifth_missing_leaves_the_transition_slope_unbiased(lynx_fit):
    y = lynx_fit.simulate(100_000, seed=0)["y"].to_numpy().ravel()
    y[2:][np.random.default_rng(0).random(len(y) - 2) < 0.2] = np.nan
    truth = {name: values.to_numpy() for name, values in lynx_fit.params.items()}
    truth["transition_coef"] = truth["transition_coef"][[0, 1], [1, 0]]

    def error(initial):
        with pm.Model() as model:
            free = [pm.Flat(name, shape=value.shape) for name, value in truth.items()]
            SwitchingAR(
                "y", *free, transition_lags=[2], initial=initial, presample=y[:2], observed=y[2:]
            )
        slope = nhms.find_mle(model, start=truth).summary().loc["transition_coef[0, 1]"]
        return abs(slope["estimate"] - truth["transition_coef"][0, 1]) / slope["se"]

    assert error(None) < 3 < error("stationary")


@pytest.mark.parametrize(("gaps", "terms"), [(30, 1), (60, 2)])
def test_restarts_after_a_lost_covariate_read_it_if_they_are_many(gaps, terms):
    x = np.r_[np.tile([0.5, np.nan, -1.0, 2.0], gaps), 1.0]
    x *= np.linspace(1, 2, len(x))
    with pm.Model() as model:
        SwitchingAR(
            "y", [[0.0], [1.0]], 1.0, pm.Normal("moves", shape=(2, 4)), observed=np.ones(len(x)),
            transition_covariates=np.c_[np.ones(len(x)), x, 2 * x],
        )  # fmt: skip
    assert model["y_initial_coef"].type.shape == (terms, 2)


@pytest.mark.slow
def test_a_fifth_of_a_covariate_missing_leaves_its_slope_unbiased():
    rng = np.random.default_rng(0)
    x = rng.normal(size=30_000)
    regime = np.zeros(len(x), int)
    for t, chance in enumerate(rng.random(len(x))):
        slope = -0.8 if regime[t - 1] else 0.8
        regime[t] = regime[t - 1] ^ (chance < expit(-2 + slope * x[t]))
    y, x[rng.random(len(x)) < 0.2] = rng.normal(2.0 * regime), np.nan

    def error(initial):
        with pm.Model() as model:
            means, moves = pm.Normal("means", [[0], [2]]), pm.Normal("moves", shape=(2, 2))
            SwitchingAR(
                "y", means, 1.0, moves, transition_covariates=x, initial=initial, observed=y
            )
        slope = nhms.find_mle(model, starts=1).summary().loc["moves[0, 1]"]
        return abs(slope["estimate"] - 0.8) / slope["se"]

    assert error(None) < 3 < error("stationary")
