import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import pymc_nhms as nhms
from pymc_nhms.data.formulas import Design, parse_formula
from pymc_nhms.data.tables import read_table


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    numbers = {name: rng.uniform(1, 3, 60) for name in "xyz"}
    return pd.DataFrame(numbers).assign(g=rng.choice(list("abc"), 60), h=rng.integers(3, size=60))


def design_of(text, data, **order):
    table, formula = read_table(data, data.columns, **order), parse_formula(text)
    rows = np.flatnonzero(table.has(formula.inputs))
    design = Design(formula, table, rows)
    return design, pd.DataFrame(design.matrix(table, rows).T, rows, design.names)


@pytest.mark.parametrize(
    "text",
    [
        "x * z + np.log(x) + I(x ** 2 / z)",
        "g * x + C(h)",
        "0 + g + g:C(h)",
        "g:x",
        "(x + z + g) ** 2",
        "C(g, contr.sum) + C(h, contr.treatment(1))",
        "center(x) + scale(z) + poly(y, 2)",
        "bs(x, df=5) + bs(z, df=4):g",
        "standardize(x) + standardize(z, ddof=1) + standardize(y, rescale=False)",
        "standardize(x, False) + scale(z, ddof=0) + scale(y, center=2, scale=3)",
        "C(g, contr.helmert(scale=False)) + C(h, contr.helmert(scale=True))",
        "C(g, contr.helmert(scale=True, reverse=False)) + C(h, Helmert(False))",
        "C(g, contr.diff(backward=False)) + C(h, contr.poly(scores=[1, 2, 10]))",
        "C(g, Treatment(reference='b')) + C(h, contr.SAS(base=1))",
        "C(g, levels=['c', 'a', 'b'], contrasts=contr.sum) + C(h, levels=None)",
        "C(g, contr.diff) + C(h, contr.SAS) + C(g, contr.poly):x",
        "bs(x, degree=2, knots=[1.5, 2]) + bs(z, 4, lower_bound=0, upper_bound=4)",
        "0 + cr(x, df=4)",
        "0 + cc(x, df=4)",
        "0 + cc(h, df=3, lower_bound=0, upper_bound=3)",
        "cr(x, df=3, constraints='center') + cc(z, knots=[1.5, 2], constraints='center')",
        "log2(x) + log10(x) + exp(x) + np.log1p(z) + np.sqrt(z) + np.abs(y - 2) + np.sign(y - 2)",
        "np.sin(2 * np.pi * x) + np.cos(x) + np.tanh(z) + np.minimum(x, z) + np.maximum(y, 2)",
        "I(x // 1) + I(x % 1) + I(-z) + g / y",
    ],
)
def test_columns_are_those_of_formulaic(data, text):
    expected = formulaic.model_matrix(text, data)
    found = design_of(text, data)[1]
    assert sorted(found.columns) == sorted(expected.columns)
    assert_allclose(found[expected.columns], expected, atol=1e-13)


@pytest.mark.parametrize(
    "text",
    [
        "poly(x, 1) + poly(z, degree=3, raw=True) + I(x > 2) + I(g == 'a')",
        "scale(poly(x, 2)) + center(z):scale(y, scale=False)",
        "0 + bs(x, df=5, include_intercept=True)",
        "bs(x, df=5, include_intercept=True)",
    ],
)
def test_values_are_those_of_formulaic_where_the_names_differ(data, text):
    assert_allclose(design_of(text, data)[1], formulaic.model_matrix(text, data).astype(float))


@pytest.mark.parametrize(
    ("values", "term", "bounds"),
    [
        (np.arange(96) % 24, "cc(t, df=5)", (0, 24)),
        (np.arange(96) % 24, "cc(t, df=5, lower_bound=0)", (0, 24)),
        (np.arange(96) % 12 + 1, "cc(t, df=5)", (1, 13)),
        (np.arange(96) % 12 + 1, "cc(t, df=5, lower_bound=0)", (0, 12)),
        (np.arange(96) % 12 + 1, "cc(t, df=5, upper_bound=12)", (0, 12)),
        (np.arange(300) % 144 / 6, "cc(t, df=5)", (0, 24)),
        (np.delete(np.arange(24), [3, 4, 11]), "cc(t, df=5)", (0, 24)),
        (np.arange(37) * 10, "cc(t, df=5)", (0, 360)),
    ],
)
def test_a_cycle_without_bounds_lasts_one_step_past_its_last_value(values, term, bounds):
    table = pd.DataFrame({"t": values})
    explicit = "0 + cc(t, df=5, lower_bound={}, upper_bound={})".format(*bounds)
    found = design_of(f"0 + {term}", table)[1]
    assert_allclose(found, formulaic.model_matrix(explicit, table), atol=1e-12)


