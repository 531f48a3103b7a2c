"""Pictures of fits and posteriors. Each function takes ``ax=`` and returns the axes it drew on."""

from pymc_nhms.plots.checks import residuals, validation
from pymc_nhms.plots.fan import forecast
from pymc_nhms.plots.parameters import estimates, rainfall
from pymc_nhms.plots.prevalence_plot import prevalence
from pymc_nhms.plots.regimes import lag_plot, probabilities, series
from pymc_nhms.plots.transitions_plot import transitions

__all__ = [
    "estimates",
    "forecast",
    "lag_plot",
    "prevalence",
    "probabilities",
    "rainfall",
    "residuals",
    "series",
    "transitions",
    "validation",
]
