"""Non-homogeneous Markov-switching models for PyMC."""

from pymc_nhms import datasets, plots, presets, supports
from pymc_nhms.analysis.streaming import Stream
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
from pymc_nhms.front.fit import Fit
from pymc_nhms.front.lrtest import LRTest, lr_test
from pymc_nhms.front.model import Model
from pymc_nhms.front.posterior import Posterior
from pymc_nhms.front.selection import select
from pymc_nhms.front.storage import load
from pymc_nhms.front.study import simulation_study
from pymc_nhms.inference.bayes.alignment import align_regimes
from pymc_nhms.inference.workers import InterruptedWarning
from pymc_nhms.model.families import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Family,
    Gamma,
    HurdleGamma,
    LogNormal,
    MvNormal,
    NegativeBinomial,
    Normal,
    Parameter,
    Poisson,
    Rainfall,
    StudentT,
    SwitchingMean,
    VonMises,
    Weibull,
    ZeroInflatedPoisson,
    links,
)
from pymc_nhms.model.transitions import GaussianKernel, Logit, Probit, Threshold
from pymc_nhms.ops import forward_loglik
from pymc_nhms.optimise.optimum import FitWarning

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Bootstrap",
    "Categorical",
    "Family",
    "Fit",
    "FitWarning",
    "Gamma",
    "GaussianKernel",
    "HiddenMarkov",
    "HurdleGamma",
    "InterruptedWarning",
    "LRTest",
    "LogNormal",
    "Logit",
    "MarkovSwitching",
    "Model",
    "MvNormal",
    "NegativeBinomial",
    "Normal",
    "Parameter",
    "Poisson",
    "Posterior",
    "Probit",
    "Rainfall",
    "Stream",
    "StudentT",
    "SwitchingAR",
    "SwitchingMean",
    "Threshold",
    "VonMises",
    "Weibull",
    "ZeroInflatedPoisson",
    "align_regimes",
    "compare",
    "compare_estimates",
    "datasets",
    "find_mle",
    "forward_loglik",
    "gaussian_kernel_transition",
    "links",
    "load",
    "logit_transition",
    "lr_test",
    "plots",
    "presets",
    "probit_transition",
    "recover_regimes",
    "select",
    "simulation_study",
    "supports",
]
