"""A formula's right-hand side, fitted to a table: its columns on any rows."""

import copy
import itertools
import math
from collections.abc import Collection, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import TreatmentContrasts

from pymc_nhms.model.formulas.expressions import (
    Expression,
    Source,
    declared_factor,
    function_name,
    options_of,
)
from pymc_nhms.model.formulas.parsing import INTERCEPT, Factor, Formula
from pymc_nhms.model.limits import MAX_TERMS, check_array
from pymc_nhms.model.tables import Table
from pymc_nhms.model.tables.columns import looks_numeric, text_for_numbers

# More distinct texts than this are taken for a misread column, unless C() says otherwise.
_MOST_IMPLICIT_LEVELS = 50


class Encoder:
    """One factor, with the levels, knots and centres that it took from the fitted rows."""

    def __init__(self, factor: Factor, source: Source) -> None:
        self.text, self.inputs = factor.text, factor.inputs
        self.is_offset = function_name(factor.tree) == "offset"
        self._expression = Expression(factor.tree)
        self.levels: pd.Index | None = None
        if not self.inputs:
            raise ValueError(f"The term {self.text} uses no column of the table.")
        value = self.value(source)
        declared = declared_factor(factor.tree)
        if declared is not None or isinstance(value, pd.Categorical):
            self._fit_levels(value, declared)
        self._width = len(value) if np.ndim(value) == 2 else 1
        self.spans_intercept = self.levels is not None or (
            self._width > 1 and np.allclose(value.sum(axis=0), 1)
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
        wanted = keywords.pop("levels", labels.categories)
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
        contrasts, *others = [*args, *keywords.values()] or [TreatmentContrasts()]
        if others or not hasattr(contrasts, "get_coding_matrix"):
            raise ValueError(f"{self.text}: C takes a contrast, such as contr.sum, and levels=.")
        levels = list(self.levels)
        self._codings = {}
        for reduced in (False, True):
            try:
                coding = contrasts.get_coding_matrix(levels, reduced_rank=reduced)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"Cannot code {self.text}, of the levels {levels[:12]}: {error}"
                ) from None
            pattern = contrasts.get_factor_format(levels, reduced_rank=reduced)
            names = [pattern.format(name=self.text, field=field) for field in coding.columns]
            self._codings[reduced] = names, coding.to_numpy(float).T

    def value(self, source: Source, xp: ModuleType = np) -> Any:
        """Evaluate the factor. What is not finite is reported by :meth:`Design.matrix`."""
        try:
            with np.errstate(all="ignore"):
                return self._expression.evaluate(source, xp)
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
            return value[int(reduced) :] if value.ndim == 2 else [value]
        codes = self.levels.get_indexer(value)
        if (codes < 0).any():
            raise ValueError(
                f"{self.text} has the level {value[codes.argmin()]!r}, which the model has not "
                f"seen. Its levels are {list(self.levels)}."
            )
        return self._codings[reduced][1][:, codes]


