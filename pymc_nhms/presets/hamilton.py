"""The business-cycle model of Hamilton (1989)."""

from typing import Any

from pymc_nhms.data.formulas import quote
from pymc_nhms.families import Family, Normal, SwitchingMean
from pymc_nhms.limits import check_count
from pymc_nhms.model import Model


def hamilton(
    data: Any,
    response: str,
    order: int,
    regimes: int = 2,
    *,
    switching_ar: bool = False,
    switching_variance: bool = False,
    **options: Any,
) -> Model:
    """Return an autoregression of ``y[t] - mu[S[t]]`` on its own lags. See :class:`SwitchingMean`.

    The chain starts ``order`` rows before the first scored one.

    Parameters
    ----------
    data
        A table with one row for each step.
    response
        The column to model.
    order
        The number of lags. With none, the model is a hidden Markov model of normal values.
    regimes
        The number of regimes, each with its own mean.
    switching_ar, switching_variance
        Whether the coefficients of the lags, and the variance, also differ between regimes.
    **options
        As for :class:`Model`. ``transition=Logit("~ lag(z, 1)")`` gives Filardo's (1994) model.
    """
    switches = {"ar": switching_ar, "sigma": switching_variance}
    shared = [name for name, is_switching in switches.items() if not is_switching]
    formula = f"{quote(response)} ~ 1"
    emission: Family
    if check_count("order", order, 0):
        emission = SwitchingMean(formula, order=order, shared=shared)
    else:
        emission = Normal(formula, shared=[name for name in shared if name != "ar"])
    return Model(data, regimes=regimes, emission=emission, **options)
