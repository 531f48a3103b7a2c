"""Predictive distributions: mixtures over regimes, draws of the parameters and simulated paths."""

from pymc_nhms.prediction.predictive.mixtures import CircularMixture, Mixture, mixture_of
from pymc_nhms.prediction.predictive.outlook import Outlook, Paths, is_known

__all__ = ["CircularMixture", "Mixture", "Outlook", "Paths", "is_known", "mixture_of"]
