"""Draws of regimes and responses, in which each simulated value feeds the steps after it."""

from pymc_nhms.simulation.gap_filter import GapFilter
from pymc_nhms.simulation.generator import Draws, Generator, drawn_responses
from pymc_nhms.simulation.numpy_functions import numpy_function, transition_logits

__all__ = [
    "Draws",
    "GapFilter",
    "Generator",
    "drawn_responses",
    "numpy_function",
    "transition_logits",
]
