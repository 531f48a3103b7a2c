"""Every kind of chain through every method, on a shuffled panel with gaps."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pymc_nhms as nhms
from tests.by_hand import assert_standard_normal

ROWS = {"sequence": "unit", "time": "day", "freq": "D"}
CYCLE = np.eye(3) + np.roll(np.eye(3), 1, axis=1)


def panel(rule):
    """Levels 0 and 4, or 0, 4 and 8, in the regimes that ``rule(regime, x, rng)`` moves through."""
    rng, regimes = np.random.default_rng(0), [0]
    x = rng.normal(size=1200)
    for value in x[1:]:
        regimes.append(int(rule(regimes[-1], value, rng)))
    table = pd.DataFrame({"x": x, "y": rng.normal(4.0 * np.array(regimes)), "truth": regimes})
    table["day"] = pd.date_range("2000", periods=len(table), tz="Europe/Paris")
    table["unit"] = np.repeat(["b", "a", "c"], [400, 799, 1])
    table.loc[[20, 70, 71, 1197], "y"], table.loc[600, "x"] = np.nan, np.nan
    return table.drop(index=900).sample(frac=1, random_state=0)


def smooth(regime, x, rng):
    return x + 2 * regime + rng.logistic() > 1


def steady(regime, x, rng):
    return regime ^ (rng.random() < 0.15)


def cyclic(regime, x, rng):
    return (regime + (x + rng.logistic() > 1.5)) % 3


def chain(transition, regimes=2):
    level = nhms.Normal("y ~ 1")
    return partial(nhms.Model, regimes=regimes, emission=level, transition=transition, **ROWS)


CHAINS = {
    "logit": (smooth, chain(nhms.Logit("~ x"))),
    "forbidden": (cyclic, chain(nhms.Logit("~ x", allowed=CYCLE), 3)),
    "second order": (smooth, chain(nhms.Logit("~ x", order=2))),
    "probit": (smooth, chain(nhms.Probit("~ x"))),
    "kernel": (smooth, chain(nhms.GaussianKernel("~ x"))),
    "threshold": (lambda regime, x, rng: x > 0, chain(nhms.Threshold("x", at=[0]))),
    "hamilton": (steady, partial(nhms.presets.hamilton, response="y", order=1, **ROWS)),
}


@pytest.fixture(
    scope="module",
    params=[pytest.param(n, marks=[] if n == "logit" else pytest.mark.slow) for n in CHAINS],
)
def case(request):
    rule, build = CHAINS[request.param]
    table = panel(rule)
    return table, build(table).fit(), request.param


def estimated(model, method):
    if method == "sample":
        return model.sample(1500, chains=2, tune=400, cores=1, seed=0, quiet=True)
    return model.approximate(seed=0) if method == "approximate" else model.fit(method, starts=6)


def assert_agrees(result, fit):
    """With this many rows, every method gives the maximum and its standard errors."""
    ours, theirs = result.summary(), fit.summary()
    assert result.converged
    assert ((ours["estimate"] - theirs["estimate"]).abs() < 0.5 * theirs["se"]).all()
    assert_allclose(ours["se"], theirs["se"], rtol=0.2)


@pytest.mark.parametrize("method", ["mle", "em", "map", "approximate", "sample"])
def test_every_method_answers_every_question(case, method, tmp_path):
    table, fit, name = case
    result = estimated(fit.model, method)
    assert_agrees(result, fit)

    result.save(tmp_path / "result.nc")
    loaded = nhms.load(tmp_path / "result.nc")
    assert_allclose(loaded.apply(table[::-1]).smoothed(), result.smoothed(), atol=1e-12)
    decoded = table.dropna().join(loaded.viterbi(), on=["unit", "day"], how="inner")
    assert len(decoded) > 1180
    assert (decoded["regime"] == decoded["truth"]).mean() > 0.95
    assert_standard_normal(loaded.residuals().dropna())

    future = {"x": np.tile([-1.0, 0.5, 1.5], 10), "unit": ["a"] * 30}
    for drawn in (
        loaded.forecast(data=future, seed=0),
        loaded.simulate(data=future, draws=1000, seed=0),
    ):
        y, regime = drawn["y"].to_numpy(), drawn["regime"].to_numpy()
        assert_allclose([y[regime == k].mean() for k in (0, 1)], [0, 4], atol=0.2)
        if name == "forbidden":
            assert CYCLE[regime[:, :-1], regime[:, 1:]].all()


def test_the_bootstrap_has_the_standard_errors_of_the_information(case):
    _, fit, _ = case
    assert_allclose(fit.bootstrap(200, seed=0).summary()["se"], fit.summary()["se"], rtol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["map", "approximate", "sample"])
def test_a_walk_has_the_posterior_of_its_likelihood(method):
    truth = {"support": [0.45, 0.85], "environment": [[0.7, 0.3], [0.1, 0.9]]}
    path = nhms.presets.simulate_walk(truth, 5000, seed=0)
    model = nhms.presets.random_walk(path, truth["support"])
    assert_agrees(estimated(model, method), model.fit())
