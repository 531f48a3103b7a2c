"""From a formula's text to its responses and terms."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator

from pymc_nhms.limits import MAX_FORMULA_LENGTH, MAX_TERMS
from pymc_nhms.model.formulas.expressions import inputs_of

INTERCEPT = "Intercept"

_RANDOM_INTERCEPT = re.compile(r"\(\s*1\s*\|\s*([\w.]+)\s*\)")
_PLACEHOLDER = re.compile(r"_quoted(\d+)_")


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

    ``groups`` holds the columns named in random intercepts, ``(1 | column)``.
    """

    text: str
    responses: tuple[str, ...]
    terms: tuple[tuple[Factor, ...], ...]
    groups: tuple[str, ...]

    @cached_property
    def inputs(self) -> frozenset[tuple[str, int]]:
        """The (column, lag) pairs that the right-hand side reads."""
        return frozenset(pair for term in self.terms for factor in term for pair in factor.inputs)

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
        raise ValueError(f"Cannot use the formula {text[:200]!r}: {reason}.") from None


@lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    if len(text) > MAX_FORMULA_LENGTH:
        raise ValueError(f"it is longer than {MAX_FORMULA_LENGTH:,} characters")
    quoted = list(dict.fromkeys(re.findall(r"`([^`]+)`", text)))
    plain = re.sub(r"`([^`]+)`", lambda match: f"_quoted{quoted.index(match[1])}_", text)

    def name_of(identifier: str) -> str:
        return (
            quoted[int(m[1])]
            if quoted and (m := _PLACEHOLDER.fullmatch(identifier))
            else identifier
        )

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

    parsed = formulaic.Formula(right, _parser=_PARSER)
    factors: dict[str, Factor] = {}
    for factor in (factor for term in parsed for factor in term.factors):
        is_column = factor.eval_method.value == "lookup"
        tree = ast.Name(factor.expr) if is_column else ast.parse(factor.expr, mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = name_of(node.id)
        label = _PLACEHOLDER.sub(lambda match: quote(name_of(match[0])), factor.expr)
        label = quote(label) if label == INTERCEPT else label
        factors[factor.expr] = Factor(label, tree, frozenset(inputs_of(tree)))
    terms = tuple(
        tuple(factors[factor.expr] for factor in term.factors if factor.expr != "1")
        for term in parsed
    )
    if not terms:
        raise ValueError("it has no terms; write 1 for an intercept alone")
    return Formula(text, responses, terms, groups)


class _BoundedResolver(DefaultOperatorResolver):
    """formulaic's operators, refusing the products and powers that would take it hours."""

    @property
    def operators(self) -> list[Operator]:
        operators = super().operators
        for operator in operators:
            if operator.symbol in {"*", ":", "/", "in", "**", "^"}:
                operator._to_terms = partial(self._bounded, operator.symbol, operator._to_terms)
        return operators

    @staticmethod
    def _bounded(symbol: str, expand: Callable, *operands: Any) -> Any:
        left, right = operands[0], operands[-1]
        size = len(left) * len(right)
        if symbol in {"**", "^"} and (power := str(next(iter(right), ""))).isdigit():
            size = max(len(left), 2) ** min(int(power), 64)
        if size > 10 * MAX_TERMS:
            raise ValueError("it multiplies out to too many terms")
        return expand(*operands)


_PARSER = DefaultFormulaParser(operator_resolver=_BoundedResolver())
