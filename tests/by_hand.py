"""A switching autoregression with feedback, simulated in plain Python, and tests of sameness."""

import math

import numpy as np
import pandas as pd
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms.results.result import Result

PARAMS = {
    "y_mu_coef": [[0.0, 0.6, -0.3, 0.5], [1.5, 0.2, 0.3, -0.5]],
    "y_sigma": [0.5, 0.8],
    "transition_coef": [[[0, 0, 0], [-1.5, 0.8, 1.0]], [[0.5, -0.7, 0.0], [0, 0, 0]]],
}


def model(table, **options):
    return nhms.Model(
        table,
        regimes=2,
        emission=nhms.Normal("y ~ lag(y, 1) + lag(y, 2) + x"),
        transition=nhms.Logit("~ lag(y, 2) + x"),
        **options,
    )


def leaving(regime, y, x, t):
    a, b, c = PARAMS["transition_coef"][regime][1 - regime]
    return 1 / (1 + math.exp(-(a + b * y[t - 2] + c * x[t])))


def mean(regime, y, x, t):
    a, b, c, d = PARAMS["y_mu_coef"][regime]
    return a + b * y[t - 1] + c * y[t - 2] + d * x[t]


def stationary(y, x, t):
    return leaving(0, y, x, t) / (leaving(0, y, x, t) + leaving(1, y, x, t))


def path(rng, past, x, first=stationary):
    """Continue ``past`` to the length of ``x``; ``first`` is P(regime 1) on the first new row."""
    y, regimes = list(past), []
    for t in range(len(past), len(x)):
        if regimes:
            regime = regimes[-1] ^ (rng.random() < leaving(regimes[-1], y, x, t))
        else:
            regime = int(rng.random() < first(y, x, t))
        regimes.append(regime)
        y.append(rng.normal(mean(regime, y, x, t), PARAMS["y_sigma"][regime]))
    return y[len(past) :], regimes


def paths(count, past, x, first=stationary):
    """Return the responses and the regimes of many paths, each (count, new rows)."""
    rng, x = np.random.default_rng(99), list(x)
    return np.array([path(rng, past, x, first) for _ in range(count)]).transpose(1, 0, 2)


def table(size, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size)
    y, regimes = path(rng, [0.3, 1.0], x)
    return pd.DataFrame({"y": [0.3, 1.0, *y], "x": x, "truth": [np.nan, np.nan, *regimes]})


def assert_same_law(ours, theirs):
    """Compare two samples (draws, steps) step by step, and in the products of neighbours."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    assert ours.shape[1] == theirs.shape[1]
    for a, b in [(ours, theirs), (ours[:, 1:] * ours[:, :-1], theirs[:, 1:] * theirs[:, :-1])]:
        assert stats.ks_2samp(a, b, method="asymp").pvalue.min(initial=1) > 1e-5


def assert_happen(events, chances):
    """Check that ``events`` have these probabilities, in the rarer and the likelier half."""
    events, chances = (a.ravel() for a in np.broadcast_arrays(np.asarray(events), chances))
    for half in np.array_split(np.argsort(chances, kind="stable"), 2):
        spread = math.sqrt((chances[half] * (1 - chances[half])).sum())
        assert abs(events[half].sum() - chances[half].sum()) <= 4.5 * spread + 1e-6


def assert_standard_normal(values):
    values = np.ravel(values)
    assert stats.kstest(values, "norm").pvalue > 1e-4
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 4.5 / math.sqrt(len(values))


def mixture(*fits):
    """A result whose draws are the parameters of these fits, as a posterior holds them."""
    return Result(fits[0].model, np.concatenate([fit._draws for fit in fits]))
