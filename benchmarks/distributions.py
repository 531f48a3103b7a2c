"""The PyMC distributions, beside the formula interface, on the model of ``peers.py``.

uv run benchmarks/distributions.py [sizes] [regimes] [maxima] [growth]
"""

import sys
import time
import timeit
import tracemalloc
from functools import partial

import numpy as np
import peers
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from likelihood import compare, model_and_params, ours
from timing import header, row

from pymc_nhms import (
    HiddenMarkov,
    MarkovSwitching,
    SwitchingAR,
    find_mle,
    logit_transition,
    recover_regimes,
)


def markov_switching(problem, coefs, sigma, moves):
    def step(past, x, z):
        return pm.Normal.dist(coefs @ x, sigma), logit_transition(moves @ z)

    covariates = problem.emission_design, problem.transition_design
    MarkovSwitching("y", step, covariates=covariates, initial="uniform", observed=problem.y)


def hidden_markov(problem, coefs, sigma, moves):
    emission = pm.Normal.dist(problem.emission_design @ coefs.T, sigma)
    logits = pt.tensordot(problem.transition_design, moves, (1, 2))
    HiddenMarkov("y", emission, logit_transition(logits), initial="uniform", observed=problem.y)


def switching_ar(problem, coefs, sigma, moves):
    SwitchingAR(
        "y", coefs, sigma, moves, covariates=problem.emission_design[:, 1:],
        transition_covariates=problem.transition_design[:, 1:], initial="uniform",
        observed=problem.y,
    )  # fmt: skip


BUILDERS = {
    "MarkovSwitching": markov_switching,
    "HiddenMarkov": hidden_markov,
    "SwitchingAR": switching_ar,
}


def pymc_model(problem, builder):
    with pm.Model() as model:
        coefs = pm.Flat("coefs", shape=problem.coefs.shape)
        log_sigma = pm.Flat("log_sigma", shape=problem.log_sigma.shape)
        builder(problem, coefs, pt.exp(log_sigma), pm.Flat("moves", shape=problem.move_coefs.shape))
    return model


def as_in_nuts(problem, builder):
    function = pymc_model(problem, builder).logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    parameters = problem.parameters
    return lambda: function(parameters)


def sizes():
    """Log-probability and gradient, in nanoseconds a row and as a multiple of ``fit``'s time."""
    header("Rows", "Regimes", "Formulas", *(f"`{name}`" for name in BUILDERS))
    for rows, regimes in peers.SIZES:
        problem = peers.make_problem(rows, regimes)
        calls = {name: as_in_nuts(problem, builder) for name, builder in BUILDERS.items()}
        base, *times = compare({"ours": ours(*model_and_params(problem)), **calls}, rows).values()
        row(f"{rows:,}", regimes, f"{base:.0f}", *(f"{t:.0f} ({t / base:.1f}x)" for t in times))


def regimes():
    """``recover_regimes``, once its graph is in the disk cache."""
    header("Rows", "Regimes", "Draws", "Seconds")
    rng = np.random.default_rng(0)
    for rows, regimes, count in (112, 2, 4_000), (112, 2, 40_000), (5_000, 4, 4_000):
        problem = peers.make_problem(rows, regimes)
        model, draws = pymc_model(problem, switching_ar), xr.Dataset()
        for rv, centre in zip(model.free_RVs, problem[3:], strict=True):
            dims = ["chain", "draw", *(f"{rv.name}_{axis}" for axis in range(centre.ndim))]
            draws[rv.name] = dims, rng.normal(centre, 0.05, (4, count // 4, *centre.shape))
        recover_regimes(draws.isel(draw=[0]), model)
        start = time.perf_counter()
        recover_regimes(draws, model)
        row(f"{rows:,}", regimes, f"{count:,}", f"{time.perf_counter() - start:.2f}")


def maxima():
    """``find_mle`` beside ``fit``, both by default, once their graphs are in the disk cache."""
    header("Rows", "Regimes", "`find_mle` (s)", "`fit` (s)", "Difference in log-likelihood")
    for rows, regimes in (112, 2), (5_000, 2), (100_000, 2), (5_000, 4):
        problem = peers.make_problem(rows, regimes)
        model, formulas = pymc_model(problem, switching_ar), model_and_params(problem)[0]
        calls = [partial(find_mle, model), partial(formulas.fit, progressbar=False)]
        first, second = (call().loglik for call in calls)
        seconds = [f"{timeit.timeit(call, number=1):.2f}" for call in calls]
        row(f"{rows:,}", regimes, *seconds, f"{first - second:.3f}")


def growth():
    """Log-probability and gradient: time and working memory a row, at ten times the rows.

    Run it alone: once a large array has been freed, glibc keeps the smaller size's memory.
    """
    header("Rows", "Nanoseconds a row", "Bytes a row")
    for rows in 100_000, 1_000_000:
        call = as_in_nuts(peers.make_problem(rows, 2), switching_ar)
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row(f"{rows:,}", f"{1e9 * peers.best_seconds(call, 1.0) / rows:.0f}", f"{peak / rows:.0f}")


PARTS = {"sizes": sizes, "regimes": regimes, "maxima": maxima, "growth": growth}

if __name__ == "__main__":
    for part in sys.argv[1:] or list(PARTS):
        PARTS[part]()