@pytest.mark.parametrize("spline", ["cc(x, df=5)", "cr(x, df=5)"])
def test_a_spline_that_sums_to_one_keeps_full_rank_beside_the_intercept(data, spline):
    found, basis = design_of(spline, data)[1], formulaic.model_matrix(f"0 + {spline}", data)
    assert found.shape[1] == np.linalg.matrix_rank(found) == 5
    assert np.linalg.matrix_rank(np.hstack([found, basis])) == 5


def test_lags_stay_within_sequences_and_go_through_transforms(data):
    text = "lag(y, 2) + center(lag(x)) + lag(log(lag(z, 1)), 1) + C(lag(g, 1)) + I(lag(y, 1) > 2)"
    found = design_of(text, data.assign(unit=np.arange(60) // 20), sequence="unit")[1]
    groups = data.groupby(np.arange(60) // 20)
    one, two = groups.shift(1).loc[found.index], groups.shift(2).dropna()
    assert found.index.equals(two.index)
    expected = [two.y, one.x - one.x.mean(), np.log(two.z), one.g == "b", one.g == "c", one.y > 2]
    assert_allclose(found.iloc[:, 1:], np.transpose(expected).astype(float), atol=1e-14)


def test_other_rows_keep_the_fitted_transforms_and_levels(data):
    design, fitted = design_of("scale(x) + bs(z, df=4) + g", data)
    few = data[data.g == "b"][:3]
    assert_allclose(design.matrix(read_table(few, "xzg"), np.arange(3)).T, fitted.loc[few.index])
    beyond, edge = (read_table(few.assign(z=z), "xzg") for z in (99.0, data.z.max()))
    assert_allclose(design.matrix(beyond, np.arange(3)), design.matrix(edge, np.arange(3)))
    with pytest.raises(ValueError, match=r"level 'new'.* levels="):
        design.matrix(read_table(few.assign(g="new"), "xzg"), np.arange(3))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ y", "must be lagged"),
        ("y ~ x:log(y)", "must be lagged"),
        ("y ~ lag(y, 0)", "at least 1"),
        ("y ~ lag(y, -1)", "at least 1"),
        ("y ~ lag(y, 1.5)", "whole number"),
        ("y ~ lag(xx, 1)", "Did you mean 'x'"),
        ("log(y) ~ x", "as a column"),
        ("~ x", "needs a response"),
        ("y ~ x +", "Cannot use the formula"),
        ("y ~ log(x - 2)", r"log\(x - 2\) is nan at row"),
        ("y ~ log(g)", "'g' holds text"),
        ("y ~ I(x * C(h))", r"C\(...\) is no number"),
        ("y ~ C(bs(x, df=4))", "takes one column"),
        ("y ~ C(g, levels=3)", "each level once"),
        ("y ~ C(h, levels=[1, 1, 2])", "each level once"),
        ("y ~ C(g, contr.poly(2))", r"Cannot code C\(g"),
        ("y ~ C(g, contr.treatment('none'))", r"Cannot code C\(g"),
        ("y ~ I(x^2)", r"write \*\*"),
        ("y ~ x + x^2", r"write I\(x \*\* 2\)"),
        ("y ~ x + z**2", r"write I\(x \*\* 2\)"),
        ("y ~ x - lag(x, 1)", r"write I\(a - b\)"),
        ("y ~ 2 * x", r"I\(2 \* x\)"),
        ("y ~ sin(2 * pi * x)", "write np.pi"),
        ("y ~ sin(math.pi * x)", "write np.pi"),
        ("y ~ as.factor(g)", r"write C\(g\)"),
        ("y ~ factor(g)", r"write C\(g\)"),
        ("y ~ ns(x, df=3)", r"write cr\("),
        ("y ~ y.shift(1)", r"write lag\("),
        ("y ~ I(y[t - 1])", r"write lag\("),
        ("y ~ I((x > 1) & (z > 2))", "multiply the conditions"),
        ("y ~ I(1 < x < 2)", "multiply the conditions"),
        ("y ~ poly(x, 2, raw=TRUE)", "True or False"),
        ("y ~ bs(x, knots=c(1.5, 2))", "square brackets"),
        ("y ~ C(g, contr.helmert(scaled=True))", "scaled"),
        ("y ~ (x | g)", "only random effect"),
        ("y ~ __import__('os').getcwd()", "Cannot use the formula"),
        ("y ~ I(x.__class__)", "not allowed"),
        ("y ~ np.load('x')", "not one of the functions"),
        ("y ~ bs(x, df=print(1))", "must be a number"),
        ("y ~ bs(x, df=10**9)", "must be a number"),
        ("y ~ poly(x, 1000000000)", "at most"),
        ("y ~ bs(x, None, None, 999)", "degree 50"),
        ("y ~ cr(bs(x, df=4), df=3)", "takes one column"),
        ("y ~ I(x * 9**9**9)", "is inf"),
        ("y ~ (x + z + g + h) ** 99", "too many terms"),
        ("y ~ " + "*".join(f"lag(x, {lag})" for lag in range(1, 40)), "too many terms"),
    ],
)
def test_bad_formulas_are_refused(data, formula, message):
    with pytest.raises(ValueError, match=message):
        nhms.Model(data, regimes=2, emission=nhms.Normal(formula))


@pytest.mark.parametrize(
    "name", ["\u00b5g", "\u212b", "\ufb01n", "m\u00b2", "de\u0301bit", "\u092a\u093e\u0928\u0940"]
)
def test_a_name_that_python_would_respell_needs_no_backticks(data, name):
    text = "{0} + log({0}) + lag({0}, 1):scale({0})"
    found = design_of(text.format(name), data.rename(columns={"x": name}))[1]
    assert_allclose(found, design_of(text.format("x"), data)[1])
    assert list(found.columns[1:3]) == [name, f"log({name})"]
    assert parse_formula(f"{name} ~ (1 | {name})").responses == (name,)


@pytest.mark.parametrize("first", [2**53, -(2**62), 2**63 + 1])
@pytest.mark.parametrize("convert", [pd.DataFrame, lambda rows: pl.DataFrame(rows)])
def test_large_ids_stay_apart(data, tmp_path, first, convert):
    params = {"y_mu_coef": [[2, 1, -1]], "y_sigma": [1]}
    small = data.assign(h=data.h.mask(data.index == 3))
    rows = {"y": data.y.to_numpy(), "h": [first + int(h) if h == h else None for h in small.h]}
    if convert is pd.DataFrame:
        rows["h"] = pd.array(rows["h"], "UInt64" if first > 0 else "Int64")
    models = (
        nhms.Model(t, regimes=1, emission=nhms.Normal("y ~ C(h)")) for t in (small, convert(rows))
    )
    expected, fit = (model.at(params) for model in models)
    assert list(fit.params["y_mu_term"].values[1:]) == [f"C(h)[T.{first + n}]" for n in (1, 2)]
    fit.save(tmp_path / "ids.nc")
    fit = nhms.load(tmp_path / "ids.nc")
    assert fit.loglik == fit.apply(convert(rows)).loglik == expected.loglik
    ahead = fit.forecast(data={"h": [first + 1, first + 2]}, seed=0)
    assert ahead.equals(expected.forecast(data={"h": [1, 2]}, seed=0))
    streams = fit.stream(), expected.stream()
    for stream, level in zip(streams, (first + 1, 1), strict=True):
        stream.update({"y": 0.0, "h": level})
    assert streams[0].loglik == streams[1].loglik


def test_any_text_gives_a_model_or_our_own_error(data):
    words = """x z g h y lag(x,1) lag(y) lag( log( C( I( bs( cc( cr( poly( scale( offset(
        maximum( np. ( ( ) ) ) + + + + - * : / ** ^ , , 0 1 2 3 1e999 . ~ | ` `x` { } [ ] ' " 'a' =
        df=4 == > %in% contr.sum levels= None True _quoted0_ _state= é \\ # lambda""".split()  # noqa: SIM905
    rng, built = np.random.default_rng(0), 0
    for _ in range(3000):
        text = " ".join(rng.choice(words, rng.integers(1, 6))).replace("( ", "(")
        text += ")" * (text.count("(") - text.count(")"))
        try:
            nhms.Model(data, regimes=2, emission=nhms.Normal(f"y ~ {text}"))
            built += 1
        except ValueError as error:
            assert "pymc_nhms" in str(error.__traceback__.tb_next.tb_frame), text  # noqa: PT017
    assert built > 30
