"""What a new user does first: fit the lynx, plot it, save it and sample it."""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt

import pymc_nhms as nhms

assert "site-packages" in Path(nhms.__file__).parts, "this must test an installed copy"

model = nhms.Model(
    nhms.datasets.lynx(),
    regimes=2,
    emission=nhms.Normal("y ~ lag(y, 1) + lag(y, 2)"),
    transition=nhms.Logit("~ lag(y, 2)"),
    time="year",
)
fit = model.fit()
assert abs(fit.loglik - 28.426) < 1e-3, fit.loglik

nhms.plots.series(fit)
plt.savefig("lynx.png")
fit.save("lynx.nc")
assert nhms.load("lynx.nc").forecast(5, seed=1).equals(fit.forecast(5, seed=1))

warnings.simplefilter("ignore", nhms.FitWarning)  # the chains are too short to pass diagnostics
posterior = model.sample(100, tune=100, chains=2, cores=1, progressbar=False, seed=1)
assert posterior.smoothed().shape == (112, 2)
print("The installed package fits, plots, saves and samples.")
