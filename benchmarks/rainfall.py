"""Time the rainfall model's log-likelihood and gradient: 4 regimes, 30 stations, 10,000 days."""

import timeit

import numpy as np
import pandas as pd

import pymc_nhms as nhms
from pymc_nhms.model.likelihood import Likelihood

rng = np.random.default_rng(0)
shape = 10_000, 30
rain = pd.DataFrame(rng.gamma(1, 3, shape) * (rng.random(shape) < 0.4)).add_prefix("station")
stations, table = list(rain), rain.assign(pressure=rng.normal(size=len(rain)))

for covariates in ([], ["pressure"]):
    likelihood = Likelihood(nhms.presets.rainfall(table, stations, covariates, 4)._problem)
    free = rng.normal(0, 0.1, likelihood.layout.n_free)
    seconds = min(timeit.repeat(lambda: likelihood(free), number=1, repeat=300))  # noqa: B023
    print(f"{len(covariates)} covariate(s): {1e3 * seconds:.2f} ms")
