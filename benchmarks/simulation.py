"""The time taken by operations that have no peer: uv run benchmarks/simulation.py"""

import tempfile
import time
from pathlib import Path

import numpy as np
from timing import header, row

import pymc_nhms as nhms

ROWS = 1_000_000


def best_time(call, rounds=5):
    """Return the least processor time of some calls, after one that may compile."""
    call()
    times = []
    for _ in range(rounds):
        began = time.process_time()
        call()
        times.append(time.process_time() - began)
    return min(times)


def cases(folder):
    """Return calls by their descriptions."""
    lynx = nhms.datasets.lynx()
    model = nhms.Model(
        lynx,
        regimes=2,
        emission=nhms.Normal("y ~ lag(y, 1) + lag(y, 2)"),
        transition=nhms.Logit("~ lag(y, 2)"),
        time="year",
    )
    published = {
        "y_mu_coef": [[0.54, 1.11, -0.24], [1.03, 1.49, -0.87]],
        "y_sigma": [0.14, 0.22],
        "transition_coef": [[[0, 0], [-42.4, 12.8]], [[9.07, -3.33], [0, 0]]],
    }
    fit, posterior = model.fit(start=published), model.approximate(4000, seed=0)
    hidden = nhms.Model(lynx, regimes=2, emission=nhms.Normal("y ~ 1")).fit()
    past, stream, values = fit.apply(lynx[:64]), fit.stream(), np.resize(lynx["y"], 1000)
    long = hidden.apply({"y": hidden.simulate(ROWS, seed=0).y[0].to_numpy()})
    path = folder / "saved.nc"
    return {
        "Simulate 1,000,000 rows, no feedback": lambda: hidden.simulate(ROWS),
        "Simulate 1,000,000 rows of the lynx model": lambda: fit.simulate(ROWS),
        "Simulate 10,000 rows of it": lambda: fit.simulate(10_000),
        "Forecast 10 steps, 1,000 paths": lambda: fit.forecast(10),
        "The same from 4,000 posterior draws": lambda: posterior.forecast(10, draws=4000),
        "Smooth over 4,000 posterior draws": posterior.smoothed,
        "Relabel 4,000 posterior draws": lambda: nhms.align_regimes(posterior.idata),
        "Residuals of 1,000,000 rows": long.residuals,
        "Save and load a fit of 1,000,000 rows": lambda: (long.save(path), nhms.load(path)),
        "Save and load 4,000 posterior draws": lambda: (posterior.save(path), nhms.load(path)),
        "Back-test 50 origins, 5 steps ahead": lambda: past.backtest(lynx, 5, progressbar=False),
        "Stream 1,000 rows": lambda: [stream.update({"y": y}) for y in values],
        "Bootstrap 200 replicates": lambda: fit.bootstrap(200, seed=0, progressbar=False),
        "Profile all 12 parameters": lambda: fit.profile(progressbar=False),
    }


if __name__ == "__main__":
    header("Task", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        for name, call in cases(Path(folder)).items():
            row(name, f"{best_time(call, rounds=3):.3f}")
