"""The entry point: from a model to its estimates."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from pymc_nhms.limits import check_count
from pymc_nhms.mle.axes import find_coordinates
from pymc_nhms.mle.coordinates import Coordinates
from pymc_nhms.mle.entries import Entries
from pymc_nhms.mle.estimates import MaximumLikelihood, report
from pymc_nhms.mle.known_regimes import CompleteData
from pymc_nhms.mle.model_attempts import ModelAttempts
from pymc_nhms.mle.model_likelihood import Target
from pymc_nhms.search.multistart import best_of, most_starts
from pymc_nhms.search.optimum import FitWarning


def find_mle(
    model: pm.Model | None = None,
    *,
    start: Mapping[Any, Any] | None = None,
    starts: int | None = None,
    max_iter: int = 1000,
    seed: Any = 0,
    order_by: str | None = None,
) -> MaximumLikelihood:
    """Maximise the likelihood of a PyMC model: its observed variables and its potentials.

    Priors give only the parameters' supports, a starting point and the order of the regimes. A
    switching likelihood has many local maxima and is often unbounded. The result is the best one at
    which no regime has collapsed onto a few rows; if there is none, a warning names the regime.

    Parameters
    ----------
    model : pm.Model, optional
        By default the model in context.
    start : mapping, optional
        Starting values by variable name, on the natural scale, in place of the model's own.
        The ``params`` of an earlier result will do.
    starts : int, optional
        The number of starts. By default it is 1 with ``start``, and else the search goes on while
        new maxima keep turning up.
    max_iter : int
        The most iterations from each start.
    seed : int or numpy.random.Generator
        Seeds the random starting points. The default gives the same answer on every run.
    order_by : str, optional
        A variable with one value for each regime, which then rises with the regimes' numbers. It
        may be a ``pm.Deterministic``.

    Returns
    -------
    MaximumLikelihood
        It covers the free variables that the likelihood reads (so no hyperparameters), and the
        ``pm.Deterministic`` functions of them.
    """
    starts = None if starts is None else check_count("starts", starts)
    max_iter, rng = check_count("max_iter", max_iter), np.random.default_rng(seed)
    target = Target(pm.modelcontext(model), start)
    for chain in target.chains:
        chain.check_varies()
    loglik, entries = target.with_gradient(target.loglik), Entries(target)
    complete = CompleteData(target, loglik)
    coordinates = find_coordinates(complete.alike, loglik, target.origin, target.rows)
    _check_identified(target, coordinates, entries)

    regimes = max((chain.regimes for chain in target.chains), default=1)
    if order_by is not None and (
        len(target.chains) != 1 or entries.belong_to([order_by]).sum() != regimes
    ):
        raise ValueError(
            f"order_by must name a variable with one value for each regime, in a model with one "
            f"hidden chain, not {order_by!r}"
        )
    most = starts or (most_starts(target.rows, len(target.origin), regimes) if start is None else 1)
    # From regimes that are all alike, a climb gets nowhere.
    is_saddle = any(chain.begins_alike for chain in target.chains)
    attempts = ModelAttempts(
        target, loglik, complete, coordinates, regimes=regimes, most=most, max_iter=max_iter,
        seed=int(rng.integers(2**63)), start=None if is_saddle and start is None else target.origin,
    )  # fmt: skip
    found = best_of(attempts, may_stop=starts is None)
    if order_by is not None:
        values = entries.values(found.optima[0].coefs)[entries.belong_to([order_by])]
        found = attempts.numbered(found, np.argsort(values, kind="stable"))
    elif start is None or most > 1:
        found = attempts.numbered(found)
    result = report(attempts, entries, found)
    if result.message:
        opening = "" if result.converged else "find_mle did not reach a regular maximum: "
        warnings.warn(opening + result.message, FitWarning, stacklevel=2)
    return result


def _check_identified(target: Target, coordinates: Coordinates, entries: Entries) -> None:
    if (count := coordinates.basis.shape[1]) > target.n_values:
        raise ValueError(
            f"the model has {count} parameters, but there are only {target.n_values} values to "
            "score. Use fewer regimes or terms, or share parameters"
        )
    for direction in coordinates.stepped:
        name = entries.moved(coordinates.centre, direction, coordinates.basis.T)[0]
        raise ValueError(
            f"the likelihood is a step function of {name}, so no slope leads to its maximum. Give "
            "it a value, smooth the step with a sigmoid, or search for it with nhms.Threshold"
        )
    for direction in coordinates.held:
        names = entries.moved(coordinates.centre, direction, coordinates.basis.T)
        # A softmax ignores a number that is added to all its logits, and that is no mistake.
        if len(names) > 1 and not target.moves_logits(coordinates.centre, direction):
            raise ValueError(
                f"the likelihood cannot tell {', '.join(names[:8])} apart. Is a covariate "
                "constant, or a copy of others? Drop it, or let priors decide, with pm.sample"
            )
