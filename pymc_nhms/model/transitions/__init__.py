"""How the regime moves."""

from pymc_nhms.model.transitions.base import Transition
from pymc_nhms.model.transitions.kernel import GaussianKernel
from pymc_nhms.model.transitions.logit import Logit
from pymc_nhms.model.transitions.probit import Probit
from pymc_nhms.model.transitions.threshold import Threshold

__all__ = ["GaussianKernel", "Logit", "Probit", "Threshold", "Transition"]
