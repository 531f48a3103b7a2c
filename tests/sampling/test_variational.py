import re

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nhms as nhms


def test_the_bound_is_the_evidence_where_the_posterior_is_normal(plain):
    model = nhms.Model(
        plain, regimes=1, emission=nhms.Normal("y ~ x"), fixed={"y_sigma": 2.0},
        priors={"y_mu_coef": pm.Normal.dist(1, 0.5)},
    )  # fmt: skip
    x = np.c_[np.ones(200), plain["x"]]
    marginal = stats.multivariate_normal(x.sum(axis=1), 4 * np.eye(200) + x @ x.T / 4)
    bound = model.approximate(seed=0).idata["bound"]["bound"]
    assert bound[-1] == pytest.approx(marginal.logpdf(plain["y"]), abs=1e-6)


def test_the_bound_rises_and_stays_below_the_evidence(plain):
    """Two unknown means on a grid, with the regimes summed out exactly."""
    fixed = {"y_sigma": 1.5, "transition": [[0.9, 0.1], [0.2, 0.8]]}
    model = nhms.Model(
        plain[:40], regimes=2, emission=nhms.Normal("y ~ 1"), fixed=fixed,
        priors={"y_mu": pm.Normal.dist([0, 3], 0.7)},
    )  # fmt: skip
    grid = np.linspace(-3, 3, 61)
    mu = np.stack(np.meshgrid(grid, grid + 3), axis=-1)
    law = np.array([2, 1]) / 3 * stats.norm.pdf(mu, [0, 3], 0.7).prod(axis=-1, keepdims=True)
    for y in plain["y"][:40]:
        law = (law * stats.norm.pdf(y, mu, 1.5)) @ fixed["transition"]
    evidence = np.log(law.sum() * 0.1**2)
    bound = model.approximate(seed=0).idata["bound"]["bound"].to_numpy()
    assert len(bound) > 2
    assert (np.diff(bound) > 0).all()
    assert evidence - 0.5 < bound[-1] < evidence


def test_widening_undoes_the_narrowness(lynx_model):
    mode = lynx_model.fit("map")
    narrow, wide = (
        lynx_model.approximate(2000, start=mode.params, widen=widen, seed=0).summary()
        for widen in (False, True)
    )
    curvature = mode.summary()["se"]
    assert (narrow["se"] / curvature).min() < 0.75
    assert (wide["se"] / curvature).between(0.9, 1.3).all()


def test_two_modes_get_their_shares_of_the_mass():
    """A regime of unknown mean can hold either of two clusters; a wide one holds the rest."""
    noise = stats.norm.ppf(np.linspace(0.05, 0.95, 10), scale=0.3)
    y = np.concatenate([noise - 3, noise + 2.8])
    fixed = {"y_mu": [np.nan, 0], "y_sigma": [0.3, 3], "transition": 0.5}
    model = nhms.Model(
        {"y": y}, regimes=2, emission=nhms.Normal("y ~ 1"), fixed=fixed,
        priors={"y_mu": pm.Normal.dist(0, 3)},
    )  # fmt: skip
    mu = np.linspace(-6, 6, 2400)
    mixed = stats.norm.pdf(y, mu[:, None], 0.3) + stats.norm.pdf(y, 0, 3)
    density = mixed.prod(axis=1) * stats.norm.pdf(mu, 0, 3)
    draws = model.approximate(4000, seed=0).params["y_mu"].sel(regime=0)
    assert (draws > 0).mean() == pytest.approx(density[mu > 0].sum() / density.sum(), abs=0.03)


def test_stopping_early_is_reported(lynx_model):
    with pytest.warns(nhms.FitWarning, match="still rising"):
        assert not lynx_model.approximate(10, max_iter=1).converged


def test_the_mass_of_an_idle_regime_is_reported():
    """A regime of unknown mean can hold three high values, or never be entered at all."""
    y = np.append(np.resize([-1.0, 1.0], 40), [2.4, 2.5, 2.6])
    matrix = np.array([[0.999, 0.001], [0.2, 0.8]])
    fixed = {"y_mu": [0, np.nan], "y_sigma": [1.3, 0.2], "transition": matrix}
    model = nhms.Model(
        {"y": y}, regimes=2, emission=nhms.Normal("y ~ 1"), fixed=fixed, initial=[1, 0],
        priors={"y_mu": pm.Normal.dist(0, 5)},
    )  # fmt: skip
    mu = np.linspace(-25, 25, 10_001)
    law = np.outer(stats.norm.pdf(mu, 0, 5) * 0.005, [1, 0])
    for value in y:
        law = (law * stats.norm.pdf(value, np.c_[0 * mu, mu], [1.3, 0.2])) @ matrix
    never = stats.norm.pdf(y, 0, 1.3).prod() * 0.999 ** (len(y) - 1) / law.sum()
    with pytest.warns(nhms.FitWarning, match="never entered.*use sample"):
        message = model.approximate(10).message
    assert int(re.search(r"(\d+)%", message)[1]) == pytest.approx(100 * never, abs=2)


def test_the_lynx_hardly_need_two_regimes_without_feedback(lynx_model):
    constant = nhms.presets.msar(nhms.datasets.lynx(), "y", order=2)
    with pytest.warns(nhms.FitWarning, match="never entered"):
        constant.approximate(10)
    assert constant.approximate(10, start=constant.fit("map").params).converged
    assert lynx_model.approximate(10).converged
