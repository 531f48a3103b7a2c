"""A formula's right-hand side, fitted to a table: its columns on any rows."""

import copy
import itertools
import math
from collections.abc import Collection, Sequence
from functools import cached_property, partial

import formulaic
import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.data.formulas.encoder import Encoder
from pymc_nhms.data.formulas.expressions import Source
from pymc_nhms.data.formulas.parsing import INTERCEPT, Formula
from pymc_nhms.data.tables import Table
from pymc_nhms.limits import MAX_TERMS, check_array


class Design:
    """The columns of a right-hand side, named in ``names`` with the intercept first.

    ``terms`` gives the formula term that each column belongs to, and ``offsets`` marks the columns
    whose coefficient is 1. ``centre`` and ``spread`` are their means and standard deviations on
    the fitted rows, and ``root`` is a triangular square root of their matrix of mean products.
    Where ``is_single`` leaves no variation to measure, the last two are those of white noise.
    """

    def __init__(
        self, formula: Formula, table: Table, rows: np.ndarray, is_single: bool = False
    ) -> None:
        self.formula, self.inputs = formula, formula.inputs
        self.is_constant = formula.terms == ((),)
        self.has_intercept = () in formula.terms
        factors = dict.fromkeys(factor for term in formula.terms for factor in term)
        self.encoders = {factor: Encoder(factor, table, rows) for factor in factors}
        self.products = self._code_terms()
        widths = [math.prod(len(e.names(r)) for e, r in parts) for _, parts in self.products]
        if sum(widths) > MAX_TERMS:
            raise ValueError(
                f"{formula.text!r} has {sum(widths)} columns; the limit is {MAX_TERMS}."
            )
        self.names, self.terms, offsets = [], [], []
        for term, parts in self.products:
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
        if is_single:
            self.spread, self.root = np.ones(len(matrix)), np.eye(len(matrix))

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
        design.products = self.products + other.products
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

    def _columns(self, source: Source, only: Collection[Encoder] | None) -> list:
        """Return each column's values. The intercept, and factors not in ``only``, are 1.0."""
        values = {e: e.value(source) for e in (self.encoders.values() if only is None else only)}

        def of(encoder: Encoder, reduced: bool) -> Sequence:
            if encoder in values:
                return encoder.columns(values[encoder], reduced)
            return [1.0] * len(encoder.names(reduced))

        return [
            math.prod(factors[1:], start=factors[0]) if factors else 1.0
            for _, parts in self.products
            for factors in itertools.product(*itertools.starmap(of, parts))
        ]

    def evaluate(
        self, source: Source, size: int, only: Collection[Encoder] | None = None
    ) -> np.ndarray | TensorVariable:
        """Return the matrix (columns, ``size``) on the rows that ``source`` reads.

        If that gives graphs, so does this. From scalars, the graph is a vector.
        """
        check_array(f"The columns of {self.formula.text!r}", len(self.names), size)
        with np.errstate(all="ignore"):
            columns = self._columns(source, only)
        if any(isinstance(column, TensorVariable) for column in columns):
            return pt.stack(pt.broadcast_arrays(*(pt.cast(c, "float64") for c in columns)))
        matrix = np.empty((len(self.names), size))
        for row, column in zip(matrix, columns, strict=True):
            row[:] = column
        return matrix

    def matrix(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """Return the matrix (columns, rows) on ``rows`` that have all of the inputs."""
        matrix = self.evaluate(partial(table.lagged, rows=rows), len(rows))
        if isinstance(matrix, np.ndarray) and not np.isfinite(matrix).all():
            column, row = np.argwhere(~np.isfinite(matrix))[0]
            raise ValueError(
                f"The term {self.names[column]} is {matrix[column, row]} at "
                f"{table.describe_row(rows[row])}. Change the transform, or make the value NaN."
            )
        return matrix
