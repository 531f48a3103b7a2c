"""Daily rain at several stations, downscaled from the state of the atmosphere.

With no arguments it uses the New York airports in ``datasets.rainfall()``. For your own table:

    python rainfall.py rain.csv --stations a b c --covariates pressure --sequence season

It fits the model, checks it against the data, and simulates rain under shifted covariates.
"""

import argparse

import pandas as pd

import pymc_nhms as nhms

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("csv", nargs="?", help="a table with one row for each day, in order")
parser.add_argument("--stations", nargs="+", help="the columns of amounts")
parser.add_argument("--covariates", nargs="+", default=[], help="the columns that drive the regime")
parser.add_argument("--sequence", help="the column that separates seasons")
parser.add_argument("--regimes", type=int, default=2)
parser.add_argument("--wet", type=float, default=1.0, help="smaller amounts count as dry")
options = parser.parse_args()
if options.csv and not options.stations:
    parser.error("name the columns of amounts with --stations")

stations = options.stations or ["newark", "jfk", "laguardia"]
covariates = options.covariates or ([] if options.csv else ["pressure", "humidity"])
try:
    table = pd.read_csv(options.csv) if options.csv else nhms.datasets.rainfall()
    model = nhms.presets.rainfall(
        table, stations, covariates, options.regimes, sequence=options.sequence, wet=options.wet
    )
except (OSError, ValueError) as error:
    parser.error(str(error))
fit = model.fit()

print(model)
print(f"\nLog-likelihood {fit.loglik:.2f}, with {fit.n_params} parameters.\n")
shown = [name for name in ("pi", "alpha", "beta", "wet_mean") if fit.params.get(name) is not None]
print(fit.params[shown].to_dataframe().round(3))


def climate(rain):
    """Return each station's share of wet days and mean daily amount."""
    is_wet = (rain >= options.wet) & (rain > 0)
    return pd.concat({"wet days": is_wet.sum(), "mean": rain.where(is_wet).sum()}) / len(rain)


def downscaled(scenario):
    return climate(
        fit.simulate(data=scenario, draws=100, seed=0)[stations].to_dataframe()[stations]
    )


# A simulation needs the covariates on every day.
weather = table.drop(columns=stations).dropna(subset=covariates)
results = {"observed": climate(table[stations].dropna()), "simulated": downscaled(weather)}
for name in covariates:
    shifted = weather.assign(**{name: weather[name] + weather[name].std()})
    results[f"{name} + 1 sd"] = downscaled(shifted)
print(f"\n{pd.DataFrame(results).round(2)}")
