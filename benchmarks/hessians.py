"""The cost of a Hessian-vector product, in gradients, for each family of the tests.

uv run --group peers benchmarks/hessians.py
"""

import sys
from pathlib import Path

from timing import header, race, row

from pymc_nhms.likelihood.likelihood import Likelihood

sys.path.append(str(Path(__file__).parents[1]))
from tests.families.cases import CASES


def costs(case, rows):
    """Return the cost of one product alone, and of each among those of a whole Hessian."""
    model = case.model(case.table(rows))
    likelihood, coefs = Likelihood(model.definition.problem), model.at(case.params).coefs
    axes = likelihood.layout.basis.T.copy()
    calls = {
        "gradient": lambda: (likelihood.value(coefs), likelihood.gradient()),
        "one": lambda: likelihood.hessian_product(coefs, axes[-1:]),
        "all": lambda: likelihood.hessian_product(coefs, axes),
    }
    gradient, one, whole = race(calls, rounds=2, budget=0.05).values()
    return one / gradient, whole / len(axes) / gradient


if __name__ == "__main__":
    header("Family", "200 rows: alone", "In a Hessian", "5,000 rows: alone", "In a Hessian")
    for name, case in CASES.items():
        row(name, *(f"{cost:.1f}" for rows in (200, 5000) for cost in costs(case, rows)))
