"""What must not change a result, for every family, transition and method."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pymc_nhms as nhms
from tests.families.cases import CASES

QUICK = {"Normal", "Poisson", "HurdleGamma"}
FAMILIES = [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in CASES]
TRANSITIONS = [
    nhms.Logit("~ x"),
    nhms.Logit("~ x", order=2),
    nhms.Probit("~ x"),
    nhms.GaussianKernel("~ x"),
    nhms.Threshold("x"),
]


def as_panel(table):
    """Two sequences of unequal length, with dates."""
    unit = np.arange(len(table)) >= 45
    return table.assign(
        unit=np.where(unit, "a", "b"), day=pd.date_range("2000", periods=len(table))
    )


def untidy(panel):
    """The same rows shuffled, under a repeated index, in nullable types, after empty ones."""
    shuffled = panel.sample(frac=1, random_state=0).convert_dtypes()
    return shuffled.reindex([-1, -2, *shuffled.index]).set_axis(np.zeros(len(panel) + 2, int))


@pytest.mark.parametrize("name", FAMILIES)
def test_the_order_and_types_of_rows_and_the_future_do_not_matter(name):
    case = CASES[name]
    panel = as_panel(case.table(120))
    panel.loc[[20, 70], case.family.responses[0]] = np.nan

    def at(table):
        return case.model(table, sequence="unit", time="day").at(case.params)

    fit, other = at(panel), at(untidy(panel))
    assert_allclose(other.loglik, fit.loglik, rtol=1e-13)
    assert_allclose(other.smoothed(), fit.smoothed(), atol=1e-12)
    assert_allclose(fit.smoothed().sum(axis=1), 1)
    assert_allclose(sum(at(rows).loglik for _, rows in panel.groupby("unit")), fit.loglik)

    earlier = at(panel[:100])
    for kind in "filtered", "predicted":
        past = getattr(earlier, kind)()
        assert_allclose(getattr(fit, kind)().loc[past.index], past, atol=1e-12)
    scores = earlier.apply(panel).log_scores()
    assert_allclose(scores.drop(earlier.log_scores().index).sum(), fit.loglik - earlier.loglik)


@pytest.mark.parametrize("method", ["mle", "em", "map"])
@pytest.mark.parametrize("transition", TRANSITIONS, ids=repr)
def test_units_and_the_order_of_sequences_do_not_change_a_fit(transition, method):
    rng = np.random.default_rng(0)
    x, regime = rng.normal(size=300), np.zeros(300, int)
    for t in range(1, 300):
        regime[t] = x[t] + 2 * regime[t - 1] + rng.logistic() > 1
    panel = as_panel(pd.DataFrame({"x": x, "y": rng.normal(4.0 * regime)}))
    moved = panel.assign(y=1e-6 * panel.y, x=1e3 * panel.x + 1e5, unit=panel.unit == "a")

    def fit_to(table):
        parts = {"emission": nhms.Normal("y ~ 1"), "transition": transition}
        return nhms.Model(table, regimes=2, sequence="unit", time="day", **parts).fit(
            method, starts=4
        )

    fit, other = fit_to(panel), fit_to(untidy(moved))
    assert_allclose(other.loglik, fit.loglik - 300 * np.log(1e-6), atol=1e-4)
    assert_allclose(other.params.y_sigma, 1e-6 * fit.params.y_sigma, rtol=1e-4)
    by_day = [result.smoothed().droplevel("unit").sort_index() for result in (fit, other)]
    assert_allclose(*by_day, atol=1e-3)
