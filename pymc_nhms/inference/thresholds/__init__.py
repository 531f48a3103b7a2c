"""Estimating models whose regimes are intervals of a term."""

from pymc_nhms.inference.thresholds.search import search_thresholds

__all__ = ["search_thresholds"]
