"""Shares and durations where an input runs through a cycle, against many laps taken by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import pymc_nhms as nhms
from pymc_nhms.dynamics.cycles import find_lap
from tests import by_hand

WAVE = "sin(2 * np.pi * {0} / {1}) + cos(2 * np.pi * {0} / {1})"
LEAVING = np.array([[-3.0, 1.5, -1.0, 0.7], [-2.0, -0.5, 1.2, -0.4]])
HOURS = np.arange(24)


def fitted(table, formula, leaving=LEAVING, **options):
    table = pd.DataFrame(table)
    table["y"] = np.random.default_rng(0).normal(size=len(table))
    moves = nhms.Logit(f"~ {formula}")
    model = nhms.Model(table, regimes=2, emission=nhms.Normal("y ~ 1"), transition=moves, **options)
    terms = model.definition.problem.spec.transition.blocks[0].terms
    coefs = np.zeros((2, 2, len(terms)))
    coefs[[0, 1], [1, 0]] = leaving[:, : len(terms)]
    return model.at({"y_mu": [0, 1], "y_sigma": 1, "transition_coef": coefs})


def wave(values, period):
    return np.sin(2 * np.pi * values / period), np.cos(2 * np.pi * values / period)


def long_run(*terms, leaving=LEAVING):
    """Each phase's shares, the stays that begin on it, and their mean lengths: all (phases, 2)."""
    design = np.array(np.broadcast_arrays(1.0, *terms))
    leave = expit(leaving[:, : len(design)] @ design).T
    period, law = len(leave), np.array([0.5, 0.5])
    shares, begun = np.empty((2, period, 2))
    for t in range(3000 + 2 * period):
        begun[t % period] = (law * leave[t % period])[::-1]
        shares[t % period] = law = law * (1 - leave[t % period]) + begun[t % period]
    ahead = (np.arange(period)[:, None] + np.arange(1, 2000)) % period
    return shares, begun, 1 + np.cumprod(1 - leave[ahead], axis=1).sum(axis=1)


def assert_long_run(fit, over, labels, *terms, at=None, leaving=LEAVING):
    shares, begun, lengths = (pd.DataFrame(x) for x in long_run(*terms, leaving=leaving))
    found = fit.shares(over, at=at)["estimate"]
    np.testing.assert_allclose(found, shares.groupby(labels).mean(), rtol=1e-8)
    expected = (begun * lengths).groupby(labels).sum() / begun.groupby(labels).sum()
    np.testing.assert_allclose(fit.durations(over, at=at)["estimate"], expected, rtol=1e-8)


def hourly(size=500):
    return pd.DataFrame({"t": np.arange(size), "hour": (np.arange(size) + 15) % 24})


@pytest.mark.parametrize("kind", ["whole", "dropped rows", "missing values", "short sequences"])
def test_the_hour_keeps_running(kind):
    table, rng, options = hourly(), np.random.default_rng(1), {}
    if kind == "dropped rows":
        table = table[rng.random(500) > 0.1]
    elif kind == "missing values":
        table["hour"] = table["hour"].mask(rng.random(500) < 0.3)
        options = {"initial": "uniform"}
    elif kind == "short sequences":
        table["hour"] = (rng.integers(24, size=100).repeat(5) + table["t"] % 5) % 24
        table["animal"], options = table["t"] // 5, {"sequence": "animal", "initial": "uniform"}
    fit = fitted(table, WAVE.format("hour", 24), **options)
    assert_long_run(fit, "hour", HOURS, *wave(HOURS, 24))


def test_values_and_at_choose_phases():
    fit = fitted(hourly(), WAVE.format("hour", 24))
    shares = long_run(*wave(HOURS, 24))[0]
    found = fit.shares("hour", values=[7, 24, 23.5])["estimate"]
    np.testing.assert_allclose(found, [shares[7], shares[0], (shares[23] + shares[0]) / 2])
    np.testing.assert_allclose(fit.shares(at={"hour": 7})["estimate"], shares[7])
    moves = fit.transition_probabilities("hour", values=[7])["estimate"][0, 0, 1]
    assert moves == pytest.approx(expit(LEAVING[0, :3] @ [1, *wave(7, 24)]))


def test_a_lagged_hour_and_a_clock_that_never_repeats():
    lagged = fitted(hourly(), WAVE.format("lag(hour, 2)", 24))
    assert_long_run(lagged, "hour", HOURS, *wave(HOURS - 2, 24))
    assert_long_run(lagged, "lag(hour, 2)", HOURS, *wave(HOURS, 24))
    assert_long_run(fitted(hourly(), WAVE.format("t", 24)), "t", HOURS, *wave(HOURS, 24))


def test_columns_of_one_cycle_move_together():
    table = hourly()
    table["sine"], table["cosine"] = wave(table["t"], 24)
    table["night"] = table["t"] % 24 < 6
    sine, cosine = wave(HOURS, 24)
    fit = fitted(table, "sine + cosine + night")
    assert_long_run(fit, "sine", sine.round(9) + 0.0, sine, cosine, HOURS < 6)
    assert_long_run(fit, "night", HOURS < 6, sine, cosine, HOURS < 6)
    assert_long_run(fit, "sine", sine.round(9) + 0.0, sine, cosine, 1.0, at={"night": 1})
    with pytest.raises(ValueError, match="never reaches 2"):
        fit.shares("sine", values=[2])
    with pytest.raises(ValueError, match="never occur together"):
        fit.shares(at={"sine": -1, "night": 1})


