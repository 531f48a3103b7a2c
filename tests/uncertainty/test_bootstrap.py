import contextlib

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.uncertainty.replicates import over_replicates
from tests import by_hand


def hmm(table, formula="y ~ 1", regimes=2, **options):
    return nhms.Model(table, regimes=regimes, emission=nhms.Normal(formula), **options)


def test_one_regime_has_the_sampling_law_of_a_mean_and_a_variance(plain):
    fit = hmm(plain.assign(y=plain["y"].mask(plain.index % 10 < 8)), regimes=1).fit()
    params, sigma = fit.bootstrap(600, seed=1).params, fit.params["y_sigma"].item()
    mean = stats.norm(fit.params["y_mu"].item(), sigma / np.sqrt(40))
    assert stats.kstest(params["y_mu"][:, 0], mean.cdf).pvalue > 1e-3
    assert (
        stats.kstest(40 * (params["y_sigma"][:, 0] / sigma) ** 2, stats.chi2(39).cdf).pvalue > 1e-3
    )


@pytest.mark.slow
def test_the_lynx_intervals_are_the_papers(lynx_fit):
    """Against a separate NumPy implementation's 1,000 replicates."""
    expected = [
        (0.33, 0.78),
        (0.93, 1.28),
        (-0.42, -0.05),
        (-0.12, 1.9),
        (1.21, 1.7),
        (-1.21, -0.39),
    ]
    result = lynx_fit.bootstrap(2000, seed=1)
    table = result.summary()
    misses = np.abs(table[["lower", "upper"]][:6].to_numpy() - expected).max(axis=1)
    assert (misses < [0.1, 0.1, 0.1, 0.25, 0.1, 0.1]).all()
    assert 0.25 < result.counts["threshold limit"] / 2000 < 0.45


def test_threshold_limits_are_kept_counted_and_noted(lynx_fit):
    result = lynx_fit.bootstrap(40, seed=1)
    assert sum(result.counts.values()) == 40
    assert (
        result.params.sizes["draw"] == result.counts["regular"] + result.counts["threshold limit"]
    )
    table = result.summary()
    assert list(table["se"].isna()) == [False] * 8 + [True] * 4
    assert "threshold limit" in repr(result)
    np.testing.assert_allclose(
        table["lower"].iloc[6:8], result.params["y_sigma"].quantile(0.025, "draw")
    )


def test_labels_follow_the_truth_from_any_start(plain):
    params = {"y_mu": [3, 0], "y_sigma": 1, "transition": [[0.9, 0.1], [0.1, 0.9]]}
    drawn = hmm(plain).at(params).bootstrap(20, starts=6, seed=1).params
    assert (abs(drawn["y_mu"] - [3, 0]) < 1).all()
    fit = hmm(plain).at(params)
    swapped = fit.problem.spec.layout.relabel(fit.coefs, np.array([1, 0]))
    found = over_replicates(
        lambda r: r.refit(fit.problem, swapped, Estimator()).coefs,
        fit.problem,
        fit.coefs,
        5,
        seed=1,
    )
    assert (abs(np.array(found)[:, :2] - [3, 0]) < 1).all()


def test_replicates_keep_gaps_presamples_and_the_places_of_known_regimes():
    table = by_hand.table(60)
    table = table.assign(
        y=table["y"].mask(table.index == 20), known=table["truth"].where(table.index % 5 == 4)
    )
    fit = by_hand.model(table, known="known").at(by_hand.PARAMS)
    for replicate in over_replicates(lambda r: r, fit.problem, fit.coefs, 3, seed=1):
        y, known = (replicate.on(fit.problem).table.columns[name] for name in ("y", "known"))
        assert np.flatnonzero(np.isnan(y)).tolist() == [20]
        assert np.flatnonzero(y == table["y"]).tolist() == [0, 1, 21, 22]
        np.testing.assert_array_equal(
            known, np.where(table["known"].isna(), np.nan, replicate.regimes)
        )


def test_thresholds_are_searched_again():
    model = hmm(
        nhms.datasets.lynx(), "y ~ lag(y, 1) + lag(y, 2)", transition=nhms.Threshold("lag(y, 2)")
    )
    fit = model.fit()
    replicates = fit.bootstrap(20, seed=1)
    assert fit.shares()["lower"].isnull().all()
    assert (replicates.shares()["lower"] < replicates.shares()["upper"]).all()
    thresholds = replicates.params["threshold"]
    assert len(np.unique(thresholds)) == 20
    assert abs(thresholds.median() - 3.31) < 0.2


def test_more_than_memory_holds_is_refused_at_once(lynx_fit):
    both = by_hand.mixture(lynx_fit, lynx_fit)
    for call in (
        lynx_fit.bootstrap,
        lambda n: both.validate(draws=n),
        lambda n: both.forecast(1, draws=n),
    ):
        limit = "limit of 1,000,000" if call == lynx_fit.bootstrap else "GiB"
        with pytest.raises(ValueError, match=limit):
            call(10**12)


def test_an_explosive_model_fails_aloud(plain):
    fit = hmm(plain, "y ~ lag(y, 1)", regimes=1).at({"y_mu_coef": [[0, 1e3]], "y_sigma": 1})
    with pytest.raises(ValueError, match="All 4 replicates failed"):
        fit.bootstrap(4)


def test_the_seed_decides_the_result_and_the_workers_do_not(lynx_fit):
    alone = lynx_fit.bootstrap(16, seed=1).params
    assert not alone.equals(lynx_fit.bootstrap(16, seed=2).params)
    with joblib.parallel_config(backend="threading"):
        assert alone.equals(lynx_fit.bootstrap(16, seed=1, n_jobs=3).params)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_other_processes_give_the_same_results(lynx_fit, backend):
    def results(n_jobs):
        past = lynx_fit.apply(nhms.datasets.lynx()[:110])
        return [
            lynx_fit.bootstrap(16, seed=1, n_jobs=n_jobs).summary(),
            past.backtest(nhms.datasets.lynx(), 2, refit=1, seed=1, n_jobs=n_jobs),
            lynx_fit.profile("y_sigma", n_jobs=n_jobs),
            lynx_fit.model.fit(n_jobs=n_jobs).optima,
        ]

    with contextlib.ExitStack() as stack:
        if backend == "dask":
            from distributed import Client, LocalCluster

            options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
            stack.enter_context(Client(stack.enter_context(LocalCluster(n_workers=2, **options))))
        stack.enter_context(joblib.parallel_config(backend=backend))
        for spread, alone in zip(results(2), results(1), strict=True):
            pd.testing.assert_frame_equal(spread, alone)
