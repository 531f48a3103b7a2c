"""One column of a user's table, as numbers or as labels."""

import difflib
import re
from collections.abc import Iterable
from unicodedata import normalize

import numpy as np
import pandas as pd
from pandas.api import types

from pymc_nhms.data.tables.table import Column

EXACT_IN_FLOATS = 2**53

_NUMERIC_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_NUMBER_AS_TEXT = re.compile(
    r"[-+\u2212(<>'$€£\s]*[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[%)$€£\s-]*"
)
# What SAS, Stata, databases and spreadsheets write for a missing value, and read_csv does not know.
_MISSING_CODE = re.compile(r"[.?]|\.\.\.?|-{2,}|\\N|#[A-Z/0]+[!?]")


def missing_column(name: str, available: Iterable) -> ValueError:
    """Return the error for a name that the table lacks, with the nearest one that it has."""
    names = [str(column) for column in available]
    by_plain_name = {column.strip().lower(): column for column in names}
    nearest = difflib.get_close_matches(str(name).lower(), by_plain_name, n=1)
    hint = f"Did you mean {by_plain_name[nearest[0]]!r}?" if nearest else f"It has {names[:12]}."
    if str(name).lower() == "pi" and "pi" not in by_plain_name:
        hint = "For the number, write np.pi."
    if len(names) == 1 and re.search(r"[;,\t|]", names[0]):
        hint = f"Its one column is {names[0]!r}: was the file read with the wrong separator?"
    return ValueError(f"The table has no column {name!r}. {hint}")


def strip_text(values: pd.Series) -> pd.Series:
    """Return text without surrounding spaces, and with blanks as missing. Other types pass."""
    if types.infer_dtype(values) != "string":
        return values
    stripped = values.str.strip()
    return stripped.mask(stripped == "")


def read_labels(values: pd.Series) -> pd.Series:
    """Return stripped text, unless two labels look like slips for one. Other types pass."""
    labels = strip_text(values)
    if labels is values:
        return values
    distinct = pd.Series(labels.dropna().unique(), dtype=object)
    plain = distinct.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if plain.duplicated().any():
        first, second = distinct[plain == plain[plain.duplicated()].iloc[0]].iloc[:2]
        # An accent that is encoded in two ways looks the same in both.
        show = ascii if normalize("NFC", first) == normalize("NFC", second) else repr
        raise ValueError(
            f"Column {values.name!r} holds both {show(first)} and {show(second)}. Spell them alike "
            "or, if they really differ, convert the column with astype('category')."
        )
    return labels


def read_column(values: pd.Series, is_factor: bool = False) -> Column:
    """Return a copy as floats or, for text and categories, as labels.

    A factor's whole numbers are labels too, if floats could not tell them apart.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        return pd.Categorical(values, copy=True)
    kind = types.infer_dtype(values)
    if is_factor and kind in {"integer", "decimal"}:
        codes, levels = pd.factorize(values, sort=True)
        if len(levels) and max(-int(levels[0]), int(levels[-1])) >= EXACT_IN_FLOATS:
            return pd.Categorical.from_codes(codes, pd.Index([int(level) for level in levels]))
    if kind in _NUMERIC_KINDS or values.isna().all():
        return values.astype("Float64").to_numpy(float, na_value=np.nan, copy=True)
    if kind in {"string", "mixed", "mixed-integer"}:
        labels = pd.Categorical(read_labels(values.astype("string")).astype(object))
        _check_levels(values.name, labels.categories)
        return labels
    raise ValueError(
        f"Column {values.name!r} holds {kind} values, which a formula cannot use. Derive a "
        "column of numbers or labels from it, such as the day of the year."
    )


def looks_numeric(labels: pd.Categorical) -> bool:
    """Tell whether most levels of a text, or most of its rows, are numbers not read as such."""
    levels = labels.categories
    is_number = np.array([bool(_NUMBER_AS_TEXT.fullmatch(str(level))) for level in levels])
    return max(is_number.mean(), is_number[labels.codes[labels.codes >= 0]].mean()) >= 0.5


def _check_levels(name: object, levels: pd.Index) -> None:
    """Refuse a level that is some program's code for a missing value."""
    for level in levels:
        if _MISSING_CODE.fullmatch(str(level)) or (level == "-" and "+" not in levels):
            raise ValueError(
                f"Column {name!r} holds {level!r}, which looks like a code for missing. Make it "
                "NaN (see na_values= of pandas.read_csv) or, if it is a label, convert the column "
                "with astype('category')."
            )


def text_for_numbers(name: str, labels: pd.Categorical) -> ValueError:
    """Return the error for labels where numbers are needed, quoting one that is no number."""
    levels = pd.Series(labels.categories, dtype=object)
    is_unreadable = pd.to_numeric(levels, errors="coerce").isna()
    is_odd = is_unreadable if is_unreadable.any() else ~levels.astype(str).map(str.isascii)
    found = f"text, such as {levels[is_odd].iloc[0]!r}," if is_odd.any() else "text"
    remedy = "Read it as numbers (see decimal=, thousands= and na_values= of pandas.read_csv)"
    if not is_odd.any():
        remedy = "Its numbers have quotes or odd spaces: use .str.strip().astype(float)"
    return ValueError(
        f"Column {name!r} holds {found} where numbers are needed. {remedy} or, if it is a factor "
        f"on a right-hand side, write C({name})."
    )
