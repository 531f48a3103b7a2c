"""Finding the fixed cycle that a column runs through, such as the hours of the day.

The search reads runs of equal values, so a cycle may stay on a value (a month, in daily data),
meet a value twice (a sine), and have gaps or leap days.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymc_nhms.data.tables import Column

# The share of the runs, beyond one lap, that must follow the cycle; less if its order is evidence.
_AGREEMENT = 0.75
_AGREEMENT_IN_ORDER = 0.6
# How many runs may be needed to tell where in its cycle a column is.
_LONGEST_CONTEXT = 4
# With fewer values their order is no evidence, so the runs' lengths must repeat exactly.
_VALUES_THAT_SHOW_ORDER = 4
# Otherwise lengths may vary by this share, as the trading days of a month do.
_SLACK = 0.2
_SAME_NUMBER = 1e-6


class Lap(NamedTuple):
    """A column's ``values`` on one lap of its cycle, and each row's ``phases``, or -1."""

    values: Column
    phases: np.ndarray


class _Cycle(NamedTuple):
    """For each phase, one of the ``rows`` that has its value; each row's ``phases``, or -1."""

    rows: np.ndarray
    phases: np.ndarray


class _Runs(NamedTuple):
    """Runs of one code. ``goes_on`` marks those whose successor is seen."""

    first: np.ndarray
    positions: np.ndarray
    lengths: np.ndarray
    codes: np.ndarray
    goes_on: np.ndarray
    is_whole: np.ndarray
    #: The run that each row belongs to.
    numbers: np.ndarray


def find_lap(column: Column, positions: np.ndarray, terms: Callable | None = None) -> Lap | None:
    """Return the cycle of a column, if it has one. ``positions`` counts a sequence's rows.

    A clock may never repeat while its ``terms`` do, as sin(2 pi t / 24) or t % 7 does. They are a
    function from values (n,) to columns (terms, n).
    """
    if (cycle := _find_cycle(codes_of(column), positions)) is not None:
        return Lap(column[cycle.rows], cycle.phases)
    if isinstance(column, pd.Categorical) or (tick := _tick(column, positions)) is None:
        return None
    # Readings come a little early or late, as a collar's fixes do.
    offset = np.angle(np.nansum(np.exp(2j * np.pi * column / tick))) / (2 * np.pi)
    regular = tick * (np.floor(column / tick - offset + 0.5) + offset)
    if (cycle := _find_cycle(codes_of(regular), positions)) is not None:
        return Lap(regular[cycle.rows], cycle.phases)
    if terms is None:
        return None
    earliest = np.nanmin(column)
    values = np.where(np.isnan(column), np.nan, terms(np.nan_to_num(column, nan=earliest)))
    if (cycle := _find_cycle(codes_of(*values), positions)) is None:
        return None
    row, period = cycle.phases.argmax(), len(cycle.rows)
    ticks = np.arange(period) - cycle.phases[row] + round((column[row] - earliest) / tick)
    return Lap(earliest + tick * (ticks % period), cycle.phases)


def _tick(column: np.ndarray, positions: np.ndarray) -> float | None:
    """Return the amount by which a column rises, more or less, on most rows."""
    rises = pd.Series(np.diff(column)[positions[1:] > 0]).dropna()
    tick = rises.median()
    return tick if tick > 0 and np.isclose(rises, tick, _SLACK, 0).mean() > 0.5 else None


def codes_of(*columns: Column) -> np.ndarray:
    """Number the distinct rows of some columns, up to rounding, with -1 where one is missing."""
    joint = np.zeros(len(columns[0]), int)
    for column in columns:
        codes, values = pd.factorize(column, sort=True)
        if isinstance(column, np.ndarray) and len(values):
            is_new = np.diff(values, prepend=-np.inf) > _SAME_NUMBER * np.ptp(values)
            codes = np.where(codes < 0, -1, is_new.cumsum()[codes])
        joint = _paired(joint, codes)
    return joint


def _paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    pairs = pd.factorize(first * (second.max() + 1) + second)[0]
    return np.where((first < 0) | (second < 0), -1, pairs)


def _find_cycle(codes: np.ndarray, positions: np.ndarray) -> _Cycle | None:
    runs = _runs(codes, positions)
    best, most, states = None, 0.0, runs.codes
    for _ in range(_LONGEST_CONTEXT):
        agreement, cycle = _commonest_loop(runs, states)
        if agreement > most:
            best, most = cycle, agreement
        before = np.where(runs.goes_on, _paired(states, runs.lengths), -1)
        states = _paired(np.roll(before, 1), runs.codes)
    return best


