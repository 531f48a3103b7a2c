"""Limits of size, checked before anything large is allocated."""

import math

MAX_ROWS = 50_000_000
MAX_STATES = 1_024
MAX_TERMS = 1_000
MAX_DEGREE = 50
MAX_PARAMETERS = 20_000
MAX_REPLICATES = 1_000_000
MAX_FORMULA_LENGTH = 10_000
MAX_ARRAY_BYTES = 8 * 2**30


def check_array(what: str, *shape: int) -> None:
    """Refuse an array of floats that would pass the limit."""
    size = 8 * math.prod(map(int, shape))
    if size > MAX_ARRAY_BYTES:
        raise ValueError(
            f"{what} would take {size / 2**30:,.0f} GiB (shape {tuple(map(int, shape))}); the "
            f"limit for one array is {MAX_ARRAY_BYTES // 2**30} GiB. Ask for less at a time."
        )


def check_count(name: str, value: object, least: int = 1) -> int:
    """Return an argument that must be a whole number of at least ``least``."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return value.__index__()
