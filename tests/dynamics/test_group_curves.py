"""Transition curves of a model with random intercepts."""

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot as plt
from scipy.special import expit

import pymc_nhms as nhms
from pymc_nhms.results.posterior import Posterior

COEFS = np.array([[[0, 0], [-2, 0.5]], [[-1, -0.8], [0, 0]]])
EFFECTS = np.array([[[0, 0, 0], [1, -1, 0.3]], [[0.5, 2, -1], [0, 0, 0]]])


def posterior(plain, names, emission, transition, values):
    table = plain[:150].assign(g=np.repeat(names, 50))
    parts = {"emission": nhms.Normal(emission), "transition": nhms.Logit(transition)}
    model = nhms.Model(table, regimes=2, sequence="g", **parts)
    dims = {
        block.label: ("chain", "draw", *block.coords)
        for block in model.definition.prior.effects.blocks
    }
    values = {"y_mu": [0, 3], "y_sigma": [1, 1]} | values
    draws = {name: (dims[name], np.array([[v, v]], float)) for name, v in values.items()}
    draws = xr.Dataset(draws, {"g": names, "chain": [0], "draw": [0, 1]})
    return Posterior(model, xr.DataTree.from_dict({"posterior": draws}))


def leaving(x, group):
    """The probabilities (values, 2) of leaving each regime."""
    shifts = 0 if group is None else EFFECTS[[0, 1], [1, 0], group]
    intercepts, slopes = COEFS[[0, 1], [1, 0]].T
    return expit(intercepts + shifts + np.outer(x, slopes))


@pytest.mark.parametrize("names", [["a", "b", "c"], [3, 5, 7]])
@pytest.mark.parametrize("group", [None, 1])
def test_curves_are_the_populations_or_a_groups(plain, names, group):
    values = {"transition_coef": COEFS, "transition_g": EFFECTS, "transition_g_sd": 1 - np.eye(2)}
    result = posterior(plain, names, "y ~ 1", "~ x + (1 | g)", values)
    at, x = None if group is None else {"g": names[group]}, [-1, 0.5]
    leave, options = leaving(x, group), {"values": x, "at": at}
    moves = result.transition_probabilities("x", **options)["estimate"].to_numpy()
    np.testing.assert_allclose(moves[:, [0, 1], [1, 0]], leave)
    np.testing.assert_allclose(result.durations("x", **options)["estimate"], 1 / leave)
    shares = leave[:, ::-1] / leave.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(result.shares("x", **options)["estimate"], shares)
    line = nhms.plots.transitions(result, at=at).lines[0]
    np.testing.assert_allclose(line.get_ydata(), leaving(line.get_xdata(), group)[:, 0])
    plt.close("all")


def test_a_constant_matrix_for_the_population_and_for_each_group(plain):
    first, second = leaving([0], None)[0]
    matrix = [[1 - first, first], [second, 1 - second]]
    values = {"transition": matrix, "transition_g": EFFECTS, "transition_g_sd": 1 - np.eye(2)}
    result = posterior(plain, ["a", "b", "c"], "y ~ 1", "~ (1 | g)", values)
    np.testing.assert_allclose(result.transition_probabilities()["estimate"], matrix)
    np.testing.assert_allclose(nhms.plots.transitions(result).images[0].get_array(), matrix)
    plt.close("all")
    expected = [1 / leaving([0], group)[0] for group in range(3)]
    np.testing.assert_allclose(result.durations("g")["estimate"], expected)
    with pytest.raises(ValueError, match="'d'"):
        result.shares(at={"g": "d"})


def test_a_group_that_only_the_emission_has_shares_the_populations_moves(plain):
    matrix = [[0.9, 0.1], [0.3, 0.7]]
    values = {"transition": matrix, "y_mu_g": EFFECTS[[0, 1], [1, 0]], "y_mu_g_sd": [1, 1]}
    result = posterior(plain, ["a", "b", "c"], "y ~ (1 | g)", "~ 1", values)
    np.testing.assert_allclose(result.shares(at={"g": "b"})["estimate"], [0.75, 0.25])
