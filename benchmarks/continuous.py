"""Chains in continuous time: the search, and the speed of fits beside R's msm.

It reads data and msm's fits from the folder that NHMS_REFERENCE names, and runs Rscript.

    uv run --group peers benchmarks/continuous.py [seeds] [fits]
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from timing import header, race, row

import pymc_nhms as nhms

sys.path.append(str(Path(__file__).parents[1]))
from tests.transitions.test_rates import CAV, MSM, from_msm

FOLDER = Path(os.environ["NHMS_REFERENCE"])
IN_R = """
library(msm); d <- read.csv(file("stdin")); d$state <- d$state + 1
Q <- rbind(c(0, .25, 0, .25), c(.166, 0, .166, .166), c(0, .25, 0, .25), c(0, 0, 0, 0))
fit <- function() msm(state ~ years, subject = subject, data = d, qmatrix = Q {options})
cat(min(replicate({rounds}, system.time(fit())[[1]])))
"""


def case(name):
    found = json.loads((FOLDER / f"{name}.json").read_text())
    return found, pd.read_csv(FOLDER / "data" / found["data"])


def msm_seconds(data, options="", rounds=1):
    command = [
        "Rscript",
        "-e",
        IN_R.format(options=options, rounds=rounds).strip().replace("\n", ";"),
    ]
    run = subprocess.run(command, input=data.to_csv(), capture_output=True, text=True, check=True)
    return float(run.stdout)


def seeds():
    header("Case", "Seeds of 20 within 0.01 of msm")
    for name in MSM:
        found, data = case(name)
        model = from_msm(name, data)
        row(name, sum(model.fit(seed=seed).loglik > found["loglik"] - 0.01 for seed in range(20)))


def fits():
    header("Case", "Ours (s)", "msm", "Ratio")
    _, cav = case("cav_panel")
    (ours,) = race({0: lambda: from_msm("cav_panel", cav).fit().summary()}).values()
    peer = msm_seconds(cav, rounds=4)
    row("2,846 rows, with standard errors", f"{ours:.2f}", f"{peer:.2f}", f"{peer / ours:.1f}")

    copies = pd.concat(cav.assign(subject=cav.subject + n * 10**6) for n in range(20))
    copies["x"] = np.random.default_rng(3).standard_normal(len(copies))
    rates = nhms.Rates("~ lag(x, 1)", allowed=CAV, exact=[3])
    options = {"regimes": 4, "known": "state", "sequence": "subject", "time": "years"}
    model = nhms.Model(copies, transition=rates, **options)
    np.testing.assert_allclose(model.fit().loglik, case("timing_cav_x20")[0]["loglik"], atol=0.02)
    (ours,) = race({0: lambda: nhms.Model(copies, transition=rates, **options).fit()}, 1).values()
    in_r = ", covariates = ~ x, deathexact = 4, hessian = FALSE, control = list(fnscale = 5692)"
    peer = msm_seconds(copies, in_r)
    row("56,920 rows and a covariate", f"{ours:.2f}", f"{peer:.1f}", f"{peer / ours:.1f}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["seeds", "fits"]:
        {"seeds": seeds, "fits": fits}[part]()
