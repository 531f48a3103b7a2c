"""The conditions under which the law of the data determines the parameters."""

import numpy as np
import pandas as pd

from pymc_nhms.families import HurdleGamma
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.specification.specification import Specification

# In the blocks' own units: closer than an optimiser can tell apart.
_NO_GAP = 1e-3


def identifiability(spec: Specification, coefs: np.ndarray) -> pd.DataFrame:
    """Return whether each condition ``holds``, and its ``gap``.

    A gap is a root-mean-square difference of predictors: on the link scale, or in standard
    deviations of the response for a location.
    """
    parts, gaps = spec.layout.split(coefs), {}
    own = [b for part in spec.emissions for b in part.blocks if not b.hidden and b.row_dims]
    if spec.regimes > 1 and own:
        apart = np.hstack([_between_regimes(block, parts[block.name]) for block in own])
        gaps["the regimes' emissions differ"] = apart.max(axis=1).min()
    for part in spec.emissions:
        if spec.regimes > 1 and isinstance(part.component, HurdleGamma):
            apart = np.maximum(*(_between_regimes(b, parts[b.name]) for b in part.blocks[:2]))
            condition = "the Gamma laws of any two regimes differ at every station"
            gaps[condition] = min(apart.min(), gaps.get(condition, np.inf))
    logits, *others = spec.transition.blocks
    if any(block.name == "transition_floor" and block.is_free for block in others):
        assert logits.design is not None
        slopes = np.nan_to_num(parts[logits.name], neginf=0.0)
        slopes = slopes - logits.level(logits.typical(slopes))
        spread = np.linalg.norm(slopes @ logits.design.root.T, axis=-1)
        gaps["the floors are estimated, so each regime needs a slope"] = spread.max(axis=1).min()
    elif spec.transition.component.is_hidden and not logits.is_constant:
        gaps["the floors are fixed"] = np.nan
    gap = pd.Series(gaps, dtype=float).rename_axis("condition")
    return pd.DataFrame({"holds": ~(gap < _NO_GAP), "gap": gap})


def _between_regimes(block: Block, coefs: np.ndarray) -> np.ndarray:
    """Return the gaps (pairs of regimes, width)."""
    first, second = (coefs[rows] for rows in np.triu_indices(len(coefs), 1))
    differences = np.subtract(first, second, out=np.zeros_like(first), where=first != second)
    root = np.eye(1) if block.design is None else block.design.root
    return np.linalg.norm(differences @ root.T, axis=-1) / block.unit
