"""Non-homogeneous Markov-switching models for PyMC."""

from pymc_nhms import datasets
from pymc_nhms.distributions import (
    HiddenMarkov,
    MarkovSwitching,
    SwitchingAR,
    find_mle,
    gaussian_kernel_transition,
    logit_transition,
    probit_transition,
    recover_regimes,
)
from pymc_nhms.front.fit import Fit, FitWarning
from pymc_nhms.front.model import Model
from pymc_nhms.model.families import *  # noqa: F403
from pymc_nhms.model.transitions import *  # noqa: F403
from pymc_nhms.ops import forward_loglik

__all__ = [
    "Fit",
    "FitWarning",
    "HiddenMarkov",
    "MarkovSwitching",
    "Model",
    "SwitchingAR",
    "datasets",
    "find_mle",
    "forward_loglik",
    "gaussian_kernel_transition",
    "logit_transition",
    "probit_transition",
    "recover_regimes",
]
