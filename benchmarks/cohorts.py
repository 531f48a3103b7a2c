"""Bias and coverage of default fits to data with many starts: cohorts, windows and gaps.

Data are simulated in plain NumPy, and fitted by ``fit()`` with no options. An interval is that of
``summary()``, and one that is missing counts as a miss.

    uv run benchmarks/cohorts.py DESIGN SEQUENCES REPLICATES [INITIAL]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

import pymc_nhms as nhms

BURN_IN = 200


def run_chains(rng, shape, leaving):
    """Return two regimes (sequences, steps) from regime 0. ``leaving(t, past)`` gives chances."""
    regimes = np.zeros(shape, int)
    for t in range(1, shape[1]):
        regimes[:, t] = regimes[:, t - 1] ^ (rng.random(shape[0]) < leaving(t, regimes[:, :t]))
    return regimes


def panel(emission="y ~ 1", transition=None, regimes=2, **columns):
    """Return a function from ``initial`` to the model of columns (sequences, steps)."""
    table = {name: values.ravel() for name, values in columns.items()}
    table["id"] = np.indices(columns["y"].shape)[0].ravel()
    options = {"emission": nhms.Normal(emission), "transition": transition, "sequence": "id"}
    return partial(nhms.Model, table, regimes=regimes, **options)


def cohort(rng, n, steps=6):
    """All begin in regime 0."""
    regimes = run_chains(rng, (n, steps), lambda t, past: np.where(past[:, -1], 0.05, 0.25))
    return panel(y=rng.normal(3.0 * regimes)), {"transition[0, 1]": 0.25, "transition[1, 0]": 0.05}


def three_regimes(rng, n):
    """A cohort of 8 rows."""
    matrix = np.array([[0.7, 0.2, 0.1], [0.05, 0.8, 0.15], [0.05, 0.1, 0.85]])
    regimes = np.zeros((n, 8), int)
    for t in range(1, 8):
        regimes[:, t] = (rng.random((n, 1)) > matrix[regimes[:, t - 1]].cumsum(axis=1)).sum(axis=1)
    truth = {f"transition[{i}, {j}]": matrix[i, j] for i, j in np.ndindex(3, 3) if i != j}
    return panel(y=rng.normal(3.0 * regimes), regimes=3), truth


def with_lags(rng, n):
    """A cohort of 12 rows of an autoregression, with a tenth of the values missing."""
    regimes = run_chains(rng, (n, 12), lambda t, past: np.where(past[:, -1], 0.05, 0.25))
    y = lfilter([1], [1, -0.5], rng.normal(2.0 * regimes))
    y[rng.random(y.shape) < 0.1] = np.nan
    truth = {"transition[0, 1]": 0.25, "transition[1, 0]": 0.05}
    return panel("y ~ lag(y, 1)", y=y), truth | {"y_mu_coef[0, lag(y, 1)]": 0.5}


def windows(rng, n, persistence=0.0, distance=3.0):
    """Windows of 4 rows, cut from one series."""
    noise = rng.normal(size=(1, BURN_IN + 4 * n)) * np.sqrt(1 - persistence**2)
    z = lfilter([1], [1, -persistence], noise)
    regimes = run_chains(
        rng, z.shape, lambda t, past: expit(-2 + (0.8 - 1.6 * past[:, -1]) * z[:, t])
    )
    y, z = (x[0, BURN_IN:].reshape(n, 4) for x in (rng.normal(distance * regimes), z))
    names = [
        f"transition_coef[{move}, {term}]"
        for move in ("0, 1", "1, 0")
        for term in ("Intercept", "z")
    ]
    truth = dict(zip(names, [-2, 0.8, -2, -0.8], strict=True))
    return panel(transition=nhms.Logit("~ z"), y=y, z=z), truth


def second_order(rng, n):
    """Windows of 5 rows of a chain that is apt to leave a regime which it has just entered."""
    chances = np.array([[0.1, 0.5], [0.4, 0.15]])
    regimes = run_chains(
        rng, (n, BURN_IN), lambda t, past: chances[past[:, max(t - 2, 0)], past[:, -1]]
    )
    truth = {f"transition[{i}, {j}, {1 - j}]": chances[i, j] for i, j in np.ndindex(2, 2)}
    return panel(transition=nhms.Logit(order=2), y=rng.normal(3.0 * regimes[:, -5:])), truth


def hamilton(rng, n, ar=(0.5, 0.2), sigma=1.0, steps=None):
    """One series of ``n`` rows with a fifth missing, or ``n`` complete windows of ``steps``."""
    ar, sigma = np.array(ar), np.array(sigma)
    options = {"switching_ar": ar.ndim > 1, "switching_variance": sigma.ndim > 0}
    truth = {
        f"y_ar[{', '.join(map(str, [*at[:-1], at[-1] + 1]))}]": ar[at]
        for at in np.ndindex(ar.shape)
    }
    truth |= {"transition[0, 1]": 0.1, "transition[1, 0]": 0.05}
    shape = n if steps else 1, BURN_IN + (steps or n)
    regimes = run_chains(rng, shape, lambda t, past: np.where(past[:, -1], 0.05, 0.1))
    order, y = ar.shape[-1], rng.normal(size=shape) * np.broadcast_to(sigma, 2)[regimes]
    coefs = np.broadcast_to(ar, (2, order))[regimes, ::-1]
    for t in range(order, shape[1]):
        y[:, t] += (coefs[:, t] * y[:, t - order : t]).sum(axis=1)
    y = (y + 3 * regimes)[:, BURN_IN:]
    y[rng.random(y.shape) < (0 if steps else 0.2)] = np.nan
    table = {"y": y.ravel(), "id": np.indices(y.shape)[0].ravel()}
    return partial(nhms.presets.hamilton, table, "y", order, sequence="id", **options), truth


DESIGNS = {
    "cohort": cohort,
    "windows": windows,
    "cohort-30": partial(cohort, steps=30),
    "cohort-50": partial(cohort, steps=50),
    "three-regimes": three_regimes,
    "lags-and-gaps": with_lags,
    "persistent": partial(windows, persistence=0.9, distance=2.0),
    "second-order": second_order,
    "hamilton": hamilton,
    "hamilton-4": partial(hamilton, ar=(0.4, 0.2, -0.1, 0.1)),
    "hamilton-variance": partial(hamilton, sigma=(1.4, 0.7)),
    "hamilton-lags": partial(hamilton, ar=((0.2, -0.1), (0.6, 0.2))),
    "hamilton-windows": partial(hamilton, steps=6),
}


def study(design, n, replicates, initial=None):
    """Return for each parameter its truth, its estimates' mean and median, and the coverage."""
    tables, converged = [], 0
    for seed in range(replicates):
        build, truth = DESIGNS[design](np.random.default_rng([n, seed]), n)
        fit = build(initial=initial).fit()
        tables.append(fit.summary().loc[list(truth)].assign(truth=truth))
        converged += fit.converged
    rows = pd.concat(tables).eval("covered = lower <= truth <= upper\nmissing = lower != lower")
    table = rows.groupby(level=0).agg(
        truth=("truth", "first"), mean=("estimate", "mean"), error_of_mean=("estimate", "sem"),
        median=("estimate", "median"), coverage=("covered", "mean"), missing=("missing", "mean"),
    )  # fmt: skip
    return table.assign(converged=converged / replicates)


if __name__ == "__main__":
    # Every replicate counts, whatever its verdict.
    warnings.simplefilter("ignore", nhms.FitWarning)
    design, n, replicates, *initial = sys.argv[1:]
    print(study(design, int(n), int(replicates), *initial).round(3).to_string())
