"""The Python-like expressions inside a formula: what they may hold, and their values."""

import ast
import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from formulaic import transforms
from formulaic.transforms.contrasts import ContrastsRegistry
from pytensor.tensor import TensorVariable

from pymc_nhms.data.formulas import mistakes
from pymc_nhms.data.formulas.term_graphs import Labels, polynomials, splines
from pymc_nhms.data.tables.columns import text_for_numbers
from pymc_nhms.limits import MAX_DEGREE, MAX_ROWS, MAX_TERMS, check_array

type Source = Callable[[str, int], Any]
"""From a column's name and a lag to its values on the rows of interest: arrays, or graphs."""

ELEMENTWISE = {"abs", "cos", "exp", "log", "log10", "log1p", "log2", "sign", "sin", "sqrt", "tanh"}
PAIRWISE = {"maximum", "minimum"}
IDENTITIES = {"I", "offset"}
FITTED = {"bs", "cc", "center", "cr", "poly", "scale", "standardize"}
FUNCTIONS = {"C", "lag", *ELEMENTWISE, *PAIRWISE, *IDENTITIES, *FITTED}
CONTRASTS = {"SAS", "diff", "helmert", "poly", "sum", "treatment"}

_OPERATORS: dict[type, Callable] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Mod: operator.mod,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Pow: operator.pow,
    ast.USub: operator.neg, ast.UAdd: lambda x: x,
}  # fmt: skip
_COMPARISONS = {
    ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal",
    ast.Eq: "equal", ast.NotEq: "not_equal",
}  # fmt: skip


def _dotted(node: ast.expr) -> str:
    return ast.unparse(node).removeprefix("np.").removeprefix("numpy.")


@lru_cache(maxsize=1024)
def function_name(node: ast.AST) -> str | None:
    """Return the name of the function that ``node`` calls, if it is a call."""
    return _dotted(node.func) if isinstance(node, ast.Call) else None


def declared_factor(node: ast.expr) -> ast.Call | None:
    """Return the call of ``C`` that makes ``node`` a factor. Only lags may stand around it."""
    outer: Any = node
    while function_name(outer) == "lag":
        outer = outer.args[0]
    if any(function_name(inner) == "C" and inner is not outer for inner in ast.walk(outer)):
        raise ValueError(
            f"In {ast.unparse(node)}, C(...) is no number. For a product, write a:C(b)."
        )
    return outer if function_name(outer) == "C" else None


def lag_of(call: ast.Call) -> int:
    """Return the number of steps in a call of ``lag``."""
    steps = [*call.args[1:], *(keyword.value for keyword in call.keywords)] or [ast.Constant(1)]
    value = getattr(steps[0], "value", None)
    if len(steps) > 1 or type(value) is not int or not 1 <= value <= MAX_ROWS:
        raise ValueError("a lag must be a whole number of at least 1, as in lag(y, 1)")
    return value


class Contrast(NamedTuple):
    """A contrast as a formula spells it."""

    name: str
    args: list
    keywords: dict[str, Any]

    def build(self) -> Any:
        """Return formulaic's contrast."""
        return getattr(ContrastsRegistry, self.name)(*self.args, **self.keywords)


def options_of(call: ast.Call) -> tuple[list, dict[str, Any]]:
    """Return the arguments after a call's first, which are literals or contrasts."""
    keywords = {str(keyword.arg): _option(keyword.value) for keyword in call.keywords}
    return [_option(node) for node in call.args[1:]], keywords


def contrast_name(node: ast.expr) -> str | None:
    """Return the name of the contrast that ``node`` names or calls, if it does."""
    name = _dotted(node.func if isinstance(node, ast.Call) else node)
    name = name.removeprefix("contr.") if name.startswith("contr.") else name.lower()
    return name if name in CONTRASTS else None


def _option(node: ast.expr) -> Any:
    if name := contrast_name(node):
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        # Patsy's Treatment, which formulaic also has, calls the base level the reference.
        keywords = {
            "base" if keyword.arg == "reference" else str(keyword.arg): _option(keyword.value)
            for keyword in call.keywords
        }
        return Contrast(name, [*map(_option, call.args)], keywords)
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(f"{ast.unparse(node)} must be {mistakes.for_option(node)}") from None


