"""The width of a distribution that declares none, from its own draws."""

from collections.abc import Mapping

import numpy as np

from pymc_nhms.components.numpy_functions import numpy_function
from pymc_nhms.distributions.support import wrapped
from pymc_nhms.families.density import Density, drawn_responses
from pymc_nhms.supports import ANGLES, UNIT_INTERVAL

_PAIRS = 256


@np.errstate(all="ignore")
def distance_between_draws(family: Density, values: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """Return the median distance (K, responses) of two draws, for parameters (K, width).

    Amounts are compared as ratios and proportions as odds, so that small does not pass for narrow.
    Returns None if the distribution cannot be drawn from.
    """
    linked = (p.link.forward(values[p.name]) for p in family.parameters)
    predictors = [np.nan_to_num(p, posinf=100, neginf=-100) for p in linked]
    rows = max(map(len, predictors))
    predictors = [np.resize(p, (rows, p.shape[1])).T.repeat(2 * _PAIRS, axis=1) for p in predictors]
    try:
        # The same random numbers each time, so that one optimum has one verdict.
        draw = numpy_function(family, drawn_responses, predictors, np.random.default_rng(0))
        drawn = draw(*predictors).reshape(-1, rows, 2, _PAIRS)
    except NotImplementedError:
        return None
    except (ValueError, RuntimeError):
        # A sampler can fail far out, as a truncated one does, and that must not end a fit.
        return np.ones((rows, len(predictors[0])))
    if not family.lowest:
        drawn = np.log(drawn / (1 - drawn) if family.support is UNIT_INTERVAL else drawn)
    gaps = drawn[:, :, 0] - drawn[:, :, 1]
    gaps = np.abs(wrapped(gaps) if family.support is ANGLES else gaps)
    # Zeros, as on dry days, have no ratio. With nothing else, no width is seen to shrink.
    return np.ma.median(np.ma.masked_invalid(gaps), axis=2).filled(1.0).T
