"""What follows from the output of NUTS, on models written by hand."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import softmax

import pymc_nhms as nhms
from tests.distributions.reference import all_paths, stationary

pytestmark = pytest.mark.slow

SAMPLING = {"chains": 4, "cores": 1, "progressbar": False, "random_seed": 1, "tune": 400,
            "nuts_sampler": "pymc", "compute_convergence_checks": False}  # fmt: skip


def largest_rhat(idata):
    return max(float(values.max()) for values in az.rhat(idata).data_vars.values())


@pytest.mark.parametrize(
    ("mu", "slope", "sigma", "by"),
    [([0, 0], [-1, 1], [0.5, 0.5], "slope"), ([0, 0, -2], [0, 0, 0], [0.5, 1, 3], "sigma")],
)
def test_swapped_labels_are_aligned_on_all_parameters(mu, slope, sigma, by):
    rng, regimes = np.random.default_rng(0), len(mu)
    lengths = np.tile([60, 15, 30][:regimes], 12)
    path = np.repeat(np.arange(len(lengths)) % regimes, lengths)
    x, truth = rng.normal(size=len(path)), {"mu": mu, "slope": slope, "sigma": sigma}
    y = rng.normal(np.take(mu, path) + np.take(slope, path) * x, np.take(sigma, path))
    with pm.Model(coords={"regime": range(regimes), "to_regime": range(regimes)}):
        mean = pm.Normal("mu", 0, 2, dims="regime") + pm.Normal("slope", dims="regime") * x[:, None]
        emission = pm.Normal.dist(mean, pm.HalfNormal("sigma", 2, dims="regime"))
        matrix = pm.Dirichlet("matrix", 1 + 4 * np.eye(regimes), dims=("regime", "to_regime"))
        nhms.HiddenMarkov("y", emission, matrix, observed=y)
        # Each chain begins under another numbering.
        starts = [{name: np.roll(v, n) * 1.0 for name, v in truth.items()} for n in range(4)]
        idata = pm.sample(500, initvals=starts, init="adapt_diag", **SAMPLING)
        aligned = nhms.align_regimes(idata, by=by)
        found = nhms.recover_regimes(aligned)["y_smoothed"].mean(["chain", "draw"])
    assert largest_rhat(aligned) < 1.02
    assert largest_rhat(idata) > 1.3
    staying = aligned["posterior"]["matrix"].mean(["chain", "draw"]).to_numpy().diagonal()
    np.testing.assert_allclose(staying, 1 - 1 / lengths[:regimes], atol=0.05)
    assert np.mean(found.argmax("regime") == path) > 0.85


def test_paths_over_a_posterior_match_enumeration():
    y, matrix = np.array([0.2, 1.5, 1.1, 0.6]), np.array([[0.8, 0.2], [0.3, 0.7]])
    with pm.Model():
        emission = pm.Normal.dist([0, 2], pm.LogNormal("sigma", 0, 0.5))
        nhms.HiddenMarkov("y", emission, matrix, observed=y)
        idata = pm.sample(5_000, **SAMPLING)
        paths = nhms.recover_regimes(idata, random_seed=0)["y_regime"].to_numpy()
    expected = sum(
        softmax(all_paths(stats.norm.logpdf(y[:, None], [0, 2], s), matrix, stationary(matrix))[1])
        for s in idata["posterior"]["sigma"].to_numpy().ravel()
    )
    counts = np.bincount((paths @ [8, 4, 2, 1]).ravel())
    assert stats.chisquare(counts, expected).pvalue > 1e-3
