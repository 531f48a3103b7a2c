"""Holes in regular times are missing steps: the answers are those of a table with NaN there."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pymc_nhms as nhms

PARAMS = {
    "y_mu_coef": [[0.1, 0.3], [2.0, 0.4]],
    "y_sigma": [1, 1.2],
    "transition": [[0.9, 0.1], [0.2, 0.8]],
}
GONE = [20, 21, 22, 90, 150, 151, 198]
N = 203


def at(data, **options):
    emission = nhms.Normal("y ~ lag(y, 1)")
    return nhms.Model(data, regimes=2, emission=emission, **{"time": "t"} | options).at(PARAMS)


def blanked(data):
    return data.assign(y=data.y.mask(data.index.isin(GONE)))


def dates(start, freq, **options):
    return pd.date_range(start, periods=N, freq=freq, **options)


def local(clock, zone):
    return clock.tz_localize(zone, ambiguous=np.ones(N, bool), nonexistent="shift_forward")


def spelt(times, spelling):
    return pd.Index(times.strftime(spelling).astype(int))


def spacing(fit):
    return "".join(re.findall(r"Spacing +(.*)", str(fit.model)))


REGULAR = {
    "years": (pd.Index(1821 + np.arange(N)), 1),
    "fives": (pd.Index(5 * np.arange(N) - 2), 5),
    "tenths": (pd.Index(np.arange(N) / 10), 0.1),
    "decimal months": (pd.Index(1990 + np.arange(N) / 12), 1 / 12),
    "days": (dates("2001-01-01", "D"), "D"),
    "mondays": (dates("2001-01-01", "W-MON"), "W"),
    "four weeks": (dates("2001-01-28", "28D"), "28D"),
    "month starts": (dates("2001-01-01", "MS"), "MS"),
    "month ends": (dates("2001-01-31", "ME"), "M"),
    "last weekdays": (dates("2001-01-31", "BME"), "BME"),
    "mid-quarters": (dates("1950-02-15", pd.DateOffset(months=3)), "Q"),
    "new years": (dates("1821-01-01", "YS"), "Y"),
    "hours": (dates("2021-10-28", "h", tz="Europe/Paris"), "h"),
    "hours within a week": (dates("2021-10-25", "10min"), "10min"),
    "nanoseconds": (dates("2021-10-25", "3ns"), "3ns"),
    "09:00 in Paris": (local(dates("2021-03-07 09:00", "D"), "Europe/Paris"), "D"),
    "09:00 in UTC": (dates("2021-03-07 09:00", "D", tz="UTC").tz_convert("Europe/Paris"), "24h"),
    "midnight in Santiago": (local(dates("2021-03-01", "D"), "America/Santiago"), "D"),
    "a hole on the short day": (local(dates("2021-08-15", "D"), "America/Santiago"), "D"),
    "four times a local day": (local(dates("2021-03-01", "6h"), "Europe/Paris"), None),
    "quarters": (pd.period_range("1950Q1", periods=N, freq="Q-NOV"), "Q"),
    "quarters as months": (dates("1950-03-01", "3MS").to_period("M"), "3M"),
    "quarters as months, by name": (dates("1950-01-01", "QS").to_period("M"), "Q"),
    "weeks as periods": (pd.period_range("2001-01-01", periods=N, freq="W"), "W"),
    "hours as periods": (pd.period_range("2001-01-01", periods=N, freq="h"), "h"),
    "durations": (pd.timedelta_range("2h", periods=N, freq="90s"), "90s"),
    "Arrow durations": (
        pd.timedelta_range(0, periods=N, freq="h").astype("duration[s][pyarrow]"),
        "h",
    ),
    "durations in days": (pd.timedelta_range("0D", periods=N, freq="D"), "D"),
    "20010131": (spelt(dates("2000-11-01", "D"), "%Y%m%d"), "D"),
    "200101": (spelt(dates("2001-01-01", "MS"), "%Y%m"), "M"),
}
ONLY_BY_NAME = {
    "weekdays": (dates("2001-01-01", "B"), "B"),
    "weekdays as periods": (dates("2001-01-01", "B").to_period("D"), "B"),
    "weekdays in Cairo": (local(dates("2023-03-01 09:00", "B"), "Africa/Cairo"), "B"),
    "a holiday": (
        dates("2001-01-02", holiday := pd.offsets.CDay(holidays=["2001-05-01"])),
        holiday,
    ),
    "half months": (dates("2001-01-01", "SMS"), "SMS"),
}


@pytest.mark.parametrize("name", REGULAR | ONLY_BY_NAME)
def test_holes_are_missing_steps(plain, name, tmp_path):
    times, named = (REGULAR | ONLY_BY_NAME)[name]
    expected = at(blanked(plain), time=None)
    holed = plain.assign(t=times[:200]).drop(GONE)[::-1]
    for freq in {named} | ({None} if name in REGULAR else set()):
        at(holed, freq=freq).save(tmp_path / "fit.nc")
        fit = nhms.load(tmp_path / "fit.nc")
        assert fit.loglik == fit.apply(holed).loglik == expected.loglik
        assert "lacks 7" in spacing(fit)
        labels = fit.filtered().index.append(fit.forecast(3, draws=1).indexes["time"])
        wanted = times[[*expected.filtered().index, 200, 201, 202]]
        assert np.allclose(labels, wanted) if times.dtype == float else list(labels) == list(wanted)
        assert not spacing(at(plain.assign(t=times[:200]), freq=freq))
    assert at(holed, freq=False).loglik == at(plain.drop(GONE), time=None).loglik


def test_times_that_were_rounded_or_turned_into_utc_are_still_regular(plain):
    midnights = local(dates("2021-03-07", "D"), "Europe/London")
    for times in (1990 + np.arange(N) / 12).round(3), midnights.astype(str):
        holed = plain.assign(t=times[:200]).drop(GONE)
        assert at(holed).loglik == at(blanked(plain), time=None).loglik


@pytest.mark.parametrize(
    "convert",
    [
        lambda steps: steps / 4,
        lambda steps: (steps - 90_000).astype("M8[D]").astype("M8[ns]"),
        lambda steps: steps.astype("M8[M]").astype("M8[s]"),
        lambda steps: pd.PeriodIndex.from_ordinals(steps, freq="Y"),
    ],
)
def test_a_long_hole_keeps_the_times_at_its_ends(plain, convert):
    steps = np.arange(200) + 150_000 * (np.arange(200) >= 100)
    times = at(plain.assign(t=convert(steps))).model.definition.problem.table.times
    assert times.equals(pd.Index(convert(np.r_[:150, 150_050:150_200])))


RNG = np.random.default_rng(0)
TRADING_DAYS = pd.bdate_range("2001-01-01", periods=N + 3).delete([9, 60, 61])
ONE_ROW_A_STEP = {
    "trading days": TRADING_DAYS,
    "as periods": TRADING_DAYS.to_period("D"),
    "as digits": spelt(TRADING_DAYS, "%Y%m%d"),
    "as serial numbers": (TRADING_DAYS - pd.Timestamp("1899-12-30")).days,
    "in Tokyo": TRADING_DAYS.tz_localize("Asia/Tokyo"),
    "Sunday to Thursday": TRADING_DAYS - pd.Timedelta(days=1),
    "trading hours": dates("2001-01-01 09:00", "bh"),
    "events": pd.Index(RNG.exponential(size=N).cumsum()),
    "events on whole days": pd.to_datetime(RNG.integers(1, 6, N).cumsum(), unit="D"),
    "late fixes": pd.to_datetime(3600 * np.arange(N) + RNG.integers(90, size=N), unit="s"),
    "20014": pd.Index(10 * (1950 + np.arange(N) // 4) + np.arange(N) % 4 + 1),
    "2001.4": pd.Index(1950 + np.arange(N) // 4 + (np.arange(N) % 4 + 1) / 10),
    "200152": pd.Index(100 * (2001 + np.arange(N) // 52) + np.arange(N) % 52 + 1),
}


@pytest.mark.parametrize("name", ONE_ROW_A_STEP)
def test_working_weeks_and_irregular_times_are_one_row_a_step(plain, name):
    table, expected = plain.assign(t=ONE_ROW_A_STEP[name][:200]), at(plain, time=None)
    assert at(table).loglik == expected.loglik
    # What the first rows settled holds for rows that would settle something else.
    holed = plain.assign(t=dates("2001-01-01", "D")[:200]).drop(GONE)
    assert at(table).apply(holed).loglik == at(plain.drop(GONE), time=None).loglik


def test_weekdays_are_even_and_go_on_over_the_weekend(plain):
    days = dates("2001-01-01", "B")
    for times in days, days.to_period("D"):
        fit = at(plain.assign(t=times[:200]))
        assert not spacing(fit)
        assert list(fit.forecast(3, draws=1).indexes["time"]) == list(times[200:])
    assert "uneven" in spacing(at(plain.assign(t=TRADING_DAYS[:200])))


def test_the_lynx_without_fifteen_years():
    lynx = nhms.datasets.lynx()
    is_gone = lynx.year.isin([*range(1831, 1836), *range(1861, 1866), *range(1891, 1896)])
    fit, expected = (
        nhms.presets.msar(rows, "y", 2, 2, time="year").fit()
        for rows in (lynx[~is_gone], lynx.assign(y=lynx.y.mask(is_gone)))
    )
    assert (fit.n_obs, fit.loglik) == (91, expected.loglik)
    assert fit.params.equals(expected.params)


def test_sequences_share_a_step_and_keep_their_own_phase(plain):
    hours = pd.to_timedelta(np.arange(200) % 50, "h") + pd.to_timedelta(plain.index // 50, "min")
    panel = plain.assign(unit=plain.index // 50, t=pd.Timestamp("2020-01-04") + hours)
    # The last sequence alone would seem to have a step of two hours.
    gone = [20, 21, 90, *range(151, 199, 2)]
    how = {"sequence": "unit", "initial": "stationary"}
    whole = at(panel.assign(y=panel.y.mask(panel.index.isin(gone))), **how)
    fit = at(panel.drop(gone).sample(frac=1, random_state=0), **how)
    pd.testing.assert_frame_equal(fit.smoothed(), whole.smoothed())


@pytest.mark.parametrize("is_index", [False, True])
def test_later_rows_keep_to_the_fitted_grid(plain, is_index):
    table = plain.assign(t=dates("2001-01-01", "D")[:200])
    gone = [100, 101, 130, 131, 132, 160]
    whole, how = table.assign(y=table.y.mask(table.index.isin(gone))), {"time": "t"}
    holed = table.drop(gone)
    if is_index:
        whole, holed, how = whole.set_index("t"), holed.set_index("t"), {"time": None}
    fit = at(whole[:100], **how)
    assert fit.apply(holed).loglik == at(whole, **how).loglik
    pd.testing.assert_frame_equal(
        *(fit.backtest(t[100:], 2, draws=5, seed=0) for t in (holed, whole))
    )
    stream = fit.stream()
    for _, row in holed[100:].iterrows():
        stream.update(row)
    assert_allclose(fit.loglik + stream.loglik, at(whole, **how).loglik)
    assert fit.forecast(data=holed[100:101], seed=0).equals(fit.forecast(3, seed=0))


def test_simulations_know_the_time_in_a_hole_but_no_other_covariate(plain):
    holed = plain.assign(t=plain.index).drop(GONE)
    for term, lacking in ("t", []), ("x", GONE):
        model = nhms.Model(holed, regimes=2, emission=nhms.Normal(f"y ~ {term}"), time="t")
        drawn = model.at(PARAMS).simulate(data=holed.drop(columns="y"), seed=0)["y"][0]
        assert list(drawn["time"]) == list(range(200))
        assert list(np.flatnonzero(drawn.isnull())) == lacking


def test_select_keeps_the_grid(plain):
    table = plain.assign(t=plain.index).drop(GONE)
    for freq, scored in (None, 188), (False, 192):
        chosen = nhms.select(at(table, freq=freq).model, regimes=[1], fit={"starts": 1})
        assert chosen.best().n_obs == scored


def test_a_random_intercept_keeps_its_level_through_a_hole(plain):
    panel = plain.assign(unit=np.repeat(["a", "b"], 100), t=plain.index).drop(GONE)
    model = nhms.Model(
        panel, regimes=2, emission=nhms.Normal("y ~ 1"), transition=nhms.Logit("~ (1 | unit)"),
        sequence="unit", time="t",
    )  # fmt: skip
    assert list(model.definition.problem.table.columns["unit"]) == ["a"] * 100 + ["b"] * 100


@pytest.mark.parametrize(
    ("times", "freq", "message"),
    [
        (np.arange(200), "D", "a pandas frequency"),
        (np.arange(200), True, "a number or False"),
        (np.arange(200), 0, "positive"),
        (np.arange(200), np.nan, "positive"),
        (dates("2001-01-01", "D")[:200], 1, "a pandas frequency"),
        (dates("2001-01-01", "D")[:200], "daily", "not 'daily'"),
        (dates("2001-01-01", "D")[:200], "-1D", "positive"),
        (dates("2001-01-01", "D")[:200], "B", "2001-01-06.* no whole number"),
        (dates("2001-01-01", "MS")[:200].to_period("M"), "Q", "no whole number"),
        (dates("2001-01-01", "MS")[:200].to_period("M"), "D", "shorter than the periods"),
    ],
)
def test_a_freq_that_does_not_fit_is_refused(plain, times, freq, message):
    with pytest.raises(ValueError, match=message):
        at(plain.assign(t=times), freq=freq)


def test_later_rows_off_the_grid_are_refused(plain):
    fit = at(plain.assign(t=2 * plain.index))
    with pytest.raises(ValueError, match=r"no whole number of steps of 2.* False"):
        fit.apply(plain.assign(t=plain.index))
    with pytest.raises(ValueError, match="no whole number of steps"):
        fit.stream().update({"t": 401, "y": 0})
    with pytest.raises(ValueError, match="times of the kind"):
        fit.apply(plain.assign(t=TRADING_DAYS[:200]))


@pytest.mark.parametrize("time", [None, "t"])
@pytest.mark.parametrize("empty", [1, 3])
def test_later_rows_follow_the_empty_ones_at_the_end(plain, tmp_path, time, empty):
    table = plain.assign(t=plain.index, y=plain.y.mask(plain.index.isin(range(150 - empty, 150))))
    at(table[:150], time=time).save(tmp_path / "fit.nc")
    fit, short = nhms.load(tmp_path / "fit.nc"), at(table[: 150 - empty], time=time)
    pd.testing.assert_frame_equal(fit.smoothed(), short.smoothed())

    scores, stream = fit.apply(table).log_scores().reindex(range(150, 200)), fit.stream()
    for row, score in zip(table[150:].drop(columns="t").to_dict("records"), scores, strict=True):
        stream.update(row)
        assert_allclose(stream.log_score, score)
    for data in table[150:], table:
        tested = fit.backtest(data, draws=2)["log_score"].droplevel(["origin", "horizon"])
        assert_allclose(tested.dropna(), scores.dropna())
    completed = plain.assign(t=plain.index)
    for data in completed, completed[150 - empty :]:
        assert fit.backtest(data, draws=2, seed=0).equals(short.backtest(data, draws=2, seed=0))
    ahead, further = fit.forecast(2, seed=0), short.forecast(empty + 2, seed=0)
    assert ahead.equals(further.isel(time=[-2, -1]))
