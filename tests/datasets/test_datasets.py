import numpy as np
import pandas as pd

from pymc_nhms import datasets


def test_lynx():
    lynx = datasets.lynx()
    assert list(lynx) == ["year", "count", "y"]
    assert list(lynx["year"]) == list(range(1821, 1935))
    assert lynx.set_index("year")["count"].agg(["idxmax", "max"]).tolist() == [1904, 6991]
    np.testing.assert_allclose(10 ** lynx["y"], lynx["count"])


def test_earthquakes():
    counts = datasets.earthquakes().set_index("year")["count"]
    assert list(counts.index) == list(range(1900, 2007))
    # The sample moments that Zucchini and MacDonald report.
    np.testing.assert_allclose([counts.mean(), counts.var()], [19.364, 51.573], atol=1e-3)


def test_rainfall_has_one_row_a_day_and_complete_covariates():
    rain = datasets.rainfall()
    assert list(rain["date"]) == list(pd.date_range("2013-01-01", "2013-12-30"))
    assert rain[["season", "pressure", "humidity"]].notna().all(axis=None)
    assert (rain[["newark", "jfk", "laguardia"]].min() == 0).all()
