"""Several back-tests side by side."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.comparison.forecast_tests import coverage_tests, diebold_mariano


def compare_backtests(tables: Mapping[Any, pd.DataFrame]) -> pd.DataFrame:
    """Return a row for each back-test, or for each horizon and back-test if there are several."""
    tables = _on_shared_rows(tables)
    horizons = next(iter(tables.values())).index.unique("horizon").sort_values()
    found = {
        int(h): _compared({name: t[t.index.isin([h], "horizon")] for name, t in tables.items()}, h)
        for h in horizons
    }
    return pd.concat(found, names=["horizon"]) if len(found) > 1 else found[horizons[0]]


def _on_shared_rows(tables: Mapping[Any, pd.DataFrame]) -> dict[Any, pd.DataFrame]:
    for name, table in tables.items():
        if "log_score" not in table or not {"origin", "horizon"} <= set(table.index.names):
            raise ValueError(f"{name!r} is not a table from backtest(), with its index.")
    for (first, a), (second, b) in pairwise(tables.items()):
        if a.index.names != b.index.names or not a.index.isin(b.index).any():
            raise ValueError(f"{first!r} and {second!r} have no forecast in common.")
        seen = [set(t.columns[t.columns.str.endswith("_observed")]) for t in (a, b)]
        if seen[0] != seen[1]:
            raise ValueError(f"{first!r} and {second!r} forecast different responses.")
        left, right = a[list(seen[0])].align(b[list(seen[0])], join="inner")
        if ((left - right).abs() > 1e-6 * (left.max() - left.min())).any(axis=None):
            raise ValueError(
                f"{first!r} and {second!r} forecast different values, so their scores cannot be "
                "compared. Use the same responses, in the same units."
            )
    scores = pd.concat([table["log_score"] for table in tables.values()], axis=1, join="inner")
    if not len(shared := scores.dropna().sort_index().index):
        raise ValueError("There is no forecast that all the back-tests score.")
    return {name: table.loc[shared] for name, table in tables.items()}


def _compared(tables: Mapping[Any, pd.DataFrame], horizon: int) -> pd.DataFrame:
    first, index = next(iter(tables.values())), pd.Index(list(tables), tupleize_cols=False)
    columns: dict[str, Any] = {"n": len(first)}
    for score in first.columns[first.columns.str.fullmatch("log_score|brier|.*_crps")]:
        if all(score in table for table in tables.values()):
            values = pd.concat([table[score] for table in tables.values()], axis=1).dropna()
            means = values.mean().to_numpy()
            best = values.iloc[:, (means if score == "log_score" else -means).argmax()]
            # Series that share their times also share their shocks, so each time counts once.
            gaps = values.sub(best, axis=0).groupby("time").mean().to_numpy()
            statistics, p_values = zip(*(diebold_mariano(g, horizon) for g in gaps.T), strict=True)
            columns |= {score: means, f"{score}_dm": statistics, f"{score}_dm_p": p_values}
    hits = [_hits(table, horizon) for table in tables.values()]
    return pd.concat([pd.DataFrame(columns, index), pd.DataFrame(hits, index)], axis=1)


def _hits(table: pd.DataFrame, horizon: int) -> dict[str, float]:
    found: dict[str, float] = {}
    for column in table.columns[table.columns.str.fullmatch(r".*_hit_[\d.e-]+")]:
        (response, _, level), marks = column.rpartition("_hit_"), table[column].dropna()
        if marks.empty:
            continue
        by = "sequence" if "sequence" in marks.index.names else np.zeros(len(marks))
        places = marks.groupby(by).cumcount().to_numpy()
        # Forecasts that overlap have dependent hits, so the tests take ones that do not.
        is_kept = places % horizon == 0
        tests = coverage_tests(marks.to_numpy(bool)[is_kept], places[is_kept] > 0, float(level))
        names = (f"{response}_{what}_{level}" for what in ("hit", "kupiec_p", "christoffersen_p"))
        found |= dict(zip(names, (marks.mean(), *tests), strict=True))
    return found
