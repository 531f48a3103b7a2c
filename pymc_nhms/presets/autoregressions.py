"""The two autoregressions of Ailliot and Pene's section 2."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from pymc_nhms.data.formulas import lagged, quote
from pymc_nhms.families import Normal
from pymc_nhms.limits import MAX_TERMS, check_count
from pymc_nhms.model import Model
from pymc_nhms.transitions import Logit, Threshold


def msar(
    data: Any,
    response: str,
    regimes: int = 2,
    order: int = 1,
    switch_lag: int | None = None,
    *,
    shared: str | Sequence[str] = (),
    **options: Any,
) -> Model:
    """Return a Gaussian Markov-switching autoregression, with an intercept in each regime.

    Parameters
    ----------
    data, regimes, **options
        As for :class:`Model`.
    response
        The column to model.
    order
        The number of lags in each regime's mean.
    switch_lag
        The lag of the response that the transition logits are linear in. By default the
        transitions are constant.
    shared
        What is the same in all regimes, such as ``"sigma"``.
    """
    lag = None if switch_lag is None else check_count("switch_lag", switch_lag)
    transition = Logit() if lag is None else Logit(f"~ {lagged(response, lag)}")
    emission = _autoregression(response, order, shared)
    return Model(data, regimes=regimes, emission=emission, transition=transition, **options)


def setar(
    data: Any,
    response: str,
    order: int = 1,
    delay: int | Sequence[int] = 1,
    *,
    at: ArrayLike | None = None,
    regimes: int | None = None,
    share: float | None = None,
    shared: str | Sequence[str] = (),
    **options: Any,
) -> Model:
    """Return a self-exciting threshold autoregression.

    Parameters
    ----------
    data, response, order, shared, **options
        As for :func:`msar`.
    delay
        The lag of the response that sets the regime, or several for the fit to choose from.
    at, share
        As for :class:`Threshold`. By default the thresholds are estimated.
    regimes
        By default two, or one more than there are thresholds in ``at``.
    """
    delays = list(delay) if hasattr(delay, "__iter__") else [delay]
    terms = [lagged(response, check_count("delay", lag)) for lag in delays]
    transition = Threshold(terms[0] if len(terms) == 1 else terms, at, share=share)
    if regimes is None:
        regimes = 2 if transition.at is None else len(transition.at) + 1
    emission = _autoregression(response, order, shared)
    return Model(data, regimes=regimes, emission=emission, transition=transition, **options)


def _autoregression(response: str, order: int, shared: str | Sequence[str]) -> Normal:
    if check_count("order", order, 0) >= MAX_TERMS:
        raise ValueError(f"order must be under {MAX_TERMS:,}, not {order:,}.")
    lags = [lagged(response, lag) for lag in range(1, order + 1)]
    return Normal(f"{quote(response)} ~ {' + '.join(lags) or 1}", shared=shared)
