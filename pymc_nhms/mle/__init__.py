"""Maximum likelihood for any ``pm.Model``, by the search that the formula interface uses."""

from pymc_nhms.mle.estimates import MaximumLikelihood
from pymc_nhms.mle.find import find_mle

__all__ = ["MaximumLikelihood", "find_mle"]
