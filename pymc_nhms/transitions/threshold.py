"""Regimes that the data give: the interval in which a term lies."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from pymc_nhms.components.component import Context
from pymc_nhms.data.formulas import Formula
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.transitions.transition import Transition, parse_right_side

DEFAULT_SHARE = 0.15


class RisingBlock(Block):
    """Thresholds, which must rise."""

    def linked(self, natural: np.ndarray) -> np.ndarray:
        return np.where((np.diff(natural) > 0).all(axis=-1, keepdims=True), natural, np.nan)


@dataclass(frozen=True, eq=False, kw_only=True)
class ChoiceBlock(Block):
    """One number that must be among ``choices``."""

    choices: tuple[int, ...]

    def linked(self, natural: np.ndarray) -> np.ndarray:
        return np.where(np.isin(natural, self.choices), natural, np.nan)


class Threshold(Transition):
    """The regime is the interval in which a term lies, whatever the last regime: TAR and SETAR.

    Regime k holds where ``threshold[k - 1] < term <= threshold[k]``.

    Parameters
    ----------
    term
        One numeric term, such as ``"lag(y, 2)"``, or a list of them. From a list the fit chooses
        one, scoring all on the same rows. The choice counts as a parameter, and is reported as
        ``delay`` if the terms differ in their lags, or else as its place, ``threshold_term``.
    at
        The thresholds, rising: one fewer than the regimes. By default they are searched for among
        the term's observed values, and each counts as a parameter.
    share
        The least share of the scored rows that the search leaves in each regime: 0.15 by default,
        or less with over three regimes.
    """

    is_hidden = False

    def __init__(
        self, term: str | Sequence[str], at: ArrayLike | None = None, *, share: float | None = None
    ) -> None:
        texts = list(term) if isinstance(term, list | tuple) else [term]
        terms = [_one_term(text) for text in texts]  # type: ignore[arg-type]
        self.names = [formula.term_names[-1] for formula in terms]
        if not terms or len(set(self.names)) < len(terms):
            raise ValueError(f"Threshold needs a term, or a list of different ones, not {term!r}.")
        self.formulas = {"transition": parse_right_side(" + ".join(self.names), "Threshold")}
        lags = tuple(max((lag for _, lag in formula.inputs), default=0) for formula in terms)
        self._chooses_delay = len(set(lags)) == len(lags)
        #: What the block of the choice holds for each term.
        self.choices = lags if self._chooses_delay else tuple(range(len(terms)))
        self.at = None if at is None else _rising(at)
        if share is not None and not (isinstance(share, Real) and 0 <= share <= 0.5):
            raise ValueError(f"share must be a number from 0 to 0.5, not {share!r}.")
        self.share = None if share is None else float(share)
        self.arguments = {
            "term": term if isinstance(term, str) else texts,
            "at": None if self.at is None else self.at.tolist(),
            "share": self.share,
        }
        which = self.names[0] if len(terms) == 1 else "the chosen term"
        self.form = [f"regime k holds where threshold[k - 1] < {which} <= threshold[k]"]

    @property
    def graph_key(self) -> tuple:
        return type(self), self.choices if len(self.choices) > 1 else ()

    def least_share(self, regimes: int) -> float:
        """Return the least share of rows that the search leaves in a regime."""
        return min(DEFAULT_SHARE, 0.5 / regimes) if self.share is None else self.share

    def blocks(self, context: Context) -> list[Block]:
        """Return the candidate terms, the thresholds and any choice among the terms."""
        count, design = context.regimes - 1, context.design(self.formulas["transition"])
        if not count or (self.at is not None and len(self.at) != count):
            raise ValueError(
                f"Threshold needs at least 2 regimes, and one more than it has values in at=; "
                f"got regimes={context.regimes}."
            )
        if sorted(design.names[1:]) != sorted(self.names):
            raise ValueError(f"Each term of {self} must be one column of numbers.")
        for name in np.array(design.names)[1:][design.spread[1:] <= 1e-13 * abs(design.centre[1:])]:
            raise ValueError(
                f"In {self}, {name} is constant, and so divides no rows. Use another term."
            )
        picks = np.array(
            [[name == column for column in design.names] for name in self.names], float
        )
        # Placeholders until the search has run.
        spread = (picks @ design.spread)[0]
        guess = (picks @ design.centre)[0] + spread * (np.arange(count) - (count - 1) / 2) / count
        at = (guess if self.at is None else self.at)[None, :, None]
        blocks = [
            Block.given("transition", picks[None], design),
            RisingBlock(
                name="threshold", index=np.full(at.shape, -1), fixed=at, row_dims=(),
                width_dim="boundary", searched=self.at is None,
            ),
        ]  # fmt: skip
        if len(self.choices) == 1:
            return blocks
        choice = ChoiceBlock(
            name="delay" if self._chooses_delay else "threshold_term", index=np.full((1, 1, 1), -1),
            fixed=np.full((1, 1, 1), float(self.choices[0])), row_dims=(), searched=True,
            choices=self.choices,
        )  # fmt: skip
        return [*blocks, choice]

    def graph(self, predictors: Sequence[TensorVariable], *data: TensorVariable) -> TensorVariable:
        terms, thresholds, *choice = predictors
        term, regimes = terms[0, 0], thresholds.type.shape[1] + 1
        for place, label in enumerate(self.choices[1:], 1):
            term = pt.switch(pt.eq(choice[0][0, 0], label), terms[0, place], term)
        regime = sum((term > thresholds[0, k]).astype("float64") for k in range(regimes - 1))
        destinations = np.tile(np.arange(float(regimes)), (regimes, 1))[..., None]
        return pt.switch(pt.eq(destinations, regime), np.float64(0), np.float64(-np.inf))

    def start_coefs(self, blocks: Sequence[Block], matrix: np.ndarray) -> list[np.ndarray]:
        return [block.fixed for block in blocks]


def _one_term(text: str) -> Formula:
    formula = parse_right_side(text, "Threshold")
    if sum(map(bool, formula.terms)) != 1:
        raise ValueError(
            f"Threshold takes one term, such as 'lag(y, 1)', not {text!r}. Write a sum as "
            "I(a + b), and terms to choose from as a list."
        )
    return formula


def _rising(at: ArrayLike) -> np.ndarray:
    values = np.atleast_1d(np.asarray(at, float))
    if values.ndim > 1 or not np.isfinite(values).all() or (np.diff(values) <= 0).any():
        raise ValueError(f"at must be a number, or numbers that rise, not {at!r}.")
    return values
