"""One factor of a formula, fitted to a table: its levels or basis, and their columns."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from pymc_nhms.data.formulas.expressions import (
    FITTED,
    Contrast,
    Expression,
    Source,
    declared_factor,
    function_name,
    inputs_of,
    options_of,
)
from pymc_nhms.data.formulas.parsing import Factor, parse_expression, unparse
from pymc_nhms.data.formulas.term_graphs import Labels, level_codes
from pymc_nhms.data.formulas.transform_defaults import written_out
from pymc_nhms.data.tables import Table
from pymc_nhms.data.tables.columns import looks_numeric, text_for_numbers
from pymc_nhms.limits import MAX_TERMS

# More distinct texts than this are taken for a misread column, unless C() says otherwise.
_MOST_IMPLICIT_LEVELS = 50


class Encoder:
    """One factor, with the levels, knots and centres that it took from the fitted rows."""

    def __init__(self, factor: Factor, table: Table, rows: np.ndarray) -> None:
        self.text, self.inputs = factor.text, factor.inputs
        self.is_offset = function_name(factor.tree) == "offset"
        self.levels: pd.Index | None = None
        if not self.inputs:
            raise ValueError(
                f"The term {self.text} uses no column of the table. Arithmetic goes inside I(), as "
                "in I(2 * x)."
            )
        tree, source = factor.tree, partial(table.lagged, rows=rows)
        if self.text in table.terms:
            tree = parse_expression(table.terms[self.text])
            if inputs_of(tree) != self.inputs:
                raise ValueError(f"The term {self.text} cannot stand for {unparse(tree)}.")
        with self._explained():
            self._expression = Expression(written_out(tree, partial(_everywhere, table)))
        value = self.value(source)
        declared = declared_factor(tree)
        if declared is not None or isinstance(value, pd.Categorical):
            self._fit_levels(value, declared)
        self._is_basis = np.ndim(value) == 2
        self._width = len(value) if self._is_basis else 1
        self.spans_intercept = self.levels is not None or (
            self._width > 1 and np.allclose(value.sum(axis=0), 1)
        )

    @property
    def spelling(self) -> str:
        """The factor with every argument of its transforms written out."""
        return unparse(self._expression.tree)

    @property
    def has_options(self) -> bool:
        """Whether the factor has levels or a fitted transform."""
        return any(
            function_name(node) in {"C", *FITTED} for node in ast.walk(self._expression.tree)
        )

    def _fit_levels(self, value: Any, declared: Any) -> None:
        if np.ndim(value) != 1:
            raise ValueError(f"{self.text}: C takes one column, not a spline or a polynomial.")
        labels = pd.Categorical(value).remove_unused_categories()
        is_text = pd.api.types.is_string_dtype(labels.categories)
        too_many = len(labels.categories) > _MOST_IMPLICIT_LEVELS
        if declared is None and is_text and (too_many or looks_numeric(labels)):
            raise text_for_numbers(min(self.inputs)[0], labels)
        args, keywords = options_of(declared) if declared else ([], {})
        wanted = labels.categories if (given := keywords.pop("levels", None)) is None else given
        if np.ndim(np.array(wanted, object)) != 1 or len(set(map(repr, wanted))) < len(wanted):
            raise ValueError(f"{self.text}: levels= must list each level once.")
        self.levels = pd.Index(wanted)
        if len(self.levels) > MAX_TERMS:
            raise ValueError(
                f"{self.text} has {len(self.levels)} levels; the limit is {MAX_TERMS}."
            )
        if len(self.levels) < 2:
            raise ValueError(
                f"The factor {self.text} has one level only. Drop it from the formula."
            )
        if self.levels.dtype.kind == "f" and (self.levels % 1 == 0).all():
            self.levels = self.levels.astype(int)
        contrast, *others = [*args, *keywords.values()] or [Contrast("treatment", [], {})]
        if others or not isinstance(contrast, Contrast):
            raise ValueError(f"{self.text}: C takes a contrast, such as contr.sum, and levels=.")
        levels = list(self.levels)
        self._codings = {}
        for reduced in (False, True):
            try:
                contrasts = contrast.build()
                coding = contrasts.get_coding_matrix(levels, reduced_rank=reduced)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"Cannot code {self.text}, of the levels {levels[:12]}: {error}"
                ) from None
            pattern = contrasts.get_factor_format(levels, reduced_rank=reduced)
            names = [pattern.format(name=self.text, field=field) for field in coding.columns]
            self._codings[reduced] = names, coding.to_numpy(float).T

    def value(self, source: Source) -> Any:
        """Evaluate the factor. What is not finite is reported by :meth:`Design.matrix`."""
        with self._explained():
            return self._expression.evaluate(source)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except (TypeError, ValueError, IndexError, ArithmeticError) as error:
            raise ValueError(f"Cannot compute the term {self.text}: {error}") from None

    def names(self, reduced: bool) -> list[str]:
        """Name the factor's columns, without the one that the intercept covers if ``reduced``."""
        if self.levels is not None:
            return self._codings[reduced][0]
        if self._width == 1:
            return [self.text]
        return [f"{self.text}[{column + 1}]" for column in range(reduced, self._width)]

    def columns(self, value: Any, reduced: bool) -> Sequence:
        """Return the columns that :meth:`names` names."""
        if self.levels is None:
            return [value[n] for n in range(reduced, self._width)] if self._is_basis else [value]
        coding = self._codings[reduced][1]
        if isinstance(value, Labels | TensorVariable):
            codes = level_codes(value, self.levels)
            codes = CheckAndRaise(ValueError, self._unseen("a level"))(codes, pt.all(codes >= 0))
            return [pt.as_tensor(row)[codes] for row in coding]
        codes = self.levels.get_indexer(value)
        if (codes < 0).any():
            raise ValueError(self._unseen(f"the level {value[codes.argmin()]!r}"))
        return coding[:, codes]

    def _unseen(self, level: str) -> str:
        assert self.levels is not None
        return (
            f"{self.text} has {level}, which the model has not seen. Its levels are "
            f"{list(self.levels[:12])}. Correct the label, or build the model with every label in "
            "levels=, as in C(g, levels=[...])."
        )


def _everywhere(table: Table, tree: ast.expr) -> np.ndarray:
    """Return the numbers that an expression gives on all the rows that have its inputs."""
    rows = np.flatnonzero(table.has(inputs_of(tree)))
    number = ast.UnaryOp(ast.UAdd(), tree)
    return np.ravel(Expression(number).evaluate(partial(table.lagged, rows=rows)))
