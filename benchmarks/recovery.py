"""Does the default fit reach the fit that starts at the truth, on simulated models?

Each model has 2 to 30 regimes, a random family and a random matrix. Its data are drawn in plain
NumPy. They are drawn again if a regime has too few rows to be estimated.

    uv run benchmarks/recovery.py [MODELS] [FIRST]
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from timing import header, row

import pymc_nhms as nhms

CLOSE = 0.5
FEWEST_ROWS = 15


def levels(rng, k):
    """Means that lie 2 to 4 standard deviations apart."""
    return np.cumsum(rng.uniform(2, 4, k))


def normal(rng, k, path):
    mu, sigma = levels(rng, k), rng.uniform(0.6, 1.2, k)
    y = rng.normal(mu[path], sigma[path])
    return {"y": y}, nhms.Normal("y ~ 1"), {"y_mu": mu, "y_sigma": sigma}


def student(rng, k, path):
    mu, sigma, nu = levels(rng, k), rng.uniform(0.5, 1.0, k), np.full(k, 5.0)
    y = mu[path] + sigma[path] * rng.standard_t(5, len(path))
    truth = {"y_mu": mu, "y_sigma": sigma, "y_nu": nu}
    return {"y": y}, nhms.StudentT("y ~ 1", shared=["nu"]), truth


def autoregression(rng, k, path):
    mean, ar, sigma = levels(rng, k), rng.uniform(0, 0.6, k), rng.uniform(0.5, 1.0, k)
    y = rng.normal((mean * (1 - ar))[path], sigma[path])
    for t in range(1, len(y)):
        y[t] += ar[path[t]] * y[t - 1]
    truth = {"y_mu_coef": np.c_[mean * (1 - ar), ar], "y_sigma": sigma}
    return {"y": y}, nhms.Normal("y ~ lag(y, 1)"), truth


def regression(rng, k, path):
    coefs, sigma = np.c_[levels(rng, k), rng.normal(size=k)], rng.uniform(0.6, 1.2, k)
    x = rng.normal(size=len(path))
    y = rng.normal(coefs[path, 0] + coefs[path, 1] * x, sigma[path])
    return {"y": y, "x": x}, nhms.Normal("y ~ x"), {"y_mu_coef": coefs, "y_sigma": sigma}


def poisson(rng, k, path):
    mu = (levels(rng, k) / 2) ** 2
    return {"y": rng.poisson(mu[path])}, nhms.Poisson("y ~ 1"), {"y_mu": mu}


def gamma(rng, k, path):
    mu, shape = np.exp(levels(rng, k) / 6), rng.uniform(25, 50, k)
    y = rng.gamma(shape[path], (mu / shape)[path])
    return {"y": y}, nhms.Gamma("y ~ 1"), {"y_mu": mu, "y_sigma": mu / np.sqrt(shape)}


def pair(rng, k, path):
    grid = np.array(np.divmod(rng.permutation(k), int(np.ceil(np.sqrt(k)))))
    mu, sigma = 3.0 * grid + rng.normal(0, 0.4, (2, k)), rng.uniform(0.6, 1.2, (2, k))
    a, b = rng.normal(mu[:, path], sigma[:, path])
    return {"a": a, "b": b}, nhms.Normal("a + b ~ 1"), {"mu": mu.T, "sigma": sigma.T}


FAMILIES = [normal, student, autoregression, regression, poisson, gamma, pair]


def draw_path(rng, k):
    """Return a sticky matrix, and a path that visits every regime."""
    while True:
        stay = rng.uniform(0.85, 0.97, k)
        matrix = rng.dirichlet(np.full(k, 3.0), k) * (1 - np.eye(k))
        matrix = np.diag(stay) + (1 - stay[:, None]) * matrix / matrix.sum(axis=1, keepdims=True)
        path, limits = [rng.integers(k)], matrix.cumsum(axis=1)[:, :-1]
        for chance in rng.random(300 + int(k * rng.uniform(80, 160))):
            path.append(limits[path[-1]].searchsorted(chance))
        if np.bincount(path, minlength=k).min() >= FEWEST_ROWS:
            return matrix, np.array(path)


def trial(number):
    warnings.simplefilter("ignore", nhms.FitWarning)
    rng, family = np.random.default_rng(number), FAMILIES[number % len(FAMILIES)]
    k = int(np.exp(rng.uniform(np.log(2), np.log(31))))
    matrix, path = draw_path(rng, k)
    table, emission, truth = family(rng, k, path)
    model = nhms.Model(table, regimes=k, emission=emission)
    known, began = model.fit(start=truth | {"transition": matrix}), time.perf_counter()
    fit = model.fit()
    return {
        "seconds": time.perf_counter() - began, "model": number, "family": family.__name__,
        "regimes": k, "short": known.loglik - fit.loglik, "status": fit.status,
        "from_truth": known.status, "warned": bool(fit.message),
    }  # fmt: skip


def main(models=200, first=0):
    trials = pd.DataFrame(Parallel(-1)(map(delayed(trial), range(first, first + models))))
    header("Regimes", "Models", f"Within {CLOSE}", "Warned", "Median seconds", "Most seconds")
    for span, own in trials.groupby(pd.cut(trials.regimes, [1, 3, 7, 15, 30]), observed=True):
        seconds = (f"{value:.2g}" for value in own.seconds.quantile([0.5, 1]))
        good = (own.short < CLOSE).sum()
        row(f"{span.left + 1} to {span.right}", len(own), good, own.warned.sum(), *seconds)
    print(trials[(trials.short >= CLOSE) | trials.warned].round(2).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
