"""The left steps that a random walk takes from each site, given those from the site above."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nhms.components.component import Context
from pymc_nhms.data.formulas import parse_formula, quote
from pymc_nhms.families.density import Predictors, Terms
from pymc_nhms.families.family import Family, Guess
from pymc_nhms.families.weighted_estimates import inside_unit
from pymc_nhms.parameters.blocks import Block
from pymc_nhms.parameters.links import LOG, LOGIT
from pymc_nhms.parameters.parameter import Parameter
from pymc_nhms.supports import COUNTS
from pymc_nhms.transitions.environment import grid_block


class LeftSteps(Family):
    """Negative binomial counts: the walk goes right once more than it came back from above.

    ``support`` is each regime's probability of a step to the right.
    """

    parameters: tuple[Parameter, ...] = (Parameter("support", LOGIT),)
    support = COUNTS
    numbered_by_main = True

    def __init__(self, response: str = "left_steps") -> None:
        self.carried = {"above": parse_formula(f"0 + lag({quote(response)}, 1)")}
        super().__init__(f"{quote(response)} ~ 1")
        self.name, self.arguments = None, {"response": response}

    def distribution(self, support: Any, above: Any) -> TensorVariable:
        return pm.NegativeBinomial.dist(n=above + 1, p=support)

    def terms(self, y: TensorVariable, support: Any, above: Any) -> Terms:
        orders = pt.gammaln(above + y + 1) - pt.gammaln(above + 1) - pt.gammaln(y + 1)
        return [(pt.log(support), above + 1), (pt.log1p(-support), y), (1.0, orders)]

    def varies(self, y: np.ndarray) -> bool:
        """Accept any counts: with a known support, even a walk that never turns is evidence."""
        return True

    def start(self, y: np.ndarray, weights: np.ndarray, above: np.ndarray) -> Guess:
        right = weights @ (above[0] + 1)
        return {"support": inside_unit(right / (right + weights @ y), len(y))}

    def working(self, y: np.ndarray) -> np.ndarray:
        return np.log1p(y)


class GridLeftSteps(LeftSteps):
    """:class:`LeftSteps` where each regime is a node of a normal law for the logit of the site."""

    parameters = (Parameter("logit_mean"), Parameter("logit_sd", LOG))
    numbered_by_main = False

    def blocks(self, context: Context) -> list[Block]:
        return [
            *(Block.free(p.name, 1, 1, None, link=p.link, row_dims=()) for p in self.parameters),
            Block.given("above", np.ones((1, 1, 1)), context.design(self.carried["above"])),
            grid_block("node", context.regimes),
        ]

    def natural(self, predictors: Predictors) -> dict[str, TensorVariable]:
        mean, log_sd, above, node = predictors
        return {"support": pt.sigmoid(mean + pt.exp(log_sd) * node), "above": above}

    def start_coefs(
        self,
        blocks: Sequence[Block],
        matrices: Sequence[Any],
        y: np.ndarray,
        observed: np.ndarray,
        weights: np.ndarray,
    ) -> list[np.ndarray]:
        # Weights on tens of nodes say little, so every start is the same here.
        guesses = np.log((matrices[2] + 1) / (y + 0.5)).mean(), np.log(0.5)
        return [*(np.full((1, 1, 1), guess) for guess in guesses), *(b.fixed for b in blocks[2:])]
