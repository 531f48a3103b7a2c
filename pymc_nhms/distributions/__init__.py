"""Markov-switching distributions for any ``pm.Model``, and what goes with them."""

from pymc_nhms.distributions.mle import MaximumLikelihood, find_mle
from pymc_nhms.distributions.regimes import recover_regimes
from pymc_nhms.distributions.switching import HiddenMarkov, MarkovSwitching, SwitchingAR
from pymc_nhms.distributions.transitions import (
    gaussian_kernel_transition,
    logit_transition,
    probit_transition,
)

__all__ = [
    "HiddenMarkov",
    "MarkovSwitching",
    "MaximumLikelihood",
    "SwitchingAR",
    "find_mle",
    "gaussian_kernel_transition",
    "logit_transition",
    "probit_transition",
    "recover_regimes",
]
