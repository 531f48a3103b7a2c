"""The Canadian lynx series, as in section 2.1 of Ailliot and Pene. Saves its figures here."""

from functools import partial

import pandas as pd
from matplotlib import pyplot as plt

import pymc_nhms as nhms
from pymc_nhms import plots

# Equations (9) and (10), with their 95% intervals. The paper's regimes 1 and 2 are 0 and 1 here.
PUBLISHED = {
    "y_mu_coef": [[0.54, 1.11, -0.24], [1.03, 1.49, -0.87]],
    "y_sigma": [0.14, 0.22],
    "transition_coef": [[[0, 0], [-42.4, 12.8]], [[9.07, -3.33], [0, 0]]],
}
LOWER = [0.31, 0.96, -0.43, -0.12, 1.23, -1.20, 0.11, 0.14, -587, 4.77, 2.25, -64.1]
UPPER = [0.80, 1.27, -0.05, 1.86, 1.69, -0.39, 0.17, 0.26, -16.3, 176, 178, -1.12]
TABLE_1 = pd.DataFrame(
    {"n_params": [9, 10, 12], "aic": [-28.33, -0.2063, -30.83], "bic": [-3.70, 27.15, 2.00]},
    index=["SETAR", "MS-AR", "NHMS-AR"],
)


def tidy(number):
    return f"{number:.0f}" if abs(number) >= 100 else f"{number:.2f}"


def show(title, tables):
    table = pd.concat(tables, axis=1).to_string(float_format=tidy, na_rep="")
    print(f"\n{title}\n\n{table}\n")


autoregression = nhms.Normal("y ~ lag(y, 1) + lag(y, 2)")
lynx_model = partial(
    nhms.Model, nhms.datasets.lynx(), regimes=2, emission=autoregression, time="year"
)
model = lynx_model(transition=nhms.Logit("~ lag(y, 2)"))
best = model.fit()
print(f"THE DEFAULT FIT\n\n{best}")

paper = model.fit(start=PUBLISHED)
bootstrap = paper.bootstrap(1000, seed=1)
published = model.at(PUBLISHED).summary()[["estimate"]].assign(lower=LOWER, upper=UPPER)
refitted = bootstrap.summary()[published.columns]
show(
    "EQUATIONS (9) AND (10), REFITTED FROM THE PUBLISHED VALUES, WITH BOOTSTRAP INTERVALS",
    {"published": published, "refitted": refitted},
)
print(
    f"The paper's fit is a local optimum: its log-likelihood is {paper.loglik:.3f},\n"
    f"and the default fit reaches {best.loglik:.3f}.\n"
    f"In {bootstrap.counts['threshold limit']} of the 1000 replicates a transition became a "
    "threshold, so of each\ntransition interval only the end nearer zero means anything."
)

setar = lynx_model(transition=nhms.Threshold("lag(y, 2)")).fit()
msar = lynx_model(initial=[1, 0]).fit()
scores = nhms.compare({"SETAR": setar, "MS-AR": msar, "NHMS-AR": paper, "NHMS-AR, default": best})
show("TABLE 1", {"published": TABLE_1.astype(object), "recomputed": scores[["loglik", *TABLE_1]]})
print(
    "The published MS-AR row lacks the factor 2 on the log-likelihood. The published BIC\n"
    f"counts 114 years, and ours the {best.n_obs} that are scored. Our SETAR has the best "
    f"threshold,\n{setar.params['threshold'].item():.2f}; the paper's is 3.15."
)

plots.series(best).set(ylabel="log10 of lynx trapped")
plt.savefig("lynx.png", dpi=150)

figure, rows = plt.subplots(
    2, 2, figsize=(10, 6), width_ratios=[2, 1], sharex="col", sharey=True, layout="constrained"
)
sources = {"Observed": paper, "Simulated": paper.simulate(seed=1)}
for (title, source), (left, right) in zip(sources.items(), rows, strict=True):
    plots.series(source, ax=left).set(title=title, xlabel="year")
    plots.lag_plot(source, ax=right)
figure.savefig("lynx_figure_1.png", dpi=150)

plots.transitions(bootstrap).axvline(3.15, color="grey", linestyle=":")
plt.savefig("lynx_figure_2.png", dpi=150)
print("\nSaved lynx.png and the paper's two figures, lynx_figure_1.png and lynx_figure_2.png.")
