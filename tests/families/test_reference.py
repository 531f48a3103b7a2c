"""Default fits against other packages' fits of the same models to real data."""

import numpy as np
import pandas as pd
import pytest

import pymc_nhms as nhms
from pymc_nhms import presets


def standardised(table, columns):
    return table.assign(**{c: (table[c] - table[c].mean()) / table[c].std() for c in columns})


def earthquakes(case, table):
    regimes = len(case["estimates"]["rate"])
    return nhms.Model(table, regimes=regimes, emission=nhms.Poisson("count ~ 1"))


def rainfall(case, table):
    stations, covariates = case["stations"], case["covariates"]
    table[stations] = table[stations].mask(table[stations] < 1, 0.0)
    table = standardised(table, covariates)
    return presets.rainfall(table, stations, covariates, 3, sequence="season")


def elk(case, table):
    return nhms.Model(
        standardised(table, ["dist_water"]),
        regimes=2,
        emission=[nhms.HurdleGamma("step ~ 1"), nhms.VonMises("angle ~ 1")],
        transition=nhms.Logit("~ dist_water"),
        initial="estimated",
        sequence="ID",
    )


def speed(case, table):
    return nhms.Model(
        table,
        regimes=2,
        emission=[nhms.Normal("rt ~ 1"), nhms.Bernoulli("corr ~ 1")],
        transition=nhms.Logit("~ lag(Pacc, 1)"),
        initial="estimated",
        sequence="sequence",
    )


def wind(case, table):
    formula = "site01 + site09 + site18 ~ lag(site01, 1) + lag(site09, 1) + lag(site18, 1)"
    return nhms.Model(
        table, regimes=2, emission=nhms.MvNormal(formula), initial="estimated", sequence="sequence"
    )


def hamilton_gnp(case, table):
    return presets.hamilton(table, "growth", 4)


def filardo(case, table):
    return presets.hamilton(table, "dlip", 4, transition=nhms.Logit("~ lag(dmdlleading, 1)"))


def same(name):
    return lambda get: get(name)


def flipped(name):
    return lambda get: get(name)[::-1]


def leaving(get):
    return get("transition_coef")[[0, 1], [1, 0]]


def to_our_regime(regime):
    """Logits of moving to one of two regimes, with the rows in the opposite order to ours."""
    return lambda get: (leaving(get) * np.where(np.arange(2) == regime, -1, 1)[:, None])[::-1]


# For each case its model, and how to read the other package's values from ours.
QUAKES = earthquakes, {"rate": same("count_mu"), "transition": same("transition")}
RAIN = rainfall, {
    "p_wet": same("pi"), "shape": same("alpha"), "rate": same("beta"),
    "logit": same("transition_coef"), "initial": same("initial"),
}  # fmt: skip
CASES = {
    "earthquakes_2": QUAKES,
    "earthquakes_3": QUAKES,
    "rainfall": RAIN,
    "rainfall_colorado": RAIN,
    "elk": (elk, {
        "step_mean": same("step_mu"), "step_sd": same("step_sigma"),
        "zero_mass": lambda get: 1 - get("step_psi"), "angle_mean": same("angle_mu"),
        "angle_concentration": same("angle_kappa"), "logit_leave": leaving,
        "initial": same("initial"),
    }),
    "speed": (speed, {
        "rt_mean": flipped("rt_mu"), "rt_sd": flipped("rt_sigma"), "p_correct": flipped("corr_p"),
        "logit_to_regime1": to_our_regime(0), "initial": flipped("initial"),
    }),
    "wind": (wind, {
        "intercept": lambda get: get("mu_coef")[..., 0], "ar": lambda get: get("mu_coef")[..., 1:],
        "covariance": same("cov"), "transition": same("transition"), "initial": same("initial"),
    }),
    "hamilton_gnp": (hamilton_gnp, {
        "mean": same("growth_mu"), "ar": lambda get: get("growth_ar")[0],
        "sd": lambda get: get("growth_sigma")[0], "transition": same("transition"),
    }),
    "filardo": (filardo, {
        "mean": flipped("dlip_mu"), "ar": lambda get: get("dlip_ar")[0],
        "sd": lambda get: get("dlip_sigma")[0], "logit_to_regime0": to_our_regime(1),
    }),
}  # fmt: skip


def standard_errors(fit, name):
    """Return a variable's standard errors in its own shape: 0 if fixed, repeated if shared."""
    variable, errors = fit.params[name], fit.summary()["se"]
    places = pd.MultiIndex.from_product([variable[dim].values for dim in variable.dims])

    def find(place):
        own, shared = (", ".join(map(str, labels)) for labels in (place, place[1:]))
        return errors.get(f"{name}[{own}]", errors.get(f"{name}[{shared}]".removesuffix("[]"), 0))

    return np.reshape([find(place) for place in places], variable.shape)


@pytest.mark.parametrize("name", CASES)
def test_default_fit_matches(reference, name):
    (case, table), (build, readers) = reference(name), CASES[name]
    fit = build(case, table).fit()
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-2)
    assert (fit.n_obs, fit.n_params) == (case["n_obs"], case["n_free_parameters"])
    for key, read in readers.items():
        ours = read(lambda variable: fit.params[variable].values)
        np.testing.assert_allclose(ours, case["estimates"][key], rtol=3e-3, atol=2e-3, err_msg=key)
        theirs = np.array((case["standard_errors"] or {}).get(key), float)
        if (given := ~np.isnan(theirs)).any():
            ours = np.abs(read(lambda variable: standard_errors(fit, variable)))
            np.testing.assert_allclose(ours[given], theirs[given], rtol=0.02, err_msg=key)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_nearly_every_seed_reaches_the_optimum(reference, name):
    case, table = reference(name)
    model = CASES[name][0](case, table)
    gaps = np.array([model.fit(seed=seed).loglik - case["loglik"] for seed in range(1, 21)])
    assert (np.abs(gaps) < 1e-2).sum() >= 19, gaps.round(2)


def test_hamiltons_smoothed_probabilities(reference):
    case, table = reference("hamilton_gnp")
    smoothed = hamilton_gnp(case, table).fit().smoothed()
    np.testing.assert_allclose(smoothed.iloc[:, 0], case["smoothed_probability_regime0"], atol=1e-4)
    assert list(smoothed.index) == list(range(4, 135))
