"""Predictive distributions: mixtures over regimes, draws of the parameters and simulated paths."""

from pymc_nhms.prediction.predictive.mixtures import CircularMixture, Mixture, mixture_of
from pymc_nhms.prediction.predictive.predictions import Predictions, is_exact

__all__ = ["CircularMixture", "Mixture", "Predictions", "is_exact", "mixture_of"]
