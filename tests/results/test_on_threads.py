"""Calls on several threads give what they give in turn, and leave the process as it was."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.rewriting.basic import graph_rewriter

import pymc_nhms as nhms
from pymc_nhms.distributions.graphs import NUMPY_MODE


@pytest.fixture(autouse=True)
def hasty():
    """Switch threads often enough for any race to show."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def check_on_threads(call, count):
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(call, range(count)))
    for number, result in enumerate(together):
        np.testing.assert_allclose(result, call(number), rtol=1e-12)


def test_models_of_different_tables():
    def call(seed):
        y = np.random.default_rng(seed).poisson(3, 500)
        model = nhms.Model({"y": y}, regimes=2, emission=nhms.Poisson("y ~ 1"))
        return model.loglik({"y_mu": [2, 4], "transition": 0.5})

    check_on_threads(call, 200)


def test_one_model_and_its_prior(plain):
    priors = {"y_sigma": pm.HalfNormal.dist(2)}
    model = nhms.Model(plain, regimes=2, emission=nhms.Normal("y ~ x"), priors=priors)
    check_on_threads(lambda seed: model.fit("map", starts=1, seed=seed).loglik, 6)


def test_one_fit(lynx_fit):
    calls = [
        lambda seed: lynx_fit.simulate(20, seed=seed).y,
        lambda seed: lynx_fit.forecast(3, draws=20, seed=seed).y,
        lambda seed: lynx_fit.residuals(),
        lambda seed: lynx_fit.smoothed(),
    ]
    check_on_threads(lambda seed: calls[seed % 4](seed), 24)


def test_threads_that_compile_keep_their_modes_to_themselves():
    before, barrier = pytensor.config.mode, Barrier(3, timeout=60)

    @graph_rewriter
    def wait(fgraph):
        barrier.wait()
        barrier.wait()

    def compile_one():
        x = pt.dscalar()
        return pytensor.function([x], x + 1, NUMPY_MODE.register((wait, 50)))(1)

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(compile_one) for _ in range(2)]
        barrier.wait()
        meanwhile = pytensor.config.mode
        barrier.wait()
    assert [future.result() for future in futures] == [2, 2]
    assert meanwhile == pytensor.config.mode == before


def test_building_graphs_leaves_the_warning_filters_alone():
    before = list(warnings.filters)

    def call(seed):
        constants = [pt.constant(np.full(100_000, value)) for value in (seed, seed, np.nan, np.inf)]
        return len({constant.signature() for constant in constants}) - 3

    with ThreadPoolExecutor(3) as pool:
        assert not any(pool.map(call, np.arange(300.0)))
    assert warnings.filters == before


def test_a_flag_that_the_user_changes_reaches_every_thread():
    with pytensor.config.change_flags(mode="FAST_COMPILE"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: pytensor.config.mode).result() == "FAST_COMPILE"


def test_select_silences_no_other_thread(plain):
    barrier = Barrier(2, timeout=60)

    class Waiting(nhms.Model):
        def fit(self, **options):
            barrier.wait()
            barrier.wait()
            return super().fit(**options)

    options = {"data": plain, "emission": nhms.Normal("y ~ 1")}
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(1) as pool:
        chosen = pool.submit(
            nhms.select,
            lambda regimes: Waiting(regimes=regimes, **options),
            regimes=[2],
            fit={"max_iter": 1},
        )
        barrier.wait()
        try:
            with pytest.raises(nhms.FitWarning):
                nhms.Model(regimes=2, **options).fit(max_iter=1)
        finally:
            barrier.wait()
        assert not chosen.result().fits[2].converged
