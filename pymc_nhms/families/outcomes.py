"""Families for responses with a few possible outcomes."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.components.component import Context
from pymc_nhms.data.formulas import Labels, parse_formula, quote
from pymc_nhms.data.tables import Column, Table
from pymc_nhms.data.tables.columns import text_for_numbers
from pymc_nhms.families.density import Predictors, Terms, summed
from pymc_nhms.families.family import Family, Guess
from pymc_nhms.families.weighted_estimates import inside_unit, normalised
from pymc_nhms.limits import MAX_TERMS, check_count
from pymc_nhms.parameters.blocks import Block, SimplexBlock
from pymc_nhms.parameters.links import LOGIT
from pymc_nhms.parameters.parameter import Parameter
from pymc_nhms.parameters.sharing import share
from pymc_nhms.supports import BINARY, COUNTS


class Bernoulli(Family):
    """Responses that are 1, or True, with probability ``p``.

    Takes the arguments of :class:`Family`.
    """

    parameters = (Parameter("p", LOGIT),)
    support = BINARY

    def distribution(self, **parameters: Any) -> TensorVariable:
        return pm.Bernoulli.dist(**parameters)

    def terms(self, y: TensorVariable, p: TensorVariable) -> Terms:
        return [(pt.log(p), y), (pt.log1p(-p), 1 - y)]

    def start(self, y: np.ndarray, weights: np.ndarray) -> Guess:
        return {"p": inside_unit(weights @ y, len(y))}


class Binomial(Family):
    """The number of successes, each with probability ``p``.

    Parameters
    ----------
    formula, **options
        As for :class:`Family`.
    trials
        The number of trials, or the column that holds it.
    """

    parameters = (Parameter("p", LOGIT),)
    support = COUNTS

    def __init__(self, formula: str, *, trials: int | str, **options: Any) -> None:
        self.trials = trials if isinstance(trials, str) else check_count("trials", trials)
        if isinstance(trials, str):
            self.carried = {"trials": parse_formula(f"0 + {quote(trials)}")}
        super().__init__(formula, **options)
        self.arguments["trials"] = self.trials

    @property
    def graph_key(self) -> tuple:
        return type(self), None if self.carried else self.trials

    def check(self, table: Table) -> None:
        trials: Any = self.trials
        if isinstance(self.trials, str):
            trials = table.columns[self.trials]
            if isinstance(trials, pd.Categorical):
                raise text_for_numbers(self.trials, trials)
            wrong = ~np.isnan(trials) & ~COUNTS.contains(trials)
            self.refuse(table, self.trials, wrong, f"trials that are {COUNTS.description}")
        for name, y in zip(self.responses, self.read(table), strict=True):
            self.refuse(table, name, y > trials, f"no more successes than trials={self.trials!r}")

    def natural(self, predictors: Predictors) -> dict[str, Any]:
        return {"trials": self.trials} | super().natural(predictors)

    def distribution(self, p: Any, trials: Any) -> TensorVariable:
        return pm.Binomial.dist(pt.cast(trials, "int64"), p)

    def terms(self, y: TensorVariable, p: TensorVariable, trials: Any) -> Terms:
        ways = pt.gammaln(trials + np.float64(1)) - pt.gammaln(y + 1) - pt.gammaln(trials - y + 1)
        return [(pt.log(p), y), (pt.log1p(-p), trials - y), (1, ways)]

    def start(self, y: np.ndarray, weights: np.ndarray, **carried: np.ndarray) -> Guess:
        trials = np.broadcast_to(carried.get("trials", self.trials), (1, len(y)))[0]
        return {"p": inside_unit((weights @ y) / (weights @ trials), trials.sum())}


def _advise_levels(label: Any) -> str:
    return "To allow labels that the fitted table lacks, list them all in levels=. "


class Categorical(Family):
    """Responses that take one of several labels or whole numbers, with probabilities ``p``.

    With terms, the coefficients are logits against the first level. Several responses have the
    same levels, and each its own ``<response>_p``.

    Parameters
    ----------
    formula, **options
        As for :class:`Family`.
    levels
        The possible values, in order. By default those in the data, sorted, or in the order of a
        pandas categorical.
    """

    parameters = (Parameter("p"),)

    def __init__(self, formula: str, *, levels: Sequence | None = None, **options: Any) -> None:
        super().__init__(formula, **options)
        self.levels = pd.Index([])
        if levels is not None:
            if np.ndim(levels) != 1 or len(set(levels)) < max(len(levels), 2):
                raise ValueError(f"levels must list two or more different values, not {levels!r}.")
            self.levels = pd.Index(list(levels))
        self.arguments["levels"] = self.levels.tolist() or None

    @property
    def graph_key(self) -> tuple:
        return type(self), len(self.responses), len(self.levels)

    def fitted_to(self, table: Table) -> Self:
        if len(self.levels):
            return self
        fitted = copy.copy(self)
        fitted.levels, *others = (self._levels(table, name) for name in self.responses)
        for name, levels in zip(self.responses[1:], others, strict=True):
            if set(levels) != set(fitted.levels):
                raise ValueError(
                    f"{self.responses[0]!r} and {name!r} have different levels. Give each its own "
                    "Categorical, or list all the levels as levels=."
                )
        return fitted

    def _levels(self, table: Table, name: str) -> pd.Index:
        column = table.columns[name]
        levels = pd.Categorical(column).remove_unused_categories().categories
        if isinstance(column, np.ndarray):
            self.refuse(table, name, column % 1 > 0, "labels or whole numbers")
            levels = levels.astype(int)
        if len(levels) > MAX_TERMS:
            raise ValueError(f"{name!r} has {len(levels)} levels; the limit is {MAX_TERMS}.")
        return levels

    def read(self, table: Table) -> np.ndarray:
        codes, levels = [], self.levels
        for name in self.responses:
            column = table.columns[name]
            found = levels.get_indexer(column)
            is_new = (found < 0) & ~pd.isna(column)
            self.refuse(table, name, is_new, f"one of {levels.tolist()}", _advise_levels)
            codes.append(np.where(found < 0, np.nan, found))
        return np.array(codes)

    def as_column(self, values: np.ndarray, fitted: Column) -> Column:
        if isinstance(values, TensorVariable):
            return Labels(values, self.levels).as_column()
        codes = np.nan_to_num(values, nan=-1).astype(int)
        labels = pd.Categorical.from_codes(codes, self.levels)
        return np.asarray(labels, float) if self.levels.dtype.kind in "iuf" else labels

    def spread(self, **parameters: np.ndarray) -> None:
        """Labels have no width."""

    def check_sample(self, name: str, y: np.ndarray) -> None:
        """Accept any labels, since their likelihood is bounded."""

    def informative(self, y: np.ndarray) -> list[np.ndarray]:
        return list(~np.isnan(y)[:, None])

    def blocks(self, context: Context) -> list[Block]:
        self.sample_in(context)
        reference, blocks = np.zeros(context.regimes, int), []
        design = context.design(self.formulas["p"])
        labels = {"width_dim": self.prefixed("level"), "width_labels": self.levels.tolist()}
        for name in self.responses:
            label = self.prefixed("p" if len(self.responses) == 1 else f"{name}_p")
            block = SimplexBlock.against(reference, label, len(self.levels), design, **labels)
            blocks += share([("p", block)], self.shared)
        return blocks

    def start_coefs(
        self,
        blocks: Sequence[Block],
        matrices: Sequence[Any],
        y: np.ndarray,
        observed: np.ndarray,
        weights: np.ndarray,
    ) -> list[np.ndarray]:
        coefs = []
        for block, values, seen in zip(blocks, y, observed, strict=True):
            codes, width = values.astype(int) * seen, block.index.shape[1]
            counts = np.array([np.bincount(codes, row * seen, width) for row in weights])
            # Regimes overlap, so labels guessed from the responses overstate how they differ.
            shares = normalised(counts + 0.5) + 0.2 * normalised(counts.sum(axis=0))
            coefs.append(block.level(np.log(shares / shares[:, :1])))
        return coefs

    def distribution(self, p: TensorVariable) -> TensorVariable:
        return pm.Categorical.dist(p)

    def _by_response(self, predictors: Predictors, y: TensorVariable) -> list[tuple[Any, Any]]:
        """Return each response's log probabilities, and its code less each level's."""
        codes = np.arange(len(self.levels))[:, None]
        return [
            (pt.special.log_softmax(logits, axis=1), y[:, i, None] - codes)
            for i, logits in enumerate(predictors)
        ]

    def graph(self, predictors: Predictors, *data: TensorVariable) -> TensorVariable:
        y, observed = data
        first, *others = (
            summed([(logs, pt.eq(gaps, 0))], observed[:, i, None])
            for i, (logs, gaps) in enumerate(self._by_response(predictors, y))
        )
        return sum(others, start=first)

    def logp(self, predictors: Predictors, y: TensorVariable) -> TensorVariable:
        pairs = self._by_response(predictors, y)
        return pt.stack([pt.switch(pt.eq(gaps, 0), logs, 0).sum(1) for logs, gaps in pairs], axis=1)

    def cdf(self, predictors: Predictors, y: TensorVariable) -> tuple[Any, Any]:
        pairs = self._by_response(predictors, y)
        below = pt.stack([(pt.exp(logs) * (gaps > 0)).sum(1) for logs, gaps in pairs], axis=1)
        return below, pt.minimum(below + pt.exp(self.logp(predictors, y)), 1.0)

    def draw(self, predictors: Predictors) -> TensorVariable:
        return pt.stack([self.distribution(pt.special.softmax(x.T, axis=1)) for x in predictors])
