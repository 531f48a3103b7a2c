import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats
from scipy.special import softmax

from pymc_nhms.distributions import (
    HiddenMarkov,
    MarkovSwitching,
    logit_transition,
    recover_regimes,
    sampled_chain,
)
from pymc_nhms.ops import chain_loglik, forward_loglik
from tests import enumeration
from tests.distributions.reference import all_paths, stationary, two_regimes

pytestmark = pytest.mark.usefixtures("interpreted")

P = np.array([[0.8, 0.2], [0.3, 0.7]])
Y = np.array([0.2, 1.5, np.nan, 0.6])


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        HiddenMarkov("y", pm.Normal.dist([0, 2], pm.HalfNormal("sigma")), P, observed=Y)
    return model


def path_chances(sigma):
    density = np.nan_to_num(stats.norm.logpdf(Y[:, None], [0, 2], sigma))
    paths, weights = all_paths(density, P, stationary(P))
    return paths, softmax(weights)


def test_smoothed_probabilities_follow_each_draw(model, monkeypatch):
    monkeypatch.setattr(sampled_chain, "_BATCH_FLOATS", 64)  # a full batch of four, and a short one
    sigma = np.array([[0.5, 1.0, 2.0], [3.0, 0.7, 1.2]])
    found = recover_regimes(xr.Dataset({"sigma": (("chain", "draw"), sigma)}), model)["y_smoothed"]
    for index in np.ndindex(sigma.shape):
        paths, chance = path_chances(sigma[index])
        np.testing.assert_allclose(found[index][:, 1], chance @ paths)


@pytest.mark.parametrize("slope", [0, 1])
def test_each_draw_of_a_panel_has_its_own_stationary_start(slope):
    x, leaving = np.array([0.5, -1.0, 2.0, 0.3]), np.array([[-1.0, 2.0], [0.5, -3.0], [1.0, 1.0]])
    with pm.Model() as model:
        leave = pm.Normal("leave", shape=2)

        def step(_, x):
            return pm.Normal.dist([0, 2]), logit_transition(leave + x if slope else leave)

        MarkovSwitching("y", step, covariates=x, sequence=[0, 0, 1, 1], observed=Y)
    found = recover_regimes(xr.Dataset({"leave": (("draw", "k"), leaving)}), model)["y_smoothed"]
    density = np.nan_to_num(stats.norm.logpdf(Y[:, None], [0, 2]))
    for draw, rows in itertools.product(range(3), [slice(2), slice(2, 4)]):
        matrices = two_regimes(leaving[draw] + slope * x[rows, None])
        paths, weights = all_paths(density[rows], matrices, stationary(matrices[0]))
        np.testing.assert_allclose(found[draw, rows, 1], softmax(weights) @ paths)


def test_path_frequencies_match_enumeration():
    n = 20_000
    with pm.Model() as model:
        emission, sequence = pm.Normal.dist([0, 2]), np.repeat(np.arange(n), 4)
        HiddenMarkov("y", emission, P, sequence=sequence, observed=np.tile(Y, n))
    paths = recover_regimes(xr.Dataset(), model, random_seed=0)["y_regime"].to_numpy()
    counts = np.bincount(paths.reshape(n, 4) @ [8, 4, 2, 1])
    assert stats.chisquare(counts, n * path_chances(1.0)[1]).pvalue > 1e-3


def test_viterbi_is_the_top_path_of_each_draw(model):
    sigmas = [0.4, 1.0, 3.0]
    found = recover_regimes(xr.Dataset({"sigma": ("draw", sigmas)}), model, viterbi=True)[
        "y_viterbi"
    ]
    expected = [paths[chances.argmax()] for paths, chances in map(path_chances, sigmas)]
    assert np.ptp(expected, axis=0).any()
    np.testing.assert_array_equal(found, expected)


def test_covariate_moves_the_chain_on_its_own_row():
    def step(_, z):
        leaving = logit_transition(pt.stack([-20 + 40 * z, -20]))
        return pm.Normal.dist([0, 100]), leaving

    rows = np.arange(9)
    with pm.Model() as model:
        y = MarkovSwitching("y", step, covariates=rows == 5, initial=0, observed=rows * 0 + 50.0)
    found = recover_regimes(xr.Dataset(), model)
    found.update(recover_regimes(xr.Dataset(), model, viterbi=True))
    for path in (found["y_smoothed"][:, 1], found["y_regime"], found["y_viterbi"], pm.draw(y) > 50):
        np.testing.assert_allclose(path, rows >= 5, atol=1e-6)


def test_potentials_and_chains_of_higher_order():
    rng = np.random.default_rng(0)
    emission, moves, initial = (rng.normal(size=shape) for shape in [(4, 3), (4, 2), (1, 4)])
    with pm.Model() as model:
        scaled = pm.Normal("scale") * emission
        pm.Potential("second", chain_loglik(scaled, moves, initial, [0]))
        pm.Potential("first", forward_loglik(scaled.T[:, :2], moves[:2], pt.zeros(2)))
    found = recover_regimes(xr.Dataset({"scale": 1.0}), model)
    states = enumeration.posterior(emission, moves, initial[0])[0]
    np.testing.assert_allclose(found["second_smoothed"][:, 1], states[1] + states[3])
    first = enumeration.posterior(emission[:2], moves[:2], np.zeros(2))[0]
    np.testing.assert_allclose(found["first_smoothed"], first.T)


def test_refusals(model):
    with pytest.raises(ValueError, match="in every draw would take 60 GiB"):
        recover_regimes(xr.Dataset({"sigma": ("draw", np.broadcast_to(1.0, 10**9))}), model)
    with pytest.raises(ValueError, match="no draws of"):
        recover_regimes(xr.Dataset(), model)
    with pytest.raises(ValueError, match="var_names must be among"):
        recover_regimes(xr.Dataset(), model, var_names=["sigma"])
    with pytest.raises(ValueError, match=r"row 0 of y is impossible under draw \(1,\)"):
        recover_regimes(xr.Dataset({"sigma": ("draw", [1.0, 1e-200])}), model)
