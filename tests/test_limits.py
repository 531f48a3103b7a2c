"""Past a limit the refusal comes before the allocation: shown under a cap on memory."""

import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np, pandas as pd, resource, pathlib
import pymc_nhms as nhms

def model(rows=50, formula="y ~ 1", **options):
    noise = np.random.default_rng(0).normal(size=rows)
    data = pd.DataFrame({"y": noise, "x": noise[::-1], "t": np.arange(rows) ** 6})
    return nhms.Model(data, **{"regimes": 2, "emission": nhms.Normal(formula)} | options)

fit = model().at({"y_mu": [0, 1], "y_sigma": 1, "transition": 0.5})
fit.forecast(1)
in_use = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)
for attempt in [
    lambda: model(regimes=10**9),
    lambda: model(regimes=1000).fit(),
    lambda: model(regimes=5, transition=nhms.Logit(order=5)),
    lambda: model(200_000, regimes=80, transition=nhms.Logit("~ x")),
    lambda: model(time="t", freq=1),
    lambda: model(200_000, "y ~ C(x)"),
    lambda: model(200_000, "y ~ bs(x, df=10000000)"),
    lambda: model(formula="y ~ lag(y, 100000000000)"),
    lambda: nhms.presets.msar({"y": np.arange(50.0)}, "y", 2, 10**9),
    lambda: nhms.presets.hamilton({"y": np.arange(50.0)}, "y", 10**9),
    lambda: fit.simulate(10**12),
    lambda: fit.simulate(draws=10**12),
    lambda: fit.forecast(10**12),
    lambda: fit.forecast(10**6, draws=10**6),
    lambda: fit.validate(draws=10**12),
    lambda: fit.bootstrap(10**8),
    lambda: fit.model.approximate(10**12),
    lambda: fit.model.sample(10**12),
    lambda: model(2_000_000, "y ~ bs(x, df=900)"),
    lambda: nhms.presets.walk_speed({"support": np.linspace(0.1, 0.9, 10**5), "environment": 1}),
]:
    try:
        attempt()
        outcome = "no error"
    except (ValueError, MemoryError) as error:
        outcome = f"{type(error).__name__}: {error}"
    print(outcome, flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_sizes_past_the_limits_are_refused_within_a_gibibyte():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=600
    )
    outcomes = done.stdout.splitlines()
    assert len(outcomes) == SCRIPT.count("lambda:"), done.stdout + done.stderr
    assert all(line.startswith("ValueError") for line in outcomes), done.stdout
