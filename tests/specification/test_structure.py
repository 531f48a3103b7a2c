"""Forbidden moves, formulas for chosen moves, shared, fixed and known values."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import pymc_nhms as nhms

ONWARD = np.eye(3) + np.eye(3, k=1)


@pytest.fixture
def stages():
    """Twelve sequences that pass through the levels 4, 0 and 8 in that order."""
    rng = np.random.default_rng(0)
    stage = np.minimum((rng.random((12, 40)) < 0.1).cumsum(axis=1), 2)
    stage = (stage - stage[:, :1]).ravel()
    y = rng.normal(np.array([4, 0, 8])[stage])
    return pd.DataFrame(
        {"y": y, "x": rng.normal(size=480), "unit": np.arange(480) // 40, "stage": stage}
    )


def left_to_right(data, emission="y ~ 1", transition="~ x"):
    parts = {
        "emission": nhms.Normal(emission),
        "transition": nhms.Logit(transition, allowed=ONWARD),
    }
    return nhms.Model(data, regimes=3, sequence="unit", **parts)


def never_goes_back(paths):
    return np.isin(np.diff(np.reshape(paths, (-1, 40))), [0, 1]).all()


def test_forbidden_moves_never_happen_and_are_not_counted(stages):
    fit = left_to_right(stages).fit()
    assert fit.n_params == 6 + 2 * 2 == len(fit.summary())
    assert_allclose(fit.params.y_mu, [4, 0, 8], atol=0.3)
    assert (fit.params.transition_coef[..., 0].to_numpy()[ONWARD == 0] == -np.inf).all()
    assert (fit.viterbi().to_numpy() == stages.stage).mean() > 0.98
    assert never_goes_back(fit.viterbi())
    assert never_goes_back(fit.simulate(draws=50, seed=0).regime.to_numpy())
    assert (fit.predicted().groupby("unit").head(1) == [1, 0, 0]).all(axis=None)
    assert (fit.smoothed().groupby("unit").nth(1)[2] == 0).all()
    assert_allclose(fit.model.loglik(fit.params), fit.loglik, rtol=1e-14)


def test_a_left_to_right_chain_does_not_start_again_after_a_gap(stages):
    stages.loc[30::40, "y"] = np.nan
    path = left_to_right(stages, "y ~ lag(y, 1)", "~ 1").fit().viterbi()
    assert (path.groupby("unit").diff().dropna() >= 0).all()
    with pytest.raises(ValueError, match=r"lacks an input .* row 31"):
        left_to_right(stages, transition="~ lag(y, 1)")


NO_RETURN = [[np.nan, np.nan], [0, 1]]
NO_RETURN_COEF = np.where(np.arange(8).reshape(2, 2, 2) == 4, -np.inf, np.nan)


@pytest.mark.parametrize(
    ("formula", "fixed", "n_params"),
    [
        ("~ 1", {"transition": NO_RETURN}, 5),
        ("~ 1", {"transition": xr.DataArray(NO_RETURN, dims=["regime", "to_regime"]).T}, 5),
        ("~ x", {"transition_coef": NO_RETURN_COEF}, 6),
    ],
)
def test_a_move_fixed_at_zero_counts_as_forbidden(plain, formula, fixed, n_params):
    def fit(**options):
        return nhms.Model(plain, regimes=2, emission=nhms.Normal("y ~ 1"), **options).fit()

    by_fixing = fit(transition=nhms.Logit(formula), fixed=fixed)
    forbidding = fit(transition=nhms.Logit(formula, allowed=[[1, 1], [0, 1]]))
    assert by_fixing.predicted().loc[0, 1] == 0
    assert by_fixing.loglik == pytest.approx(forbidding.loglik)
    assert by_fixing.n_params == forbidding.n_params == n_params
    assert by_fixing.optima["starts"].equals(forbidding.optima["starts"])


def test_a_probit_move_can_be_fixed_at_zero(plain):
    def fit(**options):
        data = plain.sort_values("truth")
        return nhms.Model(data, regimes=2, emission=nhms.Normal("y ~ 1"), **options).fit()

    probit = fit(transition=nhms.Probit(), fixed={"transition": NO_RETURN})
    logit = fit(transition=nhms.Logit(allowed=[[1, 1], [0, 1]]))
    assert probit.loglik == pytest.approx(logit.loglik)
    assert_allclose(probit.params["transition"], logit.params["transition"], rtol=1e-4)
    sloped = fit(transition=nhms.Probit("~ x"), fixed={"transition_coef": NO_RETURN_COEF})
    assert sloped.n_params == 6
    assert sloped.loglik > logit.loglik
    assert sloped.viterbi().is_monotonic_increasing


def test_a_formula_can_apply_to_chosen_moves(plain):
    def fit_with(*formula, **options):
        transition = nhms.Logit(*formula, **options)
        return nhms.Model(
            plain, regimes=2, emission=nhms.Normal("y ~ 1"), transition=transition
        ).fit()

    none, one, both = fit_with(), fit_with("~ x", moves=[(0, 1)]), fit_with("~ x")
    assert [fit.n_params for fit in (none, one, both)] == [6, 7, 8]
    assert none.loglik < one.loglik < both.loglik
    assert one.params.transition_coef[1, 0, 1] == 0


def test_shared_values_are_repeated_and_counted_once(plain):
    data = plain.assign(label=plain.truth)
    emission = nhms.Normal("y ~ x", shared=["sigma", "x"])
    fit = nhms.Model(data, regimes=2, emission=emission, known="label").fit()
    # With every regime known, this is one regression on the regime and x.
    design = np.column_stack([1 - data.truth, data.truth, data.x])
    coefs, squares = np.linalg.lstsq(design, data.y)[:2]
    assert_allclose(fit.params.y_mu_coef, [coefs[[0, 2]], coefs[[1, 2]]], atol=1e-6)
    assert_allclose(fit.params.y_sigma, np.sqrt(squares[0] / 200), rtol=1e-6)
    assert fit.n_params == 6
    assert {"y_sigma", "y_mu_coef[x]"} < set(fit.summary().index)


def test_fixed_values_hold_and_tie_down_the_numbering(plain):
    fixed = {"y_mu": [3, np.nan], "transition": [[np.nan, np.nan], [0.1, 0.9]]}
    fit = nhms.Model(plain, regimes=2, emission=nhms.Normal("y ~ 1"), fixed=fixed).fit()
    assert fit.n_params == 4
    assert fit.params.y_mu[0] == 3
    assert abs(fit.params.y_mu[1]) < 0.3
    assert_allclose(fit.params.transition[1], [0.1, 0.9])


def test_an_offset_has_the_coefficient_one(plain):
    shifted = nhms.Model(
        plain.assign(y=plain.y + plain.x), regimes=2, emission=nhms.Normal("y ~ offset(x)")
    )
    fit, expected = shifted.fit(), nhms.Model(plain, regimes=2, emission=nhms.Normal("y ~ 1")).fit()
    assert_allclose(fit.loglik, expected.loglik)
    assert fit.n_params == expected.n_params


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regimes": 0}, "regimes must be"),
        ({"regimes": 2.5}, "regimes must be"),
        ({"regimes": 10**6}, "more states than the limit"),
        ({"transition": nhms.Logit(order=10**9)}, "more states than the limit"),
        ({"regimes": 500}, "parameters; the limit"),
        ({"emission": "y ~ 1"}, "must be a family"),
        ({"emission": nhms.Normal("y ~ x", shared=["sd"])}, "shared= names 'sd'"),
        ({"emission": [nhms.Normal("y ~ 1")] * 2}, "response twice"),
        ({"transition": "~ x"}, "transition must be"),
        ({"transition": nhms.Logit(floor=0.5)}, "sum to under 1"),
        ({"transition": nhms.Logit(allowed=ONWARD)}, "2 by 2"),
        ({"transition": nhms.Logit(allowed=np.tri(2)), "initial": "stationary"}, "recur"),
        ({"initial": "steady"}, "initial must be"),
        ({"initial": [0.5, 0.6]}, "sum to 1"),
        ({"initial": ["a", "b"]}, "initial must be"),
        ({"initial": 2}, "no regime"),
        ({"fixed": [1, 2]}, "fixed must be a dict"),
        ({"fixed": {"sigma": 1}}, "fixed= names 'sigma'"),
        ({"fixed": {"y_sigma": -1}}, "outside its range"),
        ({"fixed": {"transition": [[0.9, np.nan], [np.nan, np.nan]]}}, "whole rows"),
    ],
)
def test_bad_arguments_are_named(plain, options, message):
    with pytest.raises(ValueError, match=message):
        nhms.Model(plain, **{"regimes": 2, "emission": nhms.Normal("y ~ 1")} | options).fit()


def test_bad_questions_to_a_fit_are_named(lynx_fit):
    with pytest.raises(ValueError, match="rows 0 to 0, not 3"):
        lynx_fit.optimum(3)
    with pytest.raises(ValueError, match="level must lie"):
        lynx_fit.summary("95%")
