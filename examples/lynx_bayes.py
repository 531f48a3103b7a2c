"""The lynx model of Ailliot and Pene by maximum likelihood, at the posterior mode and by NUTS."""

import matplotlib.pyplot as plt

import pymc_nhms as nhms

model = nhms.Model(
    nhms.datasets.lynx(),
    regimes=2,
    emission=nhms.Normal("y ~ lag(y, 1) + lag(y, 2)"),
    transition=nhms.Logit("~ lag(y, 2)"),
    time="year",
)
posterior = model.sample(seed=0)
print(posterior)

# The likelihood has several optima of nearly the same height. The posterior spans them.
results = {"MLE": model.fit(), "MAP": model.fit("map"), "NUTS": posterior}
print(nhms.compare_estimates(results).round(2).to_string())

print(posterior.loo())
print(posterior.forecast(5, summary=True, seed=0)["y_quantile"].to_pandas().round(2))

nhms.plots.series(posterior)
plt.savefig("lynx_bayes.png")
