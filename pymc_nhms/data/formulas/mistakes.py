"""What to write instead of the habits that people bring to a formula from R, Stata or pandas."""

import ast

_PRODUCT = "multiply the conditions, as in I((x > 0) * (x < 1))"
_LAG = "for an earlier value, write lag(x, 1)"
_POWER = "for a power, write **, as in I(x ** 2)"
_BY_FUNCTIONS = {
    "C(g)": "factor as.factor Categorical astype",
    "[1, 2], a list": "c list range arange array",
    "lag(x, 1)": "L Lag shift",
    "I(x - lag(x, 1))": "D diff",
    "I(x ** 2)": "pow power square",
    "cr(x, df=5)": "ns s spline rcs",
    "log(x)": "ln",
    "maximum(x, 0)": "max pmax",
    "minimum(x, 0)": "min pmin",
    "I(x > 0), times the value that it should take": "ifelse where",
    "the column's name in backticks": "Q",
}


def for_function(name: str) -> str | None:
    """Return what to write for a function that formulas lack, if it has a counterpart."""
    last = name.rpartition(".")[2]
    return next(
        (f"write {it}" for it, names in _BY_FUNCTIONS.items() if last in names.split()), None
    )


def for_unparsed(text: str, reason: str) -> str:
    """Return why formulaic cannot parse ``text``, in place of a ``reason`` that misleads."""
    if "as.factor(" in text:
        return f"for a factor, {for_function('factor')}"
    if reason.startswith("Numeric literals"):
        return "arithmetic goes inside I(), as in I(2 * x)"
    return reason


def for_syntax(node: ast.expr) -> str:
    """Return what to write for an expression that formulas do not allow."""
    match node:
        case ast.BinOp(op=ast.BitXor()):
            return _POWER
        case ast.BinOp(op=ast.BitAnd()) | ast.BoolOp() | ast.Compare(ops=[_, _, *_]):
            return _PRODUCT
        case ast.Subscript():
            return _LAG
        case ast.Attribute(attr="pi"):
            return "write np.pi"
        case ast.Attribute(value=ast.Name("np"), attr="e"):
            return "write exp(1)"
        case ast.Call(func=function) if advice := for_function(ast.unparse(function)):
            return advice
        case ast.Call():
            return "a function takes a column first, as in log(x)"
    return "a column name with dots or spaces goes in backticks"


def for_option(node: ast.expr) -> str:
    """Return what an argument that is no literal must be."""
    if isinstance(node, ast.Name) and node.id in {"T", "TRUE", "true", "F", "FALSE", "false"}:
        return "True or False"
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "c":
        return "a list in square brackets"
    return "a number, text in quotes or a list of them"
