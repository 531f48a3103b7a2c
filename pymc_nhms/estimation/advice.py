"""What to do about an optimum that is not regular."""

from pymc_nhms.search.optimum import COLLAPSED, EQUAL, ODD_VALUES, THRESHOLD_LIMIT, Optimum
from pymc_nhms.specification.specification import Specification


def advice(spec: Specification, optimum: Optimum, has_priors: bool) -> str:
    """Return the remedies for what is wrong with ``optimum`` that have not been tried."""
    priors = "tighten the priors" if has_priors else "fit with priors (method='map')"
    if optimum.status == THRESHOLD_LIMIT:
        return (
            "The regime is a threshold of the terms, so the slopes have no estimate or standard "
            f"error. Use Threshold, or {priors}."
        )
    if optimum.status != COLLAPSED:
        return "Try fewer regimes, or other starts." * optimum.problem.endswith(EQUAL)
    own = filter(None, dict.fromkeys(family.collapse_advice for family in spec.needs.families))
    usual = f"Use fewer regimes, share the scale, or {priors}."
    return " ".join([ODD_VALUES if optimum.is_in_data else usual, *own])
