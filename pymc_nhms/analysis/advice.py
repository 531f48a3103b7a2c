"""What to do about an optimum that is not regular."""

from pymc_nhms.model.specification import Specification
from pymc_nhms.optimise.optimum import COLLAPSED, THRESHOLD_LIMIT


def advice(spec: Specification, status: str, has_priors: bool) -> str:
    """Return the remedies for ``status`` that have not been tried; "" for a regular optimum."""
    priors = "tighten the priors" if has_priors else "fit with priors (method='map')"
    if status == THRESHOLD_LIMIT:
        return (
            "The regime is a threshold of the terms, so the slopes have no estimate or standard "
            f"error. Use Threshold, or {priors}."
        )
    if status != COLLAPSED:
        return ""
    own = filter(None, dict.fromkeys(family.collapse_advice for family in spec.needs.families))
    return " ".join([f"Use fewer regimes, share the scale, or {priors}.", *own])
