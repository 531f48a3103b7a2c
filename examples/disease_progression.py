"""A disease that is staged at irregular visits, with deaths on known days.

Patients move between well (0), ill (1) and dead (2) at any moment. The treatment halves the rate
of falling ill. The data are simulated here, one event at a time. Saves its figure here.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pymc_nhms as nhms

TRUTH = {(0, 1): 0.3, (0, 2): 0.03, (1, 0): 0.2, (1, 2): 0.25}  # a year, untreated
FOLLOW_UP = 8
rng = np.random.default_rng(0)


def visits(treated):
    """Yield one patient's times and stages."""
    stage, now, visit = 0, 0.0, 0.0
    while visit < FOLLOW_UP:
        rates = {j: rate / (1 + treated * (j == 1)) for (i, j), rate in TRUTH.items() if i == stage}
        wait, following = min((rng.exponential(1 / rate), j) for j, rate in rates.items())
        now += wait
        while visit < min(now, FOLLOW_UP):
            yield visit, stage
            visit += rng.uniform(0.3, 1.7)
        if (stage := following) == 2:
            # A death is recorded if a visit was still to come.
            yield from [(now, stage)] * bool(visit < FOLLOW_UP)
            return


rows = [(patient, patient % 2, *visit) for patient in range(600) for visit in visits(patient % 2)]
clinic = pd.DataFrame(rows, columns=["patient", "treated", "years", "stage"])

moves = nhms.Rates("~ treated", allowed=[[0, 1, 1], [1, 0, 1], [0, 0, 0]], exact=[2])
model = nhms.Model(
    clinic, regimes=3, transition=moves, known="stage", sequence="patient", time="years"
)
fit = model.fit()
print(fit.summary().filter(like="hazard_ratio", axis=0).dropna(axis=1).round(2))

print("\nYears in each stage within ten, starting well")
print(fit.time_in_regimes(10, "treated")["estimate"].sel(regime=0).to_pandas().round(1))

nhms.plots.prevalence(fit)
plt.savefig("disease_progression.png", dpi=150)
