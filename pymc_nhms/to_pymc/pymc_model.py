"""The ``pm.Model`` of a formula model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.parameters.blocks import plain_name
from pymc_nhms.priors import Prior
from pymc_nhms.priors.pieces import data, held
from pymc_nhms.specification.problem import Problem
from pymc_nhms.to_pymc import parameter_variables
from pymc_nhms.to_pymc.callbacks import Simulate
from pymc_nhms.to_pymc.loglik_graph import observations, one_step_terms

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
    simulate, is_single = Simulate(problem, effects), len(steps) == 1

    def flat(parameters: tuple[TensorVariable, ...]) -> dict[str, TensorVariable]:
        return {
            block.name: parameter_variables.coefficients(block, value)
            if block.is_free
            else value.ravel()
            for block, value in zip(blocks, parameters, strict=True)
        }

    def logp(value: TensorVariable, *parameters: TensorVariable) -> TensorVariable:
        value = value[:, None] if is_single else value
        return one_step_terms(problem, effects, flat(parameters), value)

    def dist(*arguments: TensorVariable) -> TensorVariable:
        free = flat(arguments[:-1])
        coefs = pt.concatenate([free.get(block.name, held(block)) for block in effects.blocks])
        path = simulate(pm.Uniform.dist(0, 2.0**53), coefs)
        return parameter_variables.with_constants(path[:, 0] if is_single else path)

    with pm.Model(coords=coords | steps, model=None) as model:
        parameters = [parameter_variables.parameter_variable(own) for own in prior.blocks]
        parameters += [parameter_variables.effect_variable(e, model[e.sd.label]) for e in effects]
        y = observations(problem)
        pm.CustomDist(
            observed_name(problem),
            *parameters,
            dist=dist,
            logp=logp,
            signature=parameter_variables.signature(tuple(parameters), len(steps)),
            class_name="MarkovSwitching",
            observed=data(y[:, 0] if is_single else y, 0),
            dims=tuple(steps),
        )
    return model
