"""All that a formula model was built into: what its methods and its results work from."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_nhms.data.tables import Table
from pymc_nhms.estimation.estimate import estimate
from pymc_nhms.estimation.maximisation import Estimator
from pymc_nhms.estimation.numbering import check_order_by
from pymc_nhms.priors import Prior
from pymc_nhms.search.optimum import Search
from pymc_nhms.specification.estimability import check_estimable
from pymc_nhms.specification.initial_distribution import stationary_default
from pymc_nhms.specification.named_parameters import from_params
from pymc_nhms.specification.problem import Problem
from pymc_nhms.to_pymc.pymc_model import check_samplable


@dataclass(frozen=True, eq=False)
class Definition:
    """A model's ``arguments`` and ``fixed`` values as given, and its ``problem`` and ``prior``.

    Transforms, levels and default priors come from the ``fitted_table``, whichever rows it is on.
    """

    arguments: dict[str, Any]
    fixed: dict[str, Any]
    fitted_table: Table
    problem: Problem
    prior: Prior

    def on(self, table: Table) -> Self:
        """Return the same model on other rows."""
        return replace(self, problem=Problem(self.problem.spec, table))

    def started_stationary(self) -> Self:
        """Return the same model without the initial distribution that it fits by default."""
        spec = replace(self.problem.spec, initial=stationary_default())
        prior = Prior(Problem(spec, self.fitted_table), self.prior.laws)
        problem = Problem(spec, self.problem.table, self.problem.steps)
        return replace(self, problem=problem, prior=prior)

    def ordered_by(self, name: str) -> Self:
        """Return the same model with another ``order_by``."""
        spec = replace(self.problem.spec, order_by=name)
        problem = Problem(spec, self.problem.table, self.problem.steps)
        check_order_by(problem, self.prior)
        return replace(self, arguments=self.arguments | {"order_by": name}, problem=problem)

    def renumbers(self, start: Mapping | None) -> bool:
        """Tell whether regimes take the standard order. Only ``order_by`` overrules a start."""
        return start is None or self.problem.spec.order_by is not None

    def estimator(self, method: str) -> Estimator:
        """Return the optimiser of a method of ``fit``."""
        estimators = {"mle": Estimator(), "em": Estimator(by_em=True), "map": Estimator(self.prior)}
        if method not in estimators:
            raise ValueError(f"method must be one of {list(estimators)}, not {method!r}.")
        return estimators[method]

    def refuse_effects(self, method: str) -> None:
        """Raise an error if the model has random effects, which ``method`` cannot take."""
        for effect in self.prior.effects:
            raise ValueError(
                f"{method}() cannot integrate out the random intercept (1 | {effect.group}). Use "
                f"sample(), or write C({effect.group}) for one fixed intercept per level."
            )

    def search(self, method: str, start: Mapping | None, **options: Any) -> Search:
        """Search for the optima of a method of ``fit``. Any random effects are held at zero."""
        check_estimable(self.problem)
        return estimate(
            self.problem,
            self.estimator(method),
            start=None if start is None else from_params(self.problem.spec, start),
            renumber=self.renumbers(start) and self.prior.is_exchangeable,
            **options,
        )

    def modes(self, start: Mapping | None = None) -> Search:
        """Search for the modes of a posterior that is to be drawn from."""
        check_samplable(self.prior)
        return self.search("map", start, rng=np.random.default_rng(0))


class ModelBase:
    """As much of a :class:`Model` as its results need."""

    definition: Definition

    def redefined(self, definition: Definition) -> Self:
        """Return a model of the same class with another definition."""
        model = copy.copy(self)
        model.definition = definition
        return model
