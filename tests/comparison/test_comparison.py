import math
from functools import partial

import numpy as np
import pandas as pd
import pytest

import pymc_nhms as nhms
from pymc_nhms import compare, compare_estimates, select


def autoregression(data, order, regimes=1, extra="", **options):
    terms = " + ".join(f"lag(y, {lag})" for lag in range(1, order + 1))
    emission = nhms.Normal(f"y ~ {terms}{extra}")
    return nhms.Model(data, regimes=regimes, emission=emission, **({"time": "year"} | options))


def least_squares_loglik(y, order, rows):
    design = np.column_stack([np.ones(len(rows)), *(y[rows - k] for k in range(1, order + 1))])
    variance = np.linalg.lstsq(design, y[rows])[1][0] / len(rows)
    return -len(rows) / 2 * (math.log(2 * math.pi * variance) + 1)


@pytest.fixture
def lynx():
    return nhms.datasets.lynx()


def test_criteria_are_those_of_least_squares(lynx):
    table = compare({p: autoregression(lynx, p, hold_back=2).fit() for p in (1, 2)})
    loglik = np.array([least_squares_loglik(lynx.y.values, p, np.arange(2, 114)) for p in (1, 2)])
    bic = np.array([3, 4]) * math.log(112) - 2 * loglik
    np.testing.assert_allclose(table.loglik, loglik)
    np.testing.assert_allclose(table.aic, [6, 8] - 2 * loglik)
    np.testing.assert_allclose(table[["bic", "delta_bic"]].T, [bic, bic - bic[1]])
    assert table.status.tolist() == ["regular", "regular"]


def test_different_rows_are_refused_with_the_remedy(lynx):
    with pytest.raises(ValueError, match=r"113 and 112 values of 'y'.*hold_back=2"):
        compare({p: autoregression(lynx, p).fit() for p in (1, 2)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(y=d.y * 2), "different values of 'y'"),
        (lambda d: d.assign(y=d.y.values[::-1]), "different values of 'y'"),
        (lambda d: d.assign(year=d.year + 1), "different rows"),
    ],
)
def test_different_data_are_refused(lynx, change, message):
    fits = {"a": autoregression(lynx, 1).fit(), "b": autoregression(change(lynx), 1).fit()}
    with pytest.raises(ValueError, match=message):
        compare(fits)


def test_a_transformed_response_is_refused(lynx):
    models = {
        c: nhms.Model(lynx, regimes=1, emission=nhms.Normal(f"{c} ~ 1")) for c in ["y", "count"]
    }
    with pytest.raises(ValueError, match="different columns"):
        compare({name: model.fit() for name, model in models.items()})


def test_a_probability_is_not_compared_with_a_density(lynx):
    build = partial(nhms.Model, lynx, regimes=1)
    fits = {
        "normal": build(emission=nhms.Normal("count ~ 1")).at(
            {"count_mu": 1e3, "count_sigma": 1e3}
        ),
        "poisson": build(emission=nhms.Poisson("count ~ 1")).at({"count_mu": 1e3}),
    }
    with pytest.raises(ValueError, match="'normal' gives a density and 'poisson' gives a probab"):
        compare(fits)


def test_the_same_rows_may_be_labelled_differently(lynx):
    fits = {"a": autoregression(lynx, 1).fit(), "b": autoregression(lynx, 1, time=None).fit()}
    assert compare(fits).delta_aic.max() < 1e-8


@pytest.mark.parametrize("results", [{}, [], {"a": 1}])
def test_only_a_dict_of_results_is_taken(results):
    with pytest.raises(ValueError, match="dict of fits"):
        compare(results)


def test_a_collapsed_fit_cannot_win(plain):
    plain.loc[50:79, "y"] = 1.0
    model = partial(nhms.Model, plain, emission=nhms.Normal("y ~ 1"))
    start = {"y_mu": [1.5, 1], "y_sigma": [2, 0.001], "transition": [[0.9, 0.1], [0.1, 0.9]]}
    with pytest.warns(nhms.FitWarning):
        collapsed = model(regimes=2).fit(start=start)
    table = compare({"one": model(regimes=1).fit(), "two": collapsed})
    assert table.loglik.idxmax() == "two"
    assert table.aic.idxmin() == table.bic.idxmin() == "one"
    assert table.status["two"] == "collapsed"


def test_select_scores_every_order_on_the_same_rows(lynx):
    table = select(partial(autoregression, lynx), order=[1, 2, 3], regimes=[1])
    expected = [least_squares_loglik(lynx.y.values, p, np.arange(3, 114)) for p in (1, 2, 3)]
    np.testing.assert_allclose(table.loglik, expected)
    assert table.index.names == ["order", "regimes"]
    assert table.best() is table.fits[2, 1]


