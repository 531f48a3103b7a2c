import datetime as dt
import json
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pymc_nhms.storage import container
from pymc_nhms.storage.arrays import pack_dataset, safe_name, unpack_dataset
from pymc_nhms.storage.plain import decode, encode


def through_json(value):
    return json.loads(json.dumps(value, allow_nan=False))


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, 0.1 + 0.2, -np.inf, "a\0\ud800é", b"\xff", (1, ("a", [2]))],
        {1: {"float": "inf"}, (2, 3): Decimal("1.10")},
        [dt.date(1066, 10, 14), dt.time(3, 4), pd.Interval(0, 1.5, "left")],
        [pd.Timestamp("2021-10-31 01:30:00.000000001", tz="UTC").tz_convert("Europe/Paris")],
        [pd.Period("2020Q1", "Q-NOV"), pd.Timedelta(1, "ns"), ZoneInfo("Asia/Kolkata")],
        [pd.offsets.MonthEnd(2), pd.offsets.Week(weekday=2), pd.DateOffset(2, months=3)],
        [pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue", holidays=["2020-01-06"])],
    ],
)
def test_plain_values_come_back_exactly(value):
    back = decode(through_json(encode(value)))
    assert back == value
    assert repr(back) == repr(value)


def test_an_unknown_value_is_refused():
    with pytest.raises(ValueError, match=r"Cannot save .* a object"):
        encode([object()])


def test_safe_names_stay_distinct():
    names = ["a b", "a-20-b", "a/b", "_a", "x--_a", "1", "", "é", "e\u0301", "."]
    assert len({safe_name(name) for name in names}) == len(names)


def test_a_dataset_comes_back_identical(tmp_path):
    stacked = pd.MultiIndex.from_product([["a", "b"], pd.date_range("2020", periods=2)])
    dataset = xr.Dataset(
        {
            "mm/day": (("when", "term"), np.arange(6.0).reshape(3, 2), {"note": None}),
            "flag": ("step", [True, False, True, True]),
            "count": ((), 3),
            "words": (("when", "term"), np.array([["a", "a"], ["b", ""], ["c", "d"]], object)),
        },
        {
            "when": pd.date_range("2021-03-27", periods=3, tz="Europe/Paris"),
            "term": ["lag(`a/b`, 1)", "Intercept"],
            "group": ("when", [1, 1, 2]),
            **xr.Coordinates.from_pandas_multiindex(stacked.set_names(["id", "month"]), "step"),
        },
        {"settings": {"a": [1, 2]}, "done": True},
    )
    group, recipe = pack_dataset(dataset)
    container.write(xr.DataTree.from_dict({"g": group}), tmp_path / "f.nc")
    back = unpack_dataset(container.read(tmp_path / "f.nc")["/g"], through_json(recipe))
    xr.testing.assert_identical(back, dataset)
    assert back.flag.dtype == bool