def test_hours_within_weeks():
    times, week = pd.date_range("2021-03-03 05:00", periods=900, freq="h"), np.arange(168)
    table = {"hour": times.hour, "day": np.where(times.day_of_week < 5, "work", "rest")}
    fit = fitted(table, WAVE.format("hour", 24) + " + day")
    terms = *wave(week, 24), week < 120
    assert_long_run(fit, "hour", week % 24, *terms)
    assert_long_run(fit, "day", week < 120, *terms)


def test_a_month_lasts_its_days():
    months = pd.date_range("2001", "2001-12-31").month.to_numpy()
    table = {"month": pd.date_range("2003-05-17", "2006-02-03").month}
    leaving = np.random.default_rng(0).normal([-3] + [0] * 11, 0.5, (2, 12))
    fit = fitted(table, "C(month)", leaving)
    assert_long_run(fit, "month", months, *(months == m for m in range(2, 13)), leaving=leaving)


def test_another_input_is_held_while_the_cycle_runs():
    table = hourly().assign(x=np.random.default_rng(1).normal(size=500))
    fit = fitted(table, WAVE.format("hour", 24) + " + x")
    assert_long_run(fit, "hour", HOURS, *wave(HOURS, 24), 2.0, at={"x": 2})
    each = np.array([long_run(*wave(HOURS, 24), x)[0] for x in (-1.0, 2.0)])
    np.testing.assert_allclose(fit.shares("x", values=[-1, 2])["estimate"], each.mean(axis=1))
    at_seven = fit.shares("x", values=[-1, 2], at={"hour": 7})
    np.testing.assert_allclose(at_seven["estimate"], each[:, 7])


def test_draws_and_standard_errors_give_bands():
    fits = [fitted(hourly(), WAVE.format("hour", 24), LEAVING * s) for s in (1, 0.5)]
    each = np.array([long_run(*wave(HOURS, 24), leaving=LEAVING * s)[0] for s in (1, 0.5)])
    both = by_hand.mixture(*fits).shares("hour").to_dataarray()
    np.testing.assert_allclose(both, [each.mean(axis=0), each.min(axis=0), each.max(axis=0)])


def test_a_second_order_chain_matches_its_own_long_simulation():
    table = pd.DataFrame({"y": np.sin(np.arange(60.0)), "x": np.arange(60) % 3})
    moves = nhms.Logit("~ x", order=2)
    model = nhms.Model(table, regimes=2, emission=nhms.Normal("y ~ 1"), transition=moves)
    coefs = np.zeros((2, 2, 2, 2))
    coefs[:, 0, 1], coefs[:, 1, 0] = [[-2, 1], [1, -1]], [[0.5, -1.5], [-1, 0.3]]
    fit = model.at({"y_mu": [0, 1], "y_sigma": 1, "transition_coef": coefs})
    x = np.arange(600_000) % 3
    run = pd.DataFrame({"x": x, "regime": fit.simulate(data={"x": x}, seed=1)["regime"][0]})
    shares = run.groupby("x")["regime"].mean()
    np.testing.assert_allclose(fit.shares("x")["estimate"][:, 1], shares, atol=0.005)
    stays = run.groupby((run["regime"].diff() != 0).cumsum().to_numpy())
    lengths = stays.first().assign(size=stays.size()).groupby(["x", "regime"])["size"].mean()
    np.testing.assert_allclose(fit.durations("x")["estimate"], lengths.unstack(), rtol=0.03)


@pytest.mark.parametrize(
    ("values", "period"),
    [
        (pd.date_range("2001", "2008").day_of_year, 365),
        (pd.date_range("2001", "2002-03").month, 365),
        (pd.date_range("2001", periods=999, freq="30min").hour, 48),
        (pd.date_range("2001-03", "2001-12", freq="h", tz="Europe/Paris").hour, 24),
        (pd.bdate_range("2001", "2002").day_of_week, 5),
        ((np.arange(999) + np.random.default_rng(0).uniform(0, 0.1, 999)) % 24, 24),
        (np.resize([0, 0, 1, 0, 1, 1, 1], 100), 7),
        (np.float32(wave(np.arange(999), 12)[0]), 12),
    ],
)
def test_cycles_are_found(values, period):
    values = np.asarray(values, float)
    assert len(find_lap(values, np.arange(len(values))).values) == period


def test_columns_without_a_cycle_are_given_none():
    rng, t = np.random.default_rng(0), np.arange(200)
    columns = [t, t > 90, (t > 50) & (t < 80), np.isin(t, [40, 90, 170]), 0 * t]
    for _ in range(10):
        noise = rng.normal(size=200)
        columns += [noise, noise.round(), noise > 0, noise > 1.7, noise.cumsum().round()]
        columns += [np.cumsum(noise > 1.5) % 2, (3 * wave(t, 24)[0] + noise).round()]
        columns += [t - np.maximum.accumulate(t * (noise > 1.2))]
    for column in columns:
        for copies in 1, 3:
            assert find_lap(np.tile(column, copies).astype(float), np.tile(t, copies)) is None
