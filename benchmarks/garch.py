"""Switching GARCH: the search, the speed of fits and of sampling, and rolling back-tests.

It reads the returns and MSGARCH's fits from the folder that NHMS_REFERENCE names.

    uv run --group peers benchmarks/garch.py [seeds] [fits] [sampling] [backtests]
"""

import json
import os
import sys
import time
import warnings
from pathlib import Path

import pandas as pd
from arch import arch_model
from timing import header, race, row

import pymc_nhms as nhms

FOLDER = Path(os.environ["NHMS_REFERENCE"])
GJR = {"asymmetric": True, "innovations": "t"}
CASES = {"normal": {}, "gjr_t": GJR, "gjr_skewt": GJR | {"innovations": "skew_t"}}
# MSGARCH 2.51's seconds for one start with standard errors, as recorded on an idle machine on
# which msm fits its cav data in 0.62 s.
RECORDED = {"normal": 1.4, "gjr_t": 3.8, "gjr_skewt": 5.2}


def returns(name):
    return pd.read_csv(FOLDER / "data" / f"{name}.csv")[["ret"]]


def reference(name):
    return json.loads((FOLDER / f"msgarch_smi_{name}.json").read_text())


def model(data, regimes=2, **options):
    return nhms.Model(data, regimes=regimes, emission=nhms.GARCH("ret ~ 0", **options))


def seeds():
    header("Case", "Seeds of 20 within 0.01 of the best known")
    for name, options in CASES.items():
        own, best = model(returns("smi"), **options), reference(name)["best_found"]["loglik"]
        row(name, sum(own.fit(seed=seed).loglik > best - 0.01 for seed in range(20)))


def fits():
    smi = returns("smi")
    header("Case", "Ours (s)", "Peer", "Ratio")
    for name, options in CASES.items():
        (ours,) = race({0: lambda o=options: model(smi, **o).fit().summary()}, 2).values()
        row(name, f"{ours:.2f}", RECORDED[name], f"{RECORDED[name] / ours:.1f}")
    for name, theirs in ("normal", {}), ("gjr_t", {"o": 1, "dist": "t"}):
        calls = {
            "ours": lambda o=CASES[name]: model(smi, 1, **o).fit().summary(),
            "arch": lambda o=theirs: arch_model(smi.ret, mean="Zero", **o).fit(disp="off").std_err,
        }
        ours, peer = race(calls).values()
        row(f"One regime, {name}", f"{ours:.4f}", f"{peer:.4f}", f"{peer / ours:.1f}")


def sampling():
    import arviz as az

    header("Case", "Seconds", "Highest R-hat", "Divergences", "Least ESS a second", "MSGARCH")
    for name in "normal", "gjr_t":
        own = model(returns("smi"), **CASES[name])
        own.sample(draws=10, tune=10, progressbar=False)
        began = time.perf_counter()
        idata = own.sample(random_seed=0, progressbar=False).idata
        seconds = time.perf_counter() - began
        table = az.summary(idata, round_to="none").dropna()
        peer = max(run["min_ess_per_second"] for run in reference(name)["mcmc"]["runs"])
        row(
            name, f"{seconds:.1f}", f"{table.r_hat.max():.3f}",
            int(idata.sample_stats.diverging.sum()), f"{table.ess_bulk.min() / seconds:.0f}",
            f"{peer:.0f}",
        )  # fmt: skip


def backtests():
    for name in "smi", "sp500":
        data, tests = returns(name), {}
        for regimes in 1, 2:
            fit = model(data[:-2000], regimes, **GJR).fit()
            fit.backtest(data[-2000:-1990], quantiles=[0.01])
            began = time.perf_counter()
            tests[regimes] = fit.backtest(data[-2000:], refit=250, quantiles=[0.01, 0.05])
            print(f"\n{name}, {regimes} regime(s): {time.perf_counter() - began:.1f} s")
        print(nhms.compare(tests).T.round(4))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["seeds", "fits", "sampling", "backtests"]:
        {"seeds": seeds, "fits": fits, "sampling": sampling, "backtests": backtests}[part]()
