"""Value, gradient and draws of the compiled pieces and of the pm.Model, on the default backend.

Each family is paired with one transition, so that few graphs cover them all.
"""

import inspect
import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms import families, transitions
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.likelihood.segment import Weights
from pymc_nhms.specification.problem import Problem
from pymc_nhms.transitions.environment import KINDS
from tests.families.cases import CASES
from tests.to_pymc.points import Point, assert_same_as_the_fit

TRANSITIONS = {
    "constant": nhms.Logit(),
    "logit": nhms.Logit("~ x"),
    "probit": nhms.Probit("~ x"),
    "kernel": nhms.GaussianKernel("~ x"),
    "threshold": nhms.Threshold("x", at=0),
    "second order": nhms.Logit("~ x", order=2),
    "floor": nhms.Logit("~ x", floor="estimated"),
    "rates": nhms.Rates("~ x"),
    "forbidden": nhms.Logit("~ x", allowed=[[1, 1], [0, 1]]),
}
PAIRS = dict(zip(CASES, itertools.cycle(TRANSITIONS)))
OTHERS = ["SwitchingMean", "GARCH", *(f"walk-{kind}" for kind in KINDS)]
DRAWS = 300


def build(name):
    if name in CASES:
        table = CASES[name].table(60)
        table.loc[[20, 41], CASES[name].family.responses[0]] = np.nan
        table["t"] = np.sqrt(np.arange(60)) if PAIRS[name] == "rates" else np.arange(60)
        return CASES[name].model(table, transition=TRANSITIONS[PAIRS[name]], time="t")
    if name == "SwitchingMean":
        return nhms.presets.hamilton(CASES["Normal"].table(60), "y", order=2, initial="estimated")
    if name == "GARCH":
        table = CASES["Normal"].table(60)
        table.loc[[20, 41], "y"] = np.nan
        options = {"asymmetric": True, "innovations": "skew_t", "omega": "~ x"}
        fixed = {"y_gamma": 0.05, "y_beta": [0.3, 0.5]}
        return nhms.Model(table, regimes=2, emission=nhms.GARCH("y ~ 1", **options), fixed=fixed)
    # Without a drift, the steps that a walk takes grow exponentially with its sites.
    path = np.random.default_rng(0).choice([-1, 1], 30, p=[0.3, 0.7]).cumsum()
    return nhms.presets.random_walk(path, 3, name.removeprefix("walk-"))


def test_every_family_and_transition_is_covered():
    covered = [*(case.family for case in CASES.values()), *map(TRANSITIONS.get, PAIRS.values())]
    exported = [*vars(families).values(), *vars(transitions).values()]
    bases = nhms.Family, nhms.RecursiveFamily, transitions.Transition
    kinds = {kind for kind in exported if inspect.isclass(kind) and issubclass(kind, bases)}
    # Rainfall has the graphs of HurdleGamma.
    assert kinds - set(map(type, covered)) == {
        *bases,
        nhms.SwitchingMean,
        nhms.GARCH,
        families.Rainfall,
    }


def assert_gradient_is_the_slope(problem, coefs):
    likelihood = Likelihood(problem)
    free = likelihood.layout.to_free(coefs)
    steps = 1e-5 * np.eye(len(free))
    slopes = [(likelihood(free + step)[0] - likelihood(free - step)[0]) / 2e-5 for step in steps]
    np.testing.assert_allclose(likelihood(free)[1], slopes, rtol=1e-5, atol=1e-5)


def assert_density_is_scipys(case):
    table = case.table(60)
    plain = case.model(table, transition=nhms.Logit("~ x"))
    params = case.truth | {"transition_coef": np.zeros((2, 2, 2))}
    problem, rows = plain.definition.problem, list(case.rows(table))
    found = Weights(problem).chain(plain.at(params).coefs).log_emission
    for regime, step in itertools.product(range(2), range(0, len(problem.steps), 7)):
        row = rows[problem.steps.rows[step]]
        laws = {name: case.law_at(regime, row, name) for name in case.family.responses}
        expected = sum(law.logp(row[name]) for name, law in laws.items())
        assert found[regime, step] == pytest.approx(expected, abs=1e-5)


def assert_drawn_from(problem, coefs, paths):
    """Only under the distribution that ``coefs`` give has the gradient there a mean of zero."""
    free, gradients = problem.spec.layout.to_free(coefs), []
    for path in paths:
        columns = {}
        for name, y in zip(problem.spec.needs.responses, path.T, strict=True):
            columns[name] = problem.table.columns[name].copy()
            columns[name][problem.steps.rows[problem.steps.shown]] = y
        drawn = Problem(problem.spec, problem.table.with_columns(columns), problem.steps)
        gradients.append(Likelihood(drawn)(free)[1].copy())
    scores = np.mean(gradients, axis=0) / (stats.sem(gradients) + 1e-9)
    assert np.abs(scores).max() < stats.t.isf(1e-5, len(paths) - 1)


@pytest.mark.thorough
@pytest.mark.parametrize("name", [*CASES, *OTHERS])
def test_both_evaluators(name):
    model = build(name)
    point, problem = Point(model), model.definition.problem
    assert_same_as_the_fit(model, mode=None)
    assert_gradient_is_the_slope(problem, point.coefs)
    if name in CASES:
        assert_density_is_scipys(CASES[name])

    simulated = model.at(point.params).simulate(draws=DRAWS, seed=0)
    paths = np.stack([simulated[y] for y in problem.spec.needs.responses], axis=-1)
    assert_drawn_from(problem, point.coefs, paths)
    paths = pm.draw(point.fixed().observed_RVs[0], DRAWS, random_seed=0)
    assert_drawn_from(problem, point.coefs, np.atleast_3d(paths)[:, problem.steps.shown])
