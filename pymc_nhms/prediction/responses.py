"""What kind of value each response is, which decides how it can be summarised."""

from typing import Literal

import pandas as pd

from pymc_nhms.families import Categorical, Family
from pymc_nhms.prediction.source import Source
from pymc_nhms.specification.problem import Problem
from pymc_nhms.supports import ANGLES

type Kind = Literal["amounts", "angles", "labels"]
"""Amounts lie on a line and angles on a circle. Labels have no means or quantiles."""


def holds_angles(family: Family) -> bool:
    """Tell whether a family's responses lie on a circle."""
    return family.support.description == ANGLES.description


def family_of(problem: Problem | Source, response: str) -> Family:
    """Return the family that has a response."""
    return next(f for f in problem.families if response in f.responses)


def kind_of(problem: Problem | Source, response: str) -> Kind:
    """Say what a response's values are."""
    family, column = family_of(problem, response), problem.table.columns[response]
    if isinstance(family, Categorical) or isinstance(column, pd.Categorical):
        return "labels"
    return "angles" if holds_angles(family) else "amounts"


def measured(problem: Problem | Source) -> list[str]:
    """Return the responses that are amounts or angles."""
    names = (name for family in problem.families for name in family.responses)
    return [name for name in names if kind_of(problem, name) != "labels"]
