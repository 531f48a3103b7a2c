"""Pictures of fits and posteriors. Each function takes ``ax=`` and returns the axes it drew on."""

from pymc_nhms.plots.regimes import lag_plot, probabilities, series

__all__ = ["lag_plot", "probabilities", "series"]
