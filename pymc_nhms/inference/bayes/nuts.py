"""NUTS, in coordinates where the normal approximation at the mode is a standard normal.

By default the sampler calls the likelihood that a fit has compiled already. One graph of the whole
model takes far longer to compile, and is built for JAX or when a backend is named.
"""

from contextlib import nullcontext
from dataclasses import astuple
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

from pymc_nhms.inference.bayes.effects import Conditional, approximate_effects, effect_places
from pymc_nhms.inference.bayes.mode import laplace_axes
from pymc_nhms.inference.bayes.space import Space
from pymc_nhms.model.compiled import announcing_compilation
from pymc_nhms.model.likelihood import Likelihood
from pymc_nhms.model.priors import Prior
from pymc_nhms.model.priors.pieces import data
from pymc_nhms.model.priors.prior import numpy_function
from pymc_nhms.model.problem import Problem
from pymc_nhms.model.symbolic.callbacks import Loglik
from pymc_nhms.model.symbolic.terms import one_step_terms

DEFAULTS = {"chains": 4, "compute_convergence_checks": False}
TARGET_ACCEPT = 0.9
# Every sampler starts its chains uniformly within one unit of zero: here, this many deviations.
DISPERSION = 2.0

# The fit's likelihood has an indicator column for each level; the whole graph looks levels up.
_MOST_LEVELS = 60
# With fewer steps times states, chains on several cores only queue for the interpreter.
_WORK_FOR_CORES = 5_000

_NAME = "parameters"
_NOT_PASSED = {
    "initvals": "Pass start=, with parameters like fit.params",
    "var_names": "Select from posterior.idata afterwards",
    **dict.fromkeys(
        ["model", "step", "trace", "return_inferencedata"], "Call pm.sample on model.to_pymc()"
    ),
}


