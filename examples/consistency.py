"""The papers' theorems as an experiment: errors fall like 1 / sqrt(n), and intervals cover.

Simulates from the lynx, rainfall and random-walk models, refits, and saves consistency.png and
consistency.csv here. The run is small unless you pass --replicates 1000.
"""

import argparse

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import pymc_nhms as nhms
from pymc_nhms import presets

SIZES = [500, 1000, 2000, 4000]


def lynx():
    """The paper's optimum."""
    published = {
        "y_mu_coef": [[0.54, 1.11, -0.24], [1.03, 1.49, -0.87]],
        "y_sigma": [0.14, 0.22],
        "transition_coef": [[[0, 0], [-42.4, 12.8]], [[9.07, -3.33], [0, 0]]],
    }
    return presets.msar(nhms.datasets.lynx(), "y", order=2, switch_lag=2).fit(start=published)


def rainfall():
    """A dry and a wet regime at two stations. The table's amounts are only stand-ins."""
    rng, days = np.random.default_rng(0), max(SIZES) + 1
    table = {"z": rng.normal(size=days), "a": rng.gamma(1, 1, days), "b": rng.gamma(1, 1, days)}
    model = nhms.Model(
        table, regimes=2, emission=nhms.HurdleGamma("a + b ~ 1"), transition=nhms.Logit("lag(z, 1)")
    )
    return model.at(
        {
            "psi": [[0.2, 0.25], [0.85, 0.9]],
            "mu": [[2, 3], [9, 11]],
            "sigma": [[2, 3], [8, 9]],
            "transition_coef": [[[0, 0], [-1.5, 1]], [[-1, -1], [0, 0]]],
        }
    )


def walk():
    """Two known values, in a Markov environment."""
    params = {"support": [0.4, 0.8], "environment": [[0.2, 0.8], [0.1, 0.9]]}
    path = presets.simulate_walk(params, 100, seed=0)
    return presets.random_walk(path, params["support"]).at(params)


def digest(table):
    """One row for each size. Errors are relative to those at the largest size."""
    by_size = table.groupby("size")
    rmse = table["rmse"].unstack()
    return pd.DataFrame(
        {
            "used": by_size["used"].first(),
            "limits": by_size["limits"].first(),
            "1/sqrt(n)": np.sqrt(max(SIZES) / rmse.index.to_series()),
            "median RMSE": (rmse / rmse.iloc[-1]).median(axis=1),
            "least coverage": by_size["coverage"].min(),
            "mean coverage": by_size["coverage"].mean(),
            "most coverage": by_size["coverage"].max(),
            "MC error": by_size["coverage_mcse"].mean(),
        }
    )


def plot(name, table, replicates, above, below):
    rmse, coverage = table["rmse"].unstack(), table["coverage"].unstack()
    above.loglog(rmse / rmse.iloc[-1], color="C0", alpha=0.5)
    above.loglog(SIZES, np.sqrt(max(SIZES) / np.array(SIZES)), "k--", label="1 / sqrt(n)")
    above.set(title=name, ylim=(0.8, 12))
    margin = 2 * np.sqrt(0.95 * 0.05 / replicates)
    below.axhspan(0.95 - margin, 0.95 + margin, color="0.9", label="95%, within Monte Carlo error")
    below.plot(coverage, color="C0", alpha=0.5)
    below.set(xlabel="n")
    below.set_xticks(SIZES, map(str, SIZES))
    below.set_xticks([], minor=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--replicates", type=int, default=30)
replicates = parser.parse_args().replicates

figure, axes = plt.subplots(2, 3, figsize=(11, 6), sharex=True, sharey="row", layout="constrained")
tables = {}
for truth, column in zip([lynx, rainfall, walk], axes.T, strict=True):
    name = truth.__name__
    tables[name] = nhms.simulation_study(truth(), SIZES, replicates, seed=1)
    print(f"\n{name}\n\n{digest(tables[name]).round(3).to_string()}", flush=True)
    plot(name, tables[name], replicates, *column)
for axis, label in zip(axes[:, 0], ["RMSE, relative to n = 4000", "coverage"], strict=True):
    axis.set(ylabel=label)
    axis.legend()
figure.savefig("consistency.png", dpi=150)
pd.concat(tables, names=["model"]).to_csv("consistency.csv")
print("\nSaved consistency.png, with a line for each parameter, and consistency.csv.")
