"""Non-homogeneous Markov-switching models for PyMC."""

from pymc_nhms import datasets, plots, presets, supports
from pymc_nhms.comparison.lrtest import LRTest, lr_test
from pymc_nhms.comparison.regression_table import regression_table
from pymc_nhms.comparison.selection import select
from pymc_nhms.comparison.side_by_side import compare, compare_estimates
from pymc_nhms.comparison.study import simulation_study
from pymc_nhms.distributions import (
    HiddenMarkov,
    MarkovSwitching,
    SwitchingAR,
    gaussian_kernel_transition,
    logit_transition,
    probit_transition,
    rate_transition,
    recover_regimes,
)
from pymc_nhms.families import (
    GARCH,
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
    RecursiveFamily,
    StudentT,
    SwitchingMean,
    VonMises,
    Weibull,
    ZeroInflatedPoisson,
    links,
)
from pymc_nhms.loading import load
from pymc_nhms.mle import MaximumLikelihood, find_mle
from pymc_nhms.model import Model
from pymc_nhms.ops import forward_loglik
from pymc_nhms.prediction.streaming import Stream
from pymc_nhms.pymc_models.sampled_model import PyMCPosterior, from_pymc
from pymc_nhms.results.bootstrap_result import Bootstrap
from pymc_nhms.results.fit import Fit
from pymc_nhms.results.posterior import Posterior
from pymc_nhms.sampling.alignment import align_regimes
from pymc_nhms.search.optimum import FitWarning
from pymc_nhms.transitions import GaussianKernel, Logit, Probit, Rates, Threshold, Transition
from pymc_nhms.workers import InterruptedWarning

__all__ = [
    "GARCH",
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
    "MaximumLikelihood",
    "Model",
    "MvNormal",
    "NegativeBinomial",
    "Normal",
    "Parameter",
    "Poisson",
    "Posterior",
    "Probit",
    "PyMCPosterior",
    "Rainfall",
    "Rates",
    "RecursiveFamily",
    "Stream",
    "StudentT",
    "SwitchingAR",
    "SwitchingMean",
    "Threshold",
    "Transition",
    "VonMises",
    "Weibull",
    "ZeroInflatedPoisson",
    "align_regimes",
    "compare",
    "compare_estimates",
    "datasets",
    "find_mle",
    "forward_loglik",
    "from_pymc",
    "gaussian_kernel_transition",
    "links",
    "load",
    "logit_transition",
    "lr_test",
    "plots",
    "presets",
    "probit_transition",
    "rate_transition",
    "recover_regimes",
    "regression_table",
    "select",
    "simulation_study",
    "supports",
]
