"""A long hole has few rows, and the answers of one that has them all."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import pymc_nhms as nhms
from pymc_nhms.likelihood.holes import across_graph
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.specification.named_parameters import from_params

LEVELS = {"y_mu": [0, 3], "y_sigma": [1, 1.2]}
SLOW = np.array([[0.9998, 0.0002], [0.0005, 0.9995]])
HOLE = 3_001


def holed(plain, length=HOLE):
    return plain.assign(t=plain.index + length * (plain.index >= 120))


def whole(plain):
    return holed(plain).set_index("t").reindex(range(200 + HOLE)).reset_index()


def model(data, formula="y ~ 1", **options):
    return nhms.Model(data, regimes=2, emission=nhms.Normal(formula), time="t", **options)


@pytest.mark.parametrize("length", [10**4, 10**9, 10**15])
def test_the_move_across_a_hole_is_a_power_of_the_matrix(plain, length):
    leave = np.array([0.3, 0.5]) / length
    law = stationary = leave[::-1] / leave.sum()
    expected = 0.0
    for y, moves in zip(plain.y, np.diff(holed(plain, length).t, prepend=-1), strict=True):
        law = law - (stationary - law) * np.expm1(moves * np.log1p(-leave.sum()))
        law = law * stats.norm.pdf(y, LEVELS["y_mu"], LEVELS["y_sigma"])
        expected, law = expected + np.log(law.sum()), law / law.sum()
    matrix = [[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]]
    fit = model(holed(plain, length)).at(LEVELS | {"transition": matrix})
    assert_allclose(fit.loglik, expected, rtol=1e-11)
    assert len(fit.smoothed()) == 300

    first = fit.apply(holed(plain, length)[:120])
    stream = first.stream()
    for row in holed(plain, length)[120:125].to_dict("records"):
        stream.update(row)
    assert_allclose(stream.loglik, fit.log_scores().dropna().iloc[120:125].sum(), rtol=1e-9)


CASES = {
    "constant": ({}, LEVELS | {"transition": SLOW}),
    "onward": (
        {"transition": nhms.Logit(allowed=[[1, 1], [0, 1]])},
        LEVELS | {"transition": [[0.5, 0.5], [0, 1]]},
    ),
    "covariate": (
        {"transition": nhms.Logit("~ lag(x, 1)")},
        LEVELS | {"transition_coef": [[[0, 0], [-2, 1]], [[-2, -1], [0, 0]]]},
    ),
    "long lag": (
        {"formula": "y ~ lag(y, 70)", "hold_back": 130},
        {"y_mu_coef": [[0, 0.1], [3, 0.1]], "y_sigma": 1, "transition": SLOW},
    ),
    "second order": (
        {"transition": nhms.Logit(order=2)},
        LEVELS | {"transition": [SLOW, SLOW[::-1, ::-1]]},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_likelihood_gradient_and_decodings_are_those_of_every_row(plain, case, tmp_path):
    options, params = CASES[case]
    model(holed(plain), **options).at(params).save(tmp_path / "fit.nc")
    fit, expected = nhms.load(tmp_path / "fit.nc"), model(whole(plain), **options).at(params)
    assert_allclose(fit.loglik, expected.loglik, rtol=1e-12)
    assert_allclose(fit.smoothed(), expected.smoothed().loc[fit.smoothed().index], atol=1e-11)
    gradients = []
    for problem in fit.problem, expected.problem:
        likelihood = Likelihood(problem)
        likelihood.value(from_params(problem.spec, params))
        gradients.append(likelihood.gradient())
    assert_allclose(*gradients, rtol=1e-8, atol=1e-9)


def test_fits_and_backtests_are_those_of_every_row(plain):
    short, long = model(holed(plain)), model(whole(plain))
    expected = long.fit(starts=2)
    for method in "mle", "em":
        assert_allclose(short.fit(method, starts=2).loglik, expected.loglik, rtol=1e-8)
    fit = model(holed(plain)[:100]).at(LEVELS | {"transition": SLOW})
    found, wanted = (
        fit.backtest(rows[100:], 60, draws=2)["log_score"].dropna()
        for rows in (holed(plain), whole(plain))
    )
    pd.testing.assert_series_equal(found, wanted)


def test_simulated_regimes_move_through_the_whole_hole(plain):
    fit = model(holed(plain), initial=[1, 0]).at(LEVELS | {"transition": SLOW})
    share = fit.simulate(draws=4000, seed=0)["regime"].sel(time=120 + HOLE).mean()
    assert abs(share - np.linalg.matrix_power(SLOW, 120 + HOLE)[0, 1]) < 4 * 0.5 / np.sqrt(4000)
    assert list(fit.simulate(400)["time"]) == list(range(400))


@pytest.mark.thorough
def test_the_pymc_model_crosses_the_hole_too(plain):
    built = model(holed(plain))
    graph = built.to_pymc()
    params = LEVELS | {"transition": SLOW}
    given = {graph[name]: np.array(value, float) for name, value in params.items()}
    y = graph.observed_RVs[0]
    logp = pm.logp(y, graph.rvs_to_values[y]).sum()
    assert_allclose(logp.eval(given), model(whole(plain)).loglik(params), rtol=1e-12)


@pytest.mark.thorough
def test_the_graph_has_the_gradient_of_the_power():
    logits = np.array([[0, -9, -8], [-np.inf, 0, -7], [-np.inf, -9, 0]])[:, :, None]
    variable, skipped = pt.tensor(shape=logits.shape), np.array([0, 4999])
    log_chance = across_graph(variable, skipped)[0, 2, 1]
    found = pytensor.function([variable], pt.grad(log_chance, variable))(logits)

    def expected(shift):
        return np.log(np.linalg.matrix_power(softmax(logits[..., 0] + shift, axis=1), 5000)[0, 2])

    shifts = 1e-4 * np.eye(9).reshape(9, 3, 3)
    assert_allclose(found.ravel(), [(expected(s) - expected(-s)) / 2e-4 for s in shifts], atol=1e-7)
