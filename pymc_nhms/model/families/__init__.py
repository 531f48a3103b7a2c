"""Emission families: small declarations over PyMC's distributions."""

from pymc_nhms.model.families.base import Family, Parameter
from pymc_nhms.model.families.real import Normal

__all__ = ["Family", "Normal", "Parameter"]