def inputs_of(node: ast.expr, lag: int = 0) -> set[tuple[str, int]]:
    """Return the (column, lag) pairs that ``node`` reads, and refuse all that is not allowed."""
    match node:
        case ast.Name(name):
            return {(name, lag)}
        case ast.Constant(int() | float() | str()):
            return set()
        case ast.Attribute() if _dotted(node) == "pi":
            return set()
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return inputs_of(operand, lag)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return inputs_of(left, lag) | inputs_of(right, lag)
        case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
            return inputs_of(left, lag) | inputs_of(right, lag)
        case ast.Call(_, [first, *others], keywords):
            name = str(function_name(node))
            if name not in FUNCTIONS:
                advice = mistakes.for_function(name) or f"they are {sorted(FUNCTIONS)}"
                raise ValueError(f"{name} is not one of the functions; {advice}")
            if name == "lag":
                return inputs_of(first, lag + lag_of(node))
            if name in FITTED or name == "C":
                options_of(node)
            elif keywords or len(others) != (name in PAIRWISE):
                raise ValueError(f"{name} takes {1 + (name in PAIRWISE)} argument(s)")
            elif others:
                return inputs_of(first, lag) | inputs_of(others[0], lag)
            return inputs_of(first, lag)
    raise ValueError(f"{ast.unparse(node)} is not allowed; {mistakes.for_syntax(node)}")


@dataclass
class Expression:
    """A checked syntax tree, with the state that its transforms take from the first rows seen."""

    tree: ast.expr
    states: dict[tuple[int, int], dict] = field(default_factory=dict)

    def evaluate(self, source: Source) -> Any:
        """Return numbers (n,), a basis (columns, n) or labels: a graph, if it reads one."""
        return self._value(self.tree, 0, source)

    def _value(self, node: ast.expr, lag: int, source: Source) -> Any:
        def number(operand: ast.expr) -> Any:
            value = self._value(operand, lag, source)
            if isinstance(value, pd.Categorical):
                raise text_for_numbers(min(inputs_of(operand))[0], value)
            if isinstance(value, str):
                raise ValueError(f"{value!r} is text, where a number is needed.")
            return value

        match node:
            case ast.Name(name):
                return source(name, lag)
            case ast.Constant(int() | float() as value):
                return np.float64(value)
            case ast.Constant(text):
                return text
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](number(operand))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](number(left), number(right))
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [ast.Constant(str() as text)]):
                return _compare_text(self._value(left, lag, source), text, isinstance(op, ast.Eq))
            case ast.Compare(left, [op], [right]):
                return _call(_COMPARISONS[type(op)], number(left), number(right)).astype("float64")
            case ast.Call(_, [first, *others]):
                name = str(function_name(node))
                if name in {"lag", "C"}:
                    earlier = lag + (lag_of(node) if name == "lag" else 0)
                    return self._value(first, earlier, source)
                if name in IDENTITIES:
                    return number(first)
                if name in FITTED:
                    state = self.states.setdefault((node.col_offset, lag), {})
                    return _transform(name, number(first), *options_of(node), state)
                return _call(name, number(first), *map(number, others))
        return np.float64(np.pi)


def _call(name: str, *operands: Any) -> Any:
    is_graph = any(isinstance(operand, TensorVariable) for operand in operands)
    return getattr(pt if is_graph else np, name)(*operands)


def _compare_text(value: Any, text: str, is_equal: bool) -> Any:
    if isinstance(value, Labels):
        return value.look_up(_compare_text(value.levels, text, is_equal))
    return 1.0 * ((np.asarray(value, object) == text) == is_equal)


def _transform(name: str, x: Any, args: list, keywords: dict[str, Any], state: dict) -> Any:
    if name in {"center", "scale", "standardize"}:
        if not state:
            transforms.TRANSFORMS[name](x.T, *args, **keywords, _state=state)
        # The rest is arithmetic, which a graph can do too. A constant is refused later, by name.
        centre, scale = (0.0 if state[key] is None else state[key] for key in ("center", "scale"))
        return ((x.T - centre) / np.where(scale, scale, 1.0)).T
    transform = transforms.TRANSFORMS[name]
    given = inspect.signature(transform).bind(x, *args, **keywords).arguments

    def basis(x: np.ndarray, **changes: Any) -> np.ndarray:
        columns = transform(x, *args, **keywords | changes, _state=state)
        return np.asarray(columns).T if name == "poly" else np.array(list(columns.values()))

    if isinstance(x, TensorVariable):
        is_poly = name == "poly"
        return (
            polynomials(x, given["degree"], state) if is_poly else splines(x, basis, given, state)
        )
    if np.ndim(x) != 1:
        raise ValueError(f"{name} takes one column.")
    sizes = [given.get("df") or 0, given.get("degree") or 0, np.size(given.get("knots") or 0)]
    if max(sizes) > MAX_TERMS or sizes[1] > MAX_DEGREE:
        raise ValueError(f"{name} may have at most {MAX_TERMS} columns and degree {MAX_DEGREE}.")
    check_array(f"The columns of {name}", max(sizes), len(x))
    return basis(x)
