"""Priors: defaults scaled to the data, and the PyMC distributions that replace them."""

from pymc_nhms.model.priors.laws import Law
from pymc_nhms.model.priors.prior import Prior

__all__ = ["Law", "Prior"]
