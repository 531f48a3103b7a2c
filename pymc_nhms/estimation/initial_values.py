"""Starting values: guess which regime each row is in, then estimate as if that were known."""

import numpy as np

from pymc_nhms.families.weighted_estimates import regress
from pymc_nhms.search.clusters import far_apart
from pymc_nhms.search.guesses import Guesses, standardised
from pymc_nhms.specification.problem import Problem

# What is left of a guess against a known regime, since weights must be positive.
_RULED_OUT = 1e-9


class Starts(Guesses):
    """Guesses of one problem's regimes, and the coefficients that suit them."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem = problem
        levels, residuals = [], []
        for part, (y, observed) in zip(problem.spec.emissions, problem.responses, strict=True):
            main = part.blocks[0]
            for values, seen in zip(part.component.working(y[0]), observed[0], strict=True):
                fitted, matrix = values[seen].mean(), problem.matrix(main)
                if matrix is not None and not main.is_constant:
                    fitted = regress(main, matrix, values, seen[None] / seen.sum())[0] @ matrix
                levels.append(standardised(values, seen))
                residuals.append(standardised(values - fitted, seen))
        blocks = [block for part in problem.spec.parts for block in part.blocks]
        matrices = {id(m): m for m in map(problem.matrix, blocks) if m is not None}
        terms = [row for matrix in matrices.values() for row in matrix if np.ptp(row) > 0]
        super().__init__(
            problem.spec.possible_moves, np.array(levels), np.array(residuals), terms,
            problem.steps.starts, rng,
        )  # fmt: skip

    def fresh(self, number: int) -> np.ndarray:
        if self.regimes > 2 and self.problem.spec.needs.memory:
            # In the switching-mean form, regimes that change quickly can do the work of the lags.
            # Only a guess that follows each single value leads to such an optimum.
            number, turn = divmod(number, 2)
            if not turn:
                return self.from_labels(far_apart(self.levels, self.regimes, self.rng), True)
        return super().fresh(number)

    def from_weights(self, weights: np.ndarray) -> np.ndarray:
        """Return the coefficients that suit positive ``weights`` (K, T) of the regimes."""
        problem, spec = self.problem, self.problem.spec
        parts: dict[str, np.ndarray] = {}
        if problem.evidence is not None:
            weights = weights * np.where(np.isinf(problem.evidence), _RULED_OUT, 1.0)
            weights /= weights.sum(axis=0)
        for part, (y, observed) in zip(spec.emissions, problem.responses, strict=True):
            matrices = [problem.matrix(block) for block in part.blocks]
            coefs = part.component.start_coefs(part.blocks, matrices, y[0], observed[0], weights)
            parts |= {block.name: c for block, c in zip(part.blocks, coefs, strict=True)}
        blocks = spec.transition.blocks
        coefs = spec.transition.component.start_coefs(blocks, self.matrix(weights))
        parts |= {block.name: c for block, c in zip(blocks, coefs, strict=True)}
        if spec.initial.block is not None:
            parts["initial"] = spec.initial.block.fixed
        return spec.layout.join(parts)
