"""A switching model written by hand in PyMC: the lynx cycle as a rise and a fall.

Each phase has its own autoregression, with heavy tails. The rise gives way once the population of
two years ago passes a ceiling, and the fall once it drops below a floor. Saves its figure here.
"""

import arviz as az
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
    with model:
        idata = pm.sample(chains=4, target_accept=0.9, random_seed=1)
        pm.compute_log_likelihood(idata, progressbar=False)
        regimes = nhms.recover_regimes(idata, random_seed=1)
        simulated = pm.sample_posterior_predictive(idata, random_seed=1, progressbar=False)

    print(az.summary(idata), az.loo(idata), sep="\n\n")

    falling = regimes["y_smoothed"].sel(regime="fall").mean(["chain", "draw"])
    figure, (top, bottom) = plt.subplots(2, sharex=True, sharey=True, layout="constrained")
    top.plot(years, y, color="0.6")
    dots = top.scatter(years[2:], y[2:], c=falling, cmap="coolwarm", vmin=0, vmax=1, zorder=2)
    figure.colorbar(dots, ax=top, label="probability of the fall")
    top.set(title="Observed", ylabel="log10 count")
    bottom.plot(years[2:], simulated["posterior_predictive"]["y"][0, 0], color="0.3")
    bottom.set(title="One series drawn from the posterior", xlabel="year", ylabel="log10 count")
    figure.savefig("custom_block.png", dpi=150)


# Where sampling starts new processes, they import this file.
if __name__ == "__main__":
    main()
