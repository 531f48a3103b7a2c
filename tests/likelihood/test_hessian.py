"""Hessian products against central differences of the gradient."""

import numpy as np
import pandas as pd
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms.likelihood import likelihood as likelihood_module
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.likelihood.local_derivatives import LocalDerivatives
from tests.families.cases import CASES, Logistic

NORMAL = nhms.Normal("y ~ lag(y, 1)")
# Their densities hold a special function or a factorisation without a second derivative on NumPy.
BY_DIFFERENCES = "HurdleGamma-wet", "VonMises", "MvNormal"
ONWARD = [[1, 1, 0], [0, 1, 1], [1, 0, 1]]


@pytest.fixture
def exactly(monkeypatch):
    """Fail if any part falls back on differences."""
    monkeypatch.delattr(LocalDerivatives, "_nudged")


def check(model, params=None):
    """Compare at ``params``, or at a random point, along random free directions."""
    likelihood, rng = Likelihood(model.definition.problem), np.random.default_rng(0)
    layout = likelihood.layout
    coefs = layout.to_coefs(rng.normal(size=layout.n_free) / 3)
    coefs = coefs if params is None else model.at(params).coefs
    directions = rng.normal(size=(5, layout.n_free)) @ layout.basis.T

    def gradient(point):
        assert np.isfinite(likelihood.value(point))
        return layout.basis.T @ likelihood.gradient()

    found = likelihood.hessian_product(coefs, directions) @ layout.basis
    expected = (
        np.array([gradient(coefs + h) - gradient(coefs - h) for h in 1e-6 * directions]) / 2e-6
    )
    # Each parameter on its own scale.
    scale = abs(expected).max(axis=0) + 0.1
    assert_allclose(found / scale, expected / scale, rtol=0, atol=1e-6, equal_nan=False)


def table(rows=90):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["y", "z"])
    data.loc[[20, 21, 50], "y"] = np.nan
    return data.assign(unit=np.sort(rng.integers(5, size=rows)))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.thorough
def test_every_family_with_gaps(name, request):
    if not name.startswith(BY_DIFFERENCES):
        request.getfixturevalue("exactly")
    case = CASES[name]
    data = case.table(80)
    data.loc[[10, 11, 40], case.family.responses[0]] = np.nan
    data.loc[[11, 60], case.family.responses[-1]] = np.nan
    check(case.model(data), case.params)


@pytest.mark.parametrize(
    ("regimes", "transition"),
    [
        (2, nhms.Logit("~ z")),
        (2, nhms.Logit("~ z", order=2)),
        (2, nhms.Logit("~ z", floor=0.1)),
        (2, nhms.Logit("~ z", floor="estimated")),
        (2, nhms.Logit("~ z", allowed=[[1, 1], [0, 1]])),
        (3, nhms.Logit(allowed=ONWARD)),
        (3, nhms.Logit("~ z", allowed=ONWARD, floor=0.05)),
        (2, nhms.Probit("~ z")),
        (2, nhms.GaussianKernel("~ z")),
        (2, nhms.Threshold("z", at=[0.1])),
    ],
    ids=repr,
)
@pytest.mark.thorough
def test_every_transition_with_gaps(regimes, transition, exactly):
    check(nhms.Model(table(), regimes=regimes, emission=NORMAL, transition=transition))


@pytest.mark.parametrize("kind", ["markov", "iid", "continuous"])
@pytest.mark.thorough
def test_random_walks(kind, request):
    # The reversed chain of a Markov environment needs a linear solve.
    if kind != "markov":
        request.getfixturevalue("exactly")
    path = np.cumsum([0, *np.random.default_rng(0).choice([-1, 1], 120, p=[0.3, 0.7])])
    check(nhms.presets.random_walk(path[: path.argmax() + 1], 3, environment=kind))


@pytest.mark.parametrize("initial", ["stationary", "estimated", "~ z", 1, [1, 0]], ids=repr)
@pytest.mark.parametrize("transition", [nhms.Logit("~ z"), nhms.Logit(order=2)], ids=repr)
def test_initial_distributions_in_segments_and_batches(monkeypatch, transition, initial, exactly):
    for name, value in {"SEGMENT_FLOATS": 1, "SHORTEST_SEGMENT": 8, "BATCH_FLOATS": 800}.items():
        monkeypatch.setattr(likelihood_module, name, value)
    options = {"transition": transition, "initial": initial, "sequence": "unit"}
    check(nhms.Model(table(500), regimes=2, emission=NORMAL, **options))


