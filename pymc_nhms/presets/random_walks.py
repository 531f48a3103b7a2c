"""The random walk in a Markov environment of Andreoletti, Loukianova and Matias."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pymc_nhms.families.walk import GridLeftSteps, LeftSteps
from pymc_nhms.limits import check_count
from pymc_nhms.model import Model
from pymc_nhms.presets.walk_theory import checked_support, sites_of
from pymc_nhms.results.fit import Fit
from pymc_nhms.transitions.environment import Environment

DEFAULT_NODES = 41


def random_walk(
    path: ArrayLike,
    support: ArrayLike | None = None,
    environment: str = "markov",
    **options: Any,
) -> Model:
    """Return the model of a walk whose chance of a step to the right depends on a hidden site.

    The model's rows are the sites, from the highest down, and its response is ``left_steps``, the
    number of left steps taken from each.

    Parameters
    ----------
    path : (steps + 1,) whole numbers
        The positions, each next to the one before. The path is cut where it first reaches its
        maximum.
    support
        The probabilities of a step to the right that a site can have, or how many there are, to
        estimate them. For a continuous environment, the number of quadrature nodes (41).
    environment
        "markov": ``fit.params["environment"]`` is the matrix from each site to the next higher.
        "iid": it holds the weights. "continuous": the sites' logits are a Gaussian AR(1), with
        ``logit_mean``, ``logit_sd`` and ``correlation``.
    **options
        ``fixed`` and ``priors``, as for :class:`Model`.
    """
    transition, is_continuous = Environment(environment), environment == "continuous"
    if is_continuous:
        regimes = check_count("support", DEFAULT_NODES if support is None else support, 3)
    elif isinstance(support, Integral):
        regimes = check_count("support", support)
    elif support is None:
        raise ValueError("Give support: its values, such as (0.4, 0.8), or how many to estimate.")
    else:
        values = checked_support(support)
        regimes, options["fixed"] = len(values), {"support": values, **(options.get("fixed") or {})}
    emission = GridLeftSteps() if is_continuous else LeftSteps()
    return Model(
        _left_steps(path), regimes=regimes, emission=emission, transition=transition, **options
    )


def walk_environment(fit: Fit) -> pd.Series:
    """Return each site's expected probability of a step to the right, given the whole path."""
    if not isinstance(fit, Fit):
        raise ValueError("walk_environment takes the result of random_walk(...).fit().")
    smoothed = fit.smoothed()
    return (smoothed @ sites_of(fit.params, smoothed.shape[1]).support).sort_index().rename("right")


def _left_steps(path: ArrayLike) -> pd.DataFrame:
    """Count the left steps from each site, from the walk's maximum down to its start."""
    try:
        positions = np.squeeze(np.asarray(path, float))
    except (TypeError, ValueError):
        raise ValueError("path must be one column of numbers: the walk's positions.") from None
    if positions.ndim != 1 or len(positions) < 2:
        raise ValueError(f"path must be one column of positions, not of shape {np.shape(path)}.")
    if not float(positions[0]).is_integer():
        raise ValueError(f"path must hold whole numbers, but starts at {positions[0]:g}.")
    steps = np.diff(positions)
    if (wrong := np.abs(steps) != 1).any():
        t = wrong.argmax()
        raise ValueError(
            f"path is not a nearest-neighbour walk: it goes from {positions[t]:g} to "
            f"{positions[t + 1]:g} at row {t + 1}. Give the positions, one for every step."
        )
    first, end = int(positions[0]), positions.argmax()
    if not end:
        raise ValueError("path never rises above its start. If it drifts to the left, pass -path.")
    last, origins = int(positions[end]), positions[:end][steps[:end] < 0].astype(np.int64)
    counts = np.bincount(last - origins[origins >= first], minlength=last - first + 1)
    return pd.DataFrame({"left_steps": counts}, pd.RangeIndex(last, first - 1, -1, name="site"))
