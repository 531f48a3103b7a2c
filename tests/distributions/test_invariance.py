"""What must hold for any model and data, on random panels with gaps."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr

from pymc_nhms.distributions import SwitchingAR, recover_regimes
from tests.distributions.reference import evaluate, observed_terms

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.fixture(params=range(3))
def case(request):
    rng = np.random.default_rng(request.param)
    lengths = rng.permutation([1, 4, 30, 11])
    y, x = rng.normal(size=(2, lengths.sum()))
    y[rng.choice(len(y), 3)] = np.nan
    return {
        "coefs": rng.normal(size=(3, 3)),
        "sigma": rng.gamma(3, size=3),
        "transition_coefs": rng.normal(size=(3, 3, 3)),
        "covariates": x,
        "transition_covariates": x,
        "presample": rng.normal(size=(4, 1)),
        "sequence": np.repeat(range(4), lengths),
        "observed": y,
    }


def terms(case, **changes):
    return observed_terms(SwitchingAR, **case | changes)


def test_numbering_of_regimes(case):
    order = [2, 0, 1]
    moved = {name: case[name][order] for name in ("coefs", "sigma")}
    moved["transition_coefs"] = case["transition_coefs"][order][:, order]
    np.testing.assert_allclose(terms(case, **moved), terms(case), rtol=1e-10, atol=1e-14)


def test_order_of_sequences(case):
    rows = np.argsort(-case["sequence"], kind="stable")
    by_row = ("covariates", "transition_covariates", "sequence", "observed")
    moved = {name: case[name][rows] for name in by_row} | {"presample": case["presample"][::-1]}
    np.testing.assert_allclose(terms(case, **moved), terms(case)[rows], rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units(case, unit):
    scaled = {name: unit * case[name] for name in ("sigma", "presample", "observed")}
    scaled["coefs"] = case["coefs"] * [unit, 1, unit]
    scaled["transition_coefs"] = case["transition_coefs"] / [1, unit, 1]
    before = terms(case)
    is_scored = np.abs(before) > 1e-12
    np.testing.assert_allclose(terms(case, **scaled), before - is_scored * np.log(unit), atol=1e-9)


def test_gradient_matches_differences(case):
    rng = np.random.default_rng(0)
    names = "coefs", "sigma", "transition_coefs"
    ways = {name: rng.normal(size=case[name].shape) for name in names}

    def along(step):
        return {name: case[name] + step * way for name, way in ways.items()}

    with pm.Model() as model:
        SwitchingAR("y", **case | along(pm.Flat("step")))
    [step] = model.value_vars
    difference = (terms(case, **along(1e-6)) - terms(case, **along(-1e-6))).sum() / 2e-6
    assert evaluate(pt.grad(model.observedlogp, step), at={step: 0}) == pytest.approx(difference)


def test_probabilities_sum_to_one(case):
    with pm.Model() as model:
        SwitchingAR("y", **case)
    found = recover_regimes(xr.Dataset(), model)
    in_chain = found["y_regime"] >= 0
    assert in_chain.sum() >= len(in_chain) - 3
    np.testing.assert_allclose(found["y_smoothed"][in_chain].sum("regime"), 1)
