"""The ``pm.Model`` of a formula model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_nhms.parameters.blocks import plain_name
from pymc_nhms.priors import Prior
from pymc_nhms.specification.problem import Problem
from pymc_nhms.to_pymc import parameter_variables
from pymc_nhms.to_pymc.formula_rv import FormulaRV
from pymc_nhms.to_pymc.loglik_graph import observations

_TAKEN = {"chain", "draw", "sample", "time", "step", "sequence", "regime", "to_regime"}


def observed_name(problem: Problem) -> str:
    """Return the name of the observed variable: the response, or "responses" for several."""
    name, *others = problem.spec.needs.responses
    name = "responses" if others else plain_name(name)
    return f"{name}_response" if name in _TAKEN else name


def observed_coords(problem: Problem) -> dict[str, Any]:
    """Return the observed variable's dimensions. Steps are "time" where that tells them apart."""
    times, responses = problem.table.times[problem.steps.rows], problem.spec.needs.responses
    is_series = problem.table.sequences is None and times.is_unique and times.nlevels == 1
    coords = {"time": times.rename("time")} if is_series else {"step": np.arange(len(times))}
    return coords | ({"observed_response": responses} if len(responses) > 1 else {})


def check_samplable(prior: Prior) -> None:
    """Refuse a model that has no posterior to draw from with gradients."""
    if searched := [block.label for block in prior.effects.blocks if block.searched]:
        raise ValueError(
            f"The likelihood is a step function of {searched[0]}, so it cannot be sampled. Give it "
            "the value from fit(), with at= or fixed=, or let Logit describe a smooth threshold."
        )
    if not prior.blocks:
        raise ValueError("Every parameter is fixed, so there is nothing to sample.")


def to_pymc(problem: Problem, prior: Prior) -> pm.Model:
    """Return a model with one variable for each parameter, and one observed variable."""
    check_samplable(prior)
    effects, steps = prior.effects, observed_coords(problem)
    blocks = [*(own.block for own in prior.blocks), *(effect.values for effect in effects)]
    coords = {dim: list(labels) for block in blocks for dim, labels in block.coords.items()}
    with pm.Model(coords=coords | steps, model=None) as model:
        parameters = [parameter_variables.parameter_variable(own) for own in prior.blocks]
        parameters += [parameter_variables.effect_variable(e, model[e.sd.label]) for e in effects]
        rv = FormulaRV(problem, prior, parameters)(*parameters, pt.random.shared_rng(seed=None))
        y = observations(problem)
        # As a tensor, its gaps reach the likelihood; as an array, PyMC would impute them.
        y = pt.as_tensor(y if rv.ndim == 2 else y[:, 0])
        model.register_rv(rv, observed_name(problem), observed=y, dims=tuple(steps))
    return model
