"""Data and variables as PyMC's other tools bring them."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytest
import xarray as xr
from scipy import stats

import pymc_nhms as nhms
from tests.distributions.reference import evaluate, terms

P = np.array([[0.9, 0.1], [0.3, 0.7]])
RATES = np.array([1.0, 4.0])
COUNTS = np.array([1, 4, np.nan, 0, 2, 5])
DENSITY = np.nan_to_num(stats.poisson.logpmf(COUNTS[:, None], RATES))


def counts(**options):
    return nhms.HiddenMarkov("y", pm.Poisson.dist(RATES), P, **options)


def test_gaps_given_by_set_data_reach_a_compiled_function():
    with pm.Model() as model:
        counts(observed=pm.Data("data", np.ones(6)))
    logp = model.compile_logp()
    for values in COUNTS, pd.Series(COUNTS), np.ma.masked_equal([1, 4, -9, 0, 2, 5], -9):
        pm.set_data({"data": values}, model=model)
        assert logp({}) == pytest.approx(terms(DENSITY, P).sum())


def test_interleaved_labels_given_by_set_data_are_refused():
    with pm.Model() as model:
        counts(sequence=pm.Data("labels", np.array([0, 0, 0, 1, 1, 1])), observed=COUNTS)
    logp = model.compile_logp()
    pm.set_data({"labels": np.array([5, 5, 2, 2, 2, 2])}, model=model)
    assert logp({}) == pytest.approx(terms(DENSITY[:2], P).sum() + terms(DENSITY[2:], P).sum())
    pm.set_data({"labels": np.array([0, 1, 0, 1, 0, 1])}, model=model)
    with pytest.raises(ValueError, match="returns to an earlier label"):
        logp({})


def test_a_minibatch_of_steps_is_refused():
    batch = pm.Minibatch(np.arange(20), batch_size=5)
    with pm.Model(), pytest.raises(ValueError, match="order of time"):
        counts(observed=batch, total_size=20)
    with pytest.raises(ValueError, match="order of time"):
        nhms.HiddenMarkov.dist(pm.Poisson.dist(batch[:, None] * RATES), P)
    with pytest.raises(ValueError, match="order of time"):
        pm.logp(nhms.HiddenMarkov.dist(pm.Poisson.dist(RATES), P, steps=5), batch)


def test_a_minibatch_of_whole_sequences_keeps_their_order():
    batch = pm.Minibatch(np.tile([1, 4], (10, 1)), batch_size=3)
    series = nhms.HiddenMarkov.dist(pm.Poisson.dist(RATES), P, sequence=np.repeat(range(3), 2))
    found = evaluate(pm.logp(series, batch.ravel()))
    np.testing.assert_allclose(found, np.tile(terms(DENSITY[:2], P), 3))


def test_regimes_are_recovered_under_priors_with_named_axes():
    with pm.Model(coords={"regime": [0, 1]}) as model:
        rates = pmd.HalfNormal("rates", 5, dims="regime")
        nhms.HiddenMarkov("y", pm.Poisson.dist(rates.values), P, observed=COUNTS)
    with pm.Model() as fixed:
        counts(observed=COUNTS)
    found = nhms.recover_regimes(xr.Dataset({"rates": (("draw", "regime"), [RATES] * 2)}), model)
    expected = nhms.recover_regimes(xr.Dataset(), fixed)
    np.testing.assert_allclose(found["y_smoothed"], [expected["y_smoothed"]] * 2)


def test_observe_brings_missing_counts_to_a_variable_that_holds_floats():
    with pm.Model() as model:
        counts(steps=6, dtype="float64")
    observed = pm.observe(model, {"y": COUNTS})
    assert observed.compile_logp()({}) == pytest.approx(terms(DENSITY, P).sum())


def test_single_precision_is_scored_decoded_and_forecast():
    with pytensor.config.change_flags(floatX="float32"):
        with pm.Model(coords={"regime": [0, 1]}) as model:
            rates = pmd.HalfNormal("rates", 5, dims="regime").values
            nhms.HiddenMarkov("y", pm.Poisson.dist(rates), P, observed=COUNTS)
        point = {"rates_log__": np.log(RATES, dtype="float32")}
        loglik = model.compile_logp([model["y"]])(point)
        result = nhms.from_pymc(model, xr.Dataset({"rates": ("regime", RATES)}))
        ahead, residuals = result.forecast(1, summary=True), result.residuals(seed=0)
    assert loglik == pytest.approx(terms(DENSITY, P).sum(), rel=1e-5)
    assert ahead["y_mean"].item() == pytest.approx(result.filtered().iloc[-1] @ P @ RATES)
    assert residuals["y"].isna().tolist() == np.isnan(COUNTS).tolist()
