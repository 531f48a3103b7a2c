"""The three distributions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorLike, TensorVariable

from pymc_nhms.distributions.arguments import as_data, check_dates, check_same_order
from pymc_nhms.distributions.build import build
from pymc_nhms.distributions.graphs import current_shape
from pymc_nhms.distributions.process import Labels
from pymc_nhms.distributions.transition_matrices import floored_softmax, square_logits
from pymc_nhms.distributions.variable import SwitchingRV


class _Switching(pm.Distribution):
    rv_type = SwitchingRV

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> TensorVariable:
        index, sequence = getattr(observed, "index", None), kwargs.get("sequence")
        is_listed = not isinstance(sequence, Variable) and np.ndim(np.asarray(sequence)) == 1
        labels = Labels(
            index if isinstance(index, pd.Index) and index.nlevels == 1 else None,
            pd.Index(sequence, tupleize_cols=False) if is_listed else None,
            getattr(observed, "columns", None),
        )
        if observed is not None:
            check_dates(observed, sequence)
            for argument in ("covariates", "transition_covariates", "sequence"):
                check_same_order(observed, argument, kwargs.get(argument))
            # As a tensor, its gaps reach the likelihood; as an array, PyMC would impute them.
            observed = as_data(observed, "observed")
        return super().__new__(
            cls,
            name,
            *args,
            observed=observed,
            model_variable=(name, observed),
            labels=labels,
            **kwargs,
        )


class MarkovSwitching(_Switching):
    """A series whose emission and transition are any function of its past and of covariates.

    The hidden regime is summed out. The log-probability has one term for each step,
    log p(y[t] | earlier rows), and draws are recursive: a drawn value feeds later steps.

    Parameters
    ----------
    step : callable
        ``step(past)``, or ``step(past, x)`` with covariates, returns the emission and the
        transition matrix that lead into one step. ``past[0]`` is the previous value, ``past[1]``
        the one before. The emission is a ``.dist()`` of shape (K, ...), one entry for each
        regime. ``transition[i, j]`` is the probability of moving from i to j. The function may
        use any variable of the model.
    presample : (lags, ...) array, optional
        The values before the first row, oldest first. Its length sets the number of lags. With
        ``sequence`` it is (n, lags, ...), one row for each sequence in order of appearance.
    covariates : (T, ...) tensor, or a tuple of them, optional
        ``step`` gets row t of each. They may depend on variables of the model.
    state : tensor, optional
        The first value of a state that is carried through time, such as a GARCH variance. ``step``
        takes the state as its last argument, and returns a third thing: a function from the
        step's value to the next state. Each sequence starts from it, and no data may be missing.
    sequence : (T,) labels, optional
        Separates independent sequences, each in one run of rows.
    initial : str, int, (K,) or (n, K) tensor, or callable, optional
        The law of a chain's first regime: ``"stationary"`` (of the matrix on that row),
        ``"uniform"``, ``"estimated"`` (adds the flat Dirichlet variable ``<name>_initial``),
        probabilities, or a function that takes ``step``'s arguments and returns them. An integer
        is the regime one step earlier. By default it is the stationary law for one or a few long
        chains, and regime 0 for a chain that is not irreducible. Many sequences, or many restarts
        after gaps, get a fitted logit, which adds the variable ``<name>_initial_coef``.
    steps : int, optional
        T, where neither ``observed``, ``dims``, ``shape`` nor a per-step argument gives it.
    dtype : "float64", optional
        Holds counts as floats, so that ``pm.observe`` can bring in missing ones later.
    observed : (T, ...) array, optional
        Missing values (NaN) are summed out. Rows that lack a lag or a covariate are not scored,
        and the chain restarts after a lost lag or input of the transition.

    Examples
    --------
    >>> with pm.Model():  # doctest: +SKIP
    ...     rho = pm.Normal("rho", shape=2)
    ...     leave = pm.Normal("leave", shape=(2, 2))
    ...
    ...     def step(past):
    ...         emission = pm.Normal.dist(rho * past[0], 1.0)
    ...         return emission, nhms.logit_transition(leave[:, 0] + leave[:, 1] * past[0])
    ...
    ...     nhms.MarkovSwitching("y", step, presample=y[:1], observed=y[1:])
    """

    rv_type = SwitchingRV

    @classmethod
    def dist(
        cls, step: Callable, *, presample: Any = None, covariates: Any = None, **kwargs: Any
    ) -> TensorVariable:
        """Return the distribution outside a model."""
        return build(cls.__name__, step, presample=presample, covariates=covariates, **kwargs)


class HiddenMarkov(_Switching):
    """A hidden Markov model: a switching series that does not depend on its own past.

    Parameters
    ----------
    emission : ``.dist()`` of shape (K, ...) or (T, K, ...)
        One entry for each regime, constant or for each step. The shape of an observation is
        read from ``observed``, ``dims`` or ``shape``, and else is the emission's support.
    transition : (K, K) or (T, K, K) tensor
        Probabilities of moving from the row's regime to the column's. Matrix t leads into step t.
    sequence, initial, steps, observed
        As in :class:`MarkovSwitching`.
    """

    @classmethod
    def dist(
        cls, emission: TensorVariable, transition: TensorLike, **kwargs: Any
    ) -> TensorVariable:
        """Return the distribution outside a model."""
        return build(
            cls.__name__, lambda _: (emission, transition), timed=True, presample=None,
            covariates=None, **kwargs,
        )  # fmt: skip


class SwitchingAR(_Switching):
    """A Gaussian switching autoregression with logit transitions in past values and covariates.

    Parameters
    ----------
    coefs : (K, 1 + p + m) tensor
        Each regime's intercept, its coefficients on lags 1 to p, and those on ``covariates``.
    sigma : scalar or (K,) tensor
        Standard deviations of the noise.
    transition_coefs : (K, K - 1, 1 + q + r), (K, K, 1 + q + r) or (2, 1 + q + r) tensor
        The logits against staying, laid out as in :func:`logit_transition`. The last axis holds
        the intercept, the slopes on the q ``transition_lags``, and those on
        ``transition_covariates``.
    transition_lags : sequence of int, optional
        The lags that drive the transitions: by default 1 to q.
    covariates : (T, m) tensor, optional
    transition_covariates : (T, r) tensor, optional
        Row t drives the move into step t.
    floor : scalar or (K, K) tensor, optional
        Least transition probabilities, as in :func:`logit_transition`.
    presample, sequence, initial, steps, observed
        As in :class:`MarkovSwitching`. The presample is as long as the largest lag.
    """

    @classmethod
    def dist(
        cls,
        coefs: TensorLike,
        sigma: TensorLike,
        transition_coefs: TensorLike,
        *,
        transition_lags: Sequence[int] | None = None,
        covariates: Any = None,
        transition_covariates: Any = None,
        floor: TensorLike | None = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """Return the distribution outside a model."""
        mean = _Regression("coefs", coefs, (2,), None, covariates, "covariates")
        moves = _Regression(
            "transition_coefs", transition_coefs, (2, 3), transition_lags,
            transition_covariates, "transition_covariates",
        )  # fmt: skip
        # Squaring the coefficients, rather than each step's logits, spares passes over the series.
        by_term = pt.moveaxis(moves.coefs if moves.coefs.ndim == 3 else moves.coefs[:, None], -1, 0)
        moves.coefs = pt.moveaxis(square_logits(by_term), 0, -1)
        largest = max([0, *mean.lags, *moves.lags])

        def step(past: TensorVariable, *rows: TensorVariable) -> tuple[TensorVariable, ...]:
            if past.type.shape != (largest,):
                raise ValueError(
                    f"the coefficients reach back {largest} steps, so presample must hold "
                    f"{largest} values for each sequence; got shape {past.type.shape}"
                )
            n_mean = len(mean.covariates)
            emission = pm.Normal.dist(mean(past, rows[:n_mean]), sigma)
            return emission, floored_softmax(moves(past, rows[n_mean:]), floor)

        return build(cls.__name__, step, covariates=mean.covariates + moves.covariates, **kwargs)


class _Regression:
    """Coefficients whose last axis holds an intercept, slopes on lags and slopes on covariates."""

    def __init__(
        self,
        argument: str,
        coefs: TensorLike,
        ndims: tuple[int, ...],
        lags: Sequence[int] | None,
        covariates: Any,
        covariates_argument: str,
    ) -> None:
        self.coefs = pt.as_tensor(coefs).astype("float64")
        self.covariates: tuple[TensorVariable, ...] = ()
        width = 0
        if covariates is not None:
            columns = as_data(covariates, covariates_argument)
            self.covariates = (columns[:, None] if columns.ndim == 1 else columns,)
            width = current_shape(self.covariates[0])[1]
        shape = current_shape(self.coefs)
        if len(shape) not in ndims or shape[-1] is None or width is None:
            raise ValueError(f"{argument} must have shape (regimes, ..., terms); got {shape}")
        n_lags = shape[-1] - 1 - width
        self.lags = list(range(1, n_lags + 1) if lags is None else np.atleast_1d(lags))
        if len(self.lags) != n_lags:
            raise ValueError(
                f"the last axis of {argument} must hold an intercept, {len(self.lags)} lags and "
                f"{width} {covariates_argument}; got shape {shape}"
            )
        if not all(isinstance(lag, int | np.integer) and lag > 0 for lag in self.lags):
            raise ValueError(f"transition_lags must be whole numbers from 1; got {lags}")

    def __call__(self, past: TensorVariable, rows: Sequence[TensorVariable]) -> TensorVariable:
        terms = pt.concatenate([np.ones(1), *(past[lag - 1 : lag] for lag in self.lags), *rows])
        return self.coefs @ terms
