"""The distributions' default initial law is that of the formula interface."""

import numpy as np
import pymc as pm
import pytest

import pymc_nhms as nhms
from tests import panels
from tests.distributions.reference import evaluate


def formula_fit(table, formula, moves="~ 1"):
    emission, transition = nhms.Normal(formula, shared=["sigma"]), nhms.Logit(moves)
    model = nhms.Model(table, regimes=2, emission=emission, transition=transition, sequence="id")
    return model.fit(starts=2)


def test_a_cohort_is_unbiased():
    table = panels.cohort(1000)
    with pm.Model():
        emission = pm.Normal.dist(pm.Normal("mu", [0, 3]), pm.HalfNormal("sigma"))
        moves = pm.Dirichlet("moves", np.ones((2, 2)))
        nhms.HiddenMarkov("y", emission, moves, sequence=table["id"], observed=table["y"])
        found = nhms.find_mle(starts=2)
    assert found.converged
    assert found.loglik == pytest.approx(formula_fit(table, "y ~ 1").loglik, abs=1e-2)
    assert panels.misses(found.summary(), {"moves[0, 1]": 0.25, "moves[1, 0]": 0.05}) < 3


def as_standardised(coefs, values):
    """Return logits against regime 0 (2, 2) as coefficients of a standardised term."""
    return np.array([coefs[:, 0] + coefs[:, 1] * values.mean(), coefs[:, 1] * values.std(ddof=0)])


@pytest.mark.parametrize("is_timed", [False, True])
def test_windows_start_from_a_logit_in_the_transitions_data(is_timed):
    table = panels.windows(300, 0.9)
    fit = formula_fit(table, "y ~ 1", "~ z")
    mu, fitted_sigma, moves, law = (values.to_numpy() for values in fit.params.values())
    leave, options = moves[[0, 1], [1, 0]], {"sequence": table["id"], "observed": table["y"]}
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", shape=2)
        z = pm.Data("z", table["z"])
        if is_timed:
            matrices = nhms.logit_transition((leave[:, 0] + leave[:, 1] * z[:, None])[..., None])
            nhms.HiddenMarkov("y", pm.Normal.dist(mu, sigma), matrices, **options)
        else:
            nhms.SwitchingAR("y", mu[:, None], sigma, leave, transition_covariates=z, **options)
    fixed = pm.do(model, {sigma: fitted_sigma, "y_initial_coef": as_standardised(law, table["z"])})
    assert evaluate(fixed.logp()) == pytest.approx(fit.loglik)


@pytest.mark.parametrize("sequences", [1, 60])
def test_restarts_and_first_starts_have_their_own_laws(sequences):
    table = panels.cohort(sequences, 720 // sequences, slope=0.5, missing=0.15)
    fit = formula_fit(table, "y ~ lag(y, 1)")
    mu, fitted_sigma, moves, laws = (values.to_numpy() for values in fit.params.values())
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", shape=2)
        nhms.MarkovSwitching(
            "y", lambda past: (pm.Normal.dist(mu[:, 0] + mu[:, 1] * past[0], sigma), moves),
            presample=np.full((sequences, 1), np.nan), sequence=table["id"], observed=table["y"],
        )  # fmt: skip
    values = [as_standardised(law, table["y"]) for law in laws.reshape(-1, 2, 2)]
    fixed = pm.do(model, dict(zip(model.free_RVs, [fitted_sigma, *values], strict=True)))
    assert evaluate(fixed.logp()) == pytest.approx(fit.loglik)
    assert np.isnan(evaluate(fixed["y"])).all()  # draws need the presample
