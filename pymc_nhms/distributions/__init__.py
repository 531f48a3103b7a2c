"""Markov-switching distributions for any ``pm.Model``, and what goes with them."""

from pymc_nhms.distributions.recovery import recover_regimes
from pymc_nhms.distributions.switching import HiddenMarkov, MarkovSwitching, SwitchingAR
from pymc_nhms.distributions.transition_matrices import (
    gaussian_kernel_transition,
    logit_transition,
    probit_transition,
    rate_transition,
)

__all__ = [
    "HiddenMarkov",
    "MarkovSwitching",
    "SwitchingAR",
    "gaussian_kernel_transition",
    "logit_transition",
    "probit_transition",
    "rate_transition",
    "recover_regimes",
]
