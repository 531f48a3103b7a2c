"""Fits that must not depend on units or on conventions, and must not collapse."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import pymc_nhms as nhms
from tests.families.cases import CASES, TRANSITION

pytestmark = pytest.mark.slow

SCALED = ["StudentT", "LogNormal", "Gamma", "Weibull", "HurdleGamma", "MvNormal"]
SHIFTED = ["StudentT", "MvNormal", "MvNormal-diagonal"]


@pytest.mark.parametrize(
    ("name", "factor", "shift"),
    [(name, c, 0) for name in SCALED for c in (1e-6, 1e6)] + [(name, 1, 1e6) for name in SHIFTED],
)
def test_units_do_not_matter(name, factor, shift):
    case = CASES[name]
    table, responses = case.table(300), list(case.family.responses)
    moved = table.assign(x=table["x"] + 1e5, **(table[responses] * factor + shift))
    fit, other = case.model(table).fit(), case.model(moved).fit()
    continuous = (table[responses][-fit.n_obs :] != 0).sum().sum()
    assert other.converged
    assert other.loglik + continuous * np.log(factor) == pytest.approx(fit.loglik, abs=1e-4)
    np.testing.assert_allclose(other.smoothed(), fit.smoothed(), atol=1e-3)


@pytest.mark.parametrize("factor", [1e-98, 1e98])
@pytest.mark.parametrize("name", SCALED)
def test_the_most_extreme_units_keep_their_standard_errors(name, factor):
    case = CASES[name]
    table, responses = case.table(300), list(case.family.responses)
    fit, other = (case.model(table.assign(**(table[responses] * c))).fit() for c in (1, factor))
    ours, theirs = other.summary(), fit.summary()
    is_multiple = ~ours.index.str.contains("_coef")
    ratios = [(summary["se"] / summary["estimate"])[is_multiple] for summary in (ours, theirs)]
    np.testing.assert_allclose(*ratios, rtol=1e-2)


def unchanged_by(turn, model_of, table, name):
    """Check that turning a column of angles, into the other convention, only turns the fit."""
    fit = model_of(table).fit()
    turned = model_of(table.assign(**{name: (table[name] + turn) % (2 * np.pi)})).fit()
    assert fit.converged
    assert turned.converged
    assert turned.loglik == pytest.approx(fit.loglik, abs=1e-5)
    np.testing.assert_allclose(turned.smoothed(), fit.smoothed(), atol=1e-4)
    expected = (fit.params[f"{name}_mu"] + turn) % (2 * np.pi)
    np.testing.assert_allclose(turned.params[f"{name}_mu"], expected, atol=1e-3)
    np.testing.assert_allclose(turned.summary()["se"], fit.summary()["se"], rtol=1e-2)
    for result, lowest in [(fit, -np.pi), (turned, 0)]:
        drawn = result.simulate(50, seed=0)[name]
        assert lowest <= drawn.min() < drawn.max() <= lowest + 2 * np.pi


@pytest.mark.parametrize("turn", [0, 2, np.pi])
@pytest.mark.parametrize("name", ["VonMises", "VonMises-lag"])
def test_angles_can_be_turned(name, turn):
    unchanged_by(turn, CASES[name].model, CASES[name].table(400), "y")


def test_wind_direction_can_be_turned(reference_table):
    family = nhms.VonMises("direction ~ lag(direction, 1)")
    unchanged_by(
        2.0,
        lambda table: nhms.Model(table, regimes=2, emission=family, sequence="sequence"),
        reference_table("wind_direction.csv"),
        "direction",
    )


# Each family on a plain series, taken into its support; and the narrowness of its regimes.
PLAIN = {
    "StudentT": (nhms.StudentT("y ~ x"), lambda y: y, lambda p: p["y_sigma"]),
    "LogNormal": (nhms.LogNormal("y ~ 1"), np.exp, lambda p: p["y_sigma"]),
    "Gamma": (nhms.Gamma("y ~ 1"), np.exp, lambda p: p["y_sigma"] / p["y_mu"]),
    "HurdleGamma": (nhms.HurdleGamma("y ~ 1"), np.exp, lambda p: p["y_sigma"] / p["y_mu"]),
    "Weibull": (nhms.Weibull("y ~ 1"), np.exp, lambda p: 1 / p["y_alpha"]),
    "Beta": (nhms.Beta("y ~ 1"), lambda y: expit(y / 2), lambda p: p["y_nu"] ** -0.5),
    "VonMises": (nhms.VonMises("y ~ 1"), lambda y: y / 2 % 6, lambda p: p["y_kappa"] ** -0.5),
    "MvNormal": (nhms.MvNormal("y + x + z ~ 1"), lambda y: y, lambda p: p["sigma"]),
}


@pytest.mark.parametrize("fault", ["ties", "outlier"])
@pytest.mark.parametrize("name", PLAIN)
def test_a_spike_is_never_passed_off_as_a_fit(plain, name, fault):
    family, transform, width = PLAIN[name]
    plain.loc[slice(50, 79) if fault == "ties" else 50, "y"] = 1.5 if fault == "ties" else 50
    table = plain.assign(y=transform(plain["y"]), z=plain["x"].to_numpy()[::-1])
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = nhms.Model(table, regimes=2, emission=family).fit()
    if fit.converged:
        assert not caught
        assert width(fit.params).min() > 0.02
    else:
        (warning,) = caught
        assert "Collapsed" in str(warning.message)
        assert "regular" not in set(fit.optima["status"])


@pytest.mark.parametrize("name", PLAIN)
def test_a_quiet_regime_is_no_collapse(plain, name):
    family, transform, _ = PLAIN[name]
    noise = plain["y"] - 3 * plain["truth"]
    y = transform(2 + noise * np.where(plain["truth"], 1, 0.001))
    table = plain.assign(y=y, z=plain["x"].to_numpy()[::-1])
    fit = nhms.Model(table, regimes=2, emission=family).fit()
    assert fit.converged
    assert abs(np.corrcoef(fit.viterbi(), plain["truth"])[0, 1]) > 0.98


def test_correlations_can_follow_a_covariate():
    table = CASES["MvNormal-shared"].table(12)
    table.loc[[2, 5], "a"] = table.loc[[5, 8], "b"] = np.nan
    coefs = np.array([[0.5, 1.0], [-0.3, 0.2], [0.1, -0.7]])
    model = nhms.Model(table, regimes=2, emission=nhms.MvNormal("a + b + c ~ 1", corr="~ x"))
    expected = 0.0
    for row in table.to_dict("records"):
        rows = np.eye(3)
        rows[[1, 2, 2], [0, 0, 1]] = coefs @ [1, row["x"]]
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        seen = pd.notna([row[name] for name in "abc"])
        law = stats.multivariate_normal(cov=4 * (rows @ rows.T)[np.ix_(seen, seen)])
        expected += law.logpdf(np.array([row[name] for name in "abc"])[seen])
    params = {"mu": 0, "sigma": 2, "corr_coef": [coefs] * 2, "transition": TRANSITION}
    assert model.loglik(params) == pytest.approx(expected, abs=1e-9)
