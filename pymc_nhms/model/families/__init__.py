"""Emission families: small declarations over PyMC's distributions."""

from pymc_nhms.model import links
from pymc_nhms.model.families.base import Family
from pymc_nhms.model.families.circular import VonMises
from pymc_nhms.model.families.counts import NegativeBinomial, Poisson, ZeroInflatedPoisson
from pymc_nhms.model.families.hurdle import HurdleGamma, Rainfall
from pymc_nhms.model.families.multivariate import MvNormal
from pymc_nhms.model.families.outcomes import Bernoulli, Binomial, Categorical
from pymc_nhms.model.families.parameter import Parameter
from pymc_nhms.model.families.positive import Beta, Gamma, LogNormal, Weibull
from pymc_nhms.model.families.real import Normal, StudentT
from pymc_nhms.model.families.switching_mean import SwitchingMean

__all__ = [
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
    "StudentT",
    "SwitchingMean",
    "VonMises",
    "Weibull",
    "ZeroInflatedPoisson",
    "links",
]
