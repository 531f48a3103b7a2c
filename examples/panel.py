"""Sensor counts from many animals, by maximum likelihood, EM, variational EM and NUTS.

Each animal rests or is active, and warmth wakes it. Its counts are negative binomial. All four
methods fit that model, and then a wrong one that takes the counts for Poisson.
"""

import time

import numpy as np
import pandas as pd

import pymc_nhms as nhms

ANIMALS, HOURS = 20, 60
TRUTH = {
    "count_mu": [2.0, 12.0],
    "count_alpha": [3.0, 3.0],
    "transition_coef": [[[0, 0], [-2.0, 1.0]], [[-1.5, -0.5], [0, 0]]],
}


def model_of(table, family):
    emission, transition = family("count ~ 1"), nhms.Logit("~ warmth")
    return nhms.Model(table, regimes=2, emission=emission, transition=transition, sequence="animal")


rng = np.random.default_rng(0)
table = pd.DataFrame({"animal": np.arange(ANIMALS).repeat(HOURS)})
table["warmth"] = np.sin(2 * np.pi * table.index / 24) + rng.normal(0, 0.5, len(table))
# Any counts will do for setting up the model that draws the real ones.
table["count"] = rng.poisson(5, len(table))
drawn = model_of(table, nhms.NegativeBinomial).at(TRUTH).simulate(seed=rng).isel(draw=0)
table["count"] = drawn["count"].to_numpy()

METHODS = {
    "maximum likelihood": lambda model: model.fit(),
    "EM": lambda model: model.fit("em"),
    "variational EM": lambda model: model.approximate(seed=0),
    "NUTS": lambda model: model.sample(800, chains=2, seed=0, quiet=True),
}
SHOWN = {
    "count_mu[0]": "resting mean",
    "count_mu[1]": "active mean",
    "transition_coef[0, 1, Intercept]": "waking logit",
    "transition_coef[0, 1, warmth]": "per warmth",
}
rows, posteriors = {("truth", ""): dict(zip(SHOWN.values(), [2, 12, -2, 1], strict=True))}, {}
for label, family in {"right": nhms.NegativeBinomial, "wrong": nhms.Poisson}.items():
    model = model_of(table, family)
    for method, run in METHODS.items():
        start, result = time.perf_counter(), run(model)
        seconds, summary = time.perf_counter() - start, result.summary()
        rows[label, method] = {
            **{
                name: "{estimate:.2f} ({se:.2f})".format(**summary.loc[row])
                for row, name in SHOWN.items()
            },
            "decoded": f"{(result.viterbi().to_numpy() == drawn['regime'].to_numpy()).mean():.1%}",
            "seconds": f"{seconds:.1f}",
        }
    posteriors[label] = result

# The methods agree with one another. Under the wrong model they are all confident, and all wrong.
print(pd.DataFrame(rows).T.fillna("").to_string())
print(nhms.compare(posteriors)[["rank", "elpd", "elpd_diff", "dse"]])
