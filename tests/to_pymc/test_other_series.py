"""pm.observe and pm.logp with another series than the model's own."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import log_softmax

import pymc_nhms as nhms
from pymc_nhms.distributions.graphs import NUMPY_MODE
from tests import enumeration
from tests.to_pymc.points import Point


def at_a_point(model):
    point = Point(model)
    return point.params, point.fixed()


def terms_of(pymc, series):
    """Return the terms for a constant, and for a variable that then takes the same values."""
    [rv] = pymc.observed_RVs
    [constant] = pm.observe(pymc, {rv.name: series}).logp(sum=False)
    value = pt.tensor(shape=(None,) * series.ndim)
    return pytensor.function([value], [constant, pm.logp(rv, value)], NUMPY_MODE)(series)


def test_lags_in_the_emission_and_the_transition_are_the_new_ones(plain):
    table, new = plain[:9], np.array([2.0, -1.0, 0.5, 3.0, 1.0, -0.5, 2.5])
    model = nhms.Model(
        table,
        regimes=2,
        emission=nhms.Normal("y ~ lag(y, 2)"),
        transition=nhms.Logit("~ lag(y, 1)"),
        initial="uniform",
    )
    params, pymc = at_a_point(model)
    y, one = np.r_[table["y"][:2], new], np.ones(7)
    means = params["y_mu_coef"] @ [one, y[:-2]]
    densities = stats.norm.logpdf(new, means, params["y_sigma"][:, None])
    moves = log_softmax(params["transition_coef"] @ [one, y[1:-1]], axis=1)
    expected = enumeration.loglik(densities, moves, np.log([0.5, 0.5]))
    np.testing.assert_allclose(np.sum(terms_of(pymc, new), axis=1), expected)


def mixed_table(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=60),
            "z": rng.normal(size=60),
            "sky": rng.choice(["clear", "cloud", "rain"], 60),
            "grade": rng.choice([1, 2, 5], 60),
            "angle": rng.uniform(0, 2 * np.pi, 60),
            "rain": rng.gamma(1, 2, 60) * rng.integers(2, size=60),
        }
    )


def assert_scores_as_a_table(options, gaps=(), new_gaps=()):
    table = mixed_table(0).assign(x=np.sin(np.arange(60)), id=np.arange(60) // 20)
    for row, name in gaps:
        table.loc[row, name] = np.nan
    model = nhms.Model(table, regimes=2, **options)
    (params, pymc), problem = at_a_point(model), model.definition.problem
    names, rows = problem.spec.needs.responses, problem.steps.rows
    other = table.copy()
    other.loc[rows, names] = mixed_table(1).where(table.notna()).loc[rows, names]
    for row, name in new_gaps:
        other.loc[row, name] = np.nan
    codes = {"sky": {"clear": 0, "cloud": 1, "rain": 2}, "grade": {1: 0, 2: 1, 5: 2}}
    series = other.assign(**{n: other[n].map(c) for n, c in codes.items()}).loc[rows, names]
    expected = model.at(params).apply(other).loglik
    assert abs(expected - model.loglik(params)) > 0.1
    found = terms_of(pymc, series.squeeze(axis=1).to_numpy(float))
    np.testing.assert_allclose(np.sum(found, axis=1), expected)


AR = {"emission": nhms.Normal("y ~ lag(y, 1) + x")}
CURVED = {
    "emission": nhms.Normal("y ~ bs(lag(y, 1), df=4) + poly(lag(y, 2), 2):x"),
    "transition": nhms.Logit("~ C(lag(y, 1) > 0)"),
}
# The chain restarts after each gap in x, where its first regime depends on a new value.
RESTARTS = {
    "emission": nhms.Normal("y ~ x"),
    "transition": nhms.Logit("~ x"),
    "initial": "~ lag(y, 1)",
}


@pytest.mark.parametrize(
    ("options", "gaps", "new_gaps"),
    [
        (CURVED | {"sequence": "id"}, [], []),
        (AR, [(9, "y"), (30, "x")], [(59, "y")]),
        (RESTARTS, [(9, "x"), (30, "x")], []),
        ({"emission": nhms.Normal("y ~ x")}, [(9, "y")], [(3, "y"), (40, "y")]),
    ],
    ids=["bases", "gaps", "restarts", "new gaps"],
)
def test_a_series_scores_as_a_table_of_it_does(options, gaps, new_gaps):
    assert_scores_as_a_table(options, gaps, new_gaps)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("emission", "transition", "new_gaps"),
    [
        (nhms.SwitchingMean("y ~ 1", order=2), nhms.Logit(), []),
        (nhms.MvNormal("y + z ~ lag(y, 1)"), nhms.Logit(), [(5, "z")]),
        (nhms.Normal("y ~ lag(y, 1)"), nhms.Threshold("lag(y, 1)", at=0), []),
        (nhms.Categorical("sky ~ lag(sky, 1)"), nhms.Logit("~ I(lag(sky, 1) == 'rain')"), []),
        (nhms.Categorical("grade ~ lag(grade, 1)"), nhms.Logit("~ C(lag(grade, 1))"), []),
        (nhms.HurdleGamma("rain ~ lag(rain, 1)", wet=1), nhms.Logit(), []),
        (
            [nhms.Normal("y ~ lag(z, 1)"), nhms.Normal("z ~ lag(y, 2)")],
            nhms.Logit("~ lag(z, 1)", order=2),
            [],
        ),
    ],
    ids=["switching mean", "vector", "threshold", "labels", "grades", "wet", "two families"],
)
def test_every_kind_of_response_scores_as_a_table_does(emission, transition, new_gaps):
    assert_scores_as_a_table({"emission": emission, "transition": transition}, [], new_gaps)


@pytest.mark.thorough
def test_swappable_data_and_the_gradient_in_the_series_on_the_default_backend(plain):
    params, pymc = at_a_point(model := nhms.Model(plain, regimes=2, **CURVED))
    with pymc:
        series = pm.Data("series", plain["y"][2:].to_numpy())
    logp = pm.observe(pymc, {"y": series}).logp()
    function = pm.compile([], [logp, pt.grad(logp, series)])

    def loglik(y):
        return model.at(params).apply(plain.assign(y=np.r_[plain["y"][:2], y])).loglik

    new, direction = np.random.default_rng(0).normal(size=(2, 198))
    pm.set_data({"series": new}, model=pymc)
    value, gradient = function()
    assert value == pytest.approx(loglik(new))
    slope = (loglik(new + 1e-6 * direction) - loglik(new - 1e-6 * direction)) / 2e-6
    assert gradient @ direction == pytest.approx(slope, rel=1e-5)
    pm.set_data({"series": np.where(np.arange(198) == 7, np.nan, new)}, model=pymc)
    with pytest.raises(ValueError, match="new gap"):
        function()


def test_its_own_draws_can_be_scored(plain):
    table = plain[:30].assign(y=plain["y"].where(plain.index != 9))
    [rv] = at_a_point(nhms.Model(table, regimes=2, **AR))[1].observed_RVs
    path = pm.draw(rv, random_seed=0, mode=NUMPY_MODE)
    assert (pm.logp(rv, path).eval(mode=NUMPY_MODE) < 0).sum() == len(path) == 28


LEFT_TO_RIGHT = AR | {"transition": nhms.Logit(allowed=[[1, 1], [0, 1]])}


@pytest.mark.parametrize(
    ("options", "series", "message"),
    [
        (AR, np.ones(30), "has 28 steps"),
        (AR, np.where(np.arange(28) == 3, np.nan, 1), r"new gap, so row 5 lacks lag\(y, 1\)"),
        (AR, np.full(28, np.inf), "'y' is inf at row 1"),
        (
            LEFT_TO_RIGHT,
            np.ones(29),
            "fills a gap, for which the model does not score 'y' at row 10",
        ),
        ({"emission": nhms.Normal("y ~ log(abs(lag(y, 1)))")}, np.zeros(28), "is -inf at row 2"),
        ({"emission": nhms.Poisson("grade ~ 1")}, np.full(30, 0.5), "whole numbers"),
        ({"emission": nhms.Categorical("grade ~ 1")}, np.full(30, 5.0), r"places in \[1, 2, 5\]"),
        ({"emission": nhms.Binomial("grade ~ 1", trials=5)}, np.full(30, 6.0), "no more successes"),
    ],
)
def test_what_the_model_cannot_follow_is_refused(options, series, message):
    table = mixed_table(0)[:30].assign(x=np.sin(np.arange(30)))
    table.loc[9, "y"] = np.nan
    pymc = nhms.Model(table, regimes=2, **options).to_pymc()
    with pytest.raises(ValueError, match=message):
        pm.observe(pymc, {pymc.observed_RVs[0]: series}).logp()
