"""Running one of PyMC's NUTS samplers on a :class:`Target`."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nhms.components.compilation import announcing_compilation
from pymc_nhms.sampling.target import Target
from pymc_nhms.threads import one_blas_thread
from pymc_nhms.to_pymc.callbacks import Differentiable

DEFAULTS = {"chains": 4, "compute_convergence_checks": False}
TARGET_ACCEPT = 0.9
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
    with pm.Model(model=None, check_bounds=False) as model:
        vector = pm.Flat(_NAME, shape=target.size)
        pm.Potential(
            "posterior", target.graph(vector) if whole else Differentiable(target)(vector)[0]
        )
    if not whole:
        with announcing_compilation():
            target.prepare()
    # PyMC limits BLAS as well, but calls on two threads would leave it limited.
    with one_blas_thread(), announcing_compilation() if whole else nullcontext():
        idata = pm.sample(model=model, **options)
    vectors = idata["posterior"][_NAME].to_numpy()
    coefs = target.to_coefs(vectors.reshape(-1, target.size)).reshape(*vectors.shape[:2], -1)
    names = [name for name in idata.children if name.endswith("sample_stats")]
    groups = {name: idata[name].to_dataset() for name in names}
    return coefs, groups | {"posterior": xr.Dataset(attrs=idata["posterior"].attrs)}