def _runs(codes: np.ndarray, positions: np.ndarray) -> _Runs:
    by_sequence = pd.Series(codes).where(codes >= 0).groupby(np.cumsum(positions == 0))
    before = by_sequence.ffill()
    codes = before.where(before == by_sequence.bfill(), -1).to_numpy(int)
    begins = (positions == 0) | (codes != np.roll(codes, 1))
    first = np.flatnonzero(begins)
    lengths, codes = np.diff(first, append=len(codes)), codes[first]
    goes_on = (codes >= 0) & np.roll((codes >= 0) & (positions[first] > 0), -1)
    is_whole = goes_on & np.roll(goes_on, 1)
    # A run that a gap or an end cuts short may have had the usual length.
    usual = pd.Series(lengths).where(is_whole).groupby(codes).transform("median")
    lengths = np.where(is_whole, lengths, np.fmax(lengths, usual)).astype(int)
    return _Runs(first, positions[first], lengths, codes, goes_on, is_whole, begins.cumsum() - 1)


def _commonest_loop(runs: _Runs, states: np.ndarray) -> tuple[float, _Cycle | None]:
    """Follow each state's commonest successor to a loop, and say how well the runs keep to it."""
    following = np.roll(states, -1)
    is_seen = runs.goes_on & (states >= 0)
    pairs = pd.DataFrame({"now": states, "next": following})[is_seen].value_counts()
    if len(pairs) == is_seen.sum():
        return 0.0, None
    successors = dict(reversed(pairs.index.tolist()))
    walk: dict[int, int] = {}
    state = pairs.index[0][0]
    while state in successors and state not in walk:
        walk[state] = len(walk)
        state = successors[state]
    if state not in walk:
        return 0.0, None
    loop = pd.Index(list(walk)[walk[state] :])
    places = loop.get_indexer(states)
    frame = pd.DataFrame({"first": runs.first, "lengths": runs.lengths, "codes": runs.codes})
    on_loop = frame[places >= 0].groupby(places[places >= 0])
    lengths = on_loop["lengths"].quantile(0.5, interpolation="lower").to_numpy(int)
    shows_order = on_loop["codes"].first().nunique() >= _VALUES_THAT_SHOW_ORDER
    is_seen &= shows_order | runs.is_whole
    keeps = is_seen & (places >= 0) & (following == np.roll(loop, -1)[places])
    keeps &= np.abs(runs.lengths - lengths[places]) <= shows_order * np.round(
        _SLACK * lengths[places]
    )
    # One lap proves nothing, nor do sequences that share one column and so repeat each other.
    repeats = len(np.unique(runs.positions[keeps] * len(loop) + places[keeps])) - len(loop)
    if repeats < (1 if shows_order else 3):
        return 0.0, None
    agreement = (keeps.sum() - len(loop)) / (is_seen.sum() - len(loop))
    if agreement < (_AGREEMENT_IN_ORDER if shows_order else _AGREEMENT):
        return 0.0, None
    strays = is_seen & (places >= 0) & ~keeps
    if _is_count_since_event(runs, strays, on_loop["codes"].first().unique()):
        return 0.0, None
    run = runs.numbers
    phases = (lengths.cumsum() - lengths)[places[run]] + np.arange(len(run)) - runs.first[run]
    phases = np.where((keeps & runs.is_whole)[run], phases % lengths.sum(), -1)
    return agreement, _Cycle(on_loop["first"].first().to_numpy().repeat(lengths), phases)


def _is_count_since_event(runs: _Runs, strays: np.ndarray, codes: np.ndarray) -> bool:
    """Tell whether the runs that leave a loop go back to one value, so that others are rarer."""
    moves = np.unique(np.c_[runs.codes, np.roll(runs.codes, -1)][strays], axis=0)
    returns = np.bincount(moves[:, 1], minlength=1).max()
    visits, quarter = np.sort(np.bincount(runs.codes + 1)[codes + 1]), max(len(codes) // 4, 1)
    is_uneven = visits[-quarter:].sum() > 1.5 * visits[:quarter].sum()
    return bool(is_uneven and returns > max(len(moves) / 2, 1))
