import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

from pymc_nhms import presets
from tests import enumeration

TWO = {"support": [0.4, 0.8], "environment": [[0.2, 0.8], [0.1, 0.9]]}
# Mostly 0 -> 1 -> 2 -> 0, so that its reversal goes round the other way.
CYCLE = {
    "support": [0.35, 0.7, 0.95],
    "environment": np.array([[0.1, 0.8, 0.1], [0.05, 0.25, 0.7], [0.45, 0.05, 0.5]]),
}
GAUSSIAN = {"logit_mean": 1.3, "logit_sd": 0.7, "correlation": 0.5}


def stationary(matrix):
    return np.linalg.matrix_power(np.asarray(matrix), 500)[0]


def left_counts(path):
    """Left steps from the sites n, n - 1, ..., 0."""
    origins = path[:-1][np.diff(path) < 0]
    return np.bincount(origins[origins >= 0], minlength=path[-1] + 1)[::-1]


def test_likelihood_sums_over_environments_read_forwards():
    path = np.array([0, -1, 0, 1, 2, 1, 0, 1, 2, 3, 2, 3, 4, 3, 2, 3, 4, 5])
    counts, support = left_counts(path)[::-1], np.array(CYCLE["support"])[:, None]
    emission = stats.nbinom.logpmf(counts[:-1], counts[1:] + 1, support)
    logs = emission, np.log(CYCLE["environment"]), np.log(stationary(CYCLE["environment"]))
    fit = presets.random_walk(path, 3).at(CYCLE)
    assert fit.loglik == pytest.approx(enumeration.loglik(*logs))
    smoothed = enumeration.posterior(*logs)[0]
    np.testing.assert_allclose(fit.smoothed().loc[range(5)].T, smoothed)
    decoded = presets.walk_environment(fit)
    assert (decoded.index.name, list(decoded.index)) == ("site", [0, 1, 2, 3, 4])
    np.testing.assert_allclose(decoded, support[:, 0] @ smoothed)
    # What follows the first visit to the maximum is cut off, and the start may be anywhere.
    longer = pd.Series(np.append(path, [4, 5, 4]) + 7)
    assert presets.random_walk(longer, 3).loglik(CYCLE) == pytest.approx(fit.loglik)


def test_reference_fit(reference):
    case, data = reference("walk")
    model = presets.random_walk(data["position"], (0.4, 0.8))
    fit = model.fit()
    assert (fit.n_obs, fit.n_params) == (case["n_obs"], case["n_free_parameters"])
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-5)
    assert model.loglik(TWO) == pytest.approx(case["loglik_at_truth"], abs=1e-6)
    stay = fit.summary().loc[["environment[0, 0]", "environment[1, 1]"]]
    np.testing.assert_allclose(stay.estimate, case["estimates"]["stay"], atol=1e-4)
    np.testing.assert_allclose(stay.se, case["standard_errors"]["stay"], rtol=1e-2)
    independent = presets.random_walk(data, (0.4, 0.8), "iid").fit()
    expected = case["iid_environment"]
    assert independent.loglik == pytest.approx(expected["loglik"], abs=1e-5)
    assert independent.params["environment"][0] == pytest.approx(expected["weight_of_0.4"], 1e-4)


def test_an_irreversible_environment_is_recovered_forwards():
    truth, law = CYCLE["environment"], stationary(CYCLE["environment"])
    reversal = law * truth.T / law[:, None]
    path = presets.simulate_walk(CYCLE, 30_000, seed=0)
    found = presets.random_walk(path, CYCLE["support"]).fit(starts=4).params["environment"].values
    assert np.abs(found - truth).max() < 0.15
    assert np.abs(found - reversal).max() > 0.5


def test_an_estimated_support_rises():
    fit = presets.random_walk(presets.simulate_walk(TWO, 8000, seed=1), 2).fit(starts=6)
    summary = fit.summary().loc[["support[0]", "support[1]"]]
    assert fit.n_params == 4
    assert (np.abs(summary.estimate - TWO["support"]) < 4 * summary.se).all()
    assert summary.se.max() < 0.05


def test_it_is_an_ordinary_model():
    model = presets.random_walk(presets.simulate_walk(TWO, 2000, seed=2), TWO["support"])
    fit = model.fit()
    assert model.fit("em", starts=2).loglik == pytest.approx(fit.loglik, abs=1e-4)
    assert fit.bootstrap(5, seed=0).params["environment"].shape == (5, 2, 2)
    # Each left step costs two steps more than the one that every site takes.
    counts = model.at(TWO).simulate(200, draws=2000, seed=0)["left_steps"][:, 50:]
    assert 1 + 2 * counts.mean() == pytest.approx(2.3713, rel=0.02)


