"""Hamilton's form, where the chain starts many times from values that it does not score."""

import itertools

import numpy as np
import pytest
from scipy import linalg, stats
from scipy.signal import lfilter
from scipy.special import expit, logsumexp

import pymc_nhms as nhms
from pymc_nhms import presets
from pymc_nhms.likelihood import likelihood
from tests import panels

MU, AR = np.array([0.0, 3.0]), np.array([0.5, 0.2])
LEAVE = np.array([[-1.5, 0.8], [-2.0, -0.6]])


@pytest.fixture(scope="module")
def short():
    """12 sequences that score two rows each, with the fit and each one's joint log densities."""
    y, z = np.random.default_rng(0).normal(1.5, 1.5, (2, 12, 4))
    params = {
        "y_mu": MU, "y_sigma": 1.3, "y_ar": [AR, AR], "initial_coef": [[0, 0], [0.4, -0.3]],
        "transition_coef": [[[0, 0], LEAVE[0]], [LEAVE[1], [0, 0]]],
    }  # fmt: skip
    table, moves = panels.as_table(y=y, z=z), nhms.Logit("~ z")
    fit = presets.hamilton(table, "y", 2, sequence="id", transition=moves).at(params)
    paths = np.array(list(itertools.product(range(2), repeat=4)))
    gaps = y[:, None] - MU[paths]
    leave = expit(LEAVE[paths[:, :-1], 0] + LEAVE[paths[:, :-1], 1] * z[:, None, 1:])
    prior = np.where(np.diff(paths), leave, 1 - leave).prod(axis=2)
    prior *= expit((2 * paths[:, 0] - 1) * (0.4 - 0.3 * y[:, :1]))
    stationary = linalg.solve_discrete_lyapunov(np.array([AR, [1, 0]]), np.diag([1.3**2, 0]))
    given = np.log(prior) + stats.multivariate_normal(cov=stationary).logpdf(gaps[..., :2])
    given -= logsumexp(given, axis=1, keepdims=True)
    errors = gaps[..., 2:] - AR[0] * gaps[..., 1:-1] - AR[1] * gaps[..., :-2]
    return fit, paths, given, given + stats.norm.logpdf(errors, scale=1.3).sum(axis=2)


def test_the_first_regimes_are_conditioned_on_the_presample(short):
    fit, paths, given, joint = short
    assert fit.loglik == pytest.approx(logsumexp(joint, axis=1).sum(), abs=1e-9)
    assert panels.loglik_in_pymc(fit) == pytest.approx(fit.loglik)
    np.testing.assert_allclose(fit.predicted().iloc[::2, 1], np.exp(given) @ paths[:, 2])
    drawn = fit.simulate(draws=4000, seed=0)["regime"][:, ::2].mean("draw")
    np.testing.assert_allclose(drawn, np.exp(given) @ paths[:, 2], atol=0.03)


def test_a_stream_conditions_a_new_sequence_in_the_same_way(short):
    fit, table = short[0], short[0].model.definition.problem.table
    stream = fit.stream()
    for row in range(4):
        stream.update({"id": -1, "y": table.columns["y"][row], "z": table.columns["z"][row]})
    assert stream.loglik == pytest.approx(logsumexp(short[3][0]))


def test_the_gradient_holds_where_segments_cut_through_presamples(short, monkeypatch):
    fit = short[0]
    monkeypatch.setattr(likelihood, "SEGMENT_FLOATS", 1)
    monkeypatch.setattr(likelihood, "SHORTEST_SEGMENT", 8)
    table = fit.model.definition.problem.table
    # With three rows in the first sequence, presamples straddle the multiples of eight.
    rows = {"y": table.columns["y"], "z": table.columns["z"], "id": table.sequences}
    applied = fit.apply({name: values[1:] for name, values in rows.items()})
    function = likelihood.Likelihood(applied.model.definition.problem)
    free = function.layout.to_free(fit.coefs)
    value, gradient = function(free)
    assert value == pytest.approx(applied.log_scores().sum())
    changes = [function(free + h)[0] - function(free - h)[0] for h in 1e-6 * np.eye(len(free))]
    np.testing.assert_allclose(gradient, np.array(changes) / 2e-6, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("sigma", "sequences", "steps", "missing"),
    [(1.0, 1, 30_000, 0.2), ([1.4, 0.7], 1, 30_000, 0.2), (1.0, 4000, 5, 0.0)],
)
def test_many_starts_leave_the_lags_unbiased(sigma, sequences, steps, missing):
    rng = np.random.default_rng(0)
    regimes = np.cumsum(rng.random(sequences * steps) < 0.07) % 2
    noise = rng.normal(0, np.broadcast_to(sigma, 2)[regimes])
    y = MU[regimes] + lfilter([1], [1, *-AR], noise)
    y[rng.random(len(y)) < missing] = np.nan
    table = panels.as_table(y=y.reshape(sequences, steps))
    start = {"y_mu": MU, "y_sigma": sigma, "y_ar": 0.1, "transition": [[0.9, 0.1], [0.1, 0.9]]}
    model = presets.hamilton(table, "y", 2, sequence="id", switching_variance=np.ndim(sigma) > 0)
    truth = {"y_ar[1]": AR[0], "y_ar[2]": AR[1], "y_mu[1]": MU[1], "transition[0, 1]": 0.07}
    assert panels.misses(model.fit(start=start).summary(), truth) < 3
