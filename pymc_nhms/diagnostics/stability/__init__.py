"""The conditions of Ailliot and Pene's theorems, checked at a model's parameters."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pymc_nhms.diagnostics.stability.forgetting import Forgetting, forgetting
from pymc_nhms.diagnostics.stability.identifiability import identifiability
from pymc_nhms.diagnostics.stability.stationarity import VERDICTS, Certificate, judge
from pymc_nhms.likelihood.segment import Weights
from pymc_nhms.specification.problem import Problem
from pymc_nhms.typesetting import Printable, Report

__all__ = ["Certificate", "Forgetting", "Stability", "stability"]

_MOST_DRAWS = 200


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Printable):
    """Whether a process is stable, identified and forgets its start. For a posterior, at its mean.

    Attributes
    ----------
    verdict : str
        "proven stable" (the variance stays bounded), "infinite variance" or "not proven".
    reason : str
        The argument for the verdict.
    certificate : Certificate
        The numbers behind it.
    identifiability : pandas.DataFrame
        For each condition that applies, whether it ``holds``, and the ``gap`` by which it does.
    forgetting : Forgetting
        The bounds on the effect of the first regime, and that effect on these data.
    shares : pandas.Series or None
        For a posterior, the share of draws with each verdict.
    """

    verdict: str
    reason: str
    certificate: Certificate
    identifiability: pd.DataFrame
    forgetting: Forgetting
    shares: pd.Series | None = None

    def _report(self) -> Report:
        lines = [("Stability", f"{self.verdict}: {self.reason}")]
        if self.shares is not None:
            lines.append(("Draws", ", ".join(f"{p:.0%} {name}" for name, p in self.shares.items())))
        for condition, holds, gap in self.identifiability.itertuples():
            outcome = "holds" if holds else "fails"
            by = "" if np.isnan(gap) else f" (gap {gap:.2g})"
            lines.append(("Identifiability", f"{outcome}: {condition}{by}"))
        return Report([*lines, *self.forgetting.lines()])


def stability(problem: Problem, draws: np.ndarray) -> Stability:
    """Check a model at the mean of ``draws`` (draws, size), and judge an even spread of them."""
    weights, coefs, shares = Weights(problem), draws.mean(axis=0), None
    if len(draws) > 1:
        some = draws[np.linspace(0, len(draws) - 1, min(len(draws), _MOST_DRAWS)).astype(int)]
        verdicts = pd.Series([judge(problem, draw, weights.chain(draw))[0] for draw in some])
        shares = verdicts.value_counts(normalize=True).reindex(VERDICTS, fill_value=0.0)
    chain = weights.chain(coefs)
    return Stability(
        *judge(problem, coefs, chain),
        identifiability(problem.spec, coefs),
        forgetting(problem, chain),
        shares,
    )
