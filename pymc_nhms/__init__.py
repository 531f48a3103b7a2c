"""Non-homogeneous Markov-switching models for PyMC."""

# ruff: noqa: F401

from pymc_nhms import datasets, plots, presets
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
from pymc_nhms.front.bootstrap import Bootstrap
from pymc_nhms.front.comparison import compare, compare_estimates
from pymc_nhms.front.fit import Fit, FitWarning
from pymc_nhms.front.model import Model
from pymc_nhms.front.selection import select
from pymc_nhms.front.storage import load
from pymc_nhms.model.families import *  # noqa: F403
from pymc_nhms.model.transitions import *  # noqa: F403
from pymc_nhms.ops import forward_loglik
