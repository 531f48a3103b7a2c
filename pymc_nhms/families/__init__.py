"""Emission families: small declarations over PyMC's distributions."""

from pymc_nhms.families.circular import VonMises
from pymc_nhms.families.counts import NegativeBinomial, Poisson, ZeroInflatedPoisson
from pymc_nhms.families.family import Family
from pymc_nhms.families.garch import GARCH
from pymc_nhms.families.hurdle import HurdleGamma, Rainfall
from pymc_nhms.families.multivariate import MvNormal
from pymc_nhms.families.outcomes import Bernoulli, Binomial, Categorical
from pymc_nhms.families.positive import Beta, Gamma, LogNormal, Weibull
from pymc_nhms.families.real import Normal, StudentT
from pymc_nhms.families.recursive import RecursiveFamily
from pymc_nhms.families.switching_mean import SwitchingMean
from pymc_nhms.parameters import links
from pymc_nhms.parameters.parameter import Parameter

__all__ = [
    "GARCH",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Family",
    "Gamma",
    "HurdleGamma",
    "LogNormal",
    "MvNormal",
    "NegativeBinomial",
    "Normal",
    "Parameter",
    "Poisson",
    "Rainfall",
    "RecursiveFamily",
    "StudentT",
    "SwitchingMean",
    "VonMises",
    "Weibull",
    "ZeroInflatedPoisson",
    "links",
]
