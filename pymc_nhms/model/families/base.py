"""The base class of emission families."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_nhms.model.blocks import Block
from pymc_nhms.model.compiled import without_checks
from pymc_nhms.model.component import Component, Context
from pymc_nhms.model.families.supports import REAL, Support
from pymc_nhms.model.formulas import parse_formula
from pymc_nhms.model.links import IDENTITY, Link
from pymc_nhms.model.tables import Column, Table
from pymc_nhms.model.tables.columns import text_for_numbers


@dataclass(frozen=True)
class Parameter:
    """One parameter of a family.

    A "location" is in the units of the response, and starts from a regression on it. A "scale" is
    watched for collapse.
    """

    name: str
    link: Link = IDENTITY
    role: Literal["location", "scale"] | None = None


def weighted_moments(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation along the last axis, under weights that sum to 1."""
    mean = (weights * y).sum(axis=-1)
    return mean, np.sqrt((weights * (y - mean[..., None]) ** 2).sum(axis=-1))


class Family(Component):
    """The law of a response given the regime and the past.

    A subclass declares ``parameters`` (the main one first) and ``support``, and defines
    :meth:`distribution` and :meth:`start`.

    Parameters
    ----------
    formula
        ``"y ~ terms"``, for the main parameter. ``"a + b ~ terms"`` gives each response a copy of
        the family, with its own parameters.
    shared
        The parameters, or terms, that are the same in all regimes.
    name
        The prefix of the parameters' names. By default the response, or none if there are several.
    **formulas
        ``"~ terms"`` for any other parameter; each is a constant otherwise.
    """

    parameters: ClassVar[tuple[Parameter, ...]]
    support: ClassVar[Support] = REAL
    #: How many earlier regimes the density depends on.
    memory = 0

    def __init__(
        self,
        formula: str,
        *,
        shared: str | Sequence[str] = (),
        name: str | None = None,
        **formulas: str,
    ) -> None:
        main, *others = (parameter.name for parameter in self.parameters)
        kind = type(self).__name__
        for unknown in sorted(set(formulas) - set(others)):
            raise ValueError(f"{kind} takes no formula {unknown}=. Besides {main} it has {others}.")
        self.formulas = {main: parse_formula(formula)}
        self.formulas |= {other: parse_formula(formulas.get(other, "~ 1")) for other in others}
        self.responses = self.formulas[main].responses
        if not self.responses:
            raise ValueError(f"{kind}({formula!r}) needs a response, as in 'y ~ 1'.")
        for other in others:
            if self.formulas[other].responses not in ((), self.responses):
                raise ValueError(f"{other}= takes a right-hand side alone, as in '~ x'.")
        self.shared = [shared] if isinstance(shared, str) else list(shared)
        self.name = name or (self.responses[0] if len(self.responses) == 1 else None)
        self.arguments = {"formula": formula, **formulas, "shared": self.shared, "name": name}

    def distribution(self, **parameters: TensorVariable) -> TensorVariable:
        """Return the PyMC distribution, as ``pm.Normal.dist(...)``, for parameters by name."""
        raise NotImplementedError

    def start(self, y: np.ndarray, weights: np.ndarray) -> Mapping[str, Any]:
        """Return rough values (K,) of the parameters, from data (n,) or (K, n).

        Each row of ``weights`` (K, n) sums to 1, and says how much each value counts in a regime.
        """
        raise NotImplementedError

    def working(self, y: np.ndarray) -> np.ndarray:
        """Return the response on a scale where means and regressions describe it well."""
        return y

    def from_working(self, values: np.ndarray) -> np.ndarray:
        """Undo :meth:`working`. Only a family with a location needs it."""
        return values

    def spread(self, **parameters: np.ndarray) -> np.ndarray | None:
        """Return the width (K, responses) whose fall to zero makes the likelihood unbounded."""
        return next((parameters[p.name] for p in self.parameters if p.role == "scale"), None)

    def prefixed(self, parameter: str) -> str:
        """Return the name under which a parameter is reported."""
        return parameter if self.name is None else f"{self.name}_{parameter}"

    @property
    def response_dim(self) -> str | None:
        """The dimension that runs over the responses, if there are several."""
        return self.prefixed("response") if len(self.responses) > 1 else None

    def read(self, table: Table) -> np.ndarray:
        """Return the responses (responses, table rows) as checked numbers, NaN where missing."""
        for name in self.responses:
            column = table.columns[name]
            if isinstance(column, pd.Categorical):
                raise text_for_numbers(name, column)
            outside = ~np.isnan(column) & ~self.support.contains(column)
            if outside.any():
                raise ValueError(
                    f"Column {name!r} is {column[outside.argmax()]:g} at "
                    f"{table.describe_row(int(outside.argmax()))}, but {type(self).__name__} needs "
                    f"{self.support.description}. If that is a code for missing, make it NaN."
                )
        return np.array([table.columns[name] for name in self.responses])

    def as_column(self, values: np.ndarray, fitted: Column) -> Column:
        """Undo :meth:`read` for drawn ``values`` (n,), given the response's column in a table."""
        return values

    def blocks(self, context: Context) -> list[Block]:
        samples = [y[~np.isnan(y)] for y in self.read(context.table)[:, context.rows]]
        for name, y in zip(self.responses, samples, strict=True):
            if not len(y) or (y == y[0]).all():
                state = f"is {y[0]:g} on every row" if len(y) else "has no value on any row"
                raise ValueError(f"The response {name!r} {state} that can be scored.")
        pooled = [self.start(y, np.full((1, len(y)), 1 / len(y))) for y in samples]
        unused, blocks = set(self.shared), []
        for parameter in self.parameters:
            is_location = parameter.role == "location"
            values = np.hstack([guess[parameter.name] for guess in pooled]).astype(float)
            block = Block.free(
                self.prefixed(parameter.name),
                context.regimes,
                len(samples),
                context.design(self.formulas[parameter.name]),
                link=parameter.link,
                width_dim=self.response_dim,
                width_labels=self.responses,
                centre=parameter.link.forward(values),
                unit=np.array([self.working(y).std() for y in samples]) if is_location else 1.0,
                per_step=is_location and len(samples) == 1,
            )
            blocks.append(self.share(block, parameter.name, unused))
        for unknown in sorted(unused):
            known = [*self.formulas, *(t for f in self.formulas.values() for t in f.term_names)]
            raise ValueError(f"shared= names {unknown!r}, not one of {list(dict.fromkeys(known))}.")
        return blocks

    def share(self, block: Block, parameter: str, unused: set[str]) -> Block:
        """Apply ``shared`` to a parameter's block, and strike from ``unused`` what applied."""
        assert block.design is not None
        is_main, marked = parameter == self.parameters[0].name, np.zeros(len(block.terms), bool)
        for entry in self.shared:
            if entry in self.formulas:
                found = np.full(len(marked), entry == parameter)
            else:
                names = [entry] if entry in block.terms else parse_formula(entry).term_names[-1:]
                found = np.isin(block.design.terms, names) | np.isin(block.terms, names)
                # Every parameter has an intercept; the word means the main one's.
                found[0] &= is_main or not block.design.has_intercept
            marked |= found
            unused -= {entry} if found.any() else set()
        return block.sharing(marked)

    def start_coefs(
        self,
        blocks: Sequence[Block],
        matrices: Sequence[np.ndarray | None],
        y: np.ndarray,
        observed: np.ndarray,
        weights: np.ndarray,
    ) -> list[np.ndarray]:
        """Return rough coefficients from each step's regime ``weights`` (K, T).

        ``matrices`` are the blocks' designs (terms, T); ``y`` and ``observed`` are (responses, T).
        """
        coefs = [np.array(block.fixed) for block in blocks]
        design = matrices[0]
        regressed = self.parameters[0].role == "location" and not blocks[0].is_constant
        for column, (values, seen) in enumerate(zip(y, observed, strict=True)):
            values, shares = values[seen], weights[:, seen]
            shares = shares / shares.sum(axis=1, keepdims=True)
            if regressed and design is not None:
                matrix, working = np.compress(seen, design, axis=1), self.working(values)
                fitted = regress(blocks[0], matrix, working, shares)
                mean = (shares @ working)[:, None]
                values = self.from_working(working - fitted @ matrix + mean)
            guess = self.start(values, shares)
            for parameter, block, entries in zip(self.parameters, blocks, coefs, strict=False):
                level = np.broadcast_to(guess[parameter.name], len(weights)).astype(float)
                entries[:, column] = block.level(parameter.link.forward(level))
            if regressed:
                coefs[0][:, column] = fitted
        return coefs

    def combine(self, predictors: Sequence[Any]) -> Sequence[Any]:
        """Return what :meth:`natural` takes, for each state. Must work on arrays and tensors.

        Only a family with ``memory`` has anything to do here.
        """
        return predictors

    def natural(self, predictors: Sequence[TensorVariable]) -> dict[str, TensorVariable]:
        """Return the arguments of :meth:`distribution`, from predictors on the link scale."""
        pairs = zip(self.parameters, predictors, strict=True)
        return {p.name: p.link.symbolic_inverse(predictor) for p, predictor in pairs}

    def elementwise(
        self, function: Any, predictors: Sequence[TensorVariable], y: TensorVariable
    ) -> TensorVariable:
        """Apply ``pm.logp`` or ``pm.logcdf`` to each response, state and step."""
        # On scalars first: mixtures and truncated laws go wrong on broadcast parameters.
        scalars, value = [pt.dscalar() for _ in predictors], pt.dscalar()
        result = without_checks(function(self.distribution(**self.natural(scalars)), value))
        return vectorize_graph(result, dict(zip([*scalars, value], [*predictors, y], strict=True)))

    def graph(self, predictors: Sequence[TensorVariable], *data: TensorVariable) -> TensorVariable:
        """Return log densities (states, steps) of ``y`` where ``observed`` (1, responses, steps)."""
        y, observed = data
        return pt.switch(observed, self.elementwise(pm.logp, self.combine(predictors), y), 0).sum(1)

    def draw(self, predictors: Sequence[TensorVariable]) -> TensorVariable:
        """Return random responses (responses, n) from combined predictors (width, n)."""
        return self.distribution(**self.natural(predictors))


def regress(block: Block, matrix: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return weighted least-squares coefficients (K, terms) for each row of ``weights``."""
    assert block.design is not None
    free = ~block.design.offsets
    whitening = np.linalg.inv(block.design.root[free][:, free])
    white = whitening.T @ matrix[free]
    target = y - matrix[~free].sum(axis=0)
    # The ridge only guards against a response that is missing wherever some term varies.
    grams = np.array([(white * row) @ white.T for row in weights]) + 1e-12 * np.eye(len(white))
    coefs = np.ones((len(weights), len(free)))
    coefs[:, free] = (
        np.linalg.solve(grams, ((weights * target) @ white.T)[..., None])[..., 0] @ whitening.T
    )
    return coefs
