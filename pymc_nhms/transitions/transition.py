"""The base class of transitions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_nhms.chain.state_space import StateSpace
from pymc_nhms.components.component import Component, Context
from pymc_nhms.components.numpy_functions import numpy_function
from pymc_nhms.data.formulas import Formula, parse_formula
from pymc_nhms.parameters.blocks import REGIME, TO_REGIME, Block
from pymc_nhms.parameters.layout import generating_orders
from pymc_nhms.parameters.parameter import Parameter
from pymc_nhms.parameters.sharing import share

# How many values of its parameters a declared transition is tried on, to learn its structure.
_TRIALS = 16
#: The density of an exact entry is divided by this in the moves, and multiplied by it elsewhere.
ENTRY_SCALE = 2.0**128


class Transition(Component):
    """The distribution of the next regime, given the current one.

    A subclass declares ``parameters`` (the main one first), and defines :meth:`probabilities` and
    :meth:`start`. One that needs other kinds of parameter defines :meth:`blocks`, :meth:`graph`
    and :meth:`start_coefs` instead, as :class:`Probit` does.

    Parameters
    ----------
    formula
        ``"~ terms"``, for the main parameter. Row t drives the move into step t.
    shared
        The parameters, or terms, that are the same in all regimes.
    **formulas
        ``"~ terms"`` for any other parameter; each is a constant otherwise.
    """

    parameters: tuple[Parameter, ...] = ()
    static_shapes = True
    #: How many of the latest regimes the move depends on.
    order = 1
    #: Whether the first predictor is the logits already, so that there is nothing to compile.
    is_linear = False
    #: False if the data alone give the regime, which leaves no initial law to choose.
    is_hidden = True
    #: What the first block's predictor is called in printed equations.
    scale = "logit"
    #: Whether it reads the time between rows, which for dates has a ``unit``.
    is_continuous = False
    unit: Any = None
    #: The regimes whose moment of entry is seen.
    exact: Sequence[int] = ()

    def __init__(
        self, formula: str = "~ 1", *, shared: str | Sequence[str] = (), **formulas: str
    ) -> None:
        kind, names = type(self).__name__, [parameter.name for parameter in self.parameters]
        if not names or "floor" in names or {p.dim for p in self.parameters} - {None, TO_REGIME}:
            raise ValueError(
                f"{kind} must declare its parameters, each with no dim or dim={TO_REGIME!r}, and "
                "none called 'floor'."
            )
        for unknown in sorted(set(formulas) - set(names[1:])):
            raise ValueError(
                f"{kind} takes no formula {unknown}=. Besides {names[0]} it has {names[1:]}."
            )
        texts = dict.fromkeys(names, "~ 1") | {names[0]: formula} | formulas
        self.formulas = {name: parse_right_side(text, kind) for name, text in texts.items()}
        self.shared = [shared] if isinstance(shared, str) else list(shared)
        self.arguments = {"formula": formula, **formulas, "shared": self.shared}

    def probabilities(self, *args: Any, **parameters: Any) -> TensorVariable:
        """Return one step's matrix (K, K), from tensors of that step's parameters by name.

        Each is (K,), by the regime that is left, or (K, K) if it has ``dim="to_regime"``.
        """
        raise NotImplementedError(f"{type(self).__name__} must define probabilities().")

    def start(self, matrix: np.ndarray) -> Mapping[str, Any]:
        """Return values of the parameters that give roughly this positive ``matrix`` (K, K)."""
        raise NotImplementedError(f"{type(self).__name__} must define start().")

    def prefixed(self, parameter: str) -> str:
        """Return the name under which a parameter is reported."""
        return f"transition_{parameter}" if self.parameters else parameter

    @property
    def regimes_read(self) -> int:
        """How many of the latest regimes :meth:`graph` tells apart."""
        return self.order

    def state_space(self, regimes: int, remembered: int) -> StateSpace:
        """Return the chain's states, which must tell its latest ``remembered`` regimes."""
        return StateSpace.of_histories(regimes, remembered)

    def allowed_moves(self, regimes: int) -> np.ndarray:
        """Mark the moves (K, K) that can happen."""
        if not self.parameters:
            return np.ones((regimes, regimes), bool)
        matrices = self._tried(self._trial_values(regimes))
        is_valid = matrices.shape[:2] == (regimes, regimes) and (matrices > -1e-12).all()
        if not (is_valid and np.allclose(matrices.sum(axis=1), 1, rtol=0, atol=1e-6)):
            raise ValueError(
                f"{type(self).__name__}.probabilities must return a {regimes} by {regimes} matrix "
                "whose rows are probabilities that sum to 1, for any values that the links allow."
            )
        return (matrices > 0).any(axis=2)

    def possible_moves(self, regimes: int, blocks: Sequence[Block]) -> np.ndarray:
        """Mark the :meth:`allowed_moves` that no value held in ``blocks`` rules out."""
        if not self.parameters:
            return self.allowed_moves(regimes)
        pairs = zip(blocks, self._trial_values(regimes), strict=False)
        values = [np.where(np.isinf(b.fixed[..., :1]), b.fixed[..., :1], v) for b, v in pairs]
        return (self._tried(values) > 0).any(axis=2)

    def blocks(self, context: Context) -> list[Block]:
        regimes, values = context.regimes, self._trial_values(context.regimes)
        named = []
        for p, own in zip(self.parameters, values, strict=True):
            name, design = self.prefixed(p.name), context.design(self.formulas[p.name])
            block = Block.free(name, regimes, own.shape[1], design, link=p.link, width_dim=p.dim)
            named.append((p.name, block))
        blocks, matrices = share(named, self.shared), self._tried(values)
        for place, block in enumerate(blocks):
            # An entry that the matrix never reads, such as a diagonal, is no parameter.
            is_idle = np.zeros((*block.index.shape[:2], 1), bool)
            for entry in np.ndindex(is_idle.shape[:2]):
                changed = [own.copy() for own in values]
                changed[place][entry] += 1
                is_idle[entry] = np.array_equal(self._tried(changed), matrices)
            blocks[place] = block.holding(is_idle, 0.0)
        for order in generating_orders(regimes):
            moved = [b.move_regimes(own, order) for b, own in zip(blocks, values, strict=True)]
            if not np.allclose(self._tried(moved), matrices[np.ix_(order, order)]):
                # The regimes' numbers mean something, and a block that holds them keeps them so.
                numbers = Block.given("regime_number", np.arange(float(regimes))[:, None, None])
                return [*blocks, replace(numbers, row_dims=(REGIME,))]
        return blocks

    def graph(self, predictors: Sequence[TensorVariable], *data: TensorVariable) -> TensorVariable:
        """Return logits (K ** order, K, steps or 1)."""
        matrices = self._matrices(predictors)
        # The inner switch keeps the gradient finite at a probability of zero.
        return pt.switch(matrices > 0, pt.log(pt.switch(matrices > 0, matrices, 1.0)), -np.inf)

    def start_coefs(self, blocks: Sequence[Block], matrix: np.ndarray) -> list[np.ndarray]:
        """Return coefficients that give roughly the constant, positive ``matrix`` (K, K)."""
        coefs = [block.fixed for block in blocks]
        with np.errstate(all="ignore"):
            guess = self.start(matrix)
            for place, (p, block) in enumerate(zip(self.parameters, blocks, strict=False)):
                values = np.broadcast_to(guess[p.name], matrix.shape if p.dim else len(matrix))
                linked = np.nan_to_num(block.linked(values.astype(float)), posinf=5, neginf=-5)
                coefs[place] = block.level(linked.reshape(len(matrix), -1))
        return coefs

    def _matrices(self, predictors: Sequence[TensorVariable]) -> TensorVariable:
        by_step, arguments = {}, {}
        for parameter, predictor in zip(self.parameters, predictors, strict=False):
            steps = predictor.transpose(2, 0, 1) if parameter.dim else predictor[:, 0].T
            by_step[one := pt.tensor(dtype="float64", shape=steps.type.shape[1:])] = steps
            arguments[parameter.name] = parameter.link.symbolic_inverse(one)
        matrix = pt.atleast_2d(pt.as_tensor(self.probabilities(**arguments)))
        return vectorize_graph(matrix, by_step).transpose(1, 2, 0)

    def _trial_values(self, regimes: int) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [
            rng.normal(size=(regimes, regimes if p.dim else 1, _TRIALS)) for p in self.parameters
        ]

    @np.errstate(all="ignore")
    def _tried(self, values: list[np.ndarray]) -> np.ndarray:
        return numpy_function(self, Transition._matrices, values)(*values)


def parse_right_side(text: str, owner: str) -> Formula:
    """Parse a formula that may not have a response."""
    formula = parse_formula(text)
    if formula.responses:
        raise ValueError(f"{owner} takes a right-hand side alone, as in '~ x', not {text!r}.")
    return formula
