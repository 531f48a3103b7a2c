"""Axes in which a likelihood is easy to maximise."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A ``centre``, and a ``basis`` (size, n) of unrelated steps that each matter to one row.

    The likelihood does not change along the ``held`` directions, which the basis leaves out. Along
    the ``stepped`` ones it changes but has no slope. At the ``typical`` point nothing is equal
    unless the model makes it so.
    """

    centre: np.ndarray
    typical: np.ndarray
    basis: np.ndarray
    held: list[np.ndarray]
    stepped: list[np.ndarray]

    @property
    def own_parts(self) -> np.ndarray:
        """The basis with each column cut down to its own parameter, which is the last it moves."""
        is_moved = self.basis != 0
        return self.basis * (is_moved[::-1].cumsum(axis=0)[::-1] == 1)
