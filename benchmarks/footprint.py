"""Whole scripts, compilation and memory, each in a process of its own.

uv run --group peers benchmarks/footprint.py
"""

import os
import subprocess
import sys
import tempfile
import time

from timing import header, row

OURS = """
import pymc_nhms as nhms
lynx = nhms.datasets.lynx()
emission, transition = nhms.Normal("y ~ lag(y, 1) + lag(y, 2)"), nhms.Logit("~ lag(y, 2)")
print(nhms.Model(lynx, regimes=2, emission=emission, transition=transition).fit())
"""
STATSMODELS = """
import importlib.util, pathlib
import numpy as np, pandas as pd, statsmodels.api as sm
folder = pathlib.Path(importlib.util.find_spec("pymc_nhms").origin).parent
y = np.log10(pd.read_csv(folder / "datasets" / "lynx.csv")["count"].to_numpy())
model = sm.tsa.MarkovRegression(
    y[2:], 2, exog=np.c_[y[1:-1], y[:-2]], exog_tvtp=sm.add_constant(y[:-2]),
    switching_variance=True
)
print(model.fit().summary())
"""
FURTHER_MODELS = """
import time
for regimes, formula in (2, "count ~ lag(count, 3) + year"), (3, "y ~ lag(y, 1)"):
    began = time.perf_counter()
    model = nhms.Model(lynx, regimes=regimes, emission=nhms.Normal(formula), transition=transition)
    model.fit(starts=1)
    print(time.perf_counter() - began)
"""
MEMORY = """
import resource, time
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
data = pd.DataFrame(rng.normal(size=(1_000_000, 4)), columns=list("yabc"))
data["y"] += 3 * (np.cumsum(rng.random(len(data)) < 0.1) * 7919 % 11 % 4)
emission, transition = nhms.Normal("y ~ a + b + c"), nhms.Logit("~ a + b + c")
nhms.Model(data, regimes=4, emission=emission, transition=transition).fit(starts=1, max_iter=30)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)
"""


def run(script, **environment):
    """Return a script's seconds and its lines of output."""
    began = time.perf_counter()
    command = [sys.executable, "-W", "ignore", "-c", script]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)
    return time.perf_counter() - began, done.stdout.splitlines()


def main():
    header("What", "Result")
    run(OURS)
    ours, theirs = map(
        min, zip(*[(run(OURS)[0], run(STATSMODELS)[0]) for _ in range(5)], strict=True)
    )
    row("Import, fit the lynx and print", f"{ours:.1f} s; with statsmodels {theirs:.1f} s")
    with tempfile.TemporaryDirectory() as empty:
        caches = {"NUMBA_CACHE_DIR": empty, "PYTENSOR_FLAGS": f"base_compiledir={empty}"}
        row("The same with empty caches", f"{run(OURS, **caches)[0]:.1f} s")
        other_terms, other_regimes = map(float, run(OURS + FURTHER_MODELS, **caches)[1][-2:])
    row("Then a model with other data and terms", f"{other_terms:.2f} s")
    row("Then one with a new number of regimes", f"{other_regimes:.1f} s")
    megabytes = float(run(OURS + MEMORY)[1][-1])
    row(
        "Peak memory above the imports: 1,000,000 rows, 4 regimes, 3 covariates",
        f"{megabytes:.0f} MB",
    )


if __name__ == "__main__":
    main()
