import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_nhms import datasets
from pymc_nhms.distributions import MarkovSwitching


@pytest.fixture(scope="session")
def lynx_by_hand():
    y = datasets.lynx()["y"].to_numpy()
    with pm.Model(coords={"year": range(1823, 1935)}) as model:
        beta = pm.Normal("beta", 0, 2, shape=(2, 3))
        sigma = pm.HalfNormal("sigma", 1, shape=2)
        slope = pm.Normal("slope", 0, 10, shape=(2, 2))

        def step(past):
            emission = pm.Normal.dist(beta[:, 0] + beta[:, 1:] @ past, sigma)
            leave = pm.math.sigmoid(slope[:, 0] + slope[:, 1] * (past[1] - 3))
            return emission, pt.stack([[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]])

        MarkovSwitching("y", step, presample=y[:2], observed=y[2:], dims="year")
    return model
