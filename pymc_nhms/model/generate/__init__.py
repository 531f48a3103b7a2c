"""Draws of regimes and responses, in which each simulated value feeds the steps after it."""

from pymc_nhms.model.generate.functions import numpy_function, transition_logits
from pymc_nhms.model.generate.gaps import GapFilter
from pymc_nhms.model.generate.generator import Draws, Generator, drawn_responses

__all__ = [
    "Draws",
    "GapFilter",
    "Generator",
    "drawn_responses",
    "numpy_function",
    "transition_logits",
]
