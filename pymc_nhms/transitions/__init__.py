"""How the regime moves."""

from pymc_nhms.transitions.gaussian_kernel import GaussianKernel
from pymc_nhms.transitions.logit import Logit
from pymc_nhms.transitions.probit import Probit
from pymc_nhms.transitions.rates import Rates
from pymc_nhms.transitions.threshold import Threshold
from pymc_nhms.transitions.transition import Transition

__all__ = ["GaussianKernel", "Logit", "Probit", "Rates", "Threshold", "Transition"]
