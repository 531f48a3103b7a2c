"""From a model's modes to the finished draws of its posterior, with a verdict on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_nhms.estimation.advice import advice
from pymc_nhms.priors import Prior
from pymc_nhms.sampling import posterior_summary, variational
from pymc_nhms.sampling.diagnosis import (
    NOTABLE,
    heavy_collapse,
    idle_mass,
    idle_share,
    verdict_on,
    weigh_modes,
)
from pymc_nhms.sampling.inference_data import to_idata
from pymc_nhms.sampling.labels import aligned
from pymc_nhms.sampling.nuts import run_nuts
from pymc_nhms.sampling.target import Target
from pymc_nhms.search.optimum import COLLAPSED, Optimum
from pymc_nhms.specification.problem import Problem

NUTS, VARIATIONAL = "nuts", "variational"


def by_nuts(
    problem: Problem,
    prior: Prior,
    optima: Sequence[Optimum],
    renumber: bool,
    options: dict[str, Any],
) -> xr.DataTree:
    """Sample around the first of ``optima``. The verdict is the posterior group's ``message``."""
    mode, effects = optima[0].coefs, prior.effects
    draws, groups = run_nuts(Target(problem, prior, mode), options)
    flat = aligned(problem, prior, draws.reshape(-1, draws.shape[2]), mode, renumber)
    draws = flat.reshape(draws.shape)

    table = posterior_summary.summarise(effects, draws, 0.95, is_chain=True)
    messages = [
        posterior_summary.chain_message(table, groups["sample_stats"]["diverging"].to_numpy())
    ]
    is_doubtful = table["r_hat"].max() > posterior_summary.MOST_R_HAT
    modes = weigh_modes(problem, prior, optima, draws, is_doubtful, renumber)
    messages.append(messages[0] and _idle(problem, prior, optima, flat, "Try fewer regimes."))
    messages.append(posterior_summary.modes_message(effects, modes, table))
    messages.append(_collapse(problem, prior, optima, flat))
    groups["posterior"].attrs |= {"method": NUTS, "message": " ".join(filter(None, messages))}
    return to_idata(problem, effects, draws, groups)


def by_variational_em(
    problem: Problem,
    prior: Prior,
    optima: Sequence[Optimum],
    draws: int,
    is_local: bool,
    **options: Any,
) -> xr.DataTree:
    """Approximate the posterior around its best modes. ``bound`` is the heaviest one's course.

    If it ``is_local``, the user has asked for one mode, and the mass elsewhere is no fault.
    """
    mode = optima[0]
    coefs, components = variational.approximate(problem, prior, optima, draws, **options)
    if len(components) > 1:
        coefs = aligned(problem, prior, coefs, mode.coefs, renumber=True)
    converged = all(component.converged for component in components)
    remedy = "The approximation leaves that part out: use sample(), or fewer regimes."
    fault = _collapse(problem, prior, optima, coefs)
    fault = fault or ("" if is_local else _idle(problem, prior, optima, coefs, remedy))
    stalled = "" if converged else "The evidence bound was still rising: raise max_iter."
    attrs = {"method": VARIATIONAL, "message": " ".join(filter(None, [stalled, fault]))}
    bound = xr.Dataset({"bound": ("iteration", components[0].bound)})
    groups = {"posterior": xr.Dataset(attrs=attrs), "bound": bound}
    return to_idata(problem, prior.effects, coefs[None], groups)


def _idle(
    problem: Problem, prior: Prior, optima: Sequence[Optimum], draws: np.ndarray, remedy: str
) -> str:
    effects = prior.effects
    mass = idle_share(effects.conditional_problem(problem), effects.conditional_coefs(draws))
    # With random effects at zero, a spare regime has a use that it loses beside them.
    mass = mass if effects else np.fmax(mass, idle_mass(problem, prior, optima))
    if not mass >= NOTABLE:
        return ""
    return f"In about {mass:.0%} of the posterior, one of the regimes is never entered. {remedy}"


def _collapse(problem: Problem, prior: Prior, optima: Sequence[Optimum], draws: np.ndarray) -> str:
    """Say how a regime has collapsed: at the best mode, in ``draws`` (n, size) or beyond them."""
    effects = prior.effects
    verdicts = {
        "At the best mode": optima[0],
        "In the draws": verdict_on(
            effects.conditional_problem(problem), effects.conditional_coefs(draws)
        ),
        "The draws leave out most of the posterior, in which": heavy_collapse(
            problem, prior, optima
        ),
    }
    for place, found in verdicts.items():
        if found is not None and found.status == COLLAPSED:
            return f"{place} {found.problem}. {advice(problem.spec, found, has_priors=True)}"
    return ""
