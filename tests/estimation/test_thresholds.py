import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms import presets
from pymc_nhms.estimation.thresholds import threshold_search as search


def tar(n, seed, jump=0.8):
    rng, y = np.random.default_rng(seed), np.zeros(n)
    for t in range(2, n):
        regime = np.searchsorted([-0.5, 0.7], y[t - 2])
        y[t] = jump * (1 - regime) + 0.3 * y[t - 1] + (1 + jump * regime / 2) * rng.normal()
    return pd.DataFrame({"y": y})


def by_brute_force(term, regimes, least, score):
    """The highest ``score(labels)`` over all thresholds, and those thresholds."""
    best = -np.inf, None
    for at in itertools.combinations(np.unique(term), regimes - 1):
        labels = np.searchsorted(at, term)
        if np.bincount(labels, minlength=regimes).min() >= least:
            best = max(best, (score(labels), at))
    return best


def gaussian_score(x, y, shared):
    def score(labels):
        residuals = [
            y[rows] - np.polyval(np.polyfit(x[rows], y[rows], 1), x[rows])
            for rows in (labels == k for k in range(labels.max() + 1))
        ]
        groups = [np.concatenate(residuals)] if shared else residuals
        return sum(-len(r) / 2 * (np.log(2 * np.pi * np.mean(r**2)) + 1) for r in groups)

    return score


@pytest.mark.parametrize("shared", [(), "sigma"])
@pytest.mark.parametrize(
    ("regimes", "n", "jump", "decimals"),
    [(2, 300, 0.8, 9), (2, 300, 0, 9), (3, 90, 0.8, 9), (3, 400, 0, 1), (4, 42, 0.8, 9)],
)
def test_gaussian_search_is_exact(regimes, n, jump, decimals, shared):
    data = tar(n, regimes, jump).round(decimals)
    y = data.y.to_numpy()
    fit = presets.setar(data, "y", 1, 2, regimes=regimes, shared=shared, share=0.15).fit()
    least = np.ceil(0.15 * (n - 2) - 1e-9)
    loglik, at = by_brute_force(y[:-2], regimes, least, gaussian_score(y[1:-1], y[2:], shared))
    assert fit.loglik == pytest.approx(loglik, abs=1e-6)
    np.testing.assert_array_equal(fit.params["threshold"], at)


@pytest.mark.parametrize(
    ("regimes", "n", "effect"), [(2, 60, 1.0), (2, 1500, 0.3), (2, 1500, 0.0), (3, 150, 1.0)]
)
def test_search_with_counts_matches_brute_force(regimes, n, effect):
    rng = np.random.default_rng(n)
    x = rng.normal(size=n)
    y = rng.poisson(4 * np.exp(effect * np.searchsorted([-0.3, 0.6], x) / 2))
    model = nhms.Model(
        {"x": x, "y": y}, regimes=regimes, emission=nhms.Poisson("y ~ 1"),
        transition=nhms.Threshold("x"),
    )  # fmt: skip

    def score(labels):
        return stats.poisson.logpmf(y, (np.bincount(labels, y) / np.bincount(labels))[labels]).sum()

    loglik, at = by_brute_force(x, regimes, np.ceil(0.15 * n - 1e-9), score)
    fit = model.fit()
    assert fit.loglik == pytest.approx(loglik, abs=1e-6)
    np.testing.assert_array_equal(fit.params["threshold"], at)


def test_refits_agree_with_the_closed_form(monkeypatch):
    model = presets.setar(tar(2000, 1, jump=0.15), "y", 1, 2)
    closed = model.fit()
    monkeypatch.setattr(search, "is_least_squares", lambda _: False)
    assert model.fit().params["threshold"] == closed.params["threshold"]


def test_delay_is_chosen_on_the_same_rows():
    data = tar(600, 3)
    fit = presets.setar(data, "y", 1, delay=[3, 1, 2], regimes=3).fit()
    singles = [presets.setar(data, "y", 1, d, regimes=3, hold_back=3).fit() for d in (1, 2, 3)]
    assert fit.params["delay"] == 2
    assert (fit.n_obs, fit.n_params) == (597, singles[1].n_params + 1)
    np.testing.assert_allclose(fit.optima.loglik, sorted((f.loglik for f in singles), reverse=True))
    assert fit.model.loglik(fit.params) == pytest.approx(fit.loglik)
    with pytest.raises(ValueError, match="delay"):
        fit.model.loglik(fit.params.assign(delay=4))
    held = presets.setar(data, "y", 1, delay=[3, 1, 2], regimes=3, fixed={"delay": 1}).fit()
    assert held.loglik == pytest.approx(singles[0].loglik)


def test_a_refit_searches_again():
    model = presets.setar(tar(300, 4), "y", 1, 2)
    fit = model.fit()
    moved = fit.params.assign(threshold=fit.params["threshold"] + 0.4)
    assert model.loglik(moved) < fit.loglik
    assert model.fit(start=moved).loglik == pytest.approx(fit.loglik)


def test_units_do_not_move_the_threshold():
    data = tar(300, 5)
    at = presets.setar(data, "y", 1, 2).fit().params["threshold"]
    moved = presets.setar(data * 1e-3 + 1e4, "y", 1, 2).fit().params["threshold"]
    assert moved == at * 1e-3 + 1e4


def test_a_regime_of_equal_values_does_not_win():
    rng = np.random.default_rng(0)
    x = np.arange(100.0)
    y = np.where(x < 20, 1.0, rng.normal(size=100))
    model = nhms.Model(
        {"x": x, "y": y}, regimes=2, emission=nhms.Normal("y ~ 1"), transition=nhms.Threshold("x")
    )
    fit = model.fit()
    assert fit.converged
    assert fit.params["threshold"] >= 20


def test_no_room_for_thresholds():
    data = tar(100, 0).assign(x=np.arange(100) > 95)
    model = nhms.Model(
        data, regimes=2, emission=nhms.Normal("y ~ 1"), transition=nhms.Threshold("x")
    )
    with pytest.raises(ValueError, match="lower share="):
        model.fit()
