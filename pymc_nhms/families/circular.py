"""Angles, and their autoregression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import i0e, i1e
from pytensor.compile.ops import wrap_py
from pytensor.tensor import TensorVariable

from pymc_nhms.components.component import Context
from pymc_nhms.data.formulas import Formula, parse_formula, quote
from pymc_nhms.data.tables import Column, Table
from pymc_nhms.distributions.support import wrapped
from pymc_nhms.families.density import Predictors, Terms
from pymc_nhms.families.family import Family, Guess
from pymc_nhms.families.spikes import barrier, resolved
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.parameters.links import IDENTITY, LOG
from pymc_nhms.parameters.parameter import Parameter
from pymc_nhms.supports import ANGLE_ROUNDING, ANGLES

ANGLE = replace(IDENTITY, name="angle")


def _mean_direction(angles: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    return np.angle(np.exp(1j * angles).sum(axis=axis, keepdims=True))


def _lowest(column: Column) -> float:
    """Return where the turn begins in a column's convention."""
    return 0.0 if (np.asarray(column) > np.pi + ANGLE_ROUNDING).any() else -np.pi


@dataclass(frozen=True, eq=False, kw_only=True)
class AngleBlock(Block):
    """Directions, reported in the data's convention, with no cut through the middle of draws."""

    lowest: Any = -np.pi

    def natural(self, predictor: np.ndarray) -> np.ndarray:
        middle = _mean_direction(predictor, tuple(range(predictor.ndim - 2)))
        return wrapped(predictor, wrapped(middle, self.lowest) - np.pi)


@wrap_py([pt.dtensor3] * 3, [pt.dtensor3])
def _from_minus_pi(y: np.ndarray, mu: np.ndarray, kappa: np.ndarray) -> np.ndarray:
    from scipy.stats import vonmises

    return np.clip(vonmises.cdf(y - mu, kappa) - vonmises.cdf(-np.pi - mu, kappa), 0, 1)


