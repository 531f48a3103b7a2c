"""Priors: defaults scaled to the data, and the PyMC distributions that replace them."""

from pymc_nhms.priors.laws import Law
from pymc_nhms.priors.prior import Prior

__all__ = ["Law", "Prior"]
