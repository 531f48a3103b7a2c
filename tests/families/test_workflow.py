"""Every family through every method, on data that SciPy simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms.likelihood.likelihood import Likelihood
from tests.families.cases import CASES, Logistic

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CASES)
def test_a_single_step_is_a_mixture(name):
    case = CASES[name]
    table = case.table(2 if "lag" in case.family.arguments["formula"] else 1)
    *_, row = case.rows(table)
    densities = [
        sum(case.law_at(regime, row, y).logp(row[y]) for y in case.family.responses)
        for regime in range(2)
    ]
    model = case.model(table, initial=[0.3, 0.7])
    fit = model.at(case.params)
    assert fit.loglik == pytest.approx(np.log(np.exp(densities) @ [0.3, 0.7]), abs=1e-5)
    assert "nan" not in repr(model)


class Run:
    def __init__(self, case):
        self.case, self.table = case, case.table(1000)
        holes = np.arange(7, 990, 67)
        self.table.loc[holes, case.family.responses[-1]] = np.nan
        self.model = case.model(self.table)
        self.fit, self.truth = self.model.fit(), self.model.at(case.params)


@pytest.fixture(scope="module", params=CASES)
def run(request):
    return Run(CASES[request.param])


def assert_white(residuals):
    for name, values in residuals.items():
        assert stats.kstest(values.dropna(), "norm").pvalue > 1e-4, name
    both = pd.concat([residuals, residuals.shift()], axis=1, ignore_index=True).corr()
    assert np.abs(both - np.eye(len(both))).max(axis=None) < 4 / np.sqrt(len(residuals))


def test_default_fit_finds_the_optimum_near_the_truth(run):
    fit = run.fit
    assert fit.converged
    assert fit.loglik == pytest.approx(run.model.fit(start=run.case.params).loglik, abs=1e-3)
    assert 0 < 2 * (fit.loglik - run.truth.loglik) < stats.chi2.isf(1e-4, fit.n_params)
    assert fit.summary()["se"].notna().all()
    assert run.model.loglik(fit.params) == pytest.approx(fit.loglik, abs=1e-8)


def test_gradient_is_the_slope(run):
    likelihood = Likelihood(run.model.definition.problem)
    free = likelihood.layout.to_free(run.truth.coefs)
    steps = 1e-5 * np.eye(len(free))
    slopes = [(likelihood(free + step)[0] - likelihood(free - step)[0]) / 2e-5 for step in steps]
    np.testing.assert_allclose(likelihood(free)[1], slopes, rtol=1e-5, atol=1e-4)


def test_em_reaches_the_same_optimum(run):
    assert run.model.fit("em", start=run.case.params).loglik == pytest.approx(
        run.fit.loglik, abs=1e-3
    )


def test_residuals_are_white_under_the_truth(run):
    assert_white(run.truth.residuals(seed=0))


def test_simulations_come_from_the_model(run):
    drawn = run.truth.simulate(data=run.table[["x", "n"]], seed=0).isel(draw=0)
    table = run.table.assign(**{name: drawn[name].values for name in run.case.family.responses})
    assert_white(run.truth.apply(table).residuals(seed=0))


def test_forecast_has_the_one_step_law(run):
    future, name = pd.DataFrame({"x": [0.5, 0.0], "n": [12, 5]}), run.case.family.responses[0]
    drawn = run.truth.forecast(data=future, draws=4000, seed=0)[name].values[:, 0]
    *_, row = run.case.rows(pd.concat([run.table, future[:1]]))
    chances = run.truth.filtered().iloc[-1].to_numpy() @ run.case.params["transition"]
    laws = [run.case.law_at(regime, row, name) for regime in range(2)]
    for value in np.quantile(drawn, [0.2, 0.5, 0.8], method="lower"):
        expected = chances @ [law.at(value) for law in laws]
        assert (drawn <= value).mean() == pytest.approx(expected, abs=0.03)


def test_saved_fit_comes_back(run, tmp_path):
    run.fit.save(tmp_path / "fit.nc")
    again = nhms.load(tmp_path / "fit.nc", classes=[Logistic])
    assert again.params.identical(run.fit.params)
    assert again.loglik == run.fit.loglik
    assert again.simulate(5, seed=0).identical(run.fit.simulate(5, seed=0))


@pytest.mark.parametrize("name", ["HurdleGamma", "VonMises", "MvNormal-shared"])
def test_posterior_agrees_with_the_fit(name):
    run = Run(CASES[name])
    posterior = run.model.sample(500, tune=500, chains=4, cores=1, seed=0, progressbar=False)
    expected, found = run.fit.summary(), posterior.summary()
    gaps = (found.iloc[:, 0] - expected["estimate"]) / expected["se"]
    assert gaps.abs().max(skipna=False) < 0.7
    np.testing.assert_allclose(found.iloc[:, 1], expected["se"], rtol=0.25)
