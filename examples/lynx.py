"""The Canadian lynx series, as in section 2.1 of Ailliot and Pene. Saves its figures here."""

import pandas as pd
from matplotlib import pyplot as plt

import pymc_nhms as nhms
from pymc_nhms import plots

# Equations (9) and (10). The paper's regimes 1 and 2 are 0 and 1 here.
PUBLISHED = {
    "y_mu_coef": [[0.54, 1.11, -0.24], [1.03, 1.49, -0.87]],
    "y_sigma": [0.14, 0.22],
    "transition_coef": [[[0, 0], [-42.4, 12.8]], [[9.07, -3.33], [0, 0]]],
}

lynx = nhms.datasets.lynx()
autoregression = nhms.Normal("y ~ lag(y, 1) + lag(y, 2)")
model = nhms.Model(
    lynx, regimes=2, emission=autoregression, transition=nhms.Logit("~ lag(y, 2)"), time="year"
)

best = model.fit()
print(f"THE DEFAULT FIT\n\n{best}")

paper = model.fit(start=PUBLISHED)
estimates = pd.DataFrame(
    {"published": model.at(PUBLISHED).summary().estimate, "refitted": paper.summary().estimate}
)
print(f"\nEQUATIONS (9) AND (10), REFITTED FROM THE PUBLISHED VALUES\n\n{estimates.round(2)}")
print(
    f"\nThe paper's fit is a local optimum: its log-likelihood is {paper.loglik:.3f},"
    f"\nand the default fit reaches {best.loglik:.3f}."
)

plots.series(best).set(ylabel="log10 of lynx trapped")
plt.savefig("lynx.png", dpi=150)
print("\nSaved lynx.png.")
