"""Panels simulated in plain NumPy."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

from tests.distributions.reference import evaluate

LEAVING = np.array([0.25, 0.05])


def as_table(**columns):
    """Lay arrays (sequences, steps) end to end, with the sequence in the column "id"."""
    sequences, steps = columns["y"].shape
    flat = {name: values.ravel() for name, values in columns.items()}
    return pd.DataFrame(flat | {"id": np.repeat(np.arange(sequences), steps)})


def switches(rng, chances):
    """Draw two regimes from regime 0, given the ``chances`` (n, steps, 2) of leaving each."""
    regimes, each = np.zeros(chances.shape[:2], int), np.arange(len(chances))
    for step, uniform in enumerate(rng.random(regimes.shape).T[1:], 1):
        before = regimes[:, step - 1]
        regimes[:, step] = before ^ (uniform < chances[each, step, before])
    return regimes


def cohort(sequences, steps=6, slope=0.0, missing=0.0):
    """All begin in regime 0. Intercepts are 0 and 3, and ``slope`` is that of the lag."""
    rng = np.random.default_rng(0)
    y = rng.normal(3.0 * switches(rng, np.tile(LEAVING, (sequences, steps, 1))))
    for step in range(1, steps):
        y[:, step] += slope * y[:, step - 1]
    return as_table(y=np.where(rng.random(y.shape) < missing, np.nan, y))


def windows(sequences, persistence=0.0, distance=3.0):
    """The last 4 of 40 rows, with leaving logits -2 + 0.8 z and -2 - 0.8 z."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(sequences, 40))
    for step in range(1, 40):
        z[:, step] = persistence * z[:, step - 1] + np.sqrt(1 - persistence**2) * z[:, step]
    regimes = switches(rng, expit(-2 + z[..., None] * [0.8, -0.8]))
    return as_table(y=rng.normal(distance * regimes)[:, -4:], z=z[:, -4:])


def misses(summary, truth):
    """Return how many standard errors the worst estimate lies from the ``truth``."""
    rows = summary.loc[list(truth)]
    assert rows["se"].notna().all()
    return (abs(rows["estimate"] - list(truth.values())) / rows["se"]).max()


def loglik_in_pymc(fit):
    """Return the log-likelihood that ``to_pymc()`` gives to a fit's parameters."""
    model = fit.model.to_pymc()
    values = {rv.name: fit.params[rv.name].to_numpy() for rv in model.free_RVs}
    return evaluate(pm.do(model, values).logp())