@pytest.mark.parametrize("initial", [None, "stationary", "estimated"])
@pytest.mark.thorough
def test_the_switching_mean_form(initial, exactly):
    model = nhms.presets.hamilton(table(), "y", order=2, initial=initial, sequence="unit")
    check(model)


def test_known_regimes_and_several_families(exactly):
    data = table().assign(label=lambda rows: (rows.z > 0).where(rows.index % 4 == 0).astype(float))
    check(nhms.Model(data, regimes=2, emission=[NORMAL, nhms.Normal("z ~ 1")], known="label"))


@pytest.mark.parametrize("length", [3000, 10**12])
@pytest.mark.parametrize("allowed", [None, [[1, 1], [0, 1]]])
def test_long_holes(plain, length, allowed, exactly):
    data, leave = plain.assign(t=plain.index + length * (plain.index >= 120)), 0.5 / length
    parts = {"emission": nhms.Normal("y ~ 1"), "transition": nhms.Logit(allowed=allowed)}
    matrix = [[1 - leave, leave], [0, 1] if allowed else [2 * leave, 1 - 2 * leave]]
    model = nhms.Model(data, regimes=2, time="t", **parts)
    check(model, {"y_mu": [1, 2], "y_sigma": [2, 2.5], "transition": matrix})


def test_fixed_infinite_values():
    seen = pd.DataFrame({"seen": [1, 0, 1, 1, 0, 0, 0, 1, 0, 0] * 4, "bird": np.arange(40) // 10})
    parts = {
        "emission": nhms.Bernoulli("seen ~ 1"),
        "transition": nhms.Logit(allowed=[[1, 1], [0, 1]]),
    }
    check(nhms.Model(seen, regimes=2, sequence="bird", fixed={"seen_p": [np.nan, 0]}, **parts))


class OnceDifferentiable(ps.UnaryScalarOp):
    """The exponential, as a user's Op that has a first derivative only."""

    nfunc_spec = ("exp", 1, 1)
    resolve_dtypes = ps.Exp.resolve_dtypes

    def impl(self, x):
        return np.exp(x)

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * NotDifferentiable()(inputs[0])]


class NotDifferentiable(ps.UnaryScalarOp):
    nfunc_spec = ("exp", 1, 1)
    resolve_dtypes = ps.Exp.resolve_dtypes
    impl = OnceDifferentiable.impl


class OwnGumbel(Logistic):
    def logp(self, predictors, y):
        z = (y - predictors[0]) * pt.exp(-predictors[1])
        return -z - pt.elemwise.Elemwise(OnceDifferentiable())(-z) - predictors[1]


def test_a_part_without_second_derivatives_falls_back_on_differences():
    model = nhms.Model(table(), regimes=2, emission=OwnGumbel("y ~ z"))
    (stage,) = Likelihood(model.definition.problem)._passes[0].segment.emissions
    assert stage.compiled.second_derivatives() is None
    check(model)


def test_one_regime_has_the_information_of_a_regression():
    data = table().dropna()
    model = nhms.Model(data, regimes=1, emission=nhms.Normal("y ~ z"))
    line = stats.linregress(data.z, data.y)
    sigma = np.std(data.y - line.intercept - line.slope * data.z)
    coefs = model.at(
        {"y_mu_coef": [[line.intercept, line.slope]], "y_sigma": sigma, "transition": [[1]]}
    ).coefs
    likelihood, design = Likelihood(model.definition.problem), np.c_[np.ones(len(data)), data.z]
    hessian = likelihood.hessian_product(coefs, np.eye(len(coefs)))
    assert_allclose(hessian[:2, :2], -design.T @ design / sigma**2, rtol=1e-13)
    assert_allclose(hessian[2, :3], [0, 0, -2 * len(data)], rtol=1e-13, atol=1e-12)
    assert likelihood.hessian_product(coefs, np.empty((0, len(coefs)))).shape == (0, len(coefs))
    with pytest.raises(ValueError, match="must have the shape"):
        likelihood.hessian_product(coefs, coefs)
