"""Emission families: small declarations over PyMC's distributions."""

from pymc_nhms.model import links
from pymc_nhms.model.families import supports
from pymc_nhms.model.families.base import Family
from pymc_nhms.model.families.counts import NegativeBinomial, Poisson, ZeroInflatedPoisson
from pymc_nhms.model.families.hurdle import HurdleGamma, Rainfall
from pymc_nhms.model.families.parameter import Parameter
from pymc_nhms.model.families.positive import Beta, Gamma, LogNormal, Weibull
from pymc_nhms.model.families.real import Normal, StudentT

__all__ = [
    "Beta",
    "Family",
    "Gamma",
    "HurdleGamma",
    "LogNormal",
    "NegativeBinomial",
    "Normal",
    "Parameter",
    "Poisson",
    "Rainfall",
    "StudentT",
    "Weibull",
    "ZeroInflatedPoisson",
    "links",
    "supports",
]
