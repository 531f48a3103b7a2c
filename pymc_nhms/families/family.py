"""The base class of emission families: from formulas and a table to blocks and their starts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_nhms.components.component import Context
from pymc_nhms.data.formulas import parse_formula
from pymc_nhms.data.tables import Column, Table
from pymc_nhms.data.tables.columns import text_for_numbers
from pymc_nhms.families.density import Density
from pymc_nhms.families.weighted_estimates import normalised, regress
from pymc_nhms.families.width import distance_between_draws
from pymc_nhms.parameters.blocks import Block, plain_name
from pymc_nhms.parameters.parameter import Parameter
from pymc_nhms.parameters.sharing import share
from pymc_nhms.supports import NON_NEGATIVE, no_advice

type Guess = Mapping[str, Any]


class Family(Density):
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

    #: How many earlier regimes the density depends on.
    memory = 0
    #: Whether it also reads a state that the values update, as a :class:`RecursiveFamily` does.
    is_recursive = False
    #: Marks the (regime, response) pairs that never have a value, as the table showed.
    silent = np.zeros((0, 0), bool)
    #: Whether regimes are numbered by the main parameter, rather than by :meth:`level`.
    numbered_by_main = False
    #: A sentence to add to the warning about a collapsed fit.
    collapse_advice = ""
    #: The parameters that, fixed at 0, make the response 0 whatever the others are.
    silencing: Sequence[str] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        """Drop a parent's own formulas for its distribution from a class that has another."""
        super().__init_subclass__(**options)
        if "distribution" in vars(cls):
            for name in {"terms", "cdf", "draw", "mean", "variance", "resultant"} - vars(
                cls
            ).keys():
                setattr(cls, name, getattr(Density, name))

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
        self.formulas |= self.carried
        self.shared = [shared] if isinstance(shared, str) else list(shared)
        self.name = name or (self.responses[0] if len(self.responses) == 1 else None)
        self.arguments = {"formula": formula, **formulas, "shared": self.shared, "name": name}

    def start(self, y: np.ndarray, weights: np.ndarray, *args: Any, **carried: Any) -> Guess:
        """Return rough values (K,) of the parameters, from data (n,) or (K, n).

        Each row of ``weights`` (K, n) sums to 1, and says how much each value counts in a regime.
        Any ``carried`` columns come by name, each (columns, n).
        """
        raise NotImplementedError

    def working(self, y: np.ndarray) -> np.ndarray:
        """Return the response on a scale where means and regressions describe it well."""
        return y

    def from_working(self, values: np.ndarray) -> np.ndarray:
        """Undo :meth:`working`. Only a family with a location needs it."""
        return values

    def level(self, y: np.ndarray) -> np.ndarray:
        """Return the values by whose mean the regimes are numbered."""
        return y

    def spread(self, **parameters: np.ndarray) -> np.ndarray | None:
        """Return the width (K, responses) whose fall to zero makes the likelihood unbounded.

        By default that is the scale parameter or else, for a density, the distance between draws.
        """
        for parameter in (p for p in self.parameters if p.role == "scale"):
            return parameters[parameter.name]
        is_plain = not (self.support.is_discrete or self.carried or self.memory)
        return distance_between_draws(self, parameters) if is_plain else None

    def shows_spread(self, y: np.ndarray) -> np.ndarray:
        """Mark the values that say something about :meth:`spread`."""
        return y > 0 if self.support is NON_NEGATIVE else np.ones(y.shape, bool)

    def prefixed(self, parameter: str) -> str:
        """Return the name under which a parameter is reported."""
        return plain_name(parameter if self.name is None else f"{self.name}_{parameter}")

    @property
    def regimes_read(self) -> int:
        """How many of the latest regimes the density tells apart."""
        return self.memory + 1

    @property
    def reads(self) -> frozenset[tuple[str, int]]:
        """The ``inputs``, and those of the row before if a state comes from there."""
        if not self.is_recursive:
            return self.inputs
        before = {*self.inputs, *((name, 0) for name in self.responses)}
        return self.inputs | {(name, lag + 1) for name, lag in before}

    @property
    def response_dim(self) -> str | None:
        """The dimension that runs over the responses, if there are several."""
        return self.prefixed("response") if len(self.responses) > 1 else None

    def fitted_to(self, table: Table) -> Self:
        """Return the family with whatever it must remember of the first table that it meets."""
        return self

    def suited_to(self, y: np.ndarray, observed: np.ndarray) -> Self:
        """Return the family with a faster :meth:`graph`, if there is one that suits these data."""
        return self

    def read(self, table: Table) -> np.ndarray:
        """Return the responses (responses, table rows) as checked numbers, NaN where missing."""
        for name in self.responses:
            column = table.columns[name]
            if isinstance(column, pd.Categorical):
                raise text_for_numbers(name, column)
            outside = ~np.isnan(column) & ~self.support.contains(column)
            self.refuse(table, name, outside, self.support.description, self.support.advice)
        return np.array([table.columns[name] for name in self.responses])

    def check(self, table: Table) -> None:
        """Refuse a user's table that the family cannot have produced."""
        self.read(table)

    def refuse(
        self,
        table: Table,
        name: str,
        wrong: np.ndarray,
        needed: str,
        advice: Callable[[Any], str] = no_advice,
    ) -> None:
        """Raise an error for the first row of a column that is marked ``wrong``, if any is."""
        if wrong.any():
            value = table.columns[name][wrong.argmax()]
            raise ValueError(
                f"Column {name!r} is {f'{value:g}' if isinstance(value, float) else repr(value)} "
                f"at {table.describe_row(int(wrong.argmax()))}, but {type(self).__name__} needs "
                f"{needed}. {advice(value)}If that is a code for missing, make it NaN."
            )

    def as_column(self, values: np.ndarray, fitted: Column) -> Column:
        """Undo :meth:`read` for drawn ``values`` (n,), given the response's column in a table."""
        return values

    def varies(self, y: np.ndarray) -> bool:
        """Tell whether a response's scored values (n,) could tell regimes apart."""
        terms = self.formulas[self.parameters[0].name].term_names
        has_offset = any(term.startswith("offset(") for term in terms)
        # Out of different totals, the same count is a different rate.
        return bool((y != y[:1]).any() or ((has_offset or self.carried) and y.any()))

    def check_sample(self, name: str, y: np.ndarray) -> None:
        """Refuse to estimate from scored values (n,) on which the likelihood has no bound."""
        if not self.support.is_discrete and (y == y[:1]).all():
            raise ValueError(
                f"The response {name!r} has the same value on every row that can be scored. Check "
                "the column, or drop it."
            )

    def informative(self, y: np.ndarray) -> list[np.ndarray]:
        """Mark for each block the values that bear on its columns, (width or 1, T).

        ``y`` (responses, T) is NaN wherever it is not scored.
        """
        seen = ~np.isnan(y)
        return [seen.any(axis=0, keepdims=True) if p.dim else seen for p in self.parameters]

    def sample_in(self, context: Context) -> np.ndarray:
        """Return the checked responses (responses, n) on the rows that the family can score."""
        y = self.read(context.table)[:, context.rows]
        for place in np.flatnonzero(np.isnan(y).all(axis=1)):
            raise ValueError(
                f"The response {self.responses[place]!r} has no value on any row that can be "
                "scored. Check the column, or drop it."
            )
        return y

    def blocks(self, context: Context) -> list[Block]:
        y = self.sample_in(context)
        designs = {name: context.design(formula) for name, formula in self.carried.items()}
        carried = {name: d.matrix(context.table, context.rows) for name, d in designs.items()}
        units: dict[str, Any] = {parameter.name: {"centre": 0.0} for parameter in self.parameters}
        units |= {} if context.is_single else self._units(y, carried)
        own = []
        for parameter in self.parameters:
            per_step = parameter.role == "location" and len(y) == 1 and not self.memory
            block = self.block(parameter, context, per_step=per_step, **units[parameter.name])
            own.append((parameter.name, block))
        return share(own, self.shared) + [
            Block.given(self.prefixed(name), np.eye(len(design.names))[None], design)
            for name, design in designs.items()
        ]

    def _units(self, y: np.ndarray, carried: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        """Return each parameter's ``centre`` and ``unit``, from its rough value with one regime."""
        pooled = [
            self._guess(values[seen], normalised(np.ones((1, seen.sum()))), _on(carried, seen))
            for values, seen in zip(y, ~np.isnan(y), strict=True)
        ]
        units: dict[str, dict[str, Any]] = {}
        for parameter in self.parameters:
            centre = np.hstack([np.ravel(guess[parameter.name]) for guess in pooled])
            units[parameter.name] = {"centre": centre}
            if parameter.role == "location":
                working = [self.working(values[~np.isnan(values)]) for values in y]
                units[parameter.name]["unit"] = np.array([w.std() or 1.0 for w in working])
        return units

    def _guess(self, y: np.ndarray, weights: np.ndarray, carried: Guess) -> dict[str, np.ndarray]:
        """Return what :meth:`start` gives on the link scale, where it is always finite."""
        with np.errstate(all="ignore"):
            guess = self.start(y, weights, **carried)
            linked = {
                p.name: p.link.forward(np.asarray(guess[p.name], float)) for p in self.parameters
            }
        for name, values in linked.items():
            if not np.isfinite(values).all():
                # A rate of 0, as in a silent channel, becomes half an event in all of the rows.
                edge = np.log(2 * y.shape[-1])
                linked[name] = np.nan_to_num(values, posinf=edge, neginf=-edge)
        return linked

    def block(
        self, parameter: Parameter, context: Context, kind: type[Block] = Block, **settings: Any
    ) -> Block:
        """Return one parameter's block, with every entry free."""
        labels = parameter.labels if parameter.dim else self.responses
        return kind.free(
            self.prefixed(parameter.name),
            context.regimes,
            len(labels),
            context.design(self.formulas[parameter.name]),
            link=parameter.link,
            width_dim=self.prefixed(parameter.dim) if parameter.dim else self.response_dim,
            width_labels=labels,
            may_vanish=self.support.is_discrete and parameter is self.parameters[0],
            **settings,
        )

    def start_coefs(
        self,
        blocks: Sequence[Block],
        matrices: Sequence[Any],
        y: np.ndarray,
        observed: np.ndarray,
        weights: np.ndarray,
    ) -> list[np.ndarray]:
        """Return rough coefficients from each step's regime ``weights`` (K, T).

        ``matrices`` are the blocks' designs (terms, T); ``y`` and ``observed`` are (responses, T).
        """
        coefs = [np.array(block.fixed) for block in blocks]
        carried = dict(zip(self.carried, matrices[len(self.parameters) :], strict=True))
        regressed = self.parameters[0].role == "location" and not blocks[0].is_constant
        for column, (values, seen) in enumerate(zip(y, observed, strict=True)):
            values, shares = values[seen], normalised(_columns(weights, seen))
            if regressed:
                matrix, working = _columns(matrices[0], seen), self.working(values)
                fitted = regress(blocks[0], matrix, working, shares)
                mean = (shares @ working)[:, None]
                values = self.from_working(working - fitted @ matrix + mean)
            guess = self._guess(values, shares, _on(carried, seen))
            for parameter, block, entries in zip(self.parameters, blocks, coefs, strict=False):
                own = slice(None) if parameter.dim else column
                entries[:, own] = block.level(guess[parameter.name])
            if regressed:
                coefs[0][:, column] = fitted
        return coefs


def _columns(matrix: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return matrix if seen.all() else np.compress(seen, matrix, axis=1)


def _on(columns: Mapping[str, np.ndarray], seen: np.ndarray) -> dict[str, np.ndarray]:
    return {name: _columns(values, seen) for name, values in columns.items()}
