"""Tables as users bring them: the result of the clean table, or an error that names the cause."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import pymc_nhms as nhms

PARAMS = {
    "y_mu_coef": [[0.1, 0.3, 0.2], [2.0, 0.4, -0.5]],
    "y_sigma": [1, 1.2],
    "transition": [[0.9, 0.1], [0.2, 0.8]],
}
DAYS = pd.date_range("2001-01-01", periods=200)
MONTHS = pd.date_range("2001-01-01", periods=200, freq="MS")


def at(data, formula="y ~ lag(y, 1) + x", **options):
    return nhms.Model(data, regimes=2, emission=nhms.Normal(formula), **options).at(PARAMS)


def printed(fit):
    return " ".join(repr(fit.model).split())


@pytest.mark.parametrize(
    "times",
    [
        np.arange(200) * 3,
        np.arange(200) / 4,
        np.arange(200) + 11_900,
        np.arange(200) / 12 + 1990,
        DAYS,
        DAYS.date,
        DAYS.tz_localize("Europe/Paris"),
        DAYS.strftime("%Y-%m-%d"),
        DAYS.strftime("%d/%m/%Y"),
        DAYS.strftime("%m/%d/%Y"),
        DAYS.strftime(" %d %b %Y "),
        DAYS.strftime("%Y%m%d"),
        DAYS.strftime("%a %d/%m/%Y"),
        DAYS.strftime("06:30 %d.%m.%Y"),
        pd.date_range("2001-03-24", periods=200, freq="h", tz="Europe/Paris").astype(str),
        pd.date_range("2001-01-31", periods=200, freq="ME"),
        pd.period_range("1950Q1", periods=200, freq="Q"),
        pd.period_range("1950Q1", periods=200, freq="Q").astype(str),
    ],
    ids=lambda times: repr(times[1]),
)
def test_shuffled_rows_are_put_in_time_order(plain, times):
    fit = at(plain.assign(when=times).sample(frac=1, random_state=0), time="when")
    assert fit.loglik == at(plain).loglik
    assert fit.smoothed().index.is_monotonic_increasing
    assert "uneven" not in printed(fit)


def test_a_date_index_orders_the_rows_and_any_other_only_labels_them(plain):
    clean = at(plain)
    spellings = "%Y-%m-%d", "%d/%m/%Y", "%d %b %Y", "%B %d, %Y", "%d%b%Y", "%A %d %B %Y"
    for index in DAYS, DAYS.astype(object), *map(DAYS.strftime, spellings):
        newest_first = at(plain.set_index(index)[::-1])
        assert newest_first.loglik == clean.loglik
        assert newest_first.viterbi().index.equals(DAYS[1:])
    assert at(plain.set_index(MONTHS.strftime("%b %Y"))[::-1]).loglik == clean.loglik
    assert at(plain.set_index(DAYS - DAYS[0])[::-1]).loglik == clean.loglik
    by_day_and_unit = plain.assign(day=DAYS, unit="a").set_index(["day", "unit"])
    assert at(by_day_and_unit[::-1], sequence="unit").loglik == clean.loglik
    assert at(plain.set_index("plot " + plain.x.astype(str))).loglik == clean.loglik
    labels = np.random.default_rng(0).integers(50, size=200)
    relabelled = at(plain.set_index(labels))
    assert relabelled.loglik == clean.loglik
    assert (relabelled.viterbi().index == labels[1:]).all()


def test_sequences_may_be_interleaved_in_any_order(plain):
    panel = plain.assign(unit=np.repeat(["b", "a", "c", "d"], 50), step=np.tile(range(50), 4))
    expected = sum(at(rows).loglik for _, rows in panel.groupby("unit"))
    for data, time in [
        (panel.sample(frac=1, random_state=0), "step"),
        (panel.sort_values("step", kind="stable"), None),
        (panel.set_index(["unit", "step"])[::-1], "step"),
    ]:
        assert_allclose(at(data, sequence="unit", time=time).loglik, expected)
    decoded = at(panel, sequence="unit", time="step").viterbi()
    assert len(panel.join(decoded, on=["unit", "step"], how="inner")) == 196


def test_freq_inserts_the_missing_steps(plain):
    gone = [20, 21, 90]
    expected = at(plain.mask(plain.index.to_series().isin(gone), axis=0)).loglik
    for times, freq in [
        (DAYS, "D"),
        (DAYS, dt.timedelta(days=1)),
        (DAYS.to_period(), "D"),
        (np.arange(200) * 2, 2),
        (np.arange(200) * 0.1, 0.1),
    ]:
        holed = plain.assign(when=times).drop(gone)
        assert at(holed, time="when", freq=freq).loglik == expected
        assert "uneven" in printed(at(holed, time="when", freq=False))
    with pytest.raises(ValueError, match="no whole number of steps"):
        at(plain.assign(when=DAYS), time="when", freq="2D")


@pytest.mark.parametrize(
    "convert",
    [
        lambda data: data.convert_dtypes(),
        lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
        lambda data: data.astype(object),
        lambda data: data.astype("float32"),
        lambda data: data.rename(columns=" {} ".format),
        lambda data: data.to_dict("list"),
        lambda data: data.reindex(range(205)),
        lambda data: data.to_xarray(),
        pl.from_pandas,
    ],
)
def test_every_kind_of_table_gives_the_same_result(plain, convert):
    data = plain.assign(y=(plain.y * 4).round().mask(plain.index == 9), x=plain.x > 0)
    before = data.copy()
    assert at(convert(data)).loglik == at(data.astype(float)).loglik
    pd.testing.assert_frame_equal(data, before)


def test_polars_keeps_its_time_zone_and_the_order_of_its_levels(plain):
    days, levels = DAYS.tz_localize("Europe/Paris"), ["low", "high"]
    table = plain.assign(day=days, x=pd.Categorical.from_codes(1 * (plain.x > 0), levels))
    fit = at(pl.from_pandas(table).cast({"x": pl.Enum(levels)}), time="day", freq="D")
    assert fit.loglik == at(plain.assign(x=plain.x > 0)).loglik
    assert fit.viterbi().index.equals(days[1:])


def test_a_column_called_intercept_is_not_the_intercept(plain):
    fit = at(plain.rename(columns={"x": "Intercept"}), "y ~ lag(y, 1) + Intercept")
    assert fit.model.loglik(fit.params) == at(plain).loglik


def test_the_model_keeps_its_own_copy(plain):
    fit = at(plain)
    expected = at(plain.copy()).loglik
    plain.loc[:, "y"] = 0.0
    assert fit.loglik == expected


def test_empty_rows_and_sequences_change_nothing(plain):
    panel = plain.assign(unit="a", step=range(200))
    empty = pd.DataFrame({"unit": ["a", "b", "b", None], "step": [200, 0, 1, np.nan]})
    fit = at(pd.concat([panel, empty]), sequence="unit", time="step")
    assert (fit.loglik, len(fit.smoothed())) == (at(plain).loglik, 199)


@pytest.mark.parametrize(
    "name", ["rain mm", "a.b", "débit", "降水", "µ", "lag", "C", "time", "regime", "in"]
)
def test_any_column_name_works(plain, name):
    as_covariate = at(plain.rename(columns={"x": name}), f"y ~ lag(y, 1) + I(`{name}`)")
    assert as_covariate.loglik == at(plain).loglik
    emission = nhms.Normal(f"`{name}` ~ lag(`{name}`, 1) + x", name="y")
    fit = nhms.Model(plain.rename(columns={"y": name}), regimes=2, emission=emission).at(PARAMS)
    assert fit.loglik == as_covariate.loglik
    assert len(fit.simulate(seed=0).data_vars) == 2


def read_back(data, write=None, **read):
    return pd.read_csv(io.StringIO(data.to_csv(index=False, **write or {})), **read)


def with_last_commas(data, **read):
    text = data.to_csv(index=False).replace("\n", ",\n").replace(",\n", "\n", 1)
    return pd.read_csv(io.StringIO(text), **read)


def test_an_empty_last_column_alone_is_no_misreading(plain):
    later, dated = plain[100:], plain.assign(t=plain.index + 1800)[["t", "y", "x", "truth"]]
    assert at(dated.assign(note=np.nan)[100:], time="t").loglik == at(later).loglik
    read = with_last_commas(dated, index_col=False)
    assert at(read, time="t").loglik == pytest.approx(at(plain).loglik, rel=1e-12)


def test_a_level_that_looks_like_a_missing_value_can_be_kept(plain):
    expected = at(plain.assign(x=plain["truth"])).loglik
    assert at(plain.assign(x=plain["truth"].map({0: "+", 1: "-"}))).loglik == expected
    unsure = plain.assign(x=plain["truth"].map({0: "?", 1: "yes"}).astype("category"))
    assert at(unsure).loglik == expected


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda d: d.rename(columns={"x": "X "}), {}, "no column 'x'. Did you mean 'X '"),
        (lambda d: read_back(d, {"sep": ";"}), {}, "wrong separator"),
        (lambda d: read_back(d, {"sep": ";", "decimal": ","}, sep=";"), {}, "'y' holds text"),
        (lambda d: d.assign(x=d.truth.map({0: "5%", 1: "12%"})), {}, "'x' holds text"),
        (lambda d: d.assign(x=d.x.astype(object).mask(d.x > 2, "n/a")), {}, "'x' .* 'n/a'"),
        (lambda d: d.assign(x=[f"{i}\xa0" for i in d.index]), {}, "'x' holds text.* odd spaces"),
        (lambda d: d.assign(x=[f"{i} mm" for i in d.index]), {}, "'x' holds text"),
        (lambda d: d.assign(x=d.truth.map({0: "clay", 1: "Clay."})), {}, "'x' holds both"),
        (lambda d: d.assign(g=d.truth.map({0: "\xe9", 1: "e\u0301"})), {"sequence": "g"}, "u0301"),
        (lambda d: d.assign(x=DAYS), {}, "'x' holds datetime"),
        (lambda d: d.assign(x=d.x.mask(d.index == 7, np.inf)), {}, "'x' is infinite at row 7"),
        (lambda d: d.assign(y=np.nan), {}, "'y' is missing on all"),
        (lambda d: d.assign(y=3.0), {}, "response 'y'"),
        (lambda d: d.assign(x=3.0), {}, "x is constant or a combination"),
        (lambda d: d.assign(x=2 * d.y.shift()), {}, "x is constant or a combination"),
        (lambda d: d[["y", "x", "x"]], {}, "2 columns named 'x'"),
        (lambda d: d[:0], {}, "no rows"),
        (lambda d: d[:1], {}, "shorter than the lags"),
        (lambda d: d.to_numpy(), {}, "must be a pandas or Polars"),
        (
            lambda d: d.assign(t=d.index % 100),
            {"time": "t"},
            "'t' has the value 0 twice.*sequence=",
        ),
        (lambda d: d.assign(t=d.x.mask(d.index == 4)), {"time": "t"}, "'t' is missing on row 4"),
        (lambda d: d[:12].assign(t=DAYS[:12].strftime("%d/%m/%Y")), {"time": "t"}, "more than one"),
        (lambda d: d.assign(t=DAYS.strftime("%d.%m.%y")), {"time": "t"}, "more than one way"),
        (lambda d: d.assign(t=DAYS.strftime("%d-%b-%y")), {"time": "t"}, "'t' .* '01-Jan-01'"),
        (lambda d: d.assign(t=DAYS.strftime("%b %d")), {"time": "t"}, "more than one way"),
        (lambda d: read_back(d.assign(t=DAYS.strftime("%d%m%Y"))), {"time": "t"}, "year last"),
        (lambda d: read_back(d.assign(t=MONTHS.strftime("%m%Y"))), {"time": "t"}, "year last"),
        (lambda d: read_back(d.assign(t=MONTHS.strftime("%m.%Y"))), {"time": "t"}, "year last"),
        (lambda d: d.set_axis([*DAYS[1:].astype(str), "Total"]), {}, "such as 'Total'"),
        (with_last_commas, {}, "'truth' is empty.* index_col=False"),
        (lambda d: with_last_commas(d.set_axis(DAYS).reset_index()), {}, "index_col=False"),
        (
            lambda d: with_last_commas(d.set_axis(d.index + 1800).reset_index()),
            {"time": "index"},
            "index_col=False",
        ),
        (lambda d: d.assign(x=np.resize(["clay", "sand", "."], 200)), {}, "'x' holds '.'"),
        (lambda d: d.assign(x=np.resize(["a", "b", "#REF!"], 200)), {}, "'x' .* code for missing"),
        (lambda d: d.assign(t=d.index.astype(str)), {"time": "t"}, "'t' holds"),
        (
            lambda d: d.assign(x=["?", "-", "n/a", *d.truth[3:].astype(str)]),
            {},
            "'x' holds '-', which looks",
        ),
        (lambda d: d.assign(x=d.x.mask(d.index == 7, 1.7e308)), {}, "'x' .* too large.* row 7"),
        (lambda d: d.assign(y=d.y * 1e200), {}, "'y' .* too large.* Rescale"),
        (lambda d: d.assign(y=d.y * 1e-200), {}, "'y' .* too small.* Rescale"),
        (lambda d: d.assign(x=d.x * 1e-160), {}, "'x' .* too small.* Rescale"),
        (lambda d: {"y": d.y.to_numpy(), "x": [1, 2]}, {}, r"'x': \(2,\)"),
        (
            lambda d: d.assign(t=DAYS.to_period("ms")),
            {"time": "t", "freq": "ms"},
            "at most 50,000,000",
        ),
        (lambda d: d.assign(g=d.truth.mask(d.index == 3)), {"sequence": "g"}, "'g' is missing"),
        (lambda d: d, {"freq": 1}, "needs time="),
        (lambda d: d.assign(t=d.index), {"time": "t", "freq": 1e-9}, "at most"),
    ],
)
def test_bad_tables_get_an_error_that_names_the_cause(plain, spoil, options, message):
    with pytest.raises(ValueError, match=message):
        at(spoil(plain), **options)
