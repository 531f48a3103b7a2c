"""The observed variable of a formula model: a ``MarkovSwitching`` that formulas describe."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.distributions.shape_utils import _change_dist_size
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import TensorVariable

from pymc_nhms.distributions.swappable import refuse_minibatches, store_gaps_as_nan
from pymc_nhms.distributions.variable import NO_BATCHES, SwitchingRV
from pymc_nhms.priors import Prior
from pymc_nhms.priors.pieces import held
from pymc_nhms.specification.problem import Problem
from pymc_nhms.to_pymc.callbacks import Simulate
from pymc_nhms.to_pymc.loglik_graph import one_step_terms
from pymc_nhms.to_pymc.other_series import with_variable
from pymc_nhms.to_pymc.parameter_variables import coefficients, signature, with_constants


class FormulaRV(SwitchingRV):
    """The responses (T,) or (T, responses) of a ``problem``, which stands in for a ``process``.

    Its inputs are the free parameters and random effects of the ``prior``, then a generator.
    """

    def __init__(self, problem: Problem, prior: Prior, parameters: Sequence[Variable]) -> None:
        self.problem, self.prior = problem, prior
        inputs, rng = [parameter.type() for parameter in parameters], pt.random.rng()
        next_rng, seed = pt.random.uniform(0, 2.0**53, rng=rng, return_next_rng=True)
        path = Simulate(problem, prior.effects)(seed, self.coefs(inputs))
        path = with_constants(path[:, 0] if path.type.shape[1] == 1 else path)
        axes = signature(tuple(inputs), path.ndim).replace("->", ",[rng]->[rng],")
        super().__init__(
            [*inputs, rng],
            [next_rng, path],
            process=None,  # type: ignore[arg-type]
            title="MarkovSwitching",
            extended_signature=axes,
        )

    def dist_params(self, node: Apply) -> tuple[Variable, ...]:
        return tuple(node.inputs[:-1])

    def by_block(self, parameters: Sequence[TensorVariable]) -> dict[str, TensorVariable]:
        """Return the flat coefficients of the blocks that are not fixed, by name."""
        blocks = [
            *(own.block for own in self.prior.blocks),
            *(e.values for e in self.prior.effects),
        ]
        return {
            block.name: coefficients(block, value) if block.is_free else value.ravel()
            for block, value in zip(blocks, parameters, strict=True)
        }

    def coefs(self, parameters: Sequence[TensorVariable]) -> TensorVariable:
        """Return one vector of all the coefficients, as a draw from the posterior is."""
        free, blocks = self.by_block(parameters), self.prior.effects.blocks
        return pt.concatenate([free.get(block.name, held(block)) for block in blocks])


@_logprob.register(FormulaRV)
def _formula_logprob(op: FormulaRV, values: list, *inputs: Variable, **_: Any) -> TensorVariable:
    refuse_minibatches(values, None)
    store_gaps_as_nan(values)
    problem = with_variable(op.problem, *values)
    return one_step_terms(problem, op.prior.effects, op.by_block(inputs[:-1]))


@_support_point.register(FormulaRV)
def _formula_support_point(op: FormulaRV, rv: TensorVariable, *_: Variable) -> Variable:
    y = np.vstack([y[0] for y, _ in op.problem.responses]).T
    return pt.as_tensor(y if rv.ndim == 2 else y[:, 0])


@_change_dist_size.register(FormulaRV)
def _resize_formula(op: FormulaRV, rv: TensorVariable, new_size: tuple, expand: bool) -> Variable:
    if len(new_size):
        raise ValueError(NO_BATCHES)
    return op(*op.dist_params(rv.owner), pt.random.shared_rng(seed=None))
