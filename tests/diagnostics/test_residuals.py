import numpy as np
import pytest
from scipy import stats

import pymc_nhms as nhms
from tests import by_hand
from tests.by_hand import assert_standard_normal
from tests.families.cases import CASES

QUICK = {"Normal", "Poisson", "HurdleGamma", "Categorical", "MvNormal"}
EVERY = [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in CASES]


@pytest.mark.parametrize("name", EVERY)
def test_residuals_of_a_true_model_are_standard_normal_and_uncorrelated(name):
    case = CASES[name]
    table = case.table(500)
    fit = case.model(table).at(case.params)
    # Data simulated without the package test the residuals, which then test its own simulation.
    first = fit.filtered().index
    drawn = fit.simulate(draws=8, seed=1)
    tables = [table]
    for draw in range(8):
        tables.append(table.copy())
        for response in case.family.responses:
            tables[-1].loc[first, response] = np.asarray(drawn[response][draw], float)
    own, *simulated = (fit.apply(t).residuals(seed=s).to_numpy() for s, t in enumerate(tables))
    for scores in own, np.concatenate(simulated):
        assert_standard_normal(scores)
        assert_standard_normal(scores.T)


def test_residuals_are_the_normal_scores_of_the_predictive_mixture(plain):
    table = plain.assign(y=plain["y"].mask(plain.index == 7))
    model = nhms.Model(table, regimes=2, emission=nhms.Normal("y ~ 1"))
    moves = [[0.9, 0.1], [0.3, 0.7]]
    fits = [model.at({"y_mu": [0, 3], "y_sigma": s, "transition": moves}) for s in (1, 2)]
    chances = [
        (fit.predicted() * stats.norm.cdf(table[["y"]], [0, 3], s)).sum(axis=1, skipna=False)
        for fit, s in zip(fits, (1, 2), strict=True)
    ]
    np.testing.assert_allclose(fits[0].residuals()["y"], stats.norm.ppf(chances[0]))
    both = by_hand.mixture(*fits).residuals()["y"]
    np.testing.assert_allclose(both, stats.norm.ppf(np.mean(chances, axis=0)))
    assert both.isna().sum() == 1


def test_residuals_of_a_family_with_memory(plain):
    model = nhms.Model(plain, regimes=2, emission=nhms.SwitchingMean("y ~ 1", order=1))
    moves = [[0.9, 0.1], [0.3, 0.7]]
    fit = model.at({"y_mu": [0, 3], "y_sigma": [1, 2], "y_ar": [[0.7], [0.2]], "transition": moves})
    assert_standard_normal(fit.apply({"y": fit.simulate(3000, seed=1)["y"][0]}).residuals())


def test_residuals_of_a_wrong_model_are_not():
    table = by_hand.table(3000)
    assert_standard_normal(by_hand.model(table).at(by_hand.PARAMS).residuals())
    one_regime = nhms.Model(table, regimes=1, emission=nhms.Normal("y ~ 1")).fit().residuals()["y"]
    assert one_regime.autocorr() > 0.3
    counts = CASES["NegativeBinomial"].table(500)
    poisson = nhms.Model(counts, regimes=2, emission=nhms.Poisson("y ~ 1")).fit()
    assert poisson.residuals(seed=1)["y"].std() > 1.25


def test_an_outlier_has_a_large_finite_residual(lynx_fit):
    table = nhms.datasets.lynx()
    table.loc[113, "y"] = 50
    assert 8 < lynx_fit.apply(table).residuals()["y"].iloc[-1] < 9
