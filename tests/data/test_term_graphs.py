"""A design gives the same columns as a graph as it does from arrays, where formulaic gives them."""

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest

from pymc_nhms.data.formulas import Design, Labels, parse_formula
from pymc_nhms.data.tables import Table
from pymc_nhms.distributions.graphs import NUMPY_MODE

LEVELS = pd.Index(["dry", "wet", "snow"])


def table_of(y, rng):
    columns = {"y": y, "x": rng.normal(size=len(y)), "n": rng.integers(3, size=len(y)) * 2.0}
    columns |= {g: pd.Categorical.from_codes(rng.integers(3, size=len(y)), LEVELS) for g in "gh"}
    return Table(columns, pd.RangeIndex(len(y)), None, np.arange(len(y)), False)


def both_ways(terms, **changes):
    """Return the matrix on new rows from arrays, and from graphs of y, n and g."""
    rng, rows = np.random.default_rng(0), np.arange(2, 80)
    fitted = table_of(rng.uniform(1, 3, 80), rng)
    design = Design(parse_formula(terms), fitted, rows)
    # The ends of the fitted range, a knot, and values on both sides of the range.
    inside = fitted.columns["y"][1:-1]
    y = np.r_[2, inside.min(), inside.max(), 2, rng.uniform(-4, 9, 36), rng.uniform(1, 3, 40)]
    table = table_of(y, rng).with_columns(changes)
    inputs = {name: pt.dvector() for name in "yng"}

    def source(name, lag):
        if name not in inputs:
            return table.lagged(name, lag, rows)
        values = inputs[name][rows - lag]
        return Labels(values, LEVELS) if name == "g" else values

    graph = design.evaluate(source, len(rows))
    function = pytensor.function([*inputs.values()], graph, NUMPY_MODE, on_unused_input="ignore")
    found = function(y, table.columns["n"], 1.0 * table.columns["g"].codes)
    return lambda: design.evaluate(lambda *pair: table.lagged(*pair, rows), len(rows)), found


@pytest.mark.parametrize(
    "terms",
    [
        "lag(y, 2) + lag(y, 1):x + I(x / (1 + lag(y, 1) ** 2) - 2 ** lag(y, 1) + x % 2)",
        "log(abs(lag(y, 1))) + maximum(x, lag(y, 1)) + I(x < lag(y, 1)) + offset(tanh(lag(y, 2)))",
        "center(lag(y, 1)) + scale(lag(y, 2)):h + standardize(sin(lag(y, 1)))",
        "poly(lag(y, 1), 4) + poly(lag(y, 2), 2, raw=True):x + scale(poly(lag(n, 1), 2))",
        "poly(lag(y, 1), 1) + lag(bs(y, df=4), 2)",
        "bs(lag(y, 1), df=6) + bs(lag(y, 2), df=12, degree=9)",
        "bs(lag(y, 1), knots=[2], degree=0, extrapolation='zero')",
        "bs(lag(y, 1), knots=[2, 2], degree=2, include_intercept=True, extrapolation='extend')",
        "bs(lag(y, 1), df=4, extrapolation='na')",
        "cr(lag(y, 1), df=4) + cr(lag(y, 2), df=3, constraints='center', extrapolation='clip')",
        "cc(lag(y, 1), df=5):h + cc(lag(y, 2), df=3, extrapolation='zero')",
        "lag(g, 1) * x + C(lag(g, 2), contr.sum):h + I((lag(g, 1) == 'wet') * (h != 'dry'))",
        "C(lag(n, 1), contr.helmert) + C(lag(y, 1) > 2)",
        "C(lag(g, 1), levels=['wet', 'snow', 'dry'])",
    ],
)
def test_graphs_give_the_columns(terms):
    expected, found = both_ways(terms)
    np.testing.assert_allclose(found, expected(), rtol=1e-9, atol=1e-9)


def test_a_new_level_is_refused():
    with pytest.raises(ValueError, match=r"has not seen. Its levels are \[0, 2, 4\]"):
        both_ways("C(lag(n, 1))", n=np.arange(80.0))
