import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymc_nhms as nhms
from tests import by_hand
from tests.by_hand import PARAMS, assert_happen, assert_same_law

MOVES = np.array([[0.9, 0.1], [0.3, 0.7]])
STICKY = {"y_mu": [0, 3], "y_sigma": [2, 2], "transition": MOVES}


def hmm(table, formula="y ~ 1", **options):
    return nhms.Model(table, regimes=2, emission=nhms.Normal(formula), **options)


def one_step_on(fit):
    """P(regime 1) on the row after the data, from the last filter."""
    stay, one = fit.filtered().iloc[-1]
    return lambda *row: stay * by_hand.leaving(0, *row) + one * (1 - by_hand.leaving(1, *row))


def test_regime_probabilities_are_the_last_filter_times_powers_of_the_matrix(plain):
    fit = hmm(plain).at(STICKY)
    ahead = fit.forecast(6, draws=20_000, seed=1, quantiles=[0.1, 0.9])
    last = fit.filtered().iloc[-1].to_numpy()
    expected = np.array([last @ np.linalg.matrix_power(MOVES, h) for h in range(1, 7)])
    np.testing.assert_allclose(ahead["regime_probability"], expected, rtol=1e-12)
    for step in range(6):
        assert_happen(ahead["regime"][:, step], expected[step, 1])
    np.testing.assert_allclose(ahead["y_mean"], 3 * expected[:, 1], rtol=1e-12)
    below = stats.norm.cdf(ahead["y_quantile"].to_numpy()[..., None], [0, 3], 2)
    np.testing.assert_allclose((below * expected).sum(axis=2).T, [[0.1, 0.9]] * 6, rtol=1e-12)


def test_a_posterior_averages_the_forecasts_of_its_draws(plain):
    fits = [
        hmm(plain).at(STICKY),
        hmm(plain).at(STICKY | {"transition": MOVES[::-1], "y_mu": [1, 2]}),
    ]
    each = [fit.forecast(4, summary=True)["regime_probability"] for fit in fits]
    both = by_hand.mixture(*fits).forecast(4, summary=True)["regime_probability"]
    np.testing.assert_allclose(both, np.mean(each, axis=0), rtol=1e-12)


def test_feedback_follows_plain_python():
    table, x = by_hand.table(40), [1.0, -1, 0, 2, 0.5]
    fit = by_hand.model(table).at(PARAMS)
    ahead = fit.forecast(data={"x": x}, draws=5000, seed=1, summary=True)
    y, regimes = by_hand.paths(5000, table["y"], [*table["x"], *x], one_step_on(fit))
    assert list(ahead["time"]) == [40, 41, 42, 43, 44]
    assert_same_law(ahead["y"], y)
    assert_same_law(ahead["regime"], regimes)
    np.testing.assert_allclose(ahead["regime_probability"][:, 1], regimes.mean(axis=0), atol=0.04)


def test_last_rows_without_a_response_are_drawn_through():
    table = by_hand.table(40)
    past = by_hand.model(table[:37]).at(PARAMS)
    fit = past.apply(table.assign(y=table["y"].mask(table.index >= 37)))
    ahead = fit.forecast(data={"x": [1.0, 2]}, draws=5000, seed=1)
    y, _ = by_hand.paths(5000, table["y"][:37], [*table["x"], 1, 2], one_step_on(past))
    assert list(ahead["time"]) == [40, 41]
    assert_same_law(ahead["y"], y[:, 3:])


def test_after_a_gap_the_chain_restarts():
    table = by_hand.table(40)
    fit = by_hand.model(table.assign(y=table["y"].mask(table.index == 37))).at(PARAMS)
    y, _ = by_hand.paths(5000, table["y"], [*table["x"], 1, 2])
    assert_same_law(fit.forecast(data={"x": [1.0, 2]}, draws=5000, seed=1)["y"], y)


@pytest.mark.parametrize(("sets", "known"), [(1, np.nan), (2, np.nan), (1, 0), (2, 1)])
def test_a_missing_lag_is_drawn_given_the_later_rows(sets, known):
    table = by_hand.table(40).assign(truth=[np.nan] * 39 + [known])
    past, x = by_hand.model(table[:38], known="truth").at(PARAMS), [*table["x"], 1, 2]
    # Paths by hand from before the gap, kept if they all but meet the last observation.
    y, regimes = by_hand.paths(150_000, table["y"][:38], x, one_step_on(past))
    table.loc[38:, "y"] = np.nan, 1.0
    meets = (abs(y[:, 1] - 1) < 0.05) & (np.isnan(known) | (regimes[:, 1] == known))

    result = by_hand.mixture(*[past.apply(table)] * sets)
    ahead = result.forecast(data={"x": x[40:]}, draws=3000, seed=1, summary=True)
    assert_same_law(ahead["y"], y[meets, 2:])
    assert_happen(regimes[meets, 2], float(ahead["regime_probability"][0, 1]))


