"""Fitting a range of models on the same rows."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Literal

import pandas as pd

from pymc_nhms.comparison.side_by_side import compare
from pymc_nhms.data.tables import Table
from pymc_nhms.model import Model
from pymc_nhms.results.fit import Fit
from pymc_nhms.threads import quietly
from pymc_nhms.uncertainty.comparability import check_comparable, common_hold_back, difference
from pymc_nhms.workers import gather

_ORDERING = {"sequence", "time", "freq"}


class Selection(pd.DataFrame):
    """The table that :func:`compare` gives, with its ``fits`` by the labels of its rows."""

    _metadata = ["fits"]  # noqa: RUF012 (pandas declares it)
    fits: dict[Any, Fit]

    def best(self, criterion: Literal["aic", "bic"] = "bic") -> Fit:
        """Return the fit with the lowest ``criterion``, which is never a collapsed one."""
        if criterion not in ("aic", "bic"):
            raise ValueError(f"criterion must be 'aic' or 'bic', not {criterion!r}.")
        if self[criterion].isna().all():
            raise ValueError("Every fit collapsed. Try fewer regimes, or share the scale.")
        return self.fits[self[criterion].idxmin()]


def select(
    model: Model | Callable[..., Model],
    /,
    *,
    fit: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
    **choices: Any,
) -> Selection:
    """Fit every combination of ``choices``, all on the same rows, and compare the fits.

    Parameters
    ----------
    model
        A function from one value of each choice to a :class:`Model`. Or a model, and then the
        choices replace its arguments, using only the columns that it already reads.
    fit
        Arguments for :meth:`Model.fit`.
    n_jobs, progressbar
        As in :meth:`Fit.bootstrap`.
    **choices
        The values to try, as in ``regimes=[1, 2, 3]``. A dict labels them with its keys.

    Returns
    -------
    Selection
        A DataFrame with a row for each combination. It also has ``fits`` and ``best()``.

    Examples
    --------
    >>> select(model, regimes=range(1, 5)).best()
    >>> select(partial(presets.msar, lynx, "y"), regimes=[1, 2], order=[1, 2, 3])
    """
    models = _candidates(model, choices)
    if difference({label: m.definition.problem for label, m in models.items()})[1]:
        models = _on_common_rows(models)
    check_comparable({label: m.definition.problem for label, m in models.items()})
    work, pieces = partial(_fitted, dict(fit or {})), list(models.items())
    fits = dict(gather(work, pieces, len(pieces), "Fitting models", n_jobs, progressbar))
    table = Selection(compare(fits))
    table.index = pd.Index(list(fits), tupleize_cols=len(choices) > 1).set_names(list(choices))
    table.fits = fits
    return table


def _candidates(model: Any, choices: Mapping[str, Any]) -> Mapping[Any, Model]:
    if not choices or not (isinstance(model, Model) or callable(model)):
        raise ValueError("select takes a model and choices, as in select(model, regimes=[1, 2]).")
    build = model
    if isinstance(model, Model):
        for name in sorted(
            set(choices) - ({*model.definition.arguments, "fixed", "priors"} - _ORDERING)
        ):
            raise ValueError(
                f"To vary {name}=, pass select a function that builds the "
                f"model, as in select(lambda {name}: Model(...), {name}=[1, 2])."
            )
        build = partial(_rebuilt, model, model.definition.problem.table)
    models = {}
    for chosen in itertools.product(*itertools.starmap(_labelled, choices.items())):
        labels, values = zip(*chosen, strict=True)
        built = build(**dict(zip(choices, values, strict=True)))
        if not isinstance(built, Model):
            raise ValueError(f"The function must return a Model, not {type(built).__name__}.")
        models[labels if len(labels) > 1 else labels[0]] = built
    return models


def _labelled(name: str, values: Any) -> list[tuple[Any, Any]]:
    if isinstance(values, Mapping) and values:
        return list(values.items())
    values = list(values) if pd.api.types.is_list_like(values) else [values]
    if not values:
        raise ValueError(f"{name}= holds nothing to try.")
    return [(value if pd.api.types.is_scalar(value) else repr(value), value) for value in values]


def _rebuilt(model: Model, table: Table, **changes: Any) -> Model:
    arguments = {
        **model.definition.arguments,
        "fixed": model.definition.fixed,
        "priors": model.definition.prior.laws,
    }
    return Model(table, **(arguments | changes))


def _on_common_rows(models: Mapping[Any, Model]) -> Mapping[Any, Model]:
    tables = [model.definition.problem.table for model in models.values()]
    if not all(table.times.equals(tables[0].times) for table in tables):
        return models
    # A covariate of one model decides which rows all the others may score.
    columns = {name: column for table in tables for name, column in table.columns.items()}
    hold_back = common_hold_back(model.definition.problem for model in models.values())
    return {
        label: _rebuilt(
            model, table.with_columns({**columns, **table.columns}), hold_back=hold_back
        )
        for (label, model), table in zip(models.items(), tables, strict=True)
    }


def _fitted(options: dict[str, Any], piece: tuple[Any, Model]) -> Iterator[tuple[Any, Fit]]:
    label, model = piece
    try:
        # The table's status says what each warning would.
        with quietly():
            fit = model.fit(**{"progressbar": False, "n_jobs": 1, **options})
    except ValueError as error:
        raise ValueError(f"Cannot fit the choice {label!r}. {error}") from error
    yield label, fit
