"""Applying a fit, back-tests and the streaming filter."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymc_nhms as nhms
from tests import by_hand
from tests.by_hand import PARAMS

MOVES = np.array([[0.9, 0.1], [0.3, 0.7]])
STICKY = {"y_mu": [0, 3], "y_sigma": [1, 1.5], "transition": MOVES}


def hmm(table, formula="y ~ 1", **options):
    return nhms.Model(table, regimes=2, emission=nhms.Normal(formula), **options)


def test_later_values_leave_earlier_filters_alone():
    table = by_hand.table(100)
    fit = by_hand.model(table).at(PARAMS)
    changed = fit.apply(table.assign(y=table["y"] + 5 * (table.index >= 90)))
    pd.testing.assert_frame_equal(changed.filtered().loc[:89], fit.filtered().loc[:89])
    pd.testing.assert_frame_equal(changed.predicted().loc[:90], fit.predicted().loc[:90])
    assert changed.loglik != fit.loglik


def test_transforms_and_levels_keep_their_fitted_meaning(plain):
    table = plain.assign(g=np.resize(["u", "v", "w"], 200), x=plain["x"] + np.arange(200) / 50)
    fit = hmm(table[:180], "y ~ bs(x, df=4) + center(lag(y, 1)) + g").fit()
    scores = fit.apply(table).log_scores()
    np.testing.assert_allclose(scores.loc[:179], fit.log_scores())
    assert scores.loc[180:].sum() == pytest.approx(fit.apply(table).loglik - fit.loglik)
    assert fit.apply(table[table["g"] != "u"]).params.equals(fit.params)
    with pytest.raises(ValueError, match="has not seen"):
        fit.apply(table.assign(g="z")).filtered()


def test_a_posterior_scores_by_the_mean_of_densities(plain):
    fits = [hmm(plain).at(STICKY), hmm(plain).at(STICKY | {"y_mu": [1, 2]})]
    expected = np.log(np.mean([np.exp(fit.apply(plain[:50]).log_scores()) for fit in fits], axis=0))
    both = by_hand.mixture(*fits)
    np.testing.assert_allclose(both.apply(plain[:50]).log_scores(), expected)
    tested = both.apply(plain[:40]).backtest(plain[40:50], draws=10)
    np.testing.assert_allclose(tested["log_score"], expected[40:])


def distance(mean, sd):
    """The mean absolute value of a normal variable."""
    return stats.foldnorm.mean(np.abs(mean) / sd, scale=sd)


def test_scores_without_feedback_have_a_closed_form(plain):
    fit = hmm(plain[:180]).at(STICKY)
    scores = fit.backtest(plain, 3, truth="truth")
    assert len(scores) == 20 + 19 + 18
    filtered = fit.apply(plain).filtered()
    for (origin, horizon, time), row in scores.iterrows():
        law = filtered.loc[origin].to_numpy() @ np.linalg.matrix_power(MOVES, horizon)
        y, normals = plain["y"][time], stats.norm([0, 3], [1, 1.5])
        assert time == origin + horizon
        assert row["log_score"] == pytest.approx(np.log(law @ normals.pdf(y)))
        assert row["brier"] == pytest.approx(2 * (law[1] - plain["truth"][time]) ** 2)
        assert row["y_error"] == pytest.approx(y - 3 * law[1])
        between = distance(np.subtract.outer([0, 3], [0, 3]), np.hypot.outer([1, 1.5], [1, 1.5]))
        crps = law @ distance(y - np.array([0, 3]), np.array([1, 1.5])) - law @ between @ law / 2
        assert row["y_crps"] == pytest.approx(crps, rel=1e-8)


def test_scores_with_feedback_match_an_integral_over_the_step_between():
    table = by_hand.table(32)
    fit = by_hand.model(table[:30]).at(PARAMS)
    scores = fit.backtest(table[30:], 2, known_ahead=["x"], draws=20_000, seed=1)["log_score"]
    np.testing.assert_allclose(scores.xs(1, level="horizon"), fit.apply(table).log_scores()[-2:])
    grid = np.linspace(-6, 8, 141)
    fills = (table.assign(y=table["y"].mask(table.index == 30, value)) for value in grid)
    joint = [np.exp(fit.apply(filled).loglik - fit.loglik) for filled in fills]
    assert scores[29, 2, 31] == pytest.approx(np.log(np.trapezoid(joint, grid)), abs=0.02)


@pytest.mark.parametrize("refit", [0, 1, 3])
def test_nothing_after_an_origin_reaches_its_forecasts(plain, refit):
    table = plain.assign(known=plain["truth"].where(plain.index % 3 == 0))
    fit = hmm(table[:190], "y ~ scale(lag(y, 1))", known="known").fit()
    is_later = table.index > 194
    changed = table.assign(
        y=table["y"] + 4 * is_later, known=table["known"].mask(is_later, 1 - table["truth"])
    )
    means = []
    for data in table, changed:
        scores = fit.backtest(data, 3, refit=refit, draws=50, seed=1)
        means.append(
            data["y"][scores.index.get_level_values("time")].to_numpy() - scores["y_error"]
        )
    np.testing.assert_allclose(means[0].loc[:194], means[1].loc[:194], atol=1e-9)
    assert not np.allclose(means[0].loc[195:], means[1].loc[195:])


def test_a_refit_is_the_fit_of_the_rows_up_to_its_origin(plain):
    fit = hmm(plain[:150]).fit()
    scores = fit.backtest(plain[150:], refit=20, draws=2)["log_score"].droplevel([0, 1])
    for seen in 150, 170, 190:
        expected = hmm(plain[:seen]).fit(start=fit.params).apply(plain).log_scores()
        np.testing.assert_allclose(
            scores.loc[seen : seen + 19], expected[seen : seen + 20], atol=1e-4
        )


def test_a_refit_that_collapses_is_marked(plain):
    fit = hmm(plain[:100]).fit()
    stuck = pd.concat([plain[:100], pd.DataFrame({"y": [9.0] * 40})], ignore_index=True)
    scores = fit.backtest(stuck, refit=30, draws=2)
    assert scores["refit_collapsed"].tolist() == [False] * 30 + [True] * 10
    np.testing.assert_allclose(scores["log_score"], fit.apply(stuck).log_scores()[100:])


def test_covariates_from_after_the_origin_need_the_users_word(plain):
    fit = hmm(plain[:180], "y ~ lag(x, 1)").at(STICKY | {"y_mu_coef": [[0, 1], [3, 1]]})
    assert len(fit.backtest(plain, 1, draws=2)) == 20
    with pytest.raises(ValueError, match=r"known_ahead=\['x'\]"):
        fit.backtest(plain, 2)
    with pytest.raises(ValueError, match="regimes from 0 to 1"):
        fit.backtest(plain, truth="x")


def gappy(size=90):
    table = by_hand.table(size).assign(t=np.arange(size) // 2, site=np.resize(["a", "b"], size))
    table.loc[[50, 61, 63], "y"] = np.nan
    table.loc[[44, 74], "x"] = np.nan
    return table.assign(known=table["truth"].where(table.index % 7 == 0))


def test_a_panel_with_gaps_is_back_tested_where_it_is_scored():
    table = gappy()
    fit = by_hand.model(table[:40], sequence="site", time="t").at(PARAMS)
    scores = fit.backtest(table, 4, known_ahead="x", draws=5)["log_score"]
    one_step = scores.xs(1, level="horizon").droplevel("origin").dropna()
    expected = fit.apply(table).log_scores().loc[:, 20:].dropna()
    assert list(one_step.index) == list(expected.index)
    np.testing.assert_allclose(one_step, expected)
    assert np.isfinite(scores["a", 23, 3, 26])


CASES = {
    "feedback": (lambda t, **o: by_hand.model(t, **o), PARAMS),
    "known": (lambda t, **o: by_hand.model(t, known="known", **o), PARAMS),
    "held back": (lambda t, **o: by_hand.model(t, hold_back=6, **o), PARAMS),
    "initial formula": (
        lambda t, **o: hmm(t, initial="~ 0 + x", **o),
        STICKY | {"initial_coef": [[0], [1]]},
    ),
    "second order": (
        lambda t, **o: hmm(t, transition=nhms.Logit(order=2), **o),
        STICKY | {"transition": [MOVES, MOVES[::-1]]},
    ),
    "memory": (
        lambda t, **o: nhms.Model(t, regimes=2, emission=nhms.SwitchingMean("y ~ 1", order=1), **o),
        STICKY | {"y_ar": [[0.5], [0.2]]},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_stream_gives_the_filter_of_the_whole_table(case):
    build, params = CASES[case]
    table = gappy()
    is_old = (table["site"] == "a") & (table["t"] < 15)
    fit = build(table[is_old], sequence="site", time="t").at(params)
    whole, stream = fit.apply(table), fit.stream()
    new = table[~is_old]
    streamed = [stream.update(row) for row in new.to_dict("records")]
    expected = whole.filtered().reindex(pd.MultiIndex.from_frame(new[["site", "t"]]))
    np.testing.assert_allclose(streamed, expected, atol=1e-12)
    assert stream.loglik == pytest.approx(whole.loglik - fit.loglik)


def test_a_stream_keeps_only_a_few_rows_and_counts_skipped_steps(plain):
    table = plain.assign(t=range(200)).drop([150, 151, 170])
    fits = [hmm(table[:100], time="t", freq=1).at(STICKY | {"y_sigma": s}) for s in (1, 2)]
    both = by_hand.mixture(*fits)
    stream = both.stream()
    for _, row in table[100:].iterrows():
        chances = stream.update(row)
    np.testing.assert_allclose(chances, both.apply(table).filtered().iloc[-1])
    assert stream._sequences[None].state.lags["y"].size == 1


def test_a_regime_returns_from_any_improbability_in_a_stream():
    table = pd.DataFrame({"y": [49.0, 51]})
    fit = hmm(table, initial="uniform").at(
        {"y_mu": [0, 100], "y_sigma": 1, "transition": np.eye(2)}
    )
    stream = fit.stream()
    np.testing.assert_allclose([stream.update({"y": y})[0] for y in (100, 0, 0)], [0, 0.5, 1])


def test_a_refused_row_changes_nothing(lynx_fit):
    stream = lynx_fit.stream()
    for row, reason in [
        ({"year": 1930, "y": 3}, "does not come after"),
        ({"year": 1935, "Y": 3}, "no column 'y'"),
        ({"y": np.inf}, "infinite"),
        ({"y": "3,5"}, "text"),
        (3.0, "dict or a Series"),
    ]:
        with pytest.raises(ValueError, match=reason):
            stream.update(row)
    row = {"year": 1935, "y": 3.2}
    pd.testing.assert_series_equal(stream.update(row), lynx_fit.stream().update(row))