def test_speed():
    speed = presets.walk_speed(TWO)
    assert (speed.direction, speed.transient) == ("right", True)
    assert speed.steps_per_site == pytest.approx(2.3713, abs=1e-4)
    assert len(presets.simulate_walk(TWO, 10**6, seed=0)) == pytest.approx(2.3713e6, rel=0.01)
    mirrored = presets.walk_speed({**TWO, "support": [0.6, 0.2]})
    assert (mirrored.direction, mirrored.speed) == ("left", pytest.approx(-speed.speed))
    assert presets.walk_speed({"support": [0.75], "environment": [1]}).speed == pytest.approx(0.5)
    assert not presets.walk_speed({"support": [0.3, 0.7], "environment": [0.5, 0.5]}).transient


def test_a_transient_walk_may_have_no_speed():
    speed = presets.walk_speed({"support": [0.3, 0.8], "environment": [[0.6, 0.4], [0.1, 0.9]]})
    assert (speed.direction, speed.speed) == ("right", 0)
    assert speed.radius == pytest.approx(1.42, abs=0.005)
    assert "zero speed" in str(speed)


def test_speed_in_a_continuous_environment():
    """Products of r are log-normal, so the series that gives the speed can be summed."""
    mean, sd, correlation = GAUSSIAN.values()
    lags = np.abs(np.subtract.outer(range(80), range(80)))
    terms = [-k * mean + sd**2 * (correlation ** lags[:k, :k]).sum() / 2 for k in range(1, 81)]
    expected = 1 + 2 * np.exp(terms).sum()
    assert presets.walk_speed(GAUSSIAN).steps_per_site == pytest.approx(expected)


def particle_filter(counts, rng, particles, logit_mean, logit_sd, correlation):
    total, z = 0.0, rng.normal(size=particles)
    for above, left in itertools.pairwise(counts):
        logs = stats.nbinom.logpmf(left, above + 1, expit(logit_mean + logit_sd * z))
        total += logsumexp(logs) - np.log(particles)
        z = rng.choice(z, particles, p=np.exp(logs - logsumexp(logs)))
        z = correlation * z + np.sqrt(1 - correlation**2) * rng.normal(size=particles)
    return total


def test_quadrature_converges_to_a_particle_filter():
    path, rng = presets.simulate_walk(GAUSSIAN, 60, seed=3), np.random.default_rng(0)
    logliks = [presets.random_walk(path, n, "continuous").loglik(GAUSSIAN) for n in (7, 15, 41, 81)]
    errors = np.abs(np.array(logliks[:-1]) - logliks[-1])
    assert (np.diff(errors) < 0).all()
    assert errors[-1] < 1e-4
    runs = [particle_filter(left_counts(path), rng, 4000, **GAUSSIAN) for _ in range(10)]
    assert abs(np.mean(runs) - logliks[-1]) < 4 * stats.sem(runs) < 0.15


def test_a_continuous_environment_is_recovered():
    path = presets.simulate_walk(GAUSSIAN, 4000, seed=4)
    fit = presets.random_walk(path, 15, "continuous").fit(starts=2)
    summary = fit.summary().loc[list(GAUSSIAN)]
    assert (np.abs(summary.estimate - list(GAUSSIAN.values())) < 4 * summary.se).all()
    assert summary.se.max() < 0.1
    assert presets.walk_environment(fit).between(0, 1).all()


@pytest.mark.parametrize(
    ("path", "support", "message"),
    [
        ([0, 1, 3, 4], 2, "from 1 to 3 at row 2"),
        ([0, 1, 1, 2], 2, "nearest-neighbour"),
        ([0, 1, np.nan, 2], 2, "nearest-neighbour"),
        ([0.5, 1.5, 2.5], 2, "whole numbers"),
        ([0, -1, -2], 2, "pass -path"),
        ([[0, 1], [1, 2]], 2, "one column"),
        (["a", "b"], 2, "numbers"),
        ([0, 1, 2], (0.4, 1.0), "between 0 and 1"),
        ([0, 1, 2], (0.4, 0.4), "different"),
        ([0, 1, 2], None, "Give support"),
    ],
)
def test_bad_input(path, support, message):
    with pytest.raises(ValueError, match=message):
        presets.random_walk(path, support)


def test_a_walk_that_never_arrives():
    with pytest.raises(ValueError, match="to the left"):
        presets.simulate_walk({"support": [0.2], "environment": [1]}, 50, seed=0, max_steps=1000)
