"""The models of the papers, each a short function that returns a :class:`Model`."""

from pymc_nhms.presets.autoregressions import msar, setar
from pymc_nhms.presets.hamilton import hamilton
from pymc_nhms.presets.rainfall import rainfall
from pymc_nhms.presets.random_walks import random_walk, walk_environment
from pymc_nhms.presets.walk_theory import simulate_walk, walk_speed

__all__ = [
    "hamilton",
    "msar",
    "rainfall",
    "random_walk",
    "setar",
    "simulate_walk",
    "walk_environment",
    "walk_speed",
]
