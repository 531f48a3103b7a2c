"""The models of the papers, each a short function that returns a :class:`Model`."""

from pymc_nhms.presets.autoregressions import msar, setar
from pymc_nhms.presets.hamilton import hamilton
from pymc_nhms.presets.rainfall import rainfall

__all__ = ["hamilton", "msar", "rainfall", "setar"]
