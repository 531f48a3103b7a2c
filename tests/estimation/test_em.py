import warnings

import numpy as np
import pandas as pd
import pytest

import pymc_nhms as nhms
from pymc_nhms.estimation.em import em_step
from pymc_nhms.estimation.initial_values import Starts
from pymc_nhms.likelihood.complete_data import CompleteData
from pymc_nhms.likelihood.likelihood import Likelihood


def unlike_sequences():
    """One long sticky sequence and one short restless one, whose moves depend on x."""
    rng, frames = np.random.default_rng(0), []
    for name, n, level in ("a", 300, -2.5), ("b", 60, 0.0):
        x = rng.normal(size=n)
        regime = np.cumsum(rng.logistic(size=n) < level + 1.5 * x) % 2
        frames.append(pd.DataFrame({"id": name, "x": x, "y": rng.normal(2.5 * regime)}))
    return pd.concat(frames, ignore_index=True).assign(count=lambda d: rng.poisson(np.exp(d.y / 2)))


MODELS = {
    "stationary start": {"transition": nhms.Logit("~ x")},
    "estimated start": {"transition": nhms.Logit("~ x"), "initial": "estimated"},
    "start after a regime": {"transition": nhms.GaussianKernel("~ x"), "initial": 1},
    "probit": {"transition": nhms.Probit("~ x")},
    "order 2": {"transition": nhms.Logit(order=2)},
    "forbidden moves": {"transition": nhms.Logit(allowed=[[1, 1], [1, 0]])},
    "two families": {"emission": [nhms.Normal("y ~ x", shared="sigma"), nhms.Poisson("count ~ 1")]},
}


def build(name, data=None):
    options = {"regimes": 2, "emission": nhms.Normal("y ~ 1"), "sequence": "id", **MODELS[name]}
    return nhms.Model(unlike_sequences() if data is None else data, **options)


@pytest.mark.parametrize("name", MODELS)
def test_no_step_falls(name):
    problem = build(name).definition.problem
    complete, likelihood, layout = CompleteData(problem), Likelihood(problem), problem.spec.layout
    starts = Starts(problem, np.random.default_rng(0))
    coefs = layout.constrained(starts.from_weights(starts.fresh(0)))

    # Fisher's identity: where the expectation is taken, both have the same gradient.
    loglik, chances = complete.expect(complete.log_weights(coefs))
    assert loglik == pytest.approx(likelihood.value(coefs))
    gradient = complete.expected(coefs, chances)[1]
    np.testing.assert_allclose(
        *(np.array([gradient, likelihood.gradient()]) @ layout.basis), 1e-8, 1e-8
    )

    logliks = [loglik]
    for _ in range(15):
        coefs = coefs + layout.basis @ em_step(complete, coefs, layout.basis)
        logliks.append(likelihood.value(coefs))
    assert np.diff(logliks).min() > -1e-10
    assert logliks[-1] > logliks[0] + 1


@pytest.mark.parametrize("name", MODELS)
def test_em_and_mle_are_fixed_points_of_each_other(name):
    model = build(name)
    by_em, by_mle = model.fit("em", starts=3), model.fit(starts=3)
    assert by_em.converged
    assert by_em.loglik == pytest.approx(by_mle.loglik, abs=1e-5)
    for fit, other in (by_em, "mle"), (by_mle, "em"):
        again = model.fit(other, start=fit.params)
        assert again.loglik == pytest.approx(fit.loglik, abs=1e-5)
        np.testing.assert_allclose(again.smoothed(), fit.smoothed(), atol=1e-3)


def test_the_order_of_sequences_does_not_matter():
    data = unlike_sequences()
    swapped = data.assign(id=data.id.map({"a": "z", "b": "b"})).sort_values("id", kind="stable")
    fits = [build("stationary start", table).fit("em", starts=2) for table in (data, swapped)]
    slopes = [fit.params["transition_coef"].values[[0, 1], [1, 0], 1] for fit in fits]
    np.testing.assert_allclose(*slopes, atol=1e-4)
    assert slopes[0].min() > 0.5


def test_accelerated_iterations_never_fall(lynx_model, lynx_published):
    start = {**lynx_published, "transition_coef": np.zeros((2, 2, 2))}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nhms.FitWarning)
        fits = [lynx_model.fit("em", start=start, max_iter=n) for n in range(1, 13)]
    assert np.diff([lynx_model.loglik(start), *(fit.loglik for fit in fits)]).min() >= 0
    assert not fits[0].converged


def test_the_papers_optimum(lynx_model, lynx_published):
    assert lynx_model.fit("em", start=lynx_published).loglik == pytest.approx(27.4261, abs=1e-4)


def test_the_stationary_start_is_maximised_too():
    """Zucchini, MacDonald and Langrock's value. Ignoring the start would end at -329.618."""
    model = nhms.Model(nhms.datasets.earthquakes(), regimes=3, emission=nhms.Poisson("count ~ 1"))
    assert model.fit("em").loglik == pytest.approx(-329.4603, abs=1e-4)
