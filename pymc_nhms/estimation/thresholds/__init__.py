"""Estimating models whose regimes are intervals of a term."""

from pymc_nhms.estimation.thresholds.threshold_search import search_thresholds

__all__ = ["search_thresholds"]
