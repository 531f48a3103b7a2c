"""Profiles, the sandwich, and intervals for what the transitions imply."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, logit

import pymc_nhms as nhms
from tests import by_hand

CRITICAL = stats.chi2(1).ppf(0.95)


def hmm(table, formula="y ~ 1", regimes=2, **options):
    return nhms.Model(table, regimes=regimes, emission=nhms.Normal(formula), **options)


def test_the_profiles_of_a_normal_sample_have_a_closed_form(plain):
    y = plain["y"][:12]
    table = hmm(plain[:12], regimes=1).fit().profile(["y_mu", "y_sigma[0]"])
    reach = y.std(ddof=0) * np.sqrt(np.expm1(CRITICAL / 12))
    np.testing.assert_allclose(table.iloc[0], y.mean() + np.array([0, -reach, reach]), atol=1e-3)
    ratios = (y.std(ddof=0) / table.iloc[1, 1:]) ** 2
    np.testing.assert_allclose(12 * (ratios - 1 - np.log(ratios)), CRITICAL, atol=0.01)


def test_each_end_of_a_profile_costs_the_critical_deviance(plain):
    fit = hmm(plain).fit()
    table = fit.profile()
    assert "note" not in table
    for end in "lower", "upper":
        mu, stay = table[end][["y_mu[1]", "transition[0, 0]"]]
        for name, held in {
            "y_mu": [np.nan, mu],
            "transition": [[stay, 1 - stay], [np.nan] * 2],
        }.items():
            start = {**fit.params, name: np.where(np.isnan(held), fit.params[name], held)}
            deviance = 2 * (fit.loglik - hmm(plain, fixed={name: held}).fit(start=start).loglik)
            assert deviance == pytest.approx(CRITICAL, abs=0.01)


def test_one_probability_of_three_has_the_binomial_profile_even_at_zero():
    regime = np.array([0, 0, 1, 0, 0, 0, 1, 1, 2, 2, 0] * 5)
    table = pd.DataFrame({"known": regime, "y": regime + np.sin(np.arange(55))})
    fit = hmm(table, regimes=3, known="known", initial="uniform").fit()
    moves = pd.crosstab(regime[:-1], regime[1:]).to_numpy()[0]
    ends = fit.profile(["transition[0, 1]", "transition[0, 2]"])

    def excess(p):
        best, there = stats.binom.logpmf(moves[1], moves.sum(), [moves[1] / moves.sum(), p])
        return 2 * (best - there) - CRITICAL

    expected = [optimize.brentq(excess, moves[1] / moves.sum(), end) for end in (1e-6, 1 - 1e-6)]
    np.testing.assert_allclose(ends.iloc[0][["lower", "upper"]].astype(float), expected, atol=1e-3)
    never = [0, -np.expm1(-CRITICAL / 2 / moves.sum())]
    np.testing.assert_allclose(ends.iloc[1][["lower", "upper"]].astype(float), never, atol=1e-3)


def test_a_slope_that_could_be_a_threshold_has_no_upper_end(lynx_fit):
    slope = lynx_fit.profile("transition_coef[0, 1, lag(y, 2)]").iloc[0]
    assert -np.inf < slope["lower"] < slope["estimate"]
    assert slope["upper"] == np.inf
    with pytest.raises(ValueError, match="no row"):
        lynx_fit.profile("sigma")
    with pytest.raises(ValueError, match="from a maximum"):
        lynx_fit.model.at(lynx_fit.params).profile()


@pytest.mark.parametrize("sequences", [1, 50])
def test_the_sandwich_of_a_regression_is_newey_wests_or_the_clustered_one(plain, sequences):
    table = plain.assign(
        y=plain["y"] * (1 + plain["x"] ** 2), site=np.arange(200) * sequences // 200
    )
    errors = hmm(table, "y ~ x", 1, sequence="site").fit().summary(errors="sandwich")["se"]
    x = np.column_stack([np.ones(200), table["x"]])
    bread = np.linalg.inv(x.T @ x)
    scores = x * (table["y"].to_numpy() - x @ bread @ x.T @ table["y"].to_numpy())[:, None]
    site, apart = table["site"].to_numpy(), np.abs(np.subtract.outer(range(200), range(200)))
    weights = (site == site[:, None]) * 50 / 49 if sequences > 1 else (1 - apart / 5).clip(0)
    expected = np.sqrt((bread @ scores.T @ weights @ scores @ bread).diagonal())
    np.testing.assert_allclose(errors[:2], expected, rtol=1e-4)


def test_the_sandwich_agrees_with_the_information_when_the_model_is_right():
    fit = by_hand.model(by_hand.table(20_000)).fit(start=by_hand.PARAMS)
    np.testing.assert_allclose(fit.summary(errors="sandwich")["se"], fit.summary()["se"], rtol=0.1)


def test_constant_transitions_have_the_intervals_of_the_summary(plain):
    fit = hmm(plain).fit()
    table = fit.summary(0.9).filter(like="transition", axis=0)[["estimate", "lower", "upper"]]
    np.testing.assert_allclose(
        fit.transition_probabilities(level=0.9).to_dataframe(), table, rtol=1e-5
    )
    stay = table.iloc[[0, 3]].to_numpy()
    np.testing.assert_allclose(fit.durations(level=0.9).to_dataframe(), 1 / (1 - stay), rtol=1e-5)
    leave = 1 - stay[:, 0]
    shares = fit.shares()
    np.testing.assert_allclose(shares["estimate"], leave[::-1] / leave.sum())
    np.testing.assert_allclose(shares["lower"], 1 - shares["upper"][::-1])


def test_a_curve_has_the_interval_of_the_intercept_once_the_covariate_is_centred_there(lynx_fit):
    curve = lynx_fit.transition_probabilities("lag(y, 2)", values=[2.5, 3.0])
    coefs = lynx_fit.params["transition_coef"].to_numpy()
    np.testing.assert_allclose(logit(curve["estimate"][:, 1, 0]), coefs[1, 0] @ [[1, 1], [2.5, 3]])
    coefs[..., 0] += 3 * coefs[..., 1]
    centred = hmm(
        nhms.datasets.lynx(),
        "y ~ lag(y, 1) + lag(y, 2)",
        transition=nhms.Logit("~ I(lag(y, 2) - 3)"),
    ).at({**lynx_fit.params, "transition_coef": coefs})
    expected = centred.summary().loc["transition_coef[1, 0, Intercept]", ["lower", "upper"]]
    band = curve.sel(value=3, regime=1, to_regime=0)
    np.testing.assert_allclose([band["lower"], band["upper"]], expit(expected), rtol=1e-3)
    assert lynx_fit.transition_probabilities("y").sizes["value"] == 101


def test_other_inputs_are_held_at_given_or_typical_values(plain):
    table = plain.assign(g=np.resize(["u", "v", "v"], 200))
    coefs = [[[0, 0, 0], [-1, 0.5, 2]], [[0.3, 1, -1], [0, 0, 0]]]
    model = hmm(table, transition=nhms.Logit("~ x + g"))
    fit = model.at({"y_mu": [0, 3], "y_sigma": 1, "transition_coef": coefs})
    by_level = fit.transition_probabilities("g", at={"x": 2})["estimate"][:, 0, 1]
    assert by_level.to_series().to_dict() == pytest.approx({"u": 0.5, "v": expit(2)})
    assert fit.durations("x", values=[0])["estimate"][0, 0] == pytest.approx(1 / expit(1))
    with pytest.raises(ValueError, match="no input"):
        fit.shares("y")


def test_averaged_durations_and_shares_are_those_of_a_long_run():
    table = by_hand.table(30_000)
    fit, regime = by_hand.model(table).at(by_hand.PARAMS), table["truth"].dropna()
    stays = regime.groupby((regime.diff() != 0).cumsum()).agg(["first", "size"])
    np.testing.assert_allclose(
        fit.durations()["estimate"], stays.groupby("first")["size"].mean(), rtol=0.03
    )
    assert fit.shares()["estimate"][1] == pytest.approx(regime.mean(), abs=0.01)


def test_durations_of_a_second_order_chain(plain):
    ones = np.array([[0.1, 0.4], [0.6, 0.95]])
    params = {"y_mu": [0, 3], "y_sigma": 1, "transition": np.stack([1 - ones, ones], axis=-1)}
    fit = hmm(plain, transition=nhms.Logit(order=2)).at(params)
    # A stay goes on after its first step with one probability, and thereafter with another.
    np.testing.assert_allclose(fit.durations()["estimate"], [1 + 0.4 / 0.1, 1 + 0.4 / 0.05])
    np.testing.assert_allclose(fit.transition_probabilities()["estimate"][..., 1], ones)


def test_draws_give_quantiles(plain):
    fit = hmm(plain).fit()
    drawn = fit.bootstrap(40, seed=1)
    stays = 1 / (1 - drawn.params["transition"][:, 0, 0])
    ends = np.quantile(stays, [0.1, 0.9], method="inverted_cdf")
    expected = [fit.durations()["estimate"][0], *ends]
    np.testing.assert_allclose(drawn.durations(level=0.8).to_dataframe().iloc[0], expected)
    moves = [[[0.9, 0.1], [0.3, 0.7]], [[0.5, 0.5], [0.5, 0.5]]]
    both = by_hand.mixture(*(fit.model.at({**fit.params, "transition": m}) for m in moves))
    np.testing.assert_allclose(both.shares().to_dataframe().iloc[0], [0.625, 0.5, 0.75])


def test_an_absorbing_regime_lasts_for_ever(plain):
    fit = hmm(plain, transition=nhms.Logit(allowed=[[1, 1], [0, 1]])).fit()
    assert fit.durations()["estimate"][1] == np.inf
    assert fit.transition_probabilities()["upper"][1, 0] == 0
    with pytest.raises(ValueError, match="no long-run shares"):
        fit.shares()
