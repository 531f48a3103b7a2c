import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pymc_nhms as nhms
from pymc_nhms.model.formulas import Design, parse_formula
from pymc_nhms.model.tables import read_table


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
    ],
)
def test_columns_are_those_of_formulaic(data, text):
    expected = formulaic.model_matrix(text, data)
    found = design_of(text, data)[1]
    assert sorted(found.columns) == sorted(expected.columns)
    assert_allclose(found[expected.columns], expected, atol=1e-13)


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
    with pytest.raises(ValueError, match="level 'new'"):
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
        ("y ~ 0", "no terms"),
        ("y ~ log(x - 2)", r"log\(x - 2\) is nan at row"),
        ("y ~ log(g)", "'g' holds text"),
        ("y ~ I(x * C(h))", r"C\(...\) is no number"),
        ("y ~ C(bs(x, df=4))", "takes one column"),
        ("y ~ C(g, levels=3)", "each level once"),
        ("y ~ C(h, levels=[1, 1, 2])", "each level once"),
        ("y ~ C(g, contr.poly(2))", r"Cannot code C\(g"),
        ("y ~ C(g, contr.treatment('none'))", r"Cannot code C\(g"),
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
