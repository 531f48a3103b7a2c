import numpy as np
import pytest
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms.diagnostics.leave_future_out import leave_future_out
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.prediction.formula_source import FormulaSource
from pymc_nhms.sampling import pointwise
from pymc_nhms.specification.problem import Problem


@pytest.mark.parametrize("transition", [nhms.Logit(), nhms.Logit("~ x", order=2)])
@pytest.mark.parametrize("gap", [3, 60])
def test_leave_one_out_is_the_likelihood_less_that_without_the_step(plain, transition, gap):
    table = plain[:30].assign(animal=np.arange(30) // 12, truth=np.arange(30) // 4 % 2)
    table["y"] = np.random.default_rng(0).normal(gap * table["truth"])
    table.loc[7, "y"] = np.nan
    model = nhms.Model(
        table, regimes=2, emission=nhms.Normal("y ~ 1"), transition=transition, sequence="animal",
        fixed={"y_mu": [0, gap], "y_sigma": 1.0},
    )  # fmt: skip
    problem, layout = model.definition.problem, model.definition.problem.spec.layout
    coefs = layout.to_coefs(np.random.default_rng(1).normal(-0.5, 1, layout.n_free))

    def without(row):
        y = np.where(np.arange(30) == row, np.nan, problem.table.columns["y"])
        return Likelihood(Problem(problem.spec, problem.table.with_columns({"y": y}))).value(coefs)

    source = FormulaSource(problem, coefs[None])
    terms = pointwise.log_likelihood(source, 1, None)
    expected = [without(-1) - without(row) for row in range(30) if row != 7]
    np.testing.assert_allclose(terms[0, 0], expected, atol=1e-9)

    by_animal = pointwise.log_likelihood(source, 1, "sequence")
    alone = [
        model.definition.on(problem.spec.columns.read(own)) for _, own in table.groupby("animal")
    ]
    np.testing.assert_allclose(by_animal[0, 0], [Likelihood(m.problem).value(coefs) for m in alone])


def test_kinds_that_do_not_apply_are_refused(lynx_fit):
    assert pointwise.resolve_kind(lynx_fit.source, None) == "one-step"
    for kind, message in [("leave-one-out", "as a lag"), ("sequence", "several"), ("x", "one of")]:
        with pytest.raises(ValueError, match=message):
            pointwise.resolve_kind(lynx_fit.source, kind)


def test_leave_future_out_matches_the_conjugate_forecasts():
    """A normal mean under a flat prior, in a series that drifts and so forces refits."""
    rng = np.random.default_rng(0)
    y = rng.normal(np.linspace(0, 4, 60))
    model = nhms.Model({"y": y}, regimes=1, emission=nhms.Normal("y ~ 1"), fixed={"y_sigma": 1.0})

    def draw(earlier):
        seen = earlier.table.columns["y"]
        return np.c_[rng.normal(seen.mean(), len(seen) ** -0.5, 3000), np.zeros((3000, 2))]

    score = leave_future_out(model.definition.problem, model.definition.problem, draw, 10, 0.5)
    n = np.arange(10, 60)
    exact = stats.norm.logpdf(y[n], y.cumsum()[n - 1] / n, np.sqrt(1 + 1 / n))
    np.testing.assert_allclose(score.pointwise["elpd"], exact, atol=0.15)
    assert score.elpd == pytest.approx(exact.sum(), abs=1)
    assert 1 < score.pointwise["refit"].sum() < 25
