"""A switching model written by hand in PyMC: the lynx cycle as a rise and a fall.

Each phase has its own autoregression, with heavy tails. The rise gives way once the population of
two years ago passes a ceiling, and the fall once it drops below a floor. The model is sampled,
decoded, checked, forecast and set beside its maximum likelihood fit. Saves its figure here.
"""

import numpy as np
import pymc as pm
from matplotlib import pyplot as plt

import pymc_nhms as nhms

lynx = nhms.datasets.lynx()
y, years = lynx["y"].to_numpy(), lynx["year"].to_numpy()
centre = y.mean()

coords = {"year": years[2:], "regime": ["rise", "fall"], "lag": [1, 2]}
with pm.Model(coords=coords) as model:
    drift = pm.Normal("drift", 0, 0.3, dims="regime")
    phi = pm.Normal("phi", [1.3, -0.6], 0.4, dims=("regime", "lag"))
    sigma = pm.LogNormal("sigma", np.log(0.2), 0.4, dims="regime")
    turning_point = pm.Normal("turning_point", centre, 0.3, dims="regime")
    steepness = pm.Gamma("steepness", mu=8, sigma=3)

    def step(past):
        mean = centre + drift + phi @ (past - centre)
        # The opposite signs give the regimes their meaning, so their labels cannot swap.
        leaving = steepness * np.array([1, -1]) * (past[1] - turning_point)
        return pm.StudentT.dist(nu=7, mu=mean, sigma=sigma), nhms.logit_transition(leaving)

    nhms.MarkovSwitching("y", step, presample=y[:2], observed=y[2:], dims="year")


def main():
    idata = pm.sample(model=model, chains=4, target_accept=0.9, random_seed=1)
    posterior = nhms.from_pymc(model, idata)
    print(posterior, posterior.loo(), sep="\n\n")

    path = posterior.viterbi()
    print("\nThe fall begins in", list(path.index[path.diff() == 1]))
    residuals = posterior.residuals()["y"]
    print(f"Residuals: sd {residuals.std():.2f}, autocorrelation {residuals.autocorr():.2f}")
    ahead = posterior.forecast(12, seed=1, summary=True)
    print(ahead["y_quantile"].to_pandas().T.round(2))

    mle = nhms.find_mle(model)
    estimates = nhms.compare_estimates({"posterior": posterior, "maximum": mle})
    print(estimates.round(2))
    # The same likelihood, against one autoregression for all the years.
    linear = nhms.Model(lynx, regimes=1, emission=nhms.Normal("y ~ lag(y, 1) + lag(y, 2)")).fit()
    scores = nhms.compare({"rise and fall": mle, "linear": linear})
    print(scores.round(2))

    figure, axes = plt.subplot_mosaic("SSS;FFF;ABC", figsize=(9, 8), layout="constrained")
    nhms.plots.series(posterior, ax=axes["S"])
    nhms.plots.forecast(posterior, ahead, ax=axes["F"])
    nhms.plots.residuals(posterior, ax=[axes[name] for name in "ABC"])
    figure.savefig("custom_block.png", dpi=150)
    return posterior, ahead, mle, estimates, scores


# Where sampling starts new processes, they import this file.
if __name__ == "__main__":
    main()
