import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms import presets

STATIONS = ["newark", "jfk", "laguardia"]


@pytest.fixture(scope="module")
def table():
    return nhms.datasets.rainfall()


@pytest.fixture(scope="module")
def fit(table):
    return presets.rainfall(table, STATIONS, ["humidity"], 2, sequence="season", wet=1).fit()


def test_the_two_models_of_remark_16_tie(table):
    model = presets.rainfall(table, STATIONS[:2], ["pressure"], 2, initial="stationary")
    means = 1 / np.array([[1, 2], [1, 3]])

    def loglik(q, pi):
        logit = np.log(q / (1 - q))
        moves = [[[0, 0], [-logit, 0]], [[logit, 0], [0, 0]]]
        psi = np.column_stack([[0.5, 0.5], pi])
        return model.loglik({"mu": means, "sigma": means, "psi": psi, "transition_coef": moves})

    # The first day only supplies the pressure from which the stationary law is built.
    first, second = (table[name][1:].dropna() for name in STATIONS[:2])
    mixture = 0.25 * (2 * np.exp(-2 * second) + 3 * np.exp(-3 * second))
    equation_23 = (np.log(0.5) - first).sum() + np.log(mixture.where(second > 0, 0.5)).sum()
    assert loglik(0.5, [0.5, 0.5]) == pytest.approx(equation_23, abs=1e-9)
    assert loglik(0.6, [0.25 / 0.6, 0.25 / 0.4]) == pytest.approx(equation_23, abs=1e-9)


def test_the_papers_parameters_describe_the_same_gamma(fit):
    params = fit.params
    law = stats.gamma(params["alpha"], scale=1 / params["beta"])
    np.testing.assert_allclose([law.mean(), law.std()], [params["mu"], params["sigma"]])
    np.testing.assert_array_equal(params["pi"], params["psi"])
    wettest = params.isel(regime=1, response=0)
    law = stats.gamma(wettest["alpha"].item(), scale=1 / wettest["beta"].item())
    assert wettest["wet_mean"].item() == pytest.approx(law.expect(lb=1, conditional=True))


def test_amounts_under_wet_count_as_dry_and_none_is_simulated(table, fit):
    zeroed = table.assign(**table[STATIONS].mask(table[STATIONS] < 1, 0.0))
    assert not zeroed.equals(table)
    assert fit.apply(zeroed).loglik == fit.loglik
    drawn = fit.simulate(draws=20, seed=0)[STATIONS].to_dataarray()
    assert 1 <= drawn.where(drawn > 0).min() < 1.05


def test_rain_follows_new_covariates(fit):
    humidity = np.tile([30.0, 30.0, 95.0, 30.0], 50)
    scenario = pd.DataFrame({"season": 9, "humidity": humidity})
    drawn = fit.simulate(data=scenario, draws=200, seed=0)
    wet = (drawn["jfk"] > 0).mean("draw").values.reshape(-1, 4).mean(axis=0)
    # Yesterday's humidity drives the regime.
    assert wet[3] > wet[2] + 0.1


def test_raw_amounts_give_the_regular_optimum_where_there_is_one(reference):
    case, table = reference("rainfall_colorado")
    fit = presets.rainfall(table, case["stations"], case["covariates"], 3, sequence="season").fit()
    raw = case["without_threshold"]
    assert fit.converged
    assert fit.loglik == pytest.approx(max(raw["start_logliks"]), abs=1e-2)
    assert fit.params["alpha"].max() == pytest.approx(raw["largest_shape_at_highest"], rel=1e-2)


def test_raw_amounts_with_no_regular_optimum_give_a_warning(reference):
    case, table = reference("rainfall")
    model = presets.rainfall(table, case["stations"], case["covariates"], 3, sequence="season")
    with pytest.warns(nhms.FitWarning, match="the scale of regime . runs to zero"):
        assert not model.fit().converged
