"""Validation by simulation: where the data's statistics lie among those of simulated data."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_nhms.data.tables.editing import spans
from pymc_nhms.diagnostics.angles import deviations
from pymc_nhms.diagnostics.statistics import OF_ONE_RESPONSE, Observed, correlations
from pymc_nhms.estimation.summary import check_level
from pymc_nhms.families import Family
from pymc_nhms.limits import check_array, check_count
from pymc_nhms.prediction.responses import holds_angles, kind_of
from pymc_nhms.prediction.simulated_data import thinning
from pymc_nhms.simulation import Generator
from pymc_nhms.specification.estimability import check_rows_given
from pymc_nhms.specification.problem import Problem

BUILT_IN = (*OF_ONE_RESPONSE, "correlation", "frequencies")
_VALUES_AT_ONCE = 4_000_000

type Statistics = str | Callable | Sequence[str | Callable] | Mapping[str, Callable] | None
type Rows = tuple[str, Sequence, np.ndarray]
"""A response, labels (m,) and values (n, m)."""


@dataclass(frozen=True, eq=False)
class _Judge:
    """Computes statistics of ``series``: each response's values (n, steps shown)."""

    problem: Problem
    real: Mapping[str, np.ndarray]
    observed: Mapping[str, Observed]
    families: Mapping[str, Family]

    def __call__(
        self, statistic: str | Callable, series: Mapping[str, np.ndarray]
    ) -> Iterator[Rows]:
        table = self.problem.table
        amounts = [name for name in series if kind_of(self.problem, name) == "amounts"]
        labels = [name for name in series if hasattr(self.families[name], "levels")]
        if callable(statistic):
            yield self._own(statistic, series)
        elif statistic == "frequencies":
            for name in labels:
                codes = np.unique(self.observed[name].y[~np.isnan(self.observed[name].y)])
                counts = np.transpose([(series[name] == code).sum(axis=1) for code in codes])
                levels = self.families[name].as_column(codes, table.columns[name])
                yield name, list(levels), counts / (~np.isnan(self.observed[name].y)).sum()
        elif statistic == "correlation" and len(amounts) > 1:
            matrices = correlations(np.stack([series[name] for name in amounts], axis=1))
            for place, name in enumerate(amounts[:-1]):
                yield name, amounts[place + 1 :], matrices[:, place, place + 1 :]
        elif statistic != "correlation":
            for name in (name for name in series if name not in labels):
                y, observed = series[name], self.observed[name]
                y = deviations(y, self.real[name]) if observed.is_angle else y
                yield name, *OF_ONE_RESPONSE[statistic](y, observed)

    def _own(self, function: Callable, series: Mapping[str, np.ndarray]) -> Rows:
        fitted, results = self.problem.table.columns, []
        for draw in zip(*series.values(), strict=True):
            pairs = zip(series, draw, strict=True)
            columns = {name: self.families[name].as_column(y, fitted[name]) for name, y in pairs}
            value = function(pd.DataFrame(columns, self.problem.index))
            results.append(
                pd.Series(value, None if np.ndim(value) or hasattr(value, "keys") else [""])
            )
        frame = pd.DataFrame(results).astype(float)
        return "", list(frame.columns), frame.to_numpy()

    def table(self, statistics: Mapping, series: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """Return a row for each series, and a column for each (statistic, response, at)."""
        with np.errstate(all="ignore"):
            found = [(name, *rows) for name, s in statistics.items() for rows in self(s, series)]
        keys = [(name, response, at) for name, response, labels, _ in found for at in labels]
        if not keys:
            raise ValueError(f"None of the statistics {list(statistics)} applies to this model.")
        columns = pd.Index(keys, tupleize_cols=False)
        return pd.DataFrame(np.hstack([values for *_, values in found]), columns=columns)


def validate(
    problem: Problem,
    coefs: np.ndarray,
    statistics: Statistics,
    draws: int,
    level: float,
    threshold: float | None,
    seed: Any,
) -> pd.DataFrame:
    """Compare statistics of the data with those of ``draws`` simulations that share its gaps."""
    rng, draws, tail = np.random.default_rng(seed), check_count("draws", draws), check_level(level)
    named, judge = _named(statistics), _judge(problem, threshold)
    real = judge.table(named, {name: y[None] for name, y in judge.real.items()})
    check_rows_given(problem, "Validation")
    check_array("The simulated statistics", draws, real.shape[1])
    coefs, tables = coefs[thinning(coefs, draws, rng)], []
    size = max(_VALUES_AT_ONCE // (len(problem.table) * len(judge.observed)), 1)
    for batch in itertools.batched(range(draws), size):
        own = coefs[list(batch)] if len(coefs) > 1 else coefs
        drawn = Generator(problem, own, len(batch), rng).run().responses
        series = {
            name: np.where(np.isnan(seen.y), np.nan, problem.shown(drawn[name]))
            for name, seen in judge.observed.items()
        }
        tables.append(judge.table(named, series).reindex(columns=real.columns))
    simulated, observed = pd.concat(tables), real.iloc[0]
    lower, median, upper = simulated.quantile([tail, 0.5, 1 - tail]).to_numpy()
    beyond = np.minimum(simulated.le(observed).sum(), simulated.ge(observed).sum())
    p_value = (2 * (1 + beyond) / (1 + simulated.count())).clip(upper=1).where(observed.notna())
    columns = {"observed": observed.to_numpy(), "lower": lower, "median": median, "upper": upper}
    # Levels in the order met, so that pandas finds the rows sorted and selects without a warning.
    by_level = (pd.Index(labels, dtype=object) for labels in zip(*real.columns, strict=True))
    codes, levels = zip(*map(pd.factorize, by_level), strict=True)
    index = pd.MultiIndex(levels, codes, names=["statistic", "response", "at"])
    return pd.DataFrame(columns | {"p_value": p_value.to_numpy()}, index)


def _named(statistics: Statistics) -> dict[str, str | Callable]:
    if isinstance(statistics, Mapping):
        named: dict[str, str | Callable] = dict(statistics)
    else:
        given = BUILT_IN if statistics is None else statistics
        listed = [given] if isinstance(given, str) or callable(given) else list(given)
        named = {getattr(statistic, "__name__", str(statistic)): statistic for statistic in listed}
        if len(named) < len(listed):
            raise ValueError("Two statistics have the same name. Pass a dict from names to them.")
    for statistic in named.values():
        if not callable(statistic) and statistic not in BUILT_IN:
            raise ValueError(f"A statistic is a function or one of {BUILT_IN}, not {statistic!r}.")
    return named


def _judge(problem: Problem, threshold: float | None) -> _Judge:
    needs, real, observed, families = problem.spec.needs, {}, {}, {}
    run = spans(0 * problem.steps.starts, problem.steps.lengths - needs.memory)
    for family, (values, seen) in zip(needs.families, problem.responses, strict=True):
        by_name = zip(family.responses, np.where(seen, values, np.nan)[0], strict=True)
        for name, y in by_name:
            if np.isnan(y).all():
                continue
            y = real[name] = problem.shown(y)
            cut, is_angle = threshold, holds_angles(family)
            if is_angle:
                cut = None if cut is None else float(deviations(np.array(cut), y))
                y = deviations(y, y)
            cut = _usual_threshold(y[~np.isnan(y)], family) if cut is None else cut
            observed[name], families[name] = Observed(y, run, cut, is_angle), family
    return _Judge(problem, real, observed, families)


def _usual_threshold(y: np.ndarray, family: Family) -> float:
    """Return 0 for amounts that can be dry, and else the median."""
    median = float(np.median(y))
    can_be_dry = y.min() == 0 and not family.support.is_discrete
    return float(y.min()) if can_be_dry or median == y.max() else median
