"""What decodings, residuals and plots need of a model, however it was written."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nhms.data.tables import Table
from pymc_nhms.families import Family
from pymc_nhms.kernels.chain import Chain

type Predictors = list[list[np.ndarray]]
"""For each family, its predictors (rows, width, T or 1)."""


class Source(ABC):
    """A hidden chain of T steps with its data, under each of ``n_draws`` sets of parameters.

    Attributes
    ----------
    table
        The responses, with the labels of their rows.
    families
        The responses' distributions.
    step_rows
        The table's row (T,) for each step.
    scored, has_term
        Mark the steps (T,) that have a scored response, and those with any term in the likelihood.
    has_residual
        Marks the scored steps but for moments of entry, whose times are outcomes too.
    has_feedback
        Whether a response may feed later steps.
    """

    table: Table
    families: Sequence[Family]
    regimes: int
    n_draws: int
    step_rows: np.ndarray
    scored: np.ndarray
    has_term: np.ndarray
    has_residual: np.ndarray | bool = True
    has_feedback: bool

    @abstractmethod
    def shown(self, values: np.ndarray) -> np.ndarray:
        """Return the steps of ``values`` (..., T) that results report."""

    @abstractmethod
    def chains(self) -> Iterator[Chain]:
        """Yield the chains of one or more draws end to end, each valid until the next."""

    @abstractmethod
    def emissions(
        self, every: int, is_marginal: bool = False
    ) -> Iterator[tuple[Chain, Predictors]]:
        """Yield the chain and the predictors of one draw in ``every``.

        They are for ``Family.margin`` if ``is_marginal``, and else for ``Family.cdf``.
        """

    @abstractmethod
    def has_inputs(self, family: Family) -> np.ndarray:
        """Mark the steps (T,) on which a family has its inputs."""

    @abstractmethod
    def scored_values(self) -> list[np.ndarray]:
        """Return each family's values (1, responses, T), NaN where they are not scored."""

    @abstractmethod
    def simulate(self, steps: int | None, data: Any, draws: int, seed: Any) -> xr.Dataset:
        """Draw new regimes and responses."""

    @abstractmethod
    def forecast(
        self, steps: int | None, data: Any, draws: int, seed: Any, levels: Sequence[float] | None
    ) -> xr.Dataset:
        """Draw the rows after each sequence's last, with their quantiles at any ``levels``."""

    def rows_at(self, times: Any) -> pd.DataFrame:
        """Return a table with these ``times`` for each sequence."""
        raise ValueError("times= is for a formula model with time=. Use steps or data=.")

    @property
    def responses(self) -> list[str]:
        """The names of the responses."""
        return [name for family in self.families for name in family.responses]

    @property
    def rows(self) -> np.ndarray:
        """The table's row for each step that is shown."""
        return self.shown(self.step_rows)

    @cached_property
    def index(self) -> pd.Index:
        """The labels of the steps that are shown."""
        return self.table.labels(self.rows)

    def check_possible(self, chain: Chain) -> None:
        """Refuse to decode data that the parameters rule out."""
        if not np.isfinite((terms := chain.terms()).sum()):
            row = self.step_rows[np.isfinite(terms).argmin() % len(self.step_rows)]
            raise ValueError(
                f"These parameters give {self.table.describe_row(row)} no probability."
            )
