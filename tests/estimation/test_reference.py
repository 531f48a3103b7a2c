"""Gaussian switching regressions against statsmodels and NHMSAR."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pymc_nhms as nhms

CASES = {
    "fedfunds_2": (2, "fedfunds ~ lag(fedfunds, 1)", ["sigma"], None),
    "fedfunds_3": (3, "fedfunds ~ lag(fedfunds, 1) + ogap + inf", ["sigma"], None),
    "areturns": (2, "areturns ~ lag(areturns, 1)", [], None),
    "lynx_homogeneous": (2, "y ~ lag(y, 1) + lag(y, 2)", [], "estimated"),
}


def model_of(name, data):
    regimes, formula, shared, initial = CASES[name]
    data = data.assign(y=np.log10(data["count"])) if "count" in data else data
    emission = nhms.Normal(formula, shared=shared, name="y")
    return nhms.Model(data, regimes=regimes, emission=emission, initial=initial)


def coefficients(values):
    names = [name for name in ("intercept", "lag1", "ar", "ogap", "inf") if name in values]
    return np.column_stack([values[name] for name in names])


@pytest.mark.parametrize("name", CASES)
def test_default_fits_match(reference, name):
    case, data = reference(name)
    fit, theirs = model_of(name, data).fit(), case["estimates"]
    assert_allclose(fit.loglik, case["loglik"], atol=1e-3)
    assert (fit.n_obs, fit.n_params) == (case["n_obs"], case["n_free_parameters"])
    order = np.abs(fit.params.y_mu_coef[:, 0].values - coefficients(theirs)[:, :1]).argmin(axis=1)
    params = fit.params.isel(regime=order, to_regime=order)
    assert_allclose(params.y_mu_coef, coefficients(theirs), atol=5e-4)
    assert_allclose(params.y_sigma, theirs["sd"], atol=1e-4)
    assert_allclose(params.transition, theirs["transition"], atol=2e-4)
    if (errors := case["standard_errors"]) is None:
        return
    ours = fit.model.at(params).summary().se
    assert_allclose(ours.filter(like="y_mu"), coefficients(errors).ravel(), rtol=0.02)
    assert_allclose(ours.filter(like="y_sigma"), errors["sd"], rtol=0.02)
    # With a probability at zero, statsmodels differentiates across the boundary.
    if np.min(theirs["transition"]) > 1e-6:
        assert_allclose(
            ours.filter(like=", 0]"), [row[0] for row in errors["transition"]], rtol=0.02
        )


@pytest.mark.parametrize("name", CASES)
def test_nineteen_seeds_of_twenty_reach_the_optimum(reference, name):
    case, data = reference(name)
    model = model_of(name, data)
    assert sum(abs(model.fit(seed=seed).loglik - case["loglik"]) < 1e-3 for seed in range(20)) >= 19
