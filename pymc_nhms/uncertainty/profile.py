"""Profile-likelihood intervals, for any reported value.

A value is not held fixed but pulled towards a target by a quadratic penalty. Wherever the penalised
maximum leaves it, that point lies exactly on its profile, so no constraint needs solving.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pymc_nhms.estimation.maximisation import FormulaObjective
from pymc_nhms.estimation.summary import Rows, check_level
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.priors import Prior
from pymc_nhms.search.covariance import Covariance
from pymc_nhms.search.optimiser import DEFAULT_MAX_ITER, maximise
from pymc_nhms.search.optimum import COLLAPSED
from pymc_nhms.specification.problem import Problem
from pymc_nhms.workers import gather

_STIFFNESS = 25.0  # of the penalty, per squared stride
_NUDGE = 1e-5
_TOLERANCE = 1e-3  # on the square root of the deviance
_MOST_SEARCHES = 60
_ENDLESS = 1000  # first strides from the peak
_EDGE = 20.0  # in log-odds
_OPTIMISER_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class _Point:
    """A point on a profile: the linked ``value``, and the square root of the deviance there."""

    coefs: np.ndarray
    value: float
    root: float


class _Profile:
    """The profile of one row of the summary."""

    def __init__(self, problem: Problem, coefs: np.ndarray, row: int, prior: Prior | None) -> None:
        self.likelihood, self.prior, layout = (
            Likelihood(problem),
            prior,
            problem.spec.layout,
        )
        self.rows, self.row = Rows(problem.spec, coefs), row
        self.notes: set[str] = set()
        self.top = self._height(coefs)
        self.peak = _Point(coefs, float(self._linked(coefs)), 0.0)
        scales = np.sqrt((layout.basis**2).sum(axis=1))
        nudges = np.diag(_NUDGE * scales)[layout.owner >= 0]
        self.nudges = nudges[self._linked(coefs + nudges) != self.peak.value]

    def _linked(self, coefs: np.ndarray) -> np.ndarray:
        return self.rows.values(coefs, linked=True)[..., self.row]

    def _height(self, coefs: np.ndarray) -> float:
        return self.likelihood.value(coefs) + (self.prior(coefs)[0] if self.prior else 0.0)

    def _towards(self, start: _Point, other: _Point, target: float, stride: float) -> _Point | None:
        """Climb from ``start``, or from the line through ``other`` if that is higher."""
        count, inverse = len(self.nudges), self.nudges / (self.nudges**2).sum(axis=1, keepdims=True)
        shifts = np.concatenate([self.nudges, -self.nudges, np.zeros((1, len(start.coefs)))])

        def penalty(coefs: np.ndarray) -> tuple[float, np.ndarray]:
            values = self._linked(coefs + shifts)
            slope = (values[:count] - values[count:-1]) @ inverse / 2
            pull = _STIFFNESS * (target - values[-1]) / stride**2
            extra, gradient = self.prior(coefs) if self.prior else (0.0, 0.0)
            return extra - pull * (target - values[-1]) / 2, gradient + pull * slope

        share = (target - start.value) / ((other.value - start.value) or np.inf)
        points = start.coefs, start.coefs + share * np.nan_to_num(other.coefs - start.coefs)
        heights = np.nan_to_num(
            [self.likelihood.value(p) + penalty(p)[0] for p in points], nan=-np.inf
        )
        best = self.likelihood.layout.constrained(points[heights.argmax()])
        found = maximise(
            FormulaObjective(self.likelihood, penalty), best, _OPTIMISER_TOLERANCE, DEFAULT_MAX_ITER
        )
        if found is None or found.status == COLLAPSED:
            self.notes.add("a regime collapses along the profile")
            return None
        deviance = 2 * (self.top - self._height(found.coefs))
        if deviance < -0.01:
            self.notes.add("the profile passes a higher optimum")
        return _Point(found.coefs, float(self._linked(found.coefs)), np.sqrt(max(deviance, 0.0)))

    def end(self, stride: float, root: float) -> float:
        """Return where the profile first falls to ``root``, going by strides of this sign."""
        before = inner = self.peak
        outer, first = None, stride
        for _ in range(_MOST_SEARCHES):
            if outer is None:
                point = self._towards(inner, before, inner.value + stride, stride)
            else:
                stride, rise = outer.value - inner.value, outer.root - inner.root
                share = (root - inner.root) / rise
                if min(root - inner.root, outer.root - root) < _TOLERANCE:
                    return inner.value + share * stride
                # Aim beyond the point wanted, by as much as the profile's slope pulls back.
                reach = np.clip(share, 0.05, 0.95) + min(root * rise / _STIFFNESS, 0.5)
                point = self._towards(inner, outer, inner.value + reach * stride, stride)
            if point is None or not np.isfinite(point.value):
                return np.nan if point is None else point.value
            moved = (point.value - inner.value) / stride
            if point.root >= root and moved > 0 and (outer is None or moved < 1):
                outer = point
            elif point.root < root and moved > 0:
                # A point within the interval that passes the outer one shows it up as a local peak.
                outer = None if moved >= 1 else outer
                before, inner = inner, point
                stride *= 2 if moved > 0.97 else np.clip(moved, 0.25, 1)
            else:
                outer, stride = None, stride / 4
            is_endless = abs(inner.value - self.peak.value) > _ENDLESS * abs(first)
            if is_endless or self._is_at_edge(inner):
                return np.sign(first) * np.inf
        self.notes.add("the profile is too ragged to follow")
        return np.nan

    def _is_at_edge(self, point: _Point) -> bool:
        """Tell whether a probability has come as near to 0 or 1 as makes no difference."""
        is_bounded = self.rows.marks(lambda group: group.link.name == "logit")[self.row]
        return bool(is_bounded and abs(point.value) > max(abs(self.peak.value), _EDGE))


def profile_intervals(
    problem: Problem,
    covariance: Covariance,
    prior: Prior | None,
    names: str | Sequence[str] | None,
    level: float,
    n_jobs: int | None,
    progressbar: bool | None,
) -> pd.DataFrame:
    """Return the values that a likelihood-ratio test at ``level`` would not reject."""
    coefs, root = covariance.coefs, -ndtri(check_level(level))
    rows = Rows(problem.spec, coefs)
    wanted = _chosen(rows, names)
    with np.errstate(all="ignore"):
        linked = rows.values(coefs, linked=True)
        errors = covariance.standard_errors(lambda points: rows.values(points, linked=True))
    strides = np.where(errors < 1 + np.abs(linked), errors, (1 + np.abs(linked)) / 2)

    def work(row: int) -> Iterator[tuple[float, float, str]]:
        with np.errstate(all="ignore"):
            profile = _Profile(problem, coefs, row, prior)
            if not len(profile.nudges):
                yield np.nan, np.nan, "found by search, or on the boundary"
                return
            lower, upper = (profile.end(sign * strides[row], root) for sign in (-1, 1))
        yield lower, upper, "; ".join(sorted(profile.notes))

    found = gather(work, wanted.tolist(), len(wanted), "Profiling", n_jobs, progressbar)
    wanted, ends = wanted[: len(found)], np.zeros((2, len(linked)))
    ends[:, wanted] = np.transpose([result[:2] for result in found])
    lower, upper = rows.unlinked(ends)[:, wanted]
    columns = {"estimate": rows.values(coefs)[wanted], "lower": lower, "upper": upper}
    table, notes = pd.DataFrame(columns, rows.index[wanted]), [result[2] for result in found]
    return table.assign(note=notes) if any(notes) else table


def _chosen(rows: Rows, names: str | Sequence[str] | None) -> np.ndarray:
    """Return the rows named, each by its own name or by its variable's."""
    if names is None:
        return np.arange(len(rows.index))
    marks = np.zeros(len(rows.index), bool)
    for name in [names] if isinstance(names, str) else names:
        found = (rows.index == name) | rows.index.str.startswith(f"{name}[")
        if not found.any():
            known = [group.variable for group in rows.groups if group.names]
            raise ValueError(f"{name!r} is no row of summary(), nor one of the variables {known}.")
        marks |= found
    return np.flatnonzero(marks)
