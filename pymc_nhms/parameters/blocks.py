"""Blocks of coefficients: the one form in which every parameter of a model is held.

A block is an array (rows, width, terms) in the user's units, on the link scale. Times its design it
gives a predictor (rows, width, steps), which is all that families and transitions compute from.
Rows are regimes, or histories of regimes; the width runs over responses or destinations.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from pymc_nhms.chain.state_space import StateSpace
from pymc_nhms.data.formulas import INTERCEPT, Design
from pymc_nhms.parameters.links import IDENTITY, LOGIT, Link

REGIME, TO_REGIME = "regime", "to_regime"

# Stands in for a logit of minus infinity where the optimiser needs a number.
NEGLIGIBLE_LOGIT = -30.0
# Does so in draws for ArviZ, which cannot summarise an infinity. Its exponential is exactly zero.
RULED_OUT_LOGIT = -1000.0


def plain_name(name: str) -> str:
    """Return a name for a variable or a dimension, in which PyMC and ArviZ allow no slash."""
    return name.replace("/", "_")


class Reported(NamedTuple):
    """A variable as users see it. Intervals are formed on the scale of ``link``."""

    dims: tuple[str, ...]
    values: np.ndarray
    link: Link = IDENTITY


@dataclass(frozen=True, eq=False, kw_only=True)
class Block:
    """Coefficients with their constraints and labels.

    Attributes
    ----------
    index : (rows, width, terms) integers
        Equal for entries that share one free parameter, and -1 for entries held at ``fixed``.
    design
        None for a constant.
    row_dims, width_dim
        The reported dimensions. Each row dimension runs over regimes; with none there is one row.
    centre, unit
        For each column, a typical value of the predictor and the size of a large change in it.
    per_step
        Spread even a constant over the steps, so that it shares compiled code with regressions.
    hidden
        Holds data or settings, and is not reported.
    searched
        Estimated by a search of its own: fixed for the optimiser, yet counted as parameters.
    unused
        Marks the entries that are held only because the data say nothing about them.
    ties
        For such a column, mixtures (n, terms) of the terms that were 0 on every row in use.
    may_vanish
        Whether a predictor of minus infinity still gives a distribution, as a Poisson rate of 0.
    """

    name: str
    index: np.ndarray
    fixed: np.ndarray
    design: Design | None = None
    link: Link = IDENTITY
    row_dims: tuple[str, ...] = (REGIME,)
    width_dim: str | None = None
    width_labels: Sequence = field(default_factory=tuple)
    centre: np.ndarray | float = 0.0
    unit: np.ndarray | float = 1.0
    per_step: bool = False
    hidden: bool = False
    searched: bool = False
    unused: np.ndarray | bool = False
    ties: Mapping[int, np.ndarray] = field(default_factory=dict)
    may_vanish: bool = False

    @classmethod
    def free(
        cls, name: str, rows: int, width: int, design: Design | None, **labels: object
    ) -> Self:
        """Return a block whose entries are all free, but for offsets, or in ``~ 0``."""
        offsets = np.zeros(1, bool) if design is None else design.offsets
        index = np.arange(rows * width * len(offsets)).reshape(rows, width, -1)
        fixed = np.broadcast_to(offsets.astype(float), index.shape)
        index = np.where(offsets | (design is not None and design.formula.is_zero), -1, index)
        return cls(name=name, index=index, fixed=fixed, design=design, **labels)  # type: ignore[arg-type]

    @classmethod
    def given(cls, name: str, values: np.ndarray, design: Design | None = None) -> Self:
        """Return a hidden block that carries ``values`` (rows, width, terms) into a graph."""
        index = np.full(values.shape, -1)
        return cls(name=name, index=index, fixed=values, design=design, row_dims=(), hidden=True)

    @property
    def is_constant(self) -> bool:
        """Whether there is no term besides the intercept."""
        return self.design is None or self.design.is_constant

    @property
    def varies(self) -> bool:
        """Whether the predictor has a column for each step, rather than one for all."""
        return self.per_step or not self.is_constant

    @property
    def is_free(self) -> bool:
        """Whether the optimiser moves any entry."""
        return bool((self.index >= 0).any())

    @property
    def is_ruled_out(self) -> np.ndarray:
        """Marks the predictors (rows, width) that are held at minus infinity."""
        return (self.index[..., 0] < 0) & np.isneginf(self.fixed[..., 0])

    @property
    def label(self) -> str:
        """The name under which the block is reported."""
        return self.name if self.is_constant else f"{self.name}_coef"

    @property
    def terms(self) -> list[str]:
        """The names of the last axis."""
        return [INTERCEPT] if self.design is None else self.design.names

    @property
    def coords(self) -> dict[str, Sequence]:
        """The reported dimensions, in order, with their labels."""
        regimes = round(len(self.index) ** (1 / max(len(self.row_dims), 1)))
        coords: dict[str, Sequence] = dict.fromkeys(self.row_dims, range(regimes))
        if self.width_dim is not None:
            coords[self.width_dim] = self.width_labels or range(self.index.shape[1])
        return coords if self.is_constant else {**coords, f"{self.name}_term": self.terms}

    @property
    def interval_link(self) -> Link:
        """The scale on which intervals for the reported values stay within their range."""
        return self.link if self.is_constant else IDENTITY

    def admits(self, coefs: np.ndarray) -> np.ndarray:
        """Mark the ``coefs`` (..., rows, width, terms) that give a distribution.

        An infinite intercept does where it makes a probability 0 or 1, or a rate 0.
        """
        is_intercept = np.array([term == INTERCEPT for term in self.terms])
        is_chance = self.link.name == "logit"
        limits = (coefs < 0) & (is_chance or self.may_vanish) | (coefs > 0) & is_chance
        return np.isfinite(coefs) | (limits & is_intercept)

    def holding(self, where: np.ndarray, values: np.ndarray | float) -> Self:
        """Return the block with the entries marked in ``where`` fixed at ``values``."""
        index, fixed = np.where(where, -1, self.index), np.where(where, values, self.fixed)
        return replace(self, index=index, fixed=fixed)

    def sharing(self, terms: np.ndarray) -> Self:
        """Return the block with the marked ``terms`` equal in all rows."""
        return replace(self, index=np.where(terms, self.index[:1], self.index))

    def level(self, predictor: np.ndarray) -> np.ndarray:
        """Return the coefficients that come closest to a constant ``predictor`` (rows, width)."""
        return predictor[..., None] * (1.0 if self.design is None else self.design.constant)

    def typical(self, coefs: np.ndarray) -> np.ndarray:
        """Return the predictor (..., rows, width) at the design's mean."""
        return coefs[..., 0] if self.design is None else coefs @ self.design.centre

    def natural(self, predictor: np.ndarray) -> np.ndarray:
        """Take a predictor (..., rows, width) to the parameter's own scale."""
        return self.link.inverse(predictor)

    def linked(self, natural: np.ndarray) -> np.ndarray:
        """Undo :meth:`natural`. Values outside the parameter's range become NaN."""
        return self.link.forward(natural)

    def shaped(self, entries: np.ndarray) -> np.ndarray:
        """Give an array (..., rows, width, terms) the reported dimensions."""
        return entries.reshape((*entries.shape[:-3], *map(len, self.coords.values())))

    def report(self, coefs: np.ndarray) -> Reported:
        """Return ``coefs`` (..., rows, width, terms) as users see them."""
        values = self.natural(coefs[..., 0])[..., None] if self.is_constant else coefs
        return Reported(tuple(self.coords), self.shaped(values), self.interval_link)

    def read(self, values: np.ndarray) -> np.ndarray:
        """Undo :meth:`report`, for values that have the reported dimensions last."""
        entries = values.reshape(*values.shape[: values.ndim - len(self.coords)], *self.index.shape)
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.linked(entries[..., 0])[..., None] if self.is_constant else entries

    def move_regimes(self, entries: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Rearrange an array (..., rows, width, terms) so that regime ``order[k]`` becomes k."""
        rows = StateSpace.of_histories(len(order), len(self.row_dims)).renumbered(order)
        entries = entries[..., rows, :, :] if self.row_dims else entries
        return entries[..., order, :] if self.width_dim in (REGIME, TO_REGIME) else entries

    def relabel(self, coefs: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Return the coefficients of the same model, with regime ``order[k]`` numbered k."""
        return self.move_regimes(coefs, order)


@dataclass(frozen=True, eq=False, kw_only=True)
class SimplexBlock(Block):
    """Logits of probabilities that sum to 1 along the width, against one ``reference`` per row.

    A constant is reported as the probabilities, which include any ``floor`` (rows, width).
    """

    reference: np.ndarray
    floor: np.ndarray | float = 0.0
    may_vanish: bool = True

    @classmethod
    def against(
        cls, reference: np.ndarray, name: str, width: int, design: Design | None, **labels: object
    ) -> Self:
        """Return a block that is free but for the zeros at ``reference`` (rows,)."""
        block = cls.free(name, len(reference), width, design, reference=reference, **labels)
        return block.holding((np.arange(width) == reference[:, None])[..., None], 0.0)

    @property
    def interval_link(self) -> Link:
        return LOGIT if self.is_constant else IDENTITY

    @property
    def _above_floor(self) -> np.ndarray:
        return 1 - np.broadcast_to(self.floor, self.index.shape[:2]).sum(axis=1, keepdims=True)

    def _at_reference(self, logits: np.ndarray) -> np.ndarray:
        return logits[..., np.arange(len(self.reference)), self.reference, None]

    def natural(self, predictor: np.ndarray) -> np.ndarray:
        return self.floor + self._above_floor * softmax(predictor, axis=-1)

    def linked(self, natural: np.ndarray) -> np.ndarray:
        sums_to_one = np.isclose(natural.sum(axis=-1, keepdims=True), 1, rtol=0, atol=1e-6)
        logs = np.log(np.where(sums_to_one, (natural - self.floor) / self._above_floor, np.nan))
        reference = self._at_reference(logs)
        return logs - np.where(np.isneginf(reference), NEGLIGIBLE_LOGIT, reference)

    def with_zeros(self, values: np.ndarray) -> tuple[Self, np.ndarray]:
        """Rule out the zeros of the rows that ``values`` give in part. Also returns the rest."""
        rows: np.ndarray = values.reshape(self.index.shape[:2])
        is_zero = (rows == 0) & np.isnan(rows).any(axis=1, keepdims=True) & (self.floor == 0)
        is_moved = is_zero[np.arange(len(rows)), self.reference]
        first_left = (~is_zero & ~self.is_ruled_out).argmax(axis=1)
        is_new = is_moved[:, None] & (np.arange(rows.shape[1]) == first_left[:, None])
        block = self.holding(is_new[..., None], 0.0).holding(is_zero[..., None], -np.inf)
        block = replace(block, reference=np.where(is_moved, first_left, self.reference))
        return block, np.where(is_zero, np.nan, rows).reshape(values.shape)

    def relabel(self, coefs: np.ndarray, order: np.ndarray) -> np.ndarray:
        by_term = np.moveaxis(self.move_regimes(coefs, order), -1, 0)
        reference = np.nan_to_num(self._at_reference(by_term), neginf=NEGLIGIBLE_LOGIT)
        return np.moveaxis(by_term - reference, 0, -1)
