"""Guesses of the regimes of a model whose residuals and covariates are not known by name."""

import numpy as np

from pymc_nhms.mle.coordinates import Coordinates
from pymc_nhms.mle.hidden import Hidden
from pymc_nhms.search.covariance import NUDGE
from pymc_nhms.search.guesses import Guesses, standardised


class ScoreGuesses(Guesses):
    """Reads them from each row's derivatives, where all the regimes are alike.

    That of the density is a residual for a mean, and a residual times a covariate for a slope.
    That of a logit is a covariate.
    """

    @np.errstate(invalid="ignore")
    def __init__(self, hidden: Hidden, coordinates: Coordinates) -> None:
        base, scores, terms = hidden.at(coordinates.centre), [], []
        for axis in coordinates.basis.T:
            moved = hidden.at(coordinates.centre + NUDGE * axis)
            scores += _varying(moved.log_emission[:1] - base.log_emission[:1])
            terms += _varying(np.atleast_3d(moved.log_transition - base.log_transition)[0])
        data = np.empty((0, hidden.steps)) if hidden.data is None else hidden.data
        levels = np.array(_varying(data) or scores[:1] or [np.zeros(hidden.steps)])
        self._derivatives = np.array(scores) if scores else levels
        likeness = levels @ self._derivatives.T
        nearest = np.abs(likeness).argmax(axis=1)
        signs = np.sign(likeness[np.arange(len(levels)), nearest])
        super().__init__(
            np.atleast_3d(base.log_transition[: hidden.regimes] > -np.inf).any(axis=2), levels,
            signs[:, None] * self._derivatives[nearest], [*terms, *np.roll(levels, 1, axis=1)],
            base.starts, np.random.default_rng(0),
        )  # fmt: skip

    def _slope(self) -> np.ndarray:
        return self.smoothed(self._one_of(self._derivatives))


def _varying(rows: np.ndarray) -> list[np.ndarray]:
    """Return the rows that vary by more than rounding, standardised."""
    pairs = ((row, np.isfinite(row)) for row in rows)
    return [
        standardised(row, seen)
        for row, seen in pairs
        if seen.any() and np.ptp(row[seen]) > 1e-9 * np.abs(row[seen]).max()
    ]
