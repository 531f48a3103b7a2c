"""The order in which fitted regimes are numbered."""

import numpy as np

from pymc_nhms.estimation.inspection import relative_spreads
from pymc_nhms.parameters.layout import generating_orders
from pymc_nhms.priors import Prior
from pymc_nhms.search.regime_order import order_by_level
from pymc_nhms.specification.named_parameters import by_regime
from pymc_nhms.specification.problem import Problem

_MOST_NAMES = 12


def regime_order(problem: Problem, coefs: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
    """Return the regimes by rising level, and by rising scale among levels that are alike.

    The level is the first response's mean under the probabilities ``smoothed`` (S, T). A model's
    ``order_by`` takes its place. Regimes keep their numbers where known regimes or constraints
    give those a meaning.
    """
    spec, unchanged = problem.spec, np.arange(problem.spec.regimes)
    if problem.evidence is not None or spec.initial.rule >= 0:
        return unchanged
    first = spec.emissions[0]
    if spec.order_by is not None:
        order = np.argsort(by_regime(spec, coefs)[spec.order_by], kind="stable")
    elif getattr(first.component, "numbered_by_main", False):
        order = np.argsort(spec.layout.split(coefs)[first.blocks[0].name][:, 0, 0])
    else:
        order = _by_level(problem, coefs, smoothed)
    is_new = len(order) == spec.regimes and (order != unchanged).any()
    return order if is_new and spec.layout.is_symmetric(order) else unchanged


def check_order_by(problem: Problem, prior: Prior) -> None:
    """Refuse an ``order_by`` that names no parameter, or that the model leaves no room for."""
    spec, layout = problem.spec, problem.spec.layout
    if spec.order_by is None:
        return
    values = by_regime(spec, layout.generic)
    switching = [name for name, own in values.items() if len(set(own)) == spec.regimes]
    if not isinstance(spec.order_by, str) or spec.order_by not in switching:
        raise ValueError(
            f"order_by must name a parameter that differs between the regimes, one of "
            f"{switching[:_MOST_NAMES]}, not {spec.order_by!r}."
        )
    is_tied = problem.evidence is not None or spec.initial.rule >= 0 or not prior.is_exchangeable
    if is_tied or not all(map(layout.is_symmetric, generating_orders(spec.regimes))):
        raise ValueError(
            "order_by cannot renumber regimes that have a meaning already, from thresholds, known "
            "regimes, fixed values, forbidden moves, initial= or priors. Leave it out."
        )


def _by_level(problem: Problem, coefs: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
    spec = problem.spec
    y, observed = (array[0, 0] for array in problem.responses[0])
    first, spreads = spec.emissions[0], relative_spreads(spec, coefs)
    own = spreads[:, 0] if spreads.size else np.zeros(spec.regimes)
    has_terms = spreads.size and not first.blocks[0].is_constant
    noise = own * y[observed].std() if has_terms else np.inf
    return order_by_level(first.component.level(y), spec.by_regime(smoothed) * observed, own, noise)
