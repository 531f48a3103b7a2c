"""Time whole fits of threshold models, search included, in CPU seconds."""

import time

import numpy as np

import pymc_nhms as nhms


def model(family, rows, regimes, effect):
    rng = np.random.default_rng(0)
    x, a, b = rng.normal(size=(3, rows))
    mean = effect * np.searchsorted([-0.5, 0.5][: regimes - 1], x) + 0.3 * a
    y = rng.normal(mean) if family is nhms.Normal else rng.poisson(np.exp(mean))
    data, transition = {"x": x, "a": a, "b": b, "y": y}, nhms.Threshold("x")
    return nhms.Model(data, regimes=regimes, emission=family("y ~ a + b"), transition=transition)


CASES = [
    (nhms.Normal, 100_000, 2),
    (nhms.Normal, 5_000, 3),
    (nhms.Poisson, 20_000, 2),
    (nhms.Poisson, 1_000, 3),
]

print(f"{'family':8} {'rows':>8} {'regimes':>8} {'clear thresholds':>17} {'none':>6}")
for family, rows, regimes in CASES:
    model(family, 100, 2, 1.0).fit()
    seconds = []
    for effect in 0.5, 0.0:
        began = time.process_time()
        model(family, rows, regimes, effect).fit()
        seconds.append(time.process_time() - began)
    print(f"{family.__name__:8} {rows:8,} {regimes:8} {seconds[0]:17.2f} {seconds[1]:6.2f}")
