import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_nhms as nhms
from pymc_nhms.components.compilation import interpreted
from pymc_nhms.sampling.target import Target

BOUNDED = {"y_mu_coef[x]": pm.Uniform.dist(1, 2), "transition": pm.Dirichlet.dist([2, 3])}


@pytest.mark.parametrize(
    ("formula", "priors"),
    [
        ("y ~ x", {}),
        pytest.param("y ~ x", BOUNDED, marks=pytest.mark.slow),
        pytest.param("y ~ x + (1 | animal)", {}, marks=pytest.mark.slow),
    ],
)
def test_the_call_and_the_whole_graph_agree(plain, formula, priors):
    model = nhms.Model(
        plain.assign(animal=np.arange(200) // 40), regimes=2, emission=nhms.Normal(formula),
        sequence="animal", priors=priors,
    )  # fmt: skip
    target = Target(
        model.definition.problem, model.definition.prior, model.definition.modes().optima[0].coefs
    )
    vector = pt.dvector()
    value = target.graph(vector)
    whole = interpreted([vector], [value, pt.grad(value, vector)])
    first, second = np.random.default_rng(0).uniform(-1, 1, (2, target.size))
    assert whole(first)[0] - whole(second)[0] == pytest.approx(target(first)[0] - target(second)[0])
    np.testing.assert_allclose(whole(first)[1], target(first)[1], rtol=1e-7, atol=1e-9)
    if not priors:
        assert cloudpickle.loads(cloudpickle.dumps(target))(first)[0] == target(first)[0]
