"""Reading the column that orders the rows."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from pymc_nhms.data.tables.columns import strip_text

_DAY_AND_MONTH = r"(?<![\d:])(?<!\d[-/.])(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d{4})\b"
_FULL_YEAR = r"(?:^|[^\d+])\d{4}(?:\d{4}|\d{6}|\d{8}|\d{10})?(?:\D|$)"
_UTC_OFFSET = r":\d\d(?:\.\d+)? ?([-+]\d\d:?\d\d)$"
_QUARTER = r"\d{4}-?[Qq][1-4]"
_DATE = rf"\s*(?:{_QUARTER}|\d{{4}}-[01]\d\s*$|\d{{1,4}}[-/.](?:\d\d?|[A-Za-z]{{3}})[-/.]\d\d?)"
_MONTH = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:[a-z]*(?:ary|ber)|ch|il|e|y|ust|t)?"
)
_SPELT_DATE = (
    rf"(?i)\s*(?:[a-z]{{3,9}},? )?(?:\d\d? ?)?{_MONTH}\.?[- ]?(?:\d\d?,? )?\d{{4}}(?:$|\s)"
)


def holds_times(index: pd.Index) -> bool:
    """Tell whether an index holds dates or durations, be it as the text that read_csv leaves."""
    if index.inferred_type == "string":
        texts = index.dropna()
        # A footer among the dates must be refused as a time, not turn them all into mere labels.
        is_date = texts.str.match(_DATE) | texts.str.match(_SPELT_DATE)
        return 2 * int(is_date.sum()) > len(texts)
    return index.inferred_type in {"datetime64", "datetime", "period", "date", "timedelta64"}


def read_times(values: pd.Series) -> pd.Index:
    """Return numbers, dates or periods, never text, which would sort wrongly."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(values.dtype.categories.dtype)
    kind = types.infer_dtype(values)
    if kind in {"integer", "floating", "mixed-integer-float", "decimal"}:
        return _read_numbers(values.to_numpy(np.int64 if kind == "integer" else float), values.name)
    if kind == "period":
        return pd.Index(values.infer_objects())
    if kind in {"timedelta", "timedelta64"}:
        return pd.TimedeltaIndex(values.to_numpy(), name=values.name)
    utc = False
    if kind == "string":
        values = strip_text(values)
        if values.str.fullmatch(_QUARTER).all():
            return pd.PeriodIndex(values, freq="Q", name=values.name)
        utc, values = _has_several_offsets(values), _year_first(values)
    try:
        return pd.DatetimeIndex(pd.to_datetime(values, format="mixed", utc=utc))
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(
            f"The time column {values.name!r} holds neither numbers nor dates ({error}). Convert "
            "it with pandas.to_numeric or pandas.to_datetime."
        ) from None


def _read_numbers(numbers: np.ndarray, name: Any) -> pd.Index:
    if not np.isfinite(numbers).all():
        raise ValueError(f"The time column {name!r} holds an infinite value.")
    if numbers.dtype.kind == "f" and not (numbers % 1).any() and abs(numbers).max() < 2**53:
        numbers = numbers.astype(np.int64)
    if _has_year_last(numbers):
        raise ValueError(
            f"The time column {name!r} holds numbers such as {numbers[0]}, which look like dates "
            "with the year last. Read it as text, and convert it with pandas.to_datetime(column, "
            "format=...)."
        )
    return pd.Index(numbers, name=name)


def _has_year_last(numbers: np.ndarray) -> bool:
    """Tell whether read_csv took dates such as 31012001 or 12.2001 for numbers."""
    if not 1 < numbers.min() <= numbers.max() < 32 * 10**6:
        return False
    digits = (numbers * 10**4).round(6) if numbers.dtype.kind == "f" else numbers
    before, years = np.divmod(digits, 10**4)
    if not ((abs(years - 1950) < 150) & (years % 1 == 0)).all() or not np.ptp(before):
        return False
    if before.max() <= 12 or numbers.dtype.kind == "f":
        return bool(1 <= before.min() <= before.max() <= 12 and np.ptp(years))
    first, second = np.divmod(before, 100)
    return bool(
        ((np.minimum(first, second) <= 12) & (first >= 1) & (second >= 1) & (second <= 31)).all()
    )


def _has_several_offsets(texts: pd.Series) -> bool:
    """Tell whether the offsets change, as with daylight saving, so that only UTC holds them all."""
    offsets = texts.drop_duplicates().str.extract(_UTC_OFFSET)[0]
    return bool(offsets.notna().all()) and offsets.nunique() > 1


def _year_first(values: pd.Series) -> pd.Series:
    """Return dates that leave ``pandas.to_datetime`` nothing to guess, and that it reads fast."""
    texts = values.drop_duplicates()
    fields = texts.str.extract(_DAY_AND_MONTH).dropna()
    day_first, month_first = (fields[[0, 1]].astype(int) > 12).any()
    is_clear = fields.empty or (day_first != month_first and len(fields) == len(texts))
    has_year = texts.str.contains(_FULL_YEAR)
    if not (is_clear and has_year.all()):
        example = texts[has_year.idxmin() if is_clear else fields.index[0]]
        raise ValueError(
            f"The time column {texts.name!r} holds text such as {example!r}, whose day, month and "
            "year could be read in more than one way, or not at all. Convert it with "
            "pandas.to_datetime(column, format=...) or pandas.to_numeric."
        )
    if fields.empty:
        return values
    return values.str.replace(_DAY_AND_MONTH, r"\3-\2-\1" if day_first else r"\3-\1-\2", regex=True)
