"""Python values as JSON and back. A JSON object is always ``{kind: content}``."""

import datetime as dt
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import xarray as xr
from pandas.tseries.frequencies import to_offset

_MOST_DIGITS = 1000


def encode(value: Any) -> Any:
    """Return ``value`` in a form that strict JSON holds exactly."""
    match value:
        case _ if value is pd.NaT or value is pd.NA:
            return None
        case np.datetime64():
            return encode(pd.Timestamp(value))
        case np.timedelta64():
            return encode(pd.Timedelta(value))
        case np.generic() | np.ndarray() | pd.Index() | pd.Series():
            return encode(value.tolist())
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | int() | float() | str():
            return value
        case list() | range():
            return [encode(item) for item in value]
        case tuple():
            return {"tuple": encode(list(value))}
        case pd.DataFrame():
            return encode(value.to_numpy())
        case xr.DataArray():
            return {"labelled": encode([value.values, value.dims, dict(value.indexes)])}
        case Mapping():
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        case bytes():
            return {"bytes": value.hex()}
        case Decimal() | UUID():
            return {type(value).__name__.lower(): str(value)}
        case pd.Interval():
            return {"interval": encode([value.left, value.right, value.closed])}
    return _encode_time(value)


def _encode_time(value: Any) -> dict[str, Any]:
    match value:
        case dt.datetime():
            stamp = pd.Timestamp(value)
            return {"timestamp": [int(stamp.asm8.view("i8")), stamp.unit, encode(stamp.tz)]}
        case dt.date() | dt.time():
            return {type(value).__name__: value.isoformat()}
        case dt.timedelta():
            gap = pd.Timedelta(value)
            return {"timedelta": [int(gap.asm8.view("i8")), gap.unit]}
        case pd.Period():
            return {"period": [value.ordinal, value.freqstr]}
        case dt.tzinfo() if name := _zone_name(value):
            return {"zone": name}
        case dt.tzinfo() if (shift := value.utcoffset(None)) is not None:
            return {"utc_offset": shift.total_seconds()}
        case pd.offsets.CustomBusinessDay():
            holidays = [str(day) for day in value.holidays]
            return {"business_days": [value.n, encode(value.weekmask), holidays]}
        case _ if type(value) is pd.DateOffset:
            return {"date_offset": encode({"n": value.n, **value.kwds})}
        case pd.offsets.BaseOffset() if to_offset(value.freqstr) == value:
            return {"frequency": value.freqstr}
    raise ValueError(
        f"Cannot save {value!r}, a {type(value).__name__}. Use text, numbers or pandas dates."
    )


def _zone_name(zone: dt.tzinfo) -> str | None:
    """Return the IANA name of a zone from zoneinfo, pytz or dateutil."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name or getattr(zone, "_filename", "").rpartition("zoneinfo/")[2]


def _timestamp(ticks: int, unit: Any, zone: dt.tzinfo | None) -> pd.Timestamp:
    stamp = pd.Timestamp(np.datetime64(ticks, unit))
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


def _decimal(text: str) -> Decimal:
    number = Decimal(text)
    # A few characters can stand for an integer that would take hours to write out.
    if abs(number.adjusted()) > _MOST_DIGITS:
        raise ValueError(f"it holds the number {text:.40}, which is out of range")
    return number


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "bytes": bytes.fromhex,
    "decimal": _decimal,
    "uuid": UUID,
    "labelled": lambda parts: xr.DataArray(parts[0], dims=parts[1], coords=parts[2]),
    "interval": lambda parts: pd.Interval(*parts),
    "timestamp": lambda parts: _timestamp(*parts),
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "timedelta": lambda parts: pd.Timedelta(np.timedelta64(*parts)),
    "period": lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    "zone": ZoneInfo,
    "utc_offset": lambda seconds: dt.timezone(dt.timedelta(seconds=seconds)),
    "business_days": lambda p: pd.offsets.CustomBusinessDay(p[0], weekmask=p[1], holidays=p[2]),
    "date_offset": lambda keywords: pd.DateOffset(**keywords),
    "frequency": to_offset,
}


def decode(value: Any) -> Any:
    """Undo :func:`encode`. Arrays come back as lists."""
    if isinstance(value, list):
        return [decode(item) for item in value]
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        return _DECODERS[kind](decode(content))
    return value
