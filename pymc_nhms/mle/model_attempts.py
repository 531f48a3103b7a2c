"""The starts and climbs of a search, and the numbering of its result."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_nhms.mle.chain_inspection import Inspector
from pymc_nhms.mle.coordinates import Coordinates
from pymc_nhms.mle.known_regimes import CompleteData
from pymc_nhms.mle.model_likelihood import Target
from pymc_nhms.mle.model_objective import ModelObjective
from pymc_nhms.mle.renumbering import counts_in_order, standard_order
from pymc_nhms.mle.score_guesses import ScoreGuesses
from pymc_nhms.search.attempts import Attempts
from pymc_nhms.search.objective import Differentiable
from pymc_nhms.search.optimiser import FINE, ROUGH, ROUND, by_lbfgs, maximise
from pymc_nhms.search.optimum import Optimum, Search
from pymc_nhms.search.verdict import Judge

# A start need be no nearer to the best for its guess than this share of a step of the basis.
_START_TOLERANCE = 0.02
# One start in so many owes nothing to a guess, which may not suit the model.
_SCATTERED = 8
_TIED = "The regimes do not follow order_by, since the model does not treat them alike."


@dataclass(eq=False)
class ModelAttempts(Attempts):
    """Climbs of ``loglik``, from the parameters that best suit guesses of the regimes."""

    target: Target
    loglik: Differentiable
    complete: CompleteData
    coordinates: Coordinates

    @cached_property
    def objective(self) -> ModelObjective:
        """The likelihood along the coordinates."""
        inspectors = [Inspector(chain, self.coordinates) for chain in self.target.chains]
        return ModelObjective(self.loglik, self.coordinates.basis, self.target.rows, inspectors)

    @cached_property
    def guesses(self) -> list[ScoreGuesses]:
        return [ScoreGuesses(chain, self.coordinates) for chain in self.target.chains]

    def optimise(self, point: np.ndarray, tolerance: float) -> Optimum | None:
        return maximise(self.objective, point, tolerance, self.max_iter)

    def fresh(self, number: int, rng: np.random.Generator) -> np.ndarray:
        if not self.target.chains and number % 2:
            return self.target.origin + rng.uniform(-1, 1, len(self.target.origin))
        if not self.target.chains or number % _SCATTERED == _SCATTERED - 1:
            basis = self.coordinates.basis
            return self.coordinates.centre + basis @ rng.uniform(-0.5, 0.5, basis.shape[1])
        return super().fresh(number, rng)

    @property
    def judges(self) -> list[Judge]:
        return [inspector.judge for inspector in self.objective.inspectors]

    @cached_property
    def density_axes(self) -> np.ndarray:
        moved = [own.moved.any(axis=(1, 2)) for own in self.objective.inspectors]
        return self.coordinates.basis.T[np.any(moved, axis=0)]

    def entries_of(self, chain: int, regime: int, response: int) -> np.ndarray:
        moved = self.objective.inspectors[chain].moved[:, regime]
        return self.coordinates.own_parts[:, moved[:, min(response, moved.shape[1] - 1)]].any(
            axis=1
        )

    @np.errstate(all="ignore")
    def suited(self, weights: list[np.ndarray]) -> np.ndarray:
        matrices = [g.matrix(own) for g, own in zip(self.guesses, weights, strict=True)]
        objective, centre = self.complete.guessed(weights, matrices), self.coordinates.centre
        (value, gradient), errors_in_step = objective(centre), np.sqrt(self.target.rows)
        basis, tolerance = (
            self.coordinates.basis / errors_in_step,
            _START_TOLERANCE * errors_in_step,
        )
        move, _ = by_lbfgs(objective, centre, value, gradient @ basis, basis, tolerance, ROUND)
        return centre + basis @ move

    def numbered(self, found: Search, chosen: np.ndarray | None = None) -> Search:
        """Put the best optimum's regimes in the ``chosen`` or the standard order, if possible.

        The parameters of any model cannot be permuted, so they are fitted to the permuted regimes.
        """
        best, *others = found.optima
        chains = [chain.at(best.coefs) for chain in self.target.chains]
        orders = [
            standard_order(h, best.coefs, c) if chosen is None else chosen
            for h, c in zip(self.target.chains, chains, strict=True)
        ]
        if best.problem or all((np.diff(order) > 0).all() for order in orders):
            return found
        objective = self.complete.given(list(map(counts_in_order, chains, orders)))
        surface = ModelObjective(objective, self.coordinates.basis, self.target.rows)
        start = maximise(surface, self.coordinates.centre, ROUGH, self.max_iter)
        moved = start and self.optimise(start.coefs, FINE)
        if moved is None or not moved.converged or abs(moved.value - best.value) > 1e-4:
            refusal = "" if chosen is None else _TIED
            return replace(found, caution=f"{found.caution} {refusal}".strip())
        return replace(found, optima=(replace(best, coefs=moved.coefs, value=moved.value), *others))
