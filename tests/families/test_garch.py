"""Switching GARCH against a plain filter, closed-form moments and MSGARCH's fits."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit, softmax

import pymc_nhms as nhms
from pymc_nhms.likelihood.likelihood import Likelihood

MOVES = np.array([[0.9, 0.1], [0.2, 0.8]])
OMEGA, ALPHA, BETA = np.array([[0.05, 0.6], [0.1, 0.15], [0.8, 0.5]])
PARAMS = {"y_omega": OMEGA, "y_alpha": ALPHA, "y_beta": BETA, "transition": MOVES}
SKEWED = {"asymmetric": True, "innovations": "skew_t"}
SHAPES = {"y_gamma": [0.1, 0.2], "y_nu": [5.0, 9.0], "y_xi": [0.8, 1.3]}
CASES = {
    "normal": {},
    "gjr_t": {"asymmetric": True, "innovations": "t"},
    "gjr_skewt": SKEWED,
}


def returns(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"y": rng.standard_t(6, rows), "x": rng.normal(size=rows)})


def model(data, formula="y ~ 0", options=None, regimes=2, **more):
    return nhms.Model(data, regimes=regimes, emission=nhms.GARCH(formula, **options or {}), **more)


def skew_t(nu, xi):
    """Return the density, standardised by quadrature."""

    def raw(u):
        return 2 / (xi + 1 / xi) * stats.t.pdf(u * xi if u < 0 else u / xi, nu)

    mean = sum(
        integrate.quad(lambda u: u * raw(u), *ends)[0] for ends in [(-np.inf, 0), (0, np.inf)]
    )
    sd = np.sqrt(nu / (nu - 2) * (xi**3 + xi**-3) / (xi + 1 / xi) - mean**2)
    return lambda z: sd * raw(sd * z + mean)


def plain_filter(y, mu=0.0, omega=OMEGA, gamma=0.0, densities=(stats.norm.pdf,) * 2):
    """Return the log scores after the first row, and the last predicted regimes and variances."""
    mu, omega = (np.broadcast_to(x, (len(y), 2)) for x in (mu, omega))
    downside = [integrate.quad(lambda z, f=f: z**2 * f(z), -np.inf, 0)[0] for f in densities]
    persistence = ALPHA + gamma * np.array(downside) + BETA
    h, law, scores = omega[0] / (1 - persistence), np.array([2, 1]) / 3, []
    for t, errors in enumerate(np.asarray(y)[:, None] - mu):
        is_missing = np.isnan(errors).any()
        if t and not is_missing:
            law = law * [f(z) for f, z in zip(densities, errors / h**0.5, strict=True)] / h**0.5
        scores.append(np.nan if is_missing else np.log(law.sum()))
        law = law / law.sum() @ MOVES
        news = (ALPHA + gamma * (errors < 0)) * errors**2 + BETA * h
        h = omega[min(t + 1, len(y) - 1)] + (persistence * h if is_missing else news)
    return np.array(scores[1:]), law, h


def variances(law, h, steps):
    """Return E y^2 on each step, from the joint means of the regime and of every variance."""
    joint, found = np.outer(law, h), []
    for _ in range(steps):
        found.append(joint.trace())
        joint = MOVES.T @ (np.outer(law, OMEGA) + np.outer(joint.diagonal(), ALPHA) + joint * BETA)
        law = law @ MOVES
    return np.array(found)


def assert_means(draws, expected):
    assert (abs(np.mean(draws, axis=0) - expected) < 4.5 * stats.sem(draws)).all()


@pytest.mark.thorough
def test_a_panel_with_gaps_terms_and_skewness_has_the_plain_filters_scores():
    data = returns().assign(unit=np.arange(60) >= 35)
    data.loc[[10, 11, 50], "y"] = np.nan
    mu, omega = np.array([[0.1, 0.3], [-0.2, 0.1]]), np.array([[-3, 0.2], [-0.5, -0.4]])
    params = PARAMS | SHAPES | {"y_mu_coef": mu, "y_omega_coef": omega}
    fit = model(data, "y ~ x", SKEWED | {"omega": "~ x"}, sequence="unit").at(params)
    densities = list(map(skew_t, SHAPES["y_nu"], SHAPES["y_xi"]))
    expected = []
    for _, own in data.groupby("unit"):
        terms = np.c_[np.ones(len(own)), own.x]
        parts = terms @ mu.T, np.exp(terms @ omega.T), np.array(SHAPES["y_gamma"]), densities
        expected += [*plain_filter(own.y, *parts)[0]]
    assert_allclose(fit.log_scores(), expected, rtol=1e-7)

    likelihood = Likelihood(fit.problem)
    free = likelihood.layout.to_free(fit.coefs)
    steps = 1e-6 * np.eye(len(free))
    up, down = ([likelihood(free + sign * step) for step in steps] for sign in (1, -1))
    values, gradients = (
        np.array([a[n] - b[n] for a, b in zip(up, down, strict=True)]) / 2e-6 for n in (0, 1)
    )
    assert_allclose(likelihood(free)[1], values, rtol=1e-5, atol=1e-6)
    basis = likelihood.layout.basis
    assert_allclose(likelihood.hessian_product(fit.coefs, basis.T) @ basis, gradients, atol=1e-5)

    simulated = fit.simulate(draws=300, seed=0)
    table = simulated.to_dataframe().reset_index().assign(x=np.tile(data.x.drop([0, 35]), 300))
    table["unit"] = table["draw"] * 2 + table["sequence"]
    first = data.loc[[0, 35] * 300].assign(unit=range(600))
    residuals = fit.apply(
        pd.concat([first, table], ignore_index=True)[["y", "x", "unit"]]
    ).residuals()
    assert stats.kstest(residuals["y"], "norm").pvalue > 1e-3


def test_forecasts_and_simulations_have_the_closed_form_variances():
    data = returns()
    fit, (_, law, h) = model(data).at(PARAMS), plain_filter(data.y)
    ahead = fit.forecast(5, draws=20_000, seed=0)
    assert_means(ahead.y.to_numpy() ** 2, variances(law, h, 5))
    opening = variances(np.array([2, 1]) / 3, plain_filter(data.y[:1])[2], 5)
    assert_means(fit.simulate(5, draws=20_000, seed=0).y.to_numpy() ** 2, opening)
    assert_means(
        fit.simulate(data=data[["x"]][:5], draws=20_000, seed=0).y.to_numpy() ** 2, opening
    )
    # The last two returns are missing, so they are drawn too.
    later = pd.concat([data, data[:2].assign(y=np.nan)], ignore_index=True)
    ahead = fit.apply(later).forecast(3, draws=20_000, seed=0)
    assert_means(ahead.y.to_numpy() ** 2, variances(law, h, 5)[2:])


def test_risk_measures_and_volatility_are_those_of_the_mixture():
    data = returns()
    fit, (scores, law, h) = model(data).at(PARAMS), plain_filter(data.y[:-1])
    ahead = fit.apply(data[:-1]).forecast(1, quantiles=[0.01, 0.05]).isel(time=0)
    z = ahead.y_quantile.to_numpy()[:, None] / h**0.5
    assert_allclose(stats.norm.cdf(z) @ law, [0.01, 0.05])
    assert_allclose(ahead.y_shortfall, -(stats.norm.pdf(z) * h**0.5) @ law / [0.01, 0.05])
    assert fit.volatility()["y"].iloc[-1] == pytest.approx(np.sqrt(law @ h))
    test = fit.apply(data[:40]).backtest(data, quantiles=[0.01, 0.05])
    assert_allclose(test["log_score"][:-1], scores[39:])
    last = test.iloc[-1]
    assert_allclose(last[["y_quantile_0.01", "y_quantile_0.05"]], ahead.y_quantile)
    assert_allclose(last[["y_shortfall_0.01", "y_shortfall_0.05"]], ahead.y_shortfall)
    assert_allclose(last[["regime_probability_0", "regime_probability_1"]], law)
    assert (test["y_hit_0.05"] == (data.y[40:].to_numpy() < test["y_quantile_0.05"])).all()


def test_each_of_several_responses_has_its_own_variances():
    data = returns()
    both = {
        name[2:]: np.c_[PARAMS[name], PARAMS[name]] for name in ("y_omega", "y_alpha", "y_beta")
    }
    # With independent regimes from row to row, each response's forecast is its own model's.
    moves = {"transition": [[0.7, 0.3], [0.7, 0.3]]}
    ahead = model(data, "x + y ~ 0").at(both | moves).forecast(1, summary=True)
    alone = model(data).at(PARAMS | moves).forecast(1, summary=True)
    assert_allclose(ahead.y_shortfall, alone.y_shortfall)


def test_a_stream_scores_as_the_whole_table_does_through_gaps_and_new_sequences():
    data = returns().assign(unit=np.arange(60) >= 40)
    data.loc[[19, 25, 26, 27, 28, 40, 50], "y"] = np.nan
    params = PARAMS | {
        "y_mu_coef": [[0, 0.2], [0.1, -0.1]],
        "transition_coef": [[[0, 0], [-2, -0.5]], [[-1, 0.3], [0, 0]]],
    }
    options = {"transition": nhms.Logit("~ lag(y, 1)"), "sequence": "unit"}
    whole = model(data, "y ~ lag(y, 1)", **options).at(params)
    stream, scores = whole.apply(data[:20]).stream(), []
    for row in data[20:].to_dict("records"):
        stream.update(row)
        scores.append(stream.log_score)
    expected = whole.log_scores().dropna()
    assert_allclose(
        pd.Series(scores).dropna(), expected[len(whole.apply(data[:20]).log_scores().dropna()) :]
    )


def test_a_forecast_draws_a_missing_lag_and_feeds_it_to_the_variances():
    data = returns()
    params = PARAMS | {"y_mu_coef": np.zeros((2, 2))}
    gapped = data.assign(y=data.y.mask(data.index == 58))
    ahead = model(gapped, "y ~ lag(y, 2)").at(params).forecast(1, draws=20_000, seed=0)
    # Integrate over the missing value, given the one after it.
    grid, moments = np.linspace(-8, 8, 81), []
    for value in grid:
        scores, law, h = plain_filter(gapped.y.fillna(value)[2:])
        moments.append([np.exp(scores[-2:].sum()), law @ h])
    weights, expected = np.transpose(moments)
    assert_means(ahead.y.to_numpy() ** 2, weights @ expected / weights.sum())


@pytest.mark.parametrize("name", CASES)
@pytest.mark.thorough
def test_the_fits_of_msgarch(reference, name):
    case, data = reference(f"msgarch_smi_{name}")
    smi, best = model(data.rename(columns={"ret": "y"}), options=CASES[name]), case["best_found"]
    given = smi.at({k if k == "transition" else f"y_{k}": v for k, v in case["estimates"].items()})
    assert given.loglik == pytest.approx(case["loglik"], abs=1e-7)
    shares = case["regime_1_probability"]
    assert_allclose(given.filtered()[1][shares["rows"]], shares["filtered"], atol=1e-8)
    ahead = given.forecast(1, quantiles=[0.01, 0.05]).isel(time=0)
    assert_allclose(ahead.y_quantile, case["one_step_ahead"]["exact"]["VaR"], rtol=1e-7)
    assert_allclose(ahead.y_shortfall, case["one_step_ahead"]["exact"]["ES"], rtol=1e-6)

    fit = smi.fit()
    assert fit.loglik == pytest.approx(best["loglik"], abs=1e-3)
    assert fit.n_params == case["n_free_parameters"]
    errors = fit.summary()["se"]
    for parameter in best["estimates"].keys() - {"transition"}:
        found = errors[[f"y_{parameter}[0]", f"y_{parameter}[1]"]]
        assert_allclose(found, best["standard_errors"][parameter], rtol=0.01)


def test_one_regime_is_an_ordinary_garch_in_any_unit(reference, tmp_path):
    case, data = reference("garch_smi_one_regime")
    case = case["unconditional_start"]
    for unit in 1, 0.01:
        model({"y": unit * data.ret}, regimes=1).fit().save(tmp_path / "fit.nc")
        fit = nhms.load(tmp_path / "fit.nc")
        assert fit.loglik == pytest.approx(case["loglik"] - 2499 * np.log(unit), abs=1e-5)
        for name, value in case["estimates"].items():
            scale = unit**2 if name == "omega" else 1
            assert fit.params[f"y_{name}"].item() == pytest.approx(value * scale, rel=1e-3)


def test_prices_and_impossible_parameters_are_refused():
    data = returns(300)
    prices = 100 * np.exp(data.y.cumsum() / 100)
    for y in prices, np.log(prices / 100), np.exp(data.y / 100):
        with pytest.raises(ValueError, match=r"like a price.*np\.log\(prices\)\.diff"):
            model({"y": y}).fit()
    with pytest.raises(ValueError, match=r"y_persistence is 1\.05, but must be under 1"):
        model(data).at(PARAMS | {"y_beta": [0.8, 0.9]})
    with pytest.raises(ValueError, match="only the mean and omega take terms, not beta"):
        nhms.GARCH("y ~ 0", beta="~ x")
    with pytest.raises(ValueError, match="innovations must be one of"):
        nhms.GARCH("y ~ 0", innovations="student")


def test_a_variance_that_never_returns_is_reported():
    y = returns(2000).y * np.geomspace(1, 30, 2000)
    with pytest.warns(nhms.FitWarning, match="persistence of regime 0 runs to 1"):
        model({"y": y}, regimes=1).fit()


class Smoothed(nhms.RecursiveFamily):
    """Counts whose log mean follows their errors: a recursion that is not linear."""

    parameters = (nhms.Parameter("mu", nhms.links.LOG), nhms.Parameter("gain", nhms.links.LOGIT))
    support = nhms.supports.COUNTS

    def first_state(self, mu, gain):
        return 0.0

    def next_state(self, state, y, mu, gain):
        return 0.8 * state + gain * pt.tanh(y / (mu * pt.exp(state)) - 1)

    def distribution(self, state, mu, gain):
        return pm.Poisson.dist(mu * pt.exp(state))

    def start(self, y, weights):
        return {"mu": weights @ y, "gain": 0.1}


@pytest.mark.thorough
def test_a_recursion_of_ones_own():
    y = np.random.default_rng(0).poisson(4, 40).astype(float)
    y[15] = np.nan
    own = nhms.Model({"y": y}, regimes=1, emission=Smoothed("y ~ 1"))
    fit, state, means = own.at({"y_mu": 4, "y_gain": 0.3, "transition": [[1]]}), 0.0, []
    for value in y:
        means.append(4 * np.exp(state))
        state = state if np.isnan(value) else 0.8 * state + 0.3 * np.tanh(value / means[-1] - 1)
    assert_allclose(fit.log_scores(), stats.poisson.logpmf(y, means)[1:])
    assert_allclose(fit.fitted()["y"], means[1:])
    assert fit.forecast(1, summary=True).y_mean.item() == pytest.approx(4 * np.exp(state))
    best = own.fit()
    for change in 0.99, 1.01:
        assert own.loglik(best.params.assign(y_mu=best.params.y_mu * change)) < best.loglik


@pytest.mark.thorough
def test_the_pymc_model_scores_another_series_and_draws_from_its_own_past():
    data, other = returns(30), returns(30, 1).y.to_numpy(copy=True)
    other[0] = data.y[0]
    in_pymc = pm.do(model(data).to_pymc(), PARAMS)
    value = pt.dvector()
    scores = pm.logp(in_pymc["y"], value).eval({value: other[1:]})
    assert_allclose(scores, plain_filter(other)[0])
    opening = variances(np.array([2, 1]) / 3, plain_filter(data.y[:1])[2], 5)
    assert_means(pm.draw(in_pymc["y"], 1000, random_seed=0)[:, :5] ** 2, opening)


@pytest.mark.thorough
def test_the_sampler_has_the_posterior_of_a_grid():
    # So few rows leave much of the prior, which the persistence cuts off.
    data = returns(40)
    own = model(data, regimes=1, fixed={"y_omega": 0.1})
    drawn = own.sample(random_seed=0, progressbar=False).idata.posterior
    coefs, prior = own.at(own.fit("map").params).coefs, own.definition.prior
    likelihood, (alpha, beta) = Likelihood(own.definition.problem), np.mgrid[-9:3:0.05, -5:7:0.05]
    logs = np.full(alpha.shape, -np.inf)
    for place in zip(*np.nonzero(expit(alpha) + expit(beta) < 1), strict=True):
        coefs[2:4] = alpha[place], beta[place]
        logs[place] = likelihood.value(coefs) + prior(coefs)[0]
    for name, grid in ("y_alpha", alpha), ("y_beta", beta):
        mean, sd = float(drawn[name].mean()), float(drawn[name].std())
        assert mean == pytest.approx((softmax(logs) * expit(grid)).sum(), abs=sd / 10)
