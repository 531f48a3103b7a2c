import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter
from scipy.special import expit, logsumexp

import pymc_nhms as nhms
from pymc_nhms import presets
from tests import enumeration

MU, SIGMA = np.array([-1.0, 1.5]), np.array([1.2, 0.6])
AR = np.array([[0.5, -0.2], [0.1, 0.3]])
LEAVE = np.array([[-1.5, 0.8], [-2.0, -0.6]])
PARAMS = {
    "y_mu": MU,
    "y_sigma": SIGMA,
    "y_ar": AR,
    "transition_coef": [[[0, 0], LEAVE[0]], [LEAVE[1], [0, 0]]],
}


def build(table):
    transition = nhms.Logit("~ lag(z, 1)")
    return presets.hamilton(
        table, "y", 2, switching_ar=True, switching_variance=True, transition=transition
    )


def noise(size):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(size, 2)), columns=["y", "z"])


def errors(y, regimes):
    """Return the standardised errors along the last axis, from the third step on."""
    gaps, ar = y - MU[regimes], AR[regimes[..., 2:]]
    explained = ar[..., 0] * gaps[..., 1:-1] + ar[..., 1] * gaps[..., :-2]
    return (gaps[..., 2:] - explained) / SIGMA[regimes[..., 2:]]


def test_likelihood_and_decoding_match_enumeration():
    table = noise(11)
    # The chain starts on row 1, the first with lag(z, 1), and row 3 is the first to be scored.
    paths = np.array(list(itertools.product(range(2), repeat=10)))
    leave = expit(LEAVE[:, :1] + LEAVE[:, 1:] * table["z"].to_numpy()[:-1])
    chances = leave[paths[:, :-1], np.arange(1, 10)]
    weights = (
        np.log(leave[1 - paths[:, 0], 0] / leave[:, 0].sum())
        + np.log(np.where(np.diff(paths), chances, 1 - chances)).sum(axis=1)
        + stats.norm.logpdf(errors(table["y"].to_numpy()[1:], paths)).sum(axis=1)
        - np.log(SIGMA[paths[:, 2:]]).sum(axis=1)
    )
    fit = build(table).at(PARAMS)
    assert (fit.n_obs, fit.n_params) == (8, 12)
    assert fit.loglik == pytest.approx(logsumexp(weights), abs=1e-10)
    smoothed = np.exp(weights - logsumexp(weights)) @ paths[:, 2:]
    np.testing.assert_allclose(fit.smoothed().iloc[:, 1], smoothed, atol=1e-10)
    np.testing.assert_array_equal(fit.viterbi(), paths[weights.argmax(), 2:])


def test_simulation_follows_the_equation_and_leaves_white_residuals():
    table = noise(3000)
    fit = build(table).at(PARAMS)
    drawn = fit.simulate(seed=0).isel(draw=0)
    true_errors = errors(drawn["y"].values, drawn["regime"].values)
    table.loc[drawn["time"].values, "y"] = drawn["y"].values
    for values in (true_errors, fit.apply(table).residuals()["y"].to_numpy()):
        assert stats.kstest(values, "norm").pvalue > 1e-3
        assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.06


def test_forecast_remembers_the_earlier_regimes():
    # Steps so sharp that the last three regimes are certain: 0, 1, 1.
    table = pd.DataFrame({"y": [0.1, 0.0, -0.1, 0.2, 100.3, 99.6], "z": [0.0, 1, 0, 1, 0, 0]})
    stay = [[[0, 0], [-3, 0]], [[-20, 0], [0, 0]]]
    params = PARAMS | {"y_mu": [0, 100], "transition_coef": stay}
    drawn = build(table[:5]).at(params).forecast(1, draws=4000, seed=0)["y"]
    assert drawn.mean() == pytest.approx(100 + 0.1 * 0.3 + 0.3 * 0.2, abs=0.04)


def test_by_default_only_the_mean_switches_and_the_form_is_printed():
    params = {"y_mu": MU, "y_sigma": 1, "y_ar": 0.2, "transition": [[0.9, 0.1], [0.2, 0.8]]}
    fit = presets.hamilton(noise(30), "y", 2).at(params)
    assert (fit.n_obs, fit.n_params) == (28, 7)
    assert "Switching-mean form: y[t] - mu[S[t]] =" in repr(fit)


@pytest.mark.slow
def test_fit_em_and_saving_agree_whatever_the_units(tmp_path):
    table = noise(600)
    drawn = build(table).at(PARAMS).simulate(seed=0).isel(draw=0)
    table.loc[drawn["time"].values, "y"] = drawn["y"].values
    fit = build(table).fit()
    assert fit.loglik == pytest.approx(build(table).fit("em", start=PARAMS).loglik, abs=1e-3)
    for factor, shift in [(1e-6, 0), (1e6, 0), (1, 1e6)]:
        moved = build(table.assign(y=table["y"] * factor + shift)).fit()
        assert moved.loglik + fit.n_obs * np.log(factor) == pytest.approx(fit.loglik, abs=1e-4)
    fit.save(tmp_path / "fit.nc")
    assert nhms.load(tmp_path / "fit.nc").forecast(1, seed=0).identical(fit.forecast(1, seed=0))


def test_without_lags_it_is_a_hidden_markov_model(plain):
    matrix, y = np.array([[0.9, 0.1], [0.3, 0.7]]), plain["y"][:6].to_numpy()
    fit = presets.hamilton({"y": y}, "y", 0).at(
        {"y_mu": [0, 3], "y_sigma": 2, "transition": matrix}
    )
    densities = stats.norm.logpdf(y, [[0], [3]], 2)
    assert fit.loglik == pytest.approx(
        enumeration.loglik(densities, np.log(matrix), np.log([0.75, 0.25]))
    )
    assert (fit.n_obs, fit.n_params) == (6, 5)


def test_many_short_sequences_leave_the_lag_unbiased():
    rng = np.random.default_rng(0)
    regimes = np.cumsum(rng.random(20_000) < 0.07) % 2
    y = 2.5 * regimes + lfilter([1], [1, -0.6], rng.normal(size=len(regimes)))
    table, misses = {"y": y, "unit": np.arange(len(y)) // 5}, {}
    for initial in None, "stationary":
        fit = presets.hamilton(table, "y", 1, sequence="unit", initial=initial).fit(starts=2)
        row = fit.summary().loc["y_ar[1]"]
        misses[initial] = abs(row["estimate"] - 0.6) / row["se"]
    assert misses[None] < 3 < 10 < misses["stationary"]
