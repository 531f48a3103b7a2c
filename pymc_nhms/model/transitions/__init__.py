"""How the regime moves."""

from pymc_nhms.model.transitions.base import Transition
from pymc_nhms.model.transitions.logit import Logit

__all__ = ["Logit", "Transition"]