class Design:
    """The columns of a right-hand side, named in ``names`` with the intercept first.

    ``terms`` gives the formula term that each column belongs to, and ``offsets`` marks the columns
    whose coefficient is 1. ``centre`` and ``spread`` are their means and standard deviations on
    the fitted rows, and ``root`` is a triangular square root of their matrix of mean products.
    """

    def __init__(self, formula: Formula, table: Table, rows: np.ndarray) -> None:
        self.formula, self.inputs = formula, formula.inputs
        self.is_constant = formula.terms == ((),)
        self.has_intercept = () in formula.terms
        factors = dict.fromkeys(factor for term in formula.terms for factor in term)
        self.encoders = {factor: Encoder(factor, _source(table, rows)) for factor in factors}
        self._products = self._code_terms()
        widths = [math.prod(len(e.names(r)) for e, r in parts) for _, parts in self._products]
        if sum(widths) > MAX_TERMS:
            raise ValueError(
                f"{formula.text!r} has {sum(widths)} columns; the limit is {MAX_TERMS}."
            )
        self.names, self.terms, offsets = [], [], []
        for term, parts in self._products:
            for names in itertools.product(*(encoder.names(reduced) for encoder, reduced in parts)):
                self.names.append(":".join(names) or INTERCEPT)
                self.terms.append(term)
                offsets.append(any(encoder.is_offset for encoder, _ in parts))
        self.offsets = np.array(offsets)
        matrix = self.matrix(table, rows[:1] if self.is_constant else rows)
        self.centre, self.spread = matrix.mean(axis=1), matrix.std(axis=1)
        self.root = np.zeros((len(matrix), len(matrix)))
        upper = np.linalg.qr(matrix.T, mode="r") / math.sqrt(matrix.shape[1])
        self.root[: len(upper)] = upper

    @cached_property
    def constant(self) -> np.ndarray:
        """The coefficients whose predictor is closest to 1 on every row."""
        if self.has_intercept:
            return np.eye(len(self.names))[0]
        return np.linalg.lstsq(self.root.T @ self.root, self.centre)[0]

    @cached_property
    def redundant(self) -> np.ndarray:
        """Marks the columns that the ones before them add up to."""
        size = np.hypot(self.centre, self.spread)
        unexplained = np.abs(self.root.diagonal())
        return ~self.offsets & (unexplained <= np.maximum(1e-7 * self.spread, 1e-13 * size))

    def joined(self, other: "Design") -> "Design":
        """Return a design that also has the columns of ``other``, with moments of zero."""
        design, more = copy.copy(self), (0, len(other.names))
        for cached in ("constant", "redundant"):
            vars(design).pop(cached, None)
        design.is_constant, design.inputs = False, self.inputs | other.inputs
        design.encoders = self.encoders | other.encoders
        design._products = self._products + other._products
        design.names, design.terms = self.names + other.names, self.terms + other.terms
        design.offsets, design.root = np.pad(self.offsets, more), np.pad(self.root, more)
        design.centre, design.spread = np.pad(self.centre, more), np.pad(self.spread, more)
        return design

    def _code_terms(self) -> list[tuple[str, list[tuple[Encoder, bool]]]]:
        """Split the terms into products of (encoder, reduced) that together have full rank."""
        named_terms = list(zip(self.formula.term_names, self.formula.terms, strict=True))
        # Offsets go last, so that they cannot make a column look redundant.
        named_terms.sort(key=lambda named: any(self.encoders[f].is_offset for f in named[1]))
        if not any(encoder.spans_intercept for encoder in self.encoders.values()):
            return [(name, [(self.encoders[f], False) for f in term]) for name, term in named_terms]
        # formulaic settles this from the factors' kinds alone, so stand-in columns will do.
        keys = {factor: f"f{number}" for number, factor in enumerate(self.encoders)}
        encoders = {keys[factor]: encoder for factor, encoder in self.encoders.items()}
        stand_in = {k: ["a", "b"] if e.spans_intercept else [0.0, 1.0] for k, e in encoders.items()}
        terms = [":".join(keys[factor] for factor in term) or "1" for _, term in named_terms]
        matrix = formulaic.Formula(terms, _ordering="none").get_model_matrix(pd.DataFrame(stand_in))
        return [
            (name, [(encoders[part.factor.expr], part.reduced) for part in product.factors])
            for (name, _), coded in zip(named_terms, matrix.model_spec.structure, strict=True)
            for product in coded.scoped_terms
        ]

    def columns(
        self, source: Source, xp: ModuleType = np, only: Collection[Encoder] | None = None
    ) -> list:
        """Return each column's values. The intercept, and factors not in ``only``, are 1.0."""
        values = {
            e: e.value(source, xp) for e in (self.encoders.values() if only is None else only)
        }

        def of(encoder: Encoder, reduced: bool) -> Sequence:
            if encoder in values:
                return encoder.columns(values[encoder], reduced)
            return [1.0] * len(encoder.names(reduced))

        return [
            math.prod(factors[1:], start=factors[0]) if factors else 1.0
            for _, parts in self._products
            for factors in itertools.product(*itertools.starmap(of, parts))
        ]

    def evaluate(
        self, source: Source, size: int, only: Collection[Encoder] | None = None
    ) -> np.ndarray:
        """Return the matrix (columns, ``size``) on the rows that ``source`` reads."""
        check_array(f"The columns of {self.formula.text!r}", len(self.names), size)
        matrix = np.empty((len(self.names), size))
        with np.errstate(all="ignore"):
            for row, column in zip(matrix, self.columns(source, only=only), strict=True):
                row[:] = column
        return matrix

    def matrix(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """Return the matrix (columns, rows) on ``rows`` that have all of the inputs."""
        matrix = self.evaluate(_source(table, rows), len(rows))
        if not np.isfinite(matrix).all():
            column, row = np.argwhere(~np.isfinite(matrix))[0]
            raise ValueError(
                f"The term {self.names[column]} is {matrix[column, row]} at "
                f"{table.describe_row(rows[row])}. Change the transform, or make the value NaN."
            )
        return matrix


def _source(table: Table, rows: np.ndarray) -> Source:
    return lambda name, lag: table.lagged(name, lag, rows)
