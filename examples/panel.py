"""Many short sequences of counts, such as animals' activity, from a chain that remembers two steps.

Fits the right order and two wrong ones, then compares three ways to estimate the right one.
"""

import numpy as np
import pandas as pd

import pymc_nhms as nhms

ANIMALS, HOURS = 100, 40


def model(data, order):
    return nhms.Model(
        data,
        regimes=2,
        emission=nhms.Poisson("count ~ 1"),
        transition=nhms.Logit(order=order),
        sequence="animal",
    )


# A regime that has just begun is easily left; one that has lasted two hours is not.
truth = {
    "count_mu": [1.0, 6.0],
    "transition": [[[0.9, 0.1], [0.5, 0.5]], [[0.6, 0.4], [0.15, 0.85]]],
}
animal = np.repeat(range(ANIMALS), HOURS)
template = model({"animal": animal, "count": np.arange(len(animal)) % 2}, order=2).at(truth)
drawn = template.simulate(seed=1).isel(draw=0)
data = pd.DataFrame({"animal": animal, "count": drawn["count"].values})

fits = {f"order {order}": model(data, order).fit() for order in (1, 2, 3)}
print(nhms.compare(fits).round(1).to_string())

fit = fits["order 2"]
results = {
    "truth": fit.model.at(truth),
    "maximum likelihood": fit,
    "EM": fit.model.fit(method="em"),
    "variational EM": fit.model.approximate(seed=1),
}
estimates = pd.DataFrame({name: result.summary()["estimate"] for name, result in results.items()})
print(f"\n{estimates.round(3).to_string()}")
print(f"\nViterbi finds {np.mean(fit.viterbi() == drawn['regime'].values):.1%} of the regimes.")
