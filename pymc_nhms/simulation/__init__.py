"""Draws of regimes and responses, in which each simulated value feeds the steps after it."""

from pymc_nhms.components.numpy_functions import numpy_function, transition_logits
from pymc_nhms.simulation.gap_filter import GapFilter
from pymc_nhms.simulation.generator import Draws, Generator

__all__ = [
    "Draws",
    "GapFilter",
    "Generator",
    "numpy_function",
    "transition_logits",
]