def test_select_scores_the_same_rows_around_holes(lynx):
    lynx["x"] = np.sin(np.arange(114.0))
    lynx.loc[40, "y"] = lynx.loc[70, "x"] = np.nan
    extra = {"without": "", "with x": " + x"}
    table = select(partial(autoregression, lynx), order=[1, 2], extra=extra)
    rows = np.setdiff1d(np.arange(2, 114), [40, 41, 42, 70])
    assert {fit.n_obs for fit in table.fits.values()} == {len(rows)}
    assert table.loglik[1, "without"] == pytest.approx(least_squares_loglik(lynx.y.values, 1, rows))


def test_select_varies_a_models_arguments(plain):
    model = nhms.Model(plain, regimes=1, emission=nhms.Normal("y ~ 1"))
    table = select(model, regimes=range(1, 4))
    assert table.n_params.tolist() == [2, 6, 12]
    assert table.best() is table.fits[2]
    with pytest.raises(ValueError, match="pass select a function"):
        select(model, order=[1, 2])
    with pytest.raises(ValueError, match="no column 'x'"):
        select(model, transition=[nhms.Logit("~ x")])


def test_estimates_line_up_whatever_the_numbering(lynx_model, lynx_fit):
    swapped = lynx_model.at(lynx_fit.params.isel(regime=[1, 0], to_regime=[1, 0]))
    table = compare_estimates({"fit": lynx_fit, "swapped": swapped}, level=0.9)
    own = lynx_fit.summary(0.9)[["estimate", "lower", "upper"]]
    assert not np.allclose(swapped.summary().estimate, own.estimate)
    for name in ("fit", "swapped"):
        pd.testing.assert_frame_equal(table[name], own, check_names=False, rtol=1e-3)


def test_three_regimes_line_up_under_a_cycle():
    rng = np.random.default_rng(1)
    data = {
        "y": rng.normal(4.0 * (np.cumsum(rng.integers(1, 3, 600) * (rng.random(600) < 0.1)) % 3))
    }
    model = nhms.Model(data, regimes=3, emission=nhms.Normal("y ~ 1"))
    fit = model.fit()
    cycled = model.at(fit.params.isel(regime=[1, 2, 0], to_regime=[1, 2, 0]))
    table = compare_estimates({"fit": fit, "cycled": cycled})
    pd.testing.assert_frame_equal(table["fit"], table["cycled"], rtol=1e-3)


def test_estimates_of_unlike_models_share_what_they_can(lynx, lynx_fit):
    table = compare_estimates({"paper": lynx_fit, "constant": autoregression(lynx, 1, 2).fit()})
    assert table.loc["y_sigma[0]"].notna().all()
    assert table.loc["transition[0, 1]", "paper"].isna().all()
    with pytest.raises(ValueError, match="same number of regimes"):
        compare_estimates({"paper": lynx_fit, "one": autoregression(lynx, 1).fit()})


@pytest.fixture
def posteriors(plain):
    build = partial(nhms.Model, plain, regimes=2, hold_back=1)
    formulas = {"level": "y ~ 1", "lagged": "y ~ lag(y, 1)"}
    return {k: build(emission=nhms.Normal(f)).approximate(400, seed=0) for k, f in formulas.items()}


# Steps where the regime switches weigh heavily, and ArviZ says so.
@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_posteriors_are_scored_by_one_kind_of_term(posteriors):
    table = compare(posteriors)
    for name, posterior in posteriors.items():
        assert table.elpd[name] == pytest.approx(posterior.loo("one-step").elpd)
    assert posteriors["level"].loo().elpd > table.elpd["level"] + 5


def test_fits_and_posteriors_share_estimates_but_not_scores(posteriors):
    posterior = posteriors["level"]
    fit = posterior.model.fit()
    with pytest.raises(ValueError, match="compare each kind apart"):
        compare({"fit": fit, "posterior": posterior})
    swapped = posterior.model.at(fit.params.isel(regime=[1, 0], to_regime=[1, 0]))
    results = {"mle": swapped, "map": posterior.model.fit("map"), "posterior": posterior}
    table = compare_estimates(results | {"bootstrap": fit.bootstrap(20, seed=0)})
    np.testing.assert_allclose(table.xs("estimate", axis=1, level=1).loc["y_mu[0]"], 3, atol=0.3)
    own = posterior.summary().loc["y_mu[1]", ["estimate", "lower", "upper"]]
    np.testing.assert_allclose(table["posterior"].loc["y_mu[0]"], own)
