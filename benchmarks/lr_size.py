"""How often the likelihood-ratio test rejects a true null: one regime, against two.

python benchmarks/lr_size.py [data sets]
"""

import sys
import time
import warnings

import numpy as np
from scipy import signal, stats

import pymc_nhms as nhms

ROWS, REPLICATES, STARTS = 100, 19, 2
LEVELS = np.array([0.05, 0.1, 0.2])


def p_values(rng: np.random.Generator) -> tuple[float, float]:
    """Return the bootstrap's p-value on one AR(1) series, and what chi-square would give."""
    table = {"y": signal.lfilter([1], [1, -0.6], rng.normal(size=ROWS + 50))[50:]}
    emission = nhms.Normal("y ~ lag(y, 1)", shared=["lag(y, 1)", "sigma"])
    with warnings.catch_warnings():
        # A regime too many is the point here, and it often has no proper estimate.
        warnings.simplefilter("ignore", nhms.FitWarning)
        one, two = (nhms.Model(table, regimes=k, emission=emission).fit() for k in (1, 2))
    test = nhms.lr_test(one, two, REPLICATES, starts=STARTS, seed=rng, progressbar=False)
    return test.p_value, stats.chi2(test.df).sf(2 * (two.loglik - one.loglik))


if __name__ == "__main__":
    count, began = int(sys.argv[1]) if len(sys.argv) > 1 else 600, time.process_time()
    found = np.array([p_values(rng) for rng in np.random.default_rng(0).spawn(count)])
    print(f"{count} data sets, {time.process_time() - began:.0f} s of processor time")
    print("level  bootstrap  chi-square  Monte Carlo s.e.")
    for level in LEVELS:
        bootstrap, textbook = (found <= level).mean(axis=0)
        error = np.sqrt(level * (1 - level) / count)
        print(f"{level:5.2f}  {bootstrap:9.3f}  {textbook:10.3f}  {error:16.3f}")