class Target:
    """The posterior of one problem as a function of one standardised vector."""

    def __init__(self, problem: Problem, prior: Prior, mode: np.ndarray) -> None:
        self.problem, self.prior, self.space = problem, prior, Space(prior)
        axes = laplace_axes(Likelihood(problem), prior, mode)
        self.conditional: Conditional | None = None
        if prior.effects:
            mode, axes, self.conditional = approximate_effects(problem, prior, mode, axes)
            self._owner, scales = effect_places(prior)
            self._sd_places = np.concatenate([prior.places(e.sd) for e in prior.effects])[scales]
        self.origin, self.directions = self.space.locate(mode, axes)
        self.size = self.space.size + (len(self._sd_places) if prior.effects else 0)

    def prior_graph(self, vector: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """Return the coefficients at a vector (size,), and its log prior up to a constant."""
        prior, count = self.prior, self.space.size
        point = data(self.origin, 0) + vector[:count] @ data(DISPERSION * self.directions, 0)
        if prior.is_normal:
            # Standard normal coordinates and a linear map: the same small graph for every model.
            zero, *units = self.space.to_coefs(np.eye(count + 1, count, -1))[0]
            writing = np.subtract(units, zero, out=np.zeros_like(units), where=np.isfinite(zero))
            return data(zero, 0) + point @ data(writing, 0), -(point**2).sum() / 2
        values, density = self.space.graph(pt.specify_shape(point, count))
        coefs = prior.write(values)
        if self.conditional is None:
            return coefs, density
        log_sd, owner = coefs[data(self._sd_places, 0)], self._owner
        shared = Conditional(*(data(array, 0) for array in astuple(self.conditional)))
        z, noise = DISPERSION * vector[:count], DISPERSION * vector[count:]
        effects, variance = shared.effects(z, noise, log_sd, pt)
        density += (pt.log(variance) / 2 - log_sd - (effects * pt.exp(-log_sd)) ** 2 / 2).sum()
        return coefs + effects[data(owner, 0)] * data(1.0 * (owner >= 0), 0), density

    def log_density(self, vector: TensorVariable, whole: bool) -> TensorVariable:
        """Return the log posterior, as one ``whole`` graph or by calling the fit's likelihood."""
        (coefs, density), effects = self.prior_graph(vector), self.prior.effects
        if not whole:
            return density + Loglik(self.problem, effects)(coefs)[0]
        moving = [*(own.block for own in self.prior.blocks), *(e.values for e in effects)]
        parts = {block.name: coefs[effects.layout.spans[block.name]] for block in moving}
        total = density + one_step_terms(self.problem, effects, parts).sum()
        return _with_data_computed(total, vector)

    def to_coefs(self, vectors: np.ndarray) -> np.ndarray:
        """Return the coefficients, with any random effects, for ``vectors`` (n, size)."""
        z, noise = np.split(DISPERSION * vectors, [self.space.size], axis=1)
        coefs = self.space.to_coefs(self.origin + z @ self.directions)[0]
        if self.conditional is None:
            return coefs
        effects = self.conditional.effects(z, noise, coefs[:, self._sd_places])[0]
        return np.where(self._owner >= 0, effects[:, self._owner], coefs)

    def model(self, whole: bool) -> pm.Model:
        """Return the model that the samplers are given."""
        with pm.Model(model=None, check_bounds=False) as model:
            pm.Potential("posterior", self.log_density(pm.Flat(_NAME, shape=self.size), whole))
        return model


def _with_data_computed(total: TensorVariable, vector: TensorVariable) -> TensorVariable:
    """Compute now the arrays that need only the data, such as log(y), rather than at every step."""
    moving, from_data, found = {vector}, set(), {}
    for node in toposort([total], blockers=[vector]):
        if moving.intersection(node.inputs):
            moving.update(node.outputs)
            found |= {v: v for v in node.inputs if v in from_data and _is_array_of_floats(v)}
        elif any(v in from_data or isinstance(v, SharedVariable) for v in node.inputs):
            from_data.update(node.outputs)
    if not found:
        return total
    arrays = numpy_function([], list(found))()
    shared = [
        pytensor.shared(np.array(array, order="C"), shape=like.type.shape)
        for array, like in zip(arrays, found, strict=True)
    ]
    return graph_replace(total, dict(zip(found, shared, strict=True)))


def _is_array_of_floats(variable: TensorVariable) -> bool:
    return getattr(variable, "dtype", None) == "float64" and variable.ndim > 0


def sampler_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return ``pm.sample``'s arguments with our defaults, or refuse those that cannot apply."""
    for name in sorted(_NOT_PASSED.keys() & options.keys()):
        raise ValueError(f"sample() does not take {name}=. {_NOT_PASSED[name]}.")
    is_set = "target_accept" in options or "target_accept" in options.get("nuts", {})
    if not is_set:
        options = options | {"nuts": {"target_accept": TARGET_ACCEPT} | options.get("nuts", {})}
    return DEFAULTS | options


def run_nuts(target: Target, options: dict[str, Any]) -> tuple[np.ndarray, dict[str, xr.Dataset]]:
    """Return the coefficients (chains, draws, size), and the sampler's groups of statistics."""
    levels = sum(len(effect.values.levels) for effect in target.prior.effects)
    is_jax = options.get("nuts_sampler") in ("numpyro", "blackjax")
    whole = is_jax or bool({"backend", "compile_kwargs"} & set(options)) or levels > _MOST_LEVELS
    work = len(target.problem.steps) * target.problem.spec.states
    if not whole and work < _WORK_FOR_CORES:
        options = {"cores": 1} | options
    with announcing_compilation() if whole else nullcontext():
        idata = pm.sample(model=target.model(whole), **options)
    vectors = idata["posterior"][_NAME].to_numpy()
    coefs = target.to_coefs(vectors.reshape(-1, target.size)).reshape(*vectors.shape[:2], -1)
    names = [name for name in idata.children if name.endswith("sample_stats")]
    groups = {name: idata[name].to_dataset() for name in names}
    return coefs, groups | {"posterior": xr.Dataset(attrs=idata["posterior"].attrs)}
