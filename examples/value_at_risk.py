"""From prices to a back-test of value at risk, for crude oil.

Three models are fitted to 2012, and then forecast each day to 2018, with a refit every 250 days.
Saves its figure here.
"""

import matplotlib.pyplot as plt
import numpy as np

import pymc_nhms as nhms

prices = nhms.datasets.oil()
returns = prices.assign(ret=100 * np.log(prices["price"]).diff()).dropna()
early = returns[returns["date"] < "2013"]

gjr = nhms.GARCH("ret ~ 0", asymmetric=True, innovations="t")
models = {
    "Switching GJR-t": nhms.Model(early, regimes=2, emission=gjr, time="date"),
    "GJR-t": nhms.Model(early, regimes=1, emission=gjr, time="date"),
    "No GARCH": nhms.Model(early, regimes=2, emission=nhms.Normal("ret ~ 0"), time="date"),
}
fits = {name: model.fit() for name, model in models.items()}
print(nhms.regression_table(fits), end="\n\n")

tests = {
    name: fit.backtest(returns, refit=250, quantiles=[0.01, 0.05]) for name, fit in fits.items()
}
table = nhms.compare(tests)
print(table.T.round(3))

days = tests["Switching GJR-t"].droplevel(["origin", "horizon"])
hits = days[days["ret_hit_0.01"] == 1]
_, ax = plt.subplots(figsize=(9, 4), layout="constrained")
ax.plot(days["ret_observed"], color="0.7", linewidth=0.6, label="Return")
ax.plot(days["ret_quantile_0.01"], linewidth=1, label="1% value at risk")
ax.plot(hits["ret_observed"], "o", color="C3", markersize=4, label="Hit")
ax.set(ylabel="Percent", title="Crude oil: switching GJR-t, one day ahead")
ax.legend()
plt.savefig("value_at_risk.png", dpi=150)
