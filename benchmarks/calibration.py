"""Simulation-based calibration of sample(), on an autoregression whose past drives its regimes.

Parameters are drawn from fixed priors and series from them, in plain NumPy. If the posterior is
right, the truth's rank among its draws is uniform. The priors treat the regimes alike, so truth and
draws are all put in the order of their intercepts.

    uv run benchmarks/calibration.py [replicates]
"""

import sys
import warnings

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.special import expit

import pymc_nhms as nhms

ROWS, KEPT, THINNING, BINS = 100, 99, 6, 10
PRIORS = {
    "y_mu_coef": pm.Normal.dist(0, [1.5, 0.3]),
    "y_sigma": pm.LogNormal.dist(-0.5, 0.3),
    "transition_coef": pm.Normal.dist([-1.5, 0], 0.7),
}
NAMES = ["intercept", "slope", "sigma", "leaving intercept", "leaving slope"]


def simulate(rng):
    """Return the parameters (regime, NAMES) and a series that starts from 0 in either regime."""
    truth = rng.normal([0, 0, -0.5, -1.5, 0], [1.5, 0.3, 0.3, 0.7, 0.7], (2, 5))
    truth[:, 2] = np.exp(truth[:, 2])
    y, regime = [0.0], rng.integers(2)
    for step in range(ROWS):
        if step and rng.random() < expit(truth[regime, 3:] @ [1, y[-1]]):
            regime = 1 - regime
        y.append(rng.normal(truth[regime, :2] @ [1, y[-1]], truth[regime, 2]))
    return truth, np.array(y)


def in_order(values):
    return np.take_along_axis(values, values[..., :1].argsort(axis=-2), axis=-2)


def ranks(seed):
    rng = np.random.default_rng(seed)
    truth, y = simulate(rng)
    model = nhms.Model(
        {"y": y},
        regimes=2,
        emission=nhms.Normal("y ~ lag(y, 1)"),
        transition=nhms.Logit("~ lag(y, 1)"),
        initial="uniform",
        priors=PRIORS,
    )
    params = model.sample(KEPT * THINNING, chains=1, tune=300, seed=rng, quiet=True).params
    mu, sigma, moves = (params[name].to_numpy()[0, ::THINNING] for name in PRIORS)
    draws = np.dstack([mu, sigma, moves[:, [0, 1], [1, 0]]])
    return (in_order(draws) < in_order(truth)).sum(axis=0).ravel()


def main():
    replicates = int(sys.argv[1]) if sys.argv[1:] else 200
    # Every replicate counts, whatever its diagnostics.
    warnings.simplefilter("ignore", nhms.FitWarning)
    found = []
    for seed in range(replicates):
        found.append(ranks(seed))
        print(seed, *found[-1], file=sys.stderr, flush=True)
    print(report(np.array(found)))


def report(found):
    counts = np.array([np.bincount(r * BINS // (KEPT + 1), minlength=BINS) for r in found.T])
    table = pd.DataFrame(counts, [f"{name}[{k}]" for k in range(2) for name in NAMES])
    covered = ((found >= 5) & (found <= KEPT - 5)).mean(axis=0)
    return table.assign(p=stats.chisquare(counts, axis=1).pvalue, in_90=covered).round(3)


if __name__ == "__main__":
    main()
