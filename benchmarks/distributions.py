"""Time ``pm.Model`` log-probability and gradient through the three distributions.

The model is that of ``peers.py``, evaluated as PyMC's NUTS evaluates it, beside a JAX scan:

    uv run --group peers benchmarks/distributions.py
"""

import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from peers import Call, Problem, best_seconds, jax_scan, make_problem

from pymc_nhms.distributions import HiddenMarkov, MarkovSwitching, SwitchingAR, logit_transition

ROWS = 5_000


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


def compiled(problem: Problem, builder) -> Call:
    with pm.Model() as model:
        coefs = pm.Flat("coefs", shape=problem.coefs.shape)
        log_sigma = pm.Flat("log_sigma", shape=problem.log_sigma.shape)
        builder(problem, coefs, pt.exp(log_sigma), pm.Flat("moves", shape=problem.move_coefs.shape))
    function, parameters = model.logp_dlogp_function(ravel_inputs=True), problem.parameters
    function.set_extra_values({})
    return lambda: function(parameters)


def main() -> None:
    print(f"{'':16} regimes  ns a step  first call (s)")
    for regimes in (2, 4):
        problem = make_problem(ROWS, regimes)
        expected = jax_scan(problem)()
        for name, builder in {"JAX scan": None, **BUILDERS}.items():
            start = time.perf_counter()
            call = compiled(problem, builder) if builder else jax_scan(problem)
            for found, right in zip(call(), expected, strict=True):
                np.testing.assert_allclose(found, right, rtol=1e-9, atol=1e-7)
            first = time.perf_counter() - start
            print(f"{name:16} {regimes:7} {1e9 * best_seconds(call) / ROWS:10.0f} {first:15.1f}")


if __name__ == "__main__":
    main()
