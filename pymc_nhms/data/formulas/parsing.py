"""From a formula's text to its responses and terms."""
# ruff: noqa: SLF001 (formulaic has no public hook on its operators)

import ast
import copy
import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, cast

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator

from pymc_nhms.data.formulas.expressions import function_name, inputs_of
from pymc_nhms.data.formulas.mistakes import for_unparsed
from pymc_nhms.limits import MAX_FORMULA_LENGTH, MAX_TERMS

INTERCEPT = "Intercept"

_RANDOM_INTERCEPT = re.compile(r"\(\s*1\s*\|\s*([\w.]+)\s*\)")
_PLACEHOLDER = re.compile(r"_quoted(\d+)_")
# Text in quotes, which stays as it is, or a name. Python would respell a name such as µg.
_TEXT_OR_NAME = re.compile(r"""`[^`]+`|'[^']*'|"[^"]*"|(?:[\w.]|[^\0-\x7f\s])+""")


def quote(name: str) -> str:
    """Return a column's name as a formula must spell it."""
    name = str(name)
    is_plain = name.isidentifier() and unicodedata.is_normalized("NFKC", name)
    return name if is_plain and not keyword.iskeyword(name) and name != INTERCEPT else f"`{name}`"


def lagged(name: str, lag: int) -> str:
    """Return a column ``lag`` steps before, as a formula spells it."""
    return f"lag({quote(name)}, {lag})" if lag else quote(name)


def spelt(inputs: Iterable[tuple[str, int]], between: str = ", ") -> str:
    """Return (column, lag) pairs in order, as a formula spells them."""
    return between.join(lagged(*pair) for pair in sorted(inputs))


