"""Daily rain at many stations."""

from collections.abc import Sequence
from typing import Any

from pymc_nhms.data.formulas import lagged, quote
from pymc_nhms.families import Rainfall
from pymc_nhms.model import Model
from pymc_nhms.transitions import GaussianKernel, Logit


def rainfall(
    data: Any,
    stations: str | Sequence[str],
    covariates: str | Sequence[str],
    regimes: int,
    *,
    wet: float | None = None,
    initial: Any = "estimated",
    **options: Any,
) -> Model:
    """Return the rainfall model of Ailliot and Pene, their equations (17) and (18).

    Given the weather regime, each station is wet with probability ``pi``, and its amount is then
    Gamma with shape ``alpha`` and rate ``beta``. Yesterday's covariates drive the regime.

    Parameters
    ----------
    data
        A table with one row for each day.
    stations
        The columns of amounts. Missing values are left out, station by station.
    covariates
        The columns that drive the regime. With none, its transition matrix is constant.
    regimes
        The number of weather regimes.
    wet
        Amounts under this count as dry, and none is simulated.
    initial, **options
        As for :class:`Model`. Name the column of seasons as ``sequence=``.
    """
    stations, covariates = ([x] if isinstance(x, str) else list(x) for x in (stations, covariates))
    if not stations:
        raise ValueError("stations must name at least one column of amounts.")
    emission = Rainfall(" + ".join(map(quote, stations)) + " ~ 1", wet=wet)
    yesterday = " + ".join(lagged(name, 1) for name in covariates)
    transition = GaussianKernel(f"~ {yesterday}") if covariates else Logit()
    return Model(
        data, regimes=regimes, emission=emission, transition=transition, initial=initial, **options
    )
