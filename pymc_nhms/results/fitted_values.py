"""Each response's mean and standard deviation on the steps of the data."""

from typing import Literal

import numpy as np
import pandas as pd

from pymc_nhms.chain.state_space import StateSpace, from_states
from pymc_nhms.prediction.predictive.mixtures import CircularMixture, mixture_of
from pymc_nhms.prediction.responses import family_of, kind_of, measured
from pymc_nhms.prediction.source import Source

type Kind = Literal["predicted", "filtered", "smoothed"]

_KINDS = "predicted", "filtered", "smoothed"
_MOST_DRAWS = 500


def fitted_values(source: Source, kind: Kind, of_volatility: bool = False) -> pd.DataFrame:
    """Return the means, or the standard deviations, under the regimes' probabilities of a kind."""
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {list(_KINDS)}, not {kind!r}.")
    every = -(-source.n_draws // _MOST_DRAWS)
    draws, names = source.emissions(every, is_marginal=True), measured(source)
    if not names:
        raise ValueError("The responses are labels, which have no mean. Use the regimes instead.")
    means, variances = [], []
    for chain, predictors in draws:
        source.check_possible(chain)
        shares = getattr(chain, kind)()
        for name in names:
            family = family_of(source, name)
            own = family.combine(predictors[list(source.families).index(family)])
            rows = StateSpace.of_moves(chain.log_transition).rows(family.regimes_read)
            mixture = mixture_of(
                family, [p.transpose(2, 1, 0)[..., None] for p in own],
                family.responses.index(name), from_states(shares, rows).T[..., None],
            )  # fmt: skip
            is_angle = isinstance(mixture, CircularMixture)
            means.append(mixture.resultant if is_angle else mixture.mean())  # type: ignore[attr-defined]
            if of_volatility:
                try:
                    variances.append(mixture.variance())
                except NotImplementedError:
                    raise ValueError(
                        f"The family of {name!r} defines no variance. GARCH, Normal, MvNormal and "
                        "StudentT do."
                    ) from None
    by_draw = np.reshape(means, (-1, len(names), len(source.step_rows)))
    if of_volatility:
        values = np.sqrt(np.reshape(variances, by_draw.shape).mean(axis=0) + by_draw.var(axis=0))
    else:
        values = np.array([_mean(source, name, by_draw[:, n]) for n, name in enumerate(names)])
    for own, name in zip(values, names, strict=True):
        own[~source.has_inputs(family_of(source, name))] = np.nan
    return pd.DataFrame(source.shown(values).T, source.index, names)


def _mean(source: Source, name: str, by_draw: np.ndarray) -> np.ndarray:
    if kind_of(source, name) != "angles":
        return by_draw.mean(axis=0).real
    directions = np.angle(by_draw.mean(axis=0))
    return np.asarray(family_of(source, name).as_column(directions, source.table.columns[name]))
