"""The diagnostics of sample() with its defaults, on four real data sets.

NHMS_REFERENCE=folder uv run benchmarks/posteriors.py [names]
"""

import json
import os
import sys
import time
import warnings
from pathlib import Path

import pandas as pd

import pymc_nhms as nhms


def reference(name):
    folder = Path(os.environ["NHMS_REFERENCE"])
    case = json.loads((folder / f"{name}.json").read_text())
    return case, pd.read_csv(folder / "data" / case["data"])


def earthquakes():
    return nhms.Model(nhms.datasets.earthquakes(), regimes=2, emission=nhms.Poisson("count ~ 1"))


def fedfunds():
    emission = nhms.Normal("fedfunds ~ lag(fedfunds, 1)", shared=["sigma"])
    return nhms.Model(reference("fedfunds_2")[1], regimes=2, emission=emission)


def lynx():
    emission, transition = nhms.Normal("y ~ lag(y, 1) + lag(y, 2)"), nhms.Logit("~ lag(y, 2)")
    return nhms.Model(nhms.datasets.lynx(), regimes=2, emission=emission, transition=transition)


def rainfall():
    case, table = reference("rainfall_colorado")
    stations = case["stations"]
    table[stations] = table[stations].mask(table[stations] < 1, 0.0)
    return nhms.presets.rainfall(table, stations, case["covariates"], 3, sequence="season")


def main():
    warnings.simplefilter("ignore", nhms.FitWarning)
    models = {build.__name__: build for build in (earthquakes, fedfunds, lynx, rainfall)}
    for name in sys.argv[1:] or models:
        start = time.process_time()
        posterior = models[name]().sample(seed=0, cores=1, quiet=True)
        table = posterior.summary()
        print(
            f"{name:12} {posterior.n_params:3} parameters, R-hat {table['r_hat'].max():.3f}, ESS "
            f"{table['ess'].min():.0f}, {int(posterior.idata.sample_stats['diverging'].sum())} "
            f"divergences, {time.process_time() - start:.0f} s of CPU. {posterior.message}",
            flush=True,
        )


if __name__ == "__main__":
    main()