@dataclass(frozen=True, eq=False)
class Factor:
    """One expression of a term, with the (column, lag) pairs that it reads."""

    text: str
    tree: ast.expr
    inputs: frozenset[tuple[str, int]]


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula. A term is a product of factors, and the intercept is the empty one.

    ``groups`` holds the columns named in random intercepts, ``(1 | column)``. ``idle`` says what
    is amiss if an operator has no effect, being meant as arithmetic.
    """

    text: str
    responses: tuple[str, ...]
    terms: tuple[tuple[Factor, ...], ...]
    groups: tuple[str, ...]
    idle: str = ""
    #: ``~ 0`` has the intercept for its one term, and holds that at zero.
    is_zero: bool = False

    @cached_property
    def inputs(self) -> frozenset[tuple[str, int]]:
        """The (column, lag) pairs that the right-hand side reads."""
        return frozenset(pair for term in self.terms for factor in term for pair in factor.inputs)

    @cached_property
    def factor_columns(self) -> frozenset[str]:
        """The columns whose values only tell groups of rows apart."""
        names = set(self.groups)
        for factor in (factor for term in self.terms for factor in term):
            calls = [function_name(node) for node in ast.walk(factor.tree)]
            node: Any = factor.tree
            while function_name(node) in ("C", "lag"):
                node = node.args[0]
            names |= {node.id} if "C" in calls and isinstance(node, ast.Name) else set()
        return frozenset(names)

    @cached_property
    def term_names(self) -> tuple[str, ...]:
        """Each term as text, in a standard spelling."""
        return tuple(":".join(factor.text for factor in term) or INTERCEPT for term in self.terms)


def parse_formula(text: str) -> Formula:
    """Parse ``"y ~ terms"``, ``"~ terms"`` or just ``"terms"``, or say what is wrong with it."""
    if not isinstance(text, str):
        raise ValueError(f"A formula must be text, such as 'y ~ lag(y, 1)', not {text!r}.")
    try:
        return _parse(text)
    except Exception as error:  # the parser meets malformed text with errors of many kinds
        is_telling = isinstance(error, FormulaicError | SyntaxError | ValueError) and str(error)
        reason = str(error).splitlines()[0].rstrip(".") if is_telling else "it is malformed"
        reason = for_unparsed(text, reason)
        raise ValueError(f"Cannot use the formula {text[:200]!r}: {reason}.") from None


def parse_expression(text: str) -> ast.expr:
    """Undo :func:`unparse`, with the checks that any formula passes."""
    ((factor,),) = parse_formula(f"0 + I({text})").terms
    return cast(ast.Call, factor.tree).args[0]


def unparse(tree: ast.expr) -> str:
    """Return a factor's tree as a formula spells it."""
    tree = copy.deepcopy(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = quote(node.id)
    return ast.unparse(tree)


@lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    if len(text) > MAX_FORMULA_LENGTH:
        raise ValueError(f"it is longer than {MAX_FORMULA_LENGTH:,} characters")
    quoted: list[str] = []

    def set_aside(match: re.Match) -> str:
        token = match[0]
        if token[0] in "'\"" or (token[0] != "`" and token.isascii()):
            return token
        quoted.extend({token} - set(quoted))
        return f"_quoted{quoted.index(token)}_"

    def name_of(identifier: str) -> str:
        match = _PLACEHOLDER.fullmatch(identifier)
        return quoted[int(match[1])].strip("`") if quoted and match else identifier

    def label_of(match: re.Match) -> str:
        is_bare = quoted and quoted[int(match[1])][0] != "`"
        return name_of(match[0]) if is_bare else quote(name_of(match[0]))

    plain = _TEXT_OR_NAME.sub(set_aside, text)
    groups = tuple(name_of(group) for group in _RANDOM_INTERCEPT.findall(plain))
    plain = _RANDOM_INTERCEPT.sub("1", plain)
    if "|" in plain:
        raise ValueError("the only random effect is an intercept, written (1 | column)")
    left, _, right = plain.rpartition("~")
    responses = tuple(name_of(name.strip()) for name in left.split("+")) if left.strip() else ()
    if left.strip() and not re.fullmatch(r"\s*[\w.]+\s*(\+\s*[\w.]+\s*)*", left):
        raise ValueError(
            "its left side must be column names, in backticks if they hold spaces or signs; "
            "add a transformed response to the table as a column"
        )

    resolver = _CheckedResolver()
    parsed = formulaic.Formula(right, _parser=DefaultFormulaParser(operator_resolver=resolver))
    factors: dict[str, Factor] = {}
    for factor in (factor for term in parsed for factor in term.factors):
        is_column = factor.eval_method.value == "lookup"
        tree = ast.Name(factor.expr) if is_column else ast.parse(factor.expr, mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = name_of(node.id)
        label = _PLACEHOLDER.sub(label_of, factor.expr)
        label = quote(label) if label == INTERCEPT else label
        factors[factor.expr] = Factor(label, tree, frozenset(inputs_of(tree)))
    terms = tuple(
        tuple(factors[factor.expr] for factor in term.factors if factor.expr != "1")
        for term in parsed
    )
    return Formula(text, responses, terms or ((),), groups, resolver.idle, is_zero=not terms)


class _CheckedResolver(DefaultOperatorResolver):
    """formulaic's operators, refusing the products and powers that would take it hours."""

    idle = ""

    @property
    def operators(self) -> list[Operator]:
        operators = super().operators
        for operator in operators:
            if operator.symbol in {"*", ":", "/", "in", "**", "^", "-"} and operator.arity == 2:
                operator._to_terms = partial(self._checked, operator.symbol, operator._to_terms)
        return operators

    def _checked(self, symbol: str, expand: Callable, left: Any, right: Any) -> Any:
        size = len(left) * len(right)
        if symbol == "-":
            size = 0
            if {str(term) for term in right} - {"1", *map(str, left)} and not set(left) & set(
                right
            ):
                self.idle = "- removes a term that is not there. For a difference, write I(a - b)"
        if symbol in {"**", "^"} and (power := str(next(iter(right), ""))).isdigit():
            size = max(len(left), 2) ** min(int(power), 64)
            if len(left) == 1:
                self.idle = f"{symbol} crosses a term with itself. For a power, write I(x ** 2)"
        if size > 10 * MAX_TERMS:
            raise ValueError("it multiplies out to too many terms")
        return expand(left, right)
