"""Random intercepts."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.results.posterior import Posterior

NAMES = ["a", "b", "c", "d"]
SHIFTS = np.array([[-1, 0, 1, 0.5], [2, 0, -0.5, 1]])
MOVES = np.array([[[0, 0, 0, 0], [1, -1, 0, 2]], [[0.5, 0, -1, 1], [0, 0, 0, 0]]])
POOLED = {"y_mu": [0, 3], "y_sigma": [1, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}


def panel(table, effect=" + (1 | animal)", **options):
    emission, transition = nhms.Normal(f"y ~ 1{effect}"), nhms.Logit(f"~ 1{effect}")
    return nhms.Model(
        table, regimes=2, emission=emission, transition=transition, sequence="animal", **options
    )


@pytest.fixture
def table(plain):
    return plain.assign(animal=np.repeat(NAMES, 50))


@pytest.fixture
def posterior(table):
    """One set of values, repeated."""
    model = panel(table)
    values = POOLED | {
        "y_mu_animal": SHIFTS, "y_mu_animal_sd": [2, 2], "transition_animal": MOVES,
        "transition_animal_sd": 1 - np.eye(2),
    }  # fmt: skip
    dims = {
        block.label: ("chain", "draw", *block.coords)
        for block in model.definition.prior.effects.blocks
    }
    draws = {
        name: (dims[name], np.tile(v, (1, 400, *[1] * np.ndim(v)))) for name, v in values.items()
    }
    draws = xr.Dataset(draws, {"animal": NAMES, "chain": [0], "draw": range(400)})
    return Posterior(model, xr.DataTree.from_dict({"posterior": draws}))


def alone(table, number):
    """One animal's own fit, in a model with no effects."""
    odds = POOLED["transition"] * np.exp(MOVES[..., number])
    own = {"y_mu": POOLED["y_mu"] + SHIFTS[:, number], "transition": odds / odds.sum(1)[:, None]}
    return panel(table[table["animal"] == NAMES[number]], "").at(POOLED | own)


@pytest.mark.parametrize("call", ["fit", "approximate", "loglik", "at"])
def test_point_estimates_are_refused(table, call):
    with pytest.raises(ValueError, match=r"\(1 \| animal\). Use sample\(\)"):
        getattr(panel(table), call)(*[POOLED][: call in ("loglik", "at")])


def test_bad_groups_are_refused(table):
    with pytest.raises(ValueError, match="at least two values"):
        panel(table.assign(animal="a"))
    with pytest.raises(ValueError, match="'herd' is missing at"):
        panel(table.assign(herd=[np.nan, *np.arange(199) // 50]), " + (1 | herd)")
    with pytest.raises(ValueError, match="no estimated intercept"):
        panel(table, fixed={"y_mu": [0, 3]})


def test_decodings_use_each_animals_effects(table, posterior):
    fits = [alone(table, number) for number in range(4)]
    np.testing.assert_allclose(
        posterior.smoothed(), pd.concat(f.smoothed() for f in fits), atol=1e-9
    )
    terms = posterior.log_likelihood("sequence")
    np.testing.assert_allclose(terms[0, 0], [fit.loglik for fit in fits])


def test_the_pymc_model_has_the_effects_and_their_prior(table, posterior):
    one = xr.DataTree.from_dict({"posterior": posterior.params.isel(draw=[0])})
    with posterior.model.to_pymc():
        quick = {"progressbar": False, "compile_kwargs": {"mode": NUMPY_MODE}}
        terms = pm.compute_log_likelihood(one, **quick)["log_likelihood"]["y"]
        prior = pm.stats.compute_log_prior(one, var_names=["y_mu_animal"], **quick)["log_prior"]
    assert terms.sum() == pytest.approx(sum(alone(table, number).loglik for number in range(4)))
    assert prior["y_mu_animal"].item() == pytest.approx(stats.norm.logpdf(SHIFTS, 0, 2).sum())


def test_a_known_animal_keeps_its_effect_and_a_new_one_draws_its_own(posterior):
    data = pd.DataFrame({"animal": np.repeat(["new", "a"], 200)})
    paths = posterior.simulate(data=data, draws=400, seed=0)
    levels = paths["y"].where(paths["regime"] == 1).groupby("sequence").mean()
    np.testing.assert_allclose(levels.mean("draw").sel(sequence=["new", "a"]), [3, 5], atol=0.3)
    np.testing.assert_allclose(levels.std("draw").sel(sequence=["new", "a"]), [2, 0], atol=0.25)

    ahead = posterior.forecast(30, seed=0)
    levels = ahead["y"].where(ahead["regime"] == 1).groupby("sequence").mean(...)
    np.testing.assert_allclose(levels, 3 + SHIFTS[1], atol=0.1)


@pytest.mark.slow
def test_sampling_matches_the_one_way_model_on_a_grid():
    rng, sizes = np.random.default_rng(0), np.array([2, 3, 3, 5, 10, 40, 80, 200])
    animal = np.repeat(np.arange(8), sizes)
    table = pd.DataFrame({"animal": animal, "y": rng.normal(rng.normal(0, 0.7, 8)[animal])})
    model = nhms.Model(
        table, regimes=1, emission=nhms.Normal("y ~ (1 | animal)"), sequence="animal",
        fixed={"y_sigma": 1.0},
        priors={"y_mu": pm.Normal.dist(0, 2), "y_mu_animal_sd": pm.HalfNormal.dist(1)},
    )  # fmt: skip
    summary = model.sample(2000, seed=0, quiet=True).summary()
    mu, sd = np.meshgrid(np.linspace(-3, 3, 301), np.linspace(0.005, 4, 400))
    means, spread = table.groupby("animal")["y"].mean(), np.hypot(sd[..., None], sizes**-0.5)
    weights = stats.norm.pdf(means, mu[..., None], spread).prod(axis=-1)
    weights *= stats.norm.pdf(mu, 0, 2) * stats.norm.pdf(sd)
    for row, values in [("y_mu[0]", mu), ("y_mu_animal_sd[0]", sd)]:
        mean = np.average(values, weights=weights)
        assert summary.loc[row, "estimate"] == pytest.approx(mean, abs=0.02)
        deviation = np.average((values - mean) ** 2, weights=weights) ** 0.5
        assert summary.loc[row, "se"] == pytest.approx(deviation, rel=0.07)
