"""Given parameters under which probabilities underflow, or are zero, or flip on one row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import log_expit, log_ndtr

import pymc_nhms as nhms
from pymc_nhms.likelihood.likelihood import Likelihood
from tests import enumeration

LINKS = [(nhms.Logit, log_expit), (nhms.GaussianKernel, log_expit), (nhms.Probit, log_ndtr)]


def levels(data, means, params, **options):
    model = nhms.Model(data, regimes=2, emission=nhms.Normal("y ~ 1"), **options)
    return model.at({"y_mu": means, "y_sigma": 1, **params})


def assert_finite_gradient(fit):
    likelihood = Likelihood(fit.problem)
    likelihood.value(fit.coefs)
    assert np.isfinite(likelihood.gradient()).all()


@pytest.mark.parametrize(
    ("y", "matrix", "initial", "expected"),
    [
        ([0, 100], [[1, 0], [0.5, 0.5]], [1, 0], -5001.837877),
        ([100, 0, 0, 0], np.eye(2), "uniform", -5004.368901),
    ],
)
def test_an_absorbing_regime_is_never_lost(y, matrix, initial, expected):
    fit = levels({"y": y}, [0, 100], {"transition": matrix}, initial=initial)
    assert fit.loglik == pytest.approx(expected, abs=1e-6)
    assert_allclose(fit.smoothed()[0], 1)
    assert not fit.viterbi().any()
    assert_finite_gradient(fit)


def test_a_value_that_no_regime_can_produce_is_named():
    model = nhms.Model({"y": [0, 1, 0]}, regimes=2, emission=nhms.Bernoulli("y ~ 1"))
    fit = model.at({"y_p": 0, "transition": 0.5})
    assert fit.loglik == -np.inf
    with pytest.raises(ValueError, match="row 1 no probability"):
        fit.smoothed()


@pytest.mark.parametrize(("kind", "log_link"), LINKS)
def test_huge_logits_and_distant_means_meet_no_floor(kind, log_link):
    rng = np.random.default_rng(0)
    x = rng.choice([-1.0, 1.0], 2000)
    y = rng.normal(50.0 * (x > 0))
    # Two rows contradict their covariate, one of them from far out.
    x[700:702], y[700:702] = 1, [-100, 0]
    moves = {"transition_coef": [[[0, 0], [0, 800]], [[0, -800], [0, 0]]]}
    fit = levels({"y": y, "x": x}, [0, 50], moves, transition=kind("~ x"), initial="uniform")
    # No row's regime depends on the one before, so each is a mixture of its own.
    weights = log_link(800 * np.array([-x, x]))
    weights[:, 0] = np.log(0.5)
    joint = weights + stats.norm.logpdf(y, [[0], [50]])
    assert_allclose(fit.log_scores(), np.logaddexp(*joint), rtol=1e-9)
    assert_allclose(fit.smoothed().sum(axis=1), 1)
    assert (fit.viterbi() == joint.argmax(axis=0)).all()
    assert_finite_gradient(fit)


@pytest.mark.parametrize(("term", "row"), [("z", 5), ("lag(z, 1)", 6)])
@pytest.mark.parametrize("kind", [nhms.Probit, nhms.GaussianKernel, nhms.Threshold])
def test_every_transition_switches_on_the_row_that_its_formula_says(kind, term, row):
    data = pd.DataFrame({"y": np.sin(np.arange(12)), "z": np.arange(12) == 5})
    if kind is nhms.Threshold:
        fit = levels(data, [0, 0.5], {}, transition=kind(term, at=0.5))
    else:
        moves = {"transition_coef": [[[0, 0], [-20, 40]], [[-20, 0], [0, 0]]]}
        fit = levels(data, [0, 0.5], moves, transition=kind(f"~ {term}"), initial=[1, 0])
    assert (fit.filtered()[1] > 0.5).idxmax() == fit.viterbi().idxmax() == row
    assert (fit.simulate(draws=20, seed=0)["regime"].idxmax("time") == row).all()
    ahead = fit.apply(data[:4]).forecast(data=data[["z"]][4:], draws=20, seed=0)
    assert (ahead["regime"].idxmax("time") == row).all()
    residuals = fit.residuals()["y"].loc[[row - 1, row]]
    assert_allclose(residuals, data["y"][[row - 1, row]] - [0, 0.5], atol=1e-6)


def test_viterbi_is_the_top_path_and_not_the_top_regime_of_each_row():
    y, matrix = np.array([0.6, 0.6, 0.6, -0.9]), np.array([[0.6, 0.4], [0.9, 0.1]])
    fit = levels({"y": y}, [0, 1], {"transition": matrix}, initial="uniform")
    paths, weights = enumeration.path_weights(
        stats.norm.logpdf(y, [[0], [1]]), np.log(matrix), np.log([0.5, 0.5])
    )
    assert fit.viterbi().tolist() == paths[weights[:, -1].argmax()].tolist()
    assert fit.viterbi().tolist() != fit.smoothed().idxmax(axis=1).tolist()
