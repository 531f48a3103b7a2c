"""Does the default fit match the best regular optimum of all seeds and 200 random starts?

uv run --group peers benchmarks/search.py [seeds]
"""

import sys
import warnings

import numpy as np
from statsmodels import datasets
from statsmodels.tsa.regime_switching.tests import test_markov_autoregression as gnp
from timing import header, row

import pymc_nhms as nhms
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.search.optimum import choose

RANDOM_STARTS = 200


def cases():
    """Yield (name, table, regimes, emission formula, transition formula)."""
    macro = datasets.macrodata.load_pandas().data
    macro["growth"] = 100 * np.log(macro.realinv).diff()
    sunspots = datasets.sunspots.load_pandas().data.eval("y = SUNACTIVITY ** 0.5")
    months = datasets.elnino.load_pandas().data.drop(columns="YEAR")
    nino = {"y": (months - months.mean()).to_numpy().ravel()}
    german = datasets.interest_inflation.load_pandas().data
    yield "Nile flow", datasets.nile.load_pandas().data, 2, "volume ~ 1", "~ 1"
    yield "US real interest", macro, 3, "realint ~ 1", "~ 1"
    yield "US inflation", macro, 3, "infl ~ lag(infl, 1)", "~ 1"
    yield "US investment", macro, 2, "growth ~ lag(growth, 1)", "~ lag(tbilrate, 1)"
    yield "US unemployment", macro, 2, "unemp ~ lag(unemp, 1) + lag(unemp, 2)", "~ lag(infl, 1)"
    yield "Sunspots", sunspots, 2, "y ~ lag(y, 1) + lag(y, 2) + lag(y, 3)", "~ lag(y, 2)"
    yield "Sunspots", sunspots, 3, "y ~ lag(y, 1) + lag(y, 2)", "~ 1"
    yield "El Niño", nino, 3, "y ~ lag(y, 1)", "~ 1"
    yield "El Niño", nino, 4, "y ~ 1", "~ 1"
    yield "German interest", german, 2, "R ~ lag(R, 1) + Dp", "~ 1"


def models():
    """Yield (name, model)."""
    for name, data, regimes, emission, transition in cases():
        parts = {"emission": nhms.Normal(emission), "transition": nhms.Logit(transition)}
        yield name, nhms.Model(data, regimes=regimes, **parts)
    amounts = nhms.HurdleGamma("newark + jfk + laguardia ~ 1")
    yield "Raw rainfall", nhms.Model(nhms.datasets.rainfall(), regimes=3, emission=amounts)
    output = {"y": np.array(gnp.rgnp)}
    yield "Hamilton", nhms.presets.hamilton(output, "y", 4, regimes=3, switching_variance=True)


def random_optima(model):
    """Scatter starts around the fit with one regime, using nothing of the default search."""
    likelihood, rng = Likelihood(model.definition.problem), np.random.default_rng(1)
    layout, regimes = likelihood.layout, model.definition.problem.spec.regimes
    single = nhms.Model(
        model.definition.problem.table, **model.definition.arguments | {"regimes": 1}
    ).fit()
    centres = single.problem.spec.layout.split(single.coefs)
    for _ in range(RANDOM_STARTS):
        coefs = layout.to_coefs(rng.normal(size=layout.n_free))
        for name, own in layout.split(coefs).items():
            if name.startswith("transition"):
                own[..., 0] -= 2 * (1 - np.eye(regimes))
            elif layout.blocks[name].is_free:
                own[:] = centres[name] + own * rng.choice([0.2, 0.5])
        found = Estimator()(likelihood, coefs, tolerance=1e-3)
        if found is not None and found.status == "regular" and found.converged:
            yield found


def main(seeds):
    warnings.simplefilter("ignore", nhms.FitWarning)
    header("Data", "Regimes", "Best regular", "Default fit", "Seeds that reach it", "Starts")
    for name, model in models():
        fits = [model.fit(seed=seed) for seed in range(seeds)]
        target = choose([*random_optima(model), *(fit._search.optima[0] for fit in fits)]).value
        good = sum(fit.loglik > target - 1e-2 for fit in fits)
        starts = np.mean([fit.optima.starts.sum() for fit in fits])
        scores = f"{target:.2f}", f"{fits[0].loglik:.2f}"
        row(
            name,
            model.definition.problem.spec.regimes,
            *scores,
            f"{good} of {seeds}",
            f"{starts:.0f}",
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
