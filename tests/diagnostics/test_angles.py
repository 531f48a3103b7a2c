"""No check of angles depends on where the circle is cut."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymc_nhms as nhms
from tests import by_hand
from tests.by_hand import assert_standard_normal

MOVES = [[0.9, 0.1], [0.2, 0.8]]
MU, KAPPA = np.array([np.pi, 1.0]), np.array([4.0, 1.5])


def angles(size, degrees=0):
    rng, regimes = np.random.default_rng(0), [0]
    for uniform in rng.random(size - 1):
        regimes.append(int(uniform < MOVES[regimes[-1]][1]))
    y = rng.vonmises(MU[regimes], KAPPA[regimes])
    return np.radians(degrees * np.round(np.degrees(y) / degrees)) if degrees else y


def turned(y, turn=0.0, lowest=-np.pi, mu=MU):
    y = (y + turn - lowest) % (2 * np.pi) + lowest if turn else y
    model = nhms.Model({"y": y}, regimes=2, emission=nhms.VonMises("y ~ 1"))
    return model.at({"y_mu": mu + turn, "y_kappa": KAPPA, "transition": MOVES})


@pytest.mark.parametrize("degrees", [0, 10, 45])
def test_residuals_are_standard_normal_however_the_angles_are_turned(degrees):
    y = angles(3000, degrees)
    scores = turned(y).residuals(seed=1)["y"]
    assert_standard_normal(scores)
    assert scores.abs().max() < 4.5
    for turn, lowest in (np.pi, 0), (1.234, -np.pi):
        np.testing.assert_allclose(
            turned(y, turn, lowest).residuals(seed=1)["y"], scores, atol=1e-7
        )


def test_a_residual_is_measured_from_opposite_the_mean_direction():
    y, grid = angles(20), np.linspace(0, 2 * np.pi, 20_001)
    y[7] = np.pi
    fits = [turned(y), turned(y, mu=MU + 0.8)]
    chances = np.concatenate([fit.predicted().iloc[7] / 2 for fit in fits])

    def density(x):
        return stats.vonmises.pdf(x[:, None] - [*MU, *(MU + 0.8)], np.tile(KAPPA, 2)) @ chances

    cut = np.angle(-np.trapezoid(density(grid) * np.exp(1j * grid), grid))
    arc = np.linspace(cut, np.pi, 20_001)
    expected = stats.norm.ppf(np.trapezoid(density(arc), arc))
    assert by_hand.mixture(*fits).residuals()["y"][7] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("reversal", [np.pi, -np.pi, 3.1416])
def test_an_exact_reversal_against_a_mean_of_zero_is_only_as_rare_as_a_degree(reversal):
    y = angles(50)
    y[7] = reversal
    fit = turned(y, mu=np.zeros(2))
    half = np.diff(stats.vonmises.cdf([[np.pi - np.radians(0.5)], [np.pi]], KAPPA), axis=0)[0]
    tails = [stats.norm.sf(abs(fit.residuals(seed=s)["y"][7])) for s in range(40)]
    assert stats.kstest(tails / (fit.predicted().iloc[7] @ half), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("degrees", [0, 10, 45])
def test_validation_stays_the_same_when_the_angles_are_turned(degrees):
    y = angles(600, degrees)
    table = turned(y).validate(draws=100, seed=1)
    assert table["observed"].between(table["lower"], table["upper"]).mean() > 0.85
    for turn, lowest in (np.pi, 0), (1.234, -np.pi):
        other = turned(y, turn, lowest).validate(draws=100, seed=1)
        np.testing.assert_allclose(other, table, atol=1e-8)


def test_statistics_of_angles_match_plain_ones():
    y = angles(300)
    observed = turned(y).validate(draws=2, threshold=3.0)["observed"].droplevel("response")
    centre, vectors = stats.circmean(y), np.c_[np.cos(y), np.sin(y)]
    turns = (y - centre + np.pi) % (2 * np.pi) - np.pi
    np.testing.assert_allclose(observed["quantiles"][0.25], np.quantile(turns, 0.25))
    vectors -= vectors.mean(axis=0)
    lagged = (vectors[2:] * vectors[:-2]).mean() / (vectors**2).mean()
    assert observed["autocorrelation"][2] == pytest.approx(lagged)
    level, share = next(observed["upcrossings"].items())
    laps = np.floor((np.unwrap(turns) - level - 1e-8) / (2 * np.pi))
    assert share == pytest.approx((np.diff(laps) > 0).mean())
    is_below = pd.Series(turns <= 3.0 - centre)
    lengths = is_below[is_below].groupby((~is_below).cumsum()).size()
    assert observed["spells_below"][2] == pytest.approx((lengths >= 2).mean())


def test_forecasts_and_their_scores_turn_with_the_angles():
    y, results = angles(60), []
    for turn in 0, 2.0:
        fit = turned(y[:50], turn, 0)
        later = {"y": np.angle(np.exp(1j * (y[50:] + turn)))}
        results.append((fit.forecast(2, draws=1, summary=True), fit.backtest(later, 2)))
    (ahead, scores), (other, other_scores) = results
    np.testing.assert_allclose(other["y_mean"], (ahead["y_mean"] + 2) % (2 * np.pi))
    widths = [each["y_quantile"] - each["y_mean"] for each in (ahead, other)]
    np.testing.assert_allclose(*widths, atol=1e-9)
    del scores["y_observed"], other_scores["y_observed"]
    np.testing.assert_allclose(other_scores, scores, atol=1e-9)
    assert scores["y_error"].iloc[0] == pytest.approx(
        np.angle(np.exp(1j * (y[50] - ahead["y_mean"][0].item())))
    )