@pytest.mark.slow
def test_a_missing_response_is_drawn_given_the_one_beside_it():
    """In one regime the forecast is normal: a is 0.9 b there, give or take."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 2)), columns=["a", "b"]).assign(site=[0, 1] * 20)
    table.loc[[37, 38, 39], ["a", "b"]] = [[0, 0], [1, 0], [np.nan, 2]]
    emission = nhms.MvNormal("a + b ~ 0 + lag(a, 1)")
    model = nhms.Model(table, regimes=1, emission=emission, sequence="site")
    fit = model.at({"mu_coef": [[[0.8], [0]]], "sigma": 1, "corr": 0.9})
    whole, gapped = fit.forecast(1, draws=20_000, seed=1)["a"].T
    np.testing.assert_allclose([whole.mean(), whole.var()], [0.8, 1], atol=0.04)
    expected = [0.8 * 0.9 * 2, 1 + 0.8**2 * (1 - 0.9**2)]
    np.testing.assert_allclose([gapped.mean(), gapped.var()], expected, atol=0.04)


def test_a_lag_that_has_long_been_missing_is_named():
    table = by_hand.table(600)
    table.loc[50::2, "y"] = np.nan
    with pytest.raises(ValueError, match=r"row 600 needs lag\(y, 2\)"):
        by_hand.model(table).at(PARAMS).forecast(data={"x": [1.0]})


def test_a_sequence_shorter_than_the_lags_is_named_and_can_be_left_out():
    table = by_hand.table(40).assign(site=["a"] * 39 + ["b"])
    fit = by_hand.model(table, sequence="site").at(PARAMS)
    with pytest.raises(ValueError, match=r"of site b needs lag\(y, 2\).*too short"):
        fit.forecast(data={"site": ["a", "b"], "x": [0, 0]})
    assert list(fit.forecast(data={"site": ["a"], "x": [0]})["sequence"]) == ["a"]


def test_a_summary_replaces_no_response(plain):
    fit = hmm(plain.assign(y_mean=plain["x"]), "y + y_mean ~ 1").at(
        {"mu": 0, "sigma": 1, "transition": MOVES}
    )
    with pytest.raises(ValueError, match="would replace the response 'y_mean'"):
        fit.forecast(1, summary=True)


def test_ninety_percent_intervals_cover_ninety_percent():
    tables = {seed: by_hand.table(20, seed) for seed in range(1500)}
    panel = pd.concat(tables, names=["site", "t"]).reset_index()
    past, future = panel[panel["t"] < 15], panel[panel["t"] >= 15]
    fit = by_hand.model(past, sequence="site", time="t", initial="stationary").at(PARAMS)
    ahead = fit.forecast(data=future, draws=400, seed=1, quantiles=[0.05, 0.95])
    np.testing.assert_array_equal(ahead["sequence"], future["site"])
    lower, upper = ahead["y_quantile"].to_numpy()
    for covered in future["y"].between(lower, upper).to_numpy().reshape(-1, 5).T:
        assert_happen(covered, 0.9)


@pytest.mark.parametrize(("term", "row"), [("z", 5), ("lag(z, 1)", 6)])
def test_everything_switches_on_the_row_that_the_formula_says(term, row):
    z = 1.0 * (np.arange(12) == 5)
    table = pd.DataFrame({"z": z, "y": 3.0 * (np.arange(12) >= row) + np.resize([0.1, -0.1], 12)})
    params = {**STICKY, "y_sigma": 1, "transition_coef": [[[0, 0], [-20, 40]], [[-20, 40], [0, 0]]]}
    fit = hmm(table, transition=nhms.Logit(f"~ {term}"), initial=[1, 0]).at(params)
    answers = [
        fit.filtered()[1].round(),
        fit.viterbi(),
        fit.simulate(seed=1)["regime"][0].to_series(),
        fit.apply(table[:3]).forecast(data=table[3:], seed=1)["regime"].mean("draw").to_series(),
    ]
    for regime in answers:
        np.testing.assert_array_equal(regime, regime.index >= row)
    np.testing.assert_allclose(fit.residuals()["y"].abs(), 0.1, atol=1e-6)


def test_only_what_lags_do_not_supply_is_asked_for(plain):
    fit = hmm(plain, "y ~ lag(x, 2)").at(STICKY | {"y_mu_coef": [[0, 1], [0, 1]], "y_sigma": 1e-9})
    np.testing.assert_allclose(fit.forecast(2, draws=1)["y"][0], plain["x"][-2:], atol=1e-6)
    with pytest.raises(ValueError, match=r"row 202 needs lag\(x, 2\).*data="):
        fit.forecast(3)
    assert fit.forecast(3, data={"x": [7.0]}, draws=1)["y"][0, 2] == pytest.approx(7)
    with pytest.raises(ValueError, match="needs steps"):
        fit.forecast()


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2000-01-01", periods=203, freq="MS"),
        pd.date_range("2000-01-01", periods=203, freq="B"),
        pd.date_range("2000-03-20", periods=203, freq="h", tz="Europe/Paris"),
        pd.date_range("2000-01-01", periods=204, freq="B").delete(195),
        pd.date_range("2000-01-01", periods=204, freq="ME").delete(195),
        pd.date_range("1950-01-15", periods=203, freq=pd.DateOffset(months=3)),
        pd.period_range("1950Q1", periods=203, freq="Q"),
        pd.Index(1000 + 5 * np.arange(203)),
        pd.Index(np.arange(203) / 4),
    ],
)
def test_times_continue_the_index(plain, times):
    ahead = hmm(plain.assign(t=times[:200]), time="t").at(STICKY).forecast(3, draws=2)
    assert list(ahead.indexes["time"]) == list(times[200:])


def test_each_sequence_continues_its_own_dates(plain):
    days = pd.to_datetime([0, 7, 14, 0, 7, 14, 3, 2, 4, 6], unit="D")
    panel = plain[:10].assign(site=list("aaabbbcddd"), day=days)
    ahead = hmm(panel, sequence="site", time="day").at(STICKY).forecast(1, draws=1)
    assert list(ahead.indexes["time"]) == list(pd.to_datetime([21, 21, 10, 8], unit="D"))


def test_a_trend_and_a_sequence_label_continue_by_themselves(plain):
    panel = plain.assign(t=np.tile(np.arange(100), 2), site=np.repeat(["a", "b"], 100))
    model = nhms.Model(
        panel, regimes=1, emission=nhms.Normal("y ~ t + site"), time="t", sequence="site"
    )
    ahead = model.at({"y_mu_coef": [[0, 1, 1000]], "y_sigma": [1e-6]}).forecast(2, draws=1)
    np.testing.assert_allclose(ahead["y"][0], [100, 101, 1100, 1101], atol=1e-4)


def test_future_rows_as_users_bring_them():
    table = by_hand.table(45).assign(day=pd.date_range("2020-01-01", periods=45))
    fit = by_hand.model(table[:40], time="day").at(PARAMS)
    expected = fit.forecast(data=table[40:], draws=5, seed=1)
    for data in [
        table,
        table[40:][::-1],
        {"x": table["x"][40:].to_numpy()},
        table[40:].assign(y=9),
    ]:
        assert fit.forecast(data=data, draws=5, seed=1).equals(expected)
    padded = fit.apply(table.assign(y=table["y"][:40]))
    assert padded.forecast(data=table[40:], draws=5, seed=1).equals(expected)
    with pytest.raises(ValueError, match=r"Drawing day 2020-02-1.* needs .*x"):
        fit.forecast(data=table[42:])
    with pytest.raises(ValueError, match="come after"):
        fit.forecast(data=table[:10])
    with pytest.raises(ValueError, match="times in data"):
        fit.forecast(data={"day": [1, 2], "x": [0, 0]})


def test_freq_counts_the_steps_that_future_rows_skip(plain):
    fit = hmm(plain.assign(t=range(200)), time="t", freq=1).at(STICKY)
    assert list(fit.forecast(data={"t": [203]}, draws=2)["time"]) == [200, 201, 202, 203]


def test_only_the_sequences_in_data_are_forecast(plain):
    fit = hmm(plain.assign(site=np.repeat(["a", "b"], 100)), sequence="site").at(STICKY)
    assert list(fit.forecast(2, data={"site": ["b"]}, draws=2)["sequence"]) == ["b", "b"]
    with pytest.raises(ValueError, match="site c"):
        fit.forecast(2, data={"site": ["c"]})


def test_the_last_known_regime_counts_and_a_future_one_does_not(plain):
    fit = hmm(plain.assign(truth=1), known="truth").at(STICKY)
    ahead = fit.forecast(data={"truth": [0]}, summary=True)
    np.testing.assert_allclose(ahead["regime_probability"][0], MOVES[1])


def test_future_responses_alone_are_refused(plain):
    fit = hmm(plain).at(STICKY)
    for data in {"y": [5] * 4}, {"y": [5] * 4, "unused": 1}, plain[:4].set_axis(range(200, 204)):
        with pytest.raises(ValueError, match=r"response\(s\) \['y'\].*given="):
            fit.forecast(4, data=data)
    assert fit.forecast(data={"y": [np.nan] * 4}, draws=1).sizes["time"] == 4
    dated = plain.set_axis(pd.date_range("2020", periods=200))
    ahead = hmm(dated[:190]).at(STICKY).forecast(data=dated[190:], draws=1)
    assert list(ahead.indexes["time"]) == list(dated.index[190:])