class VonMises(Family):
    """Angles in radians, with mean direction ``mu`` and concentration ``kappa``.

    Takes the arguments of :class:`Family`. Angles may run from -pi to pi or from 0 to 2 pi.

    Lags of the response, as in ``VonMises("y ~ lag(y, 1)")``, make a circular autoregression. Its
    density is proportional to ``exp(kappa * cos(y[t] - mu) + ar[1] * cos(y[t] - y[t-1]) + ...)``,
    so that ``kappa`` pulls towards ``mu``, and ``ar`` towards the earlier angles.
    """

    parameters: tuple[Parameter, ...] = (Parameter("mu", ANGLE), Parameter("kappa", LOG))
    support = ANGLES

    def __init__(self, formula: str, **options: Any) -> None:
        others, self.lags = _without_lags(parse_formula(formula))
        if self.lags:
            name = quote(others.responses[0])
            self.parameters += (Parameter("ar", dim="lag", labels=self.lags),)
            self.carried = {
                part: parse_formula(
                    "0" + "".join(f" + {part}(lag({name}, {n}))" for n in self.lags)
                )
                for part in ("cos", "sin")
            }
            pulls = "".join(f" + ar[{n}] cos({name} - lag({name}, {n}))" for n in self.lags)
            self.form = [
                f"Circular autoregression: log density = kappa cos({name} - mu){pulls} + c"
            ]
        super().__init__(formula, **options)
        self.formulas["mu"] = others

    @property
    def graph_key(self) -> tuple:
        return type(self), bool(self.lags)

    def read(self, table: Table) -> np.ndarray:
        return wrapped(super().read(table))

    def as_column(self, values: np.ndarray, fitted: Column) -> Column:
        return wrapped(values, _lowest(fitted))

    def block(
        self, parameter: Parameter, context: Context, kind: type[Block] = Block, **settings: Any
    ) -> Block:
        if parameter.name == "mu":
            lowest = np.array([_lowest(context.table.columns[name]) for name in self.responses])
            return super().block(parameter, context, AngleBlock, lowest=lowest, **settings)
        if parameter.name == "ar":
            settings["unit"] = max(np.abs(settings["centre"]).max(), 1.0)
        return super().block(parameter, context, **settings)

    def natural(self, predictors: Predictors) -> dict[str, TensorVariable]:
        """Return the sum of the pulls, as a vector: its direction is the mean."""
        values = super().natural(predictors)
        pull = {
            "cos": values["kappa"] * pt.cos(values["mu"]),
            "sin": values["kappa"] * pt.sin(values["mu"]),
        }
        for part in self.carried:
            pull[part] += (values["ar"] * values[part]).sum(axis=-2, keepdims=True)
        return pull

    def distribution(self, cos: Any, sin: Any) -> TensorVariable:
        return pm.VonMises.dist(*_polar(cos, sin))

    def terms(self, y: TensorVariable, cos: Any, sin: Any) -> Terms:
        _, kappa = _polar(cos, sin)
        constant = barrier(kappa) - kappa - pt.log(2 * np.pi * i0e(kappa))
        return [(cos, pt.cos(y)), (sin, pt.sin(y)), (constant, 1)]

    def cdf(self, predictors: Predictors, y: TensorVariable) -> tuple[Any, Any]:
        at = _from_minus_pi(y, *_polar(**self.natural(predictors)))
        return at, at

    def resultant(self, predictors: Predictors) -> tuple[TensorVariable, TensorVariable]:
        mu, kappa = _polar(**self.natural(predictors))
        length = i1e(kappa) / i0e(kappa)
        return length * pt.cos(mu), length * pt.sin(mu)

    def start(self, y: np.ndarray, weights: np.ndarray, **carried: np.ndarray) -> Guess:
        """Match scores (Hyvarinen, 2005), which takes one linear system."""
        towards = [np.ones(len(y)), np.full(len(y), 1j)]
        if carried:
            towards += list(carried["cos"] + 1j * carried["sin"])
        turns = np.exp(1j * y) * np.conj(towards)
        grams = np.array([(turns.imag * row) @ turns.imag.T for row in weights])
        pulls = np.linalg.solve(
            grams + 1e-9 * np.eye(len(turns)), (weights @ turns.real.T)[..., None]
        )
        cos, sin, ar = pulls[:, 0, 0], pulls[:, 1, 0], pulls[:, 2:, 0]
        return {"mu": np.arctan2(sin, cos), "kappa": np.maximum(np.hypot(cos, sin), 0.1), "ar": ar}

    def working(self, y: np.ndarray) -> np.ndarray:
        return wrapped(y - _mean_direction(y, -1))

    level = working

    def spread(self, **parameters: np.ndarray) -> np.ndarray:
        lagged = np.abs(parameters["ar"]).sum(axis=-1, keepdims=True) if self.lags else 0.0
        return resolved((1 + parameters["kappa"] + lagged) ** -0.5)


def _polar(cos: Any, sin: Any) -> tuple[TensorVariable, TensorVariable]:
    return pt.arctan2(sin, cos), pt.sqrt(cos**2 + sin**2)


def _without_lags(formula: Formula) -> tuple[Formula, Sequence[int]]:
    """Take the plain lags of the response out of a formula: angles cannot be multiplied."""
    kept = []
    lags: set[int] = set()
    for term in formula.terms:
        plain = [
            (factor, lag)
            for factor in term
            for name, lag in factor.inputs
            if name in formula.responses
            and factor.text in (f"lag({quote(name)}, {lag})", f"lag({quote(name)})")
        ]
        if plain and (len(term) > 1 or len(formula.responses) > 1):
            raise ValueError(
                f"In {formula.text!r}, {plain[0][0].text} is an angle. A circular autoregression "
                "has one response, whose lags stand alone; ar='~ x' lets their pull vary."
            )
        lags.update(lag for _, lag in plain)
        kept += [] if plain else [term]
    if not kept:
        raise ValueError(
            f"{formula.text!r} needs its intercept: the direction that kappa pulls to."
        )
    return replace(formula, terms=tuple(kept)), sorted(lags)
