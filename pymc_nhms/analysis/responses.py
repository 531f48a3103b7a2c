"""What kind of value each response is, which decides how it can be summarised."""

from typing import Literal

import pandas as pd

from pymc_nhms.model.families import Categorical
from pymc_nhms.model.problem import Problem
from pymc_nhms.supports import ANGLES

type Kind = Literal["amounts", "angles", "labels"]
"""Only amounts lie on a line, as means and quantiles need."""


def kind_of(problem: Problem, response: str) -> Kind:
    """Say what a response's values are."""
    family = next(f for f in problem.spec.needs.families if response in f.responses)
    column = problem.table.columns[response]
    if isinstance(family, Categorical) or isinstance(column, pd.Categorical):
        return "labels"
    return "angles" if family.support.description == ANGLES.description else "amounts"


def names_of_kind(problem: Problem, kind: Kind) -> list[str]:
    """Return the responses of one kind."""
    return [name for name in problem.spec.needs.responses if kind_of(problem, name) == kind]
