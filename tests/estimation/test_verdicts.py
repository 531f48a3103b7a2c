"""Outliers, ties, singular covariances and boundaries, through ``fit`` and ``find_mle`` alike."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import pymc_nhms as nhms


def normal(data, regimes=2, transition="~ 1", **options):
    parts = {"emission": nhms.Normal("y ~ 1"), "transition": nhms.Logit(transition)}
    return nhms.Model(data, regimes=regimes, **parts, **options)


def switching(rng, rows, chance=0.04):
    return np.cumsum(rng.random(rows) < chance) % 2


@pytest.fixture
def macro(reference_table):
    return reference_table("macro")


def test_a_recession_of_one_quarter_is_an_outlier(macro):
    with pytest.warns(nhms.FitWarning, match="is an outlier, at quarter 2020Q2.*make them missing"):
        fit = nhms.presets.hamilton(macro, "gdp", 4, time="quarter").fit()
    assert (fit.status, fit.converged) == ("collapsed", False)
    assert "regular" not in set(fit.optima.status)


@pytest.mark.parametrize("door", ["fit", "find_mle"])
def test_a_regime_for_one_outlier_is_named_even_if_the_scale_is_shared(door, interpreted):
    y = np.random.default_rng(1).normal(size=150)
    y[40] = -30
    with pm.Model() as own:
        emission = pm.Normal.dist(pm.Normal("mu", shape=2), pm.HalfNormal("sigma"))
        nhms.HiddenMarkov("y", emission, pm.Dirichlet("moves", np.ones((2, 2))), observed=y)
    model = nhms.Model({"y": y}, regimes=2, emission=nhms.Normal("y ~ 1", shared="sigma"))
    with pytest.warns(nhms.FitWarning, match="is an outlier, at row 40"):
        found = model.fit() if door == "fit" else nhms.find_mle(own)
    assert not found.converged


@pytest.mark.parametrize("seed", range(3))
def test_stale_returns_get_no_regime(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(0, 1 + 1.5 * switching(rng, 2500, 0.01))
    y[rng.random(len(y)) < 0.04] = 0
    with warnings.catch_warnings(action="ignore", category=nhms.FitWarning):
        fit = normal({"y": y}, regimes=3).fit()
    assert fit.status == "regular"
    # A regime on the zeros would hold most of them, and little else.
    share = fit.smoothed()[y == 0].sum() / fit.smoothed().sum()
    assert share.max() < 0.15
    assert "collapsed" in set(fit.optima.status)


def test_a_regime_needs_rows_for_a_covariance_of_full_rank():
    rng = np.random.default_rng(0)
    names, is_rare = list("abcd"), np.isin(np.arange(200), range(100, 104))
    table = pd.DataFrame(rng.normal(size=(200, 4)) + 8 * is_rare[:, None], columns=names)
    model = nhms.Model(table, regimes=2, emission=nhms.MvNormal("a + b + c + d ~ 1"))
    start = {"mu": [[0] * 4, [8] * 4], "sigma": 1, "corr": 0}
    with pytest.warns(nhms.FitWarning, match="Collapsed: .*regime 1"):
        fit = model.fit(start=start | {"transition": [[0.99, 0.01], [0.2, 0.8]]})
    assert not fit.converged


@pytest.mark.slow
def test_a_wide_var_has_covariances_of_full_rank(macro):
    table, names = macro[macro.quarter <= "2019Q4"], list(macro.columns[1:])
    lags = " + ".join(f"lag({name}, {lag})" for lag in (1, 2) for name in names)
    model = nhms.Model(table, regimes=2, emission=nhms.MvNormal(f"{' + '.join(names)} ~ {lags}"))
    with warnings.catch_warnings(action="ignore", category=nhms.FitWarning):
        fit = model.fit()
    assert fit.status == "regular"
    assert fit.smoothed().sum().min() >= 25 + 12
    assert np.linalg.eigvalsh(fit.params.corr).min() > 1e-6


@pytest.fixture
def alternating():
    """Regime 0 is always left at once, as a geyser's short wait is. Regime 1 follows ``z``."""
    rng = np.random.default_rng(3)
    z, regimes = rng.normal(size=400), [1]
    for value in z[1:]:
        regimes.append(1 - (regimes[-1] and value > rng.logistic()))
    return {"y": rng.normal(7.0 * np.array(regimes)), "z": z}


def test_a_certain_move_is_a_boundary_in_both_interfaces(alternating, interpreted):
    fits = [normal(alternating, transition="~ z").fit(seed=seed) for seed in range(5)]
    assert {fit.status for fit in fits} == {"regular"}
    summary = fits[0].summary()
    assert summary.note["transition_coef[0, 1, Intercept]"].startswith("on the boundary")
    assert summary.se["transition_coef[1, 0, z]"] < 0.3
    with pm.Model() as own:
        mu, sigma = pm.Normal("mu", shape=2), pm.HalfNormal("sigma", shape=2)
        moves = pm.Normal("moves", shape=(2, 2, 2))
        matrices = nhms.logit_transition(
            moves[..., 0] + moves[..., 1] * alternating["z"][:, None, None]
        )
        nhms.HiddenMarkov("y", pm.Normal.dist(mu, sigma), matrices, observed=alternating["y"])
    mle = nhms.find_mle(own)
    assert mle.optima.status[0] == "regular"
    assert_allclose(mle.loglik, fits[0].loglik, atol=1e-3)


def test_one_optimum_has_one_verdict(reference_table):
    emission = [nhms.HurdleGamma("step ~ 1"), nhms.VonMises("angle ~ 1")]
    model = nhms.Model(
        reference_table("elk"), regimes=3, emission=emission, sequence="ID",
        transition=nhms.Logit("~ dist_water"),
    )  # fmt: skip
    with warnings.catch_warnings(action="ignore", category=nhms.FitWarning):
        optima = pd.concat(model.fit(seed=seed).optima for seed in range(3))
    optima = optima[optima.status.isin(["regular", "threshold limit"])].sort_values("loglik")
    is_same = (optima.loglik.diff() < 1e-3) & (optima.loglik > optima.loglik.max() - 5)
    assert is_same.sum() >= 3
    assert (optima.status == optima.status.shift())[is_same].all()


def test_a_narrow_regime_that_most_starts_reach_is_regular_for_every_seed():
    # The dry regime has four days of drizzle. A lower optimum lacks them.
    model = nhms.presets.rainfall(
        nhms.datasets.rainfall(), ["jfk", "newark"], [], 2, sequence="season", wet=1
    )
    for seed in range(4):
        optima = model.fit(seed=seed).optima
        assert optima.status[0] == "regular"
        assert optima.starts.idxmax() == 0
