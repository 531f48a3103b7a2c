"""Second derivatives through the Ops, on the default backend."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.gradient import hessian_vector_product

import pymc_nhms as nhms
from pymc_nhms.kernels.first_state import GIVEN, STATIONARY
from pymc_nhms.ops import chain_loglik, start_laws
from tests import enumeration


def test_products_match_enumeration_through_the_log_of_a_zero():
    rng = np.random.default_rng(0)
    emission, (leave, stay), law = rng.normal(size=(6, 2)), (0.3, 0.8), np.log([0.9, 0.1])
    densities, weights = pt.tensor(shape=(None, 2)), pt.tensor(shape=(2,))
    matrix = pt.stack([[1.0, weights[0]], [0.0, weights[1]]])
    total = nhms.forward_loglik(densities, pt.log(matrix), law).sum()
    directions = [densities.type(), weights.type()]
    products = hessian_vector_product(total, [densities, weights], directions)
    v_emission, v_weights = rng.normal(size=(6, 2)), rng.normal(size=2)
    function = pytensor.function([densities, weights, *directions], products)
    found = function(emission, [leave, stay], v_emission, v_weights)

    logs = np.array([[0, np.log(leave)], [-np.inf, np.log(stay)]])
    v_logs = np.c_[[0, 0], v_weights / [leave, stay]]
    _, by_state, by_move = enumeration.hessian_product(
        emission.T, logs, law, v_emission.T, v_logs, np.zeros(2)
    )
    counts = enumeration.posterior(emission.T, logs, law)[1].sum(axis=2)
    assert_allclose(found[0], by_state.T, atol=1e-13)
    assert_allclose(found[1], (by_move.sum(axis=2) - counts * v_logs)[:, 1] / [leave, stay])


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "JAX"])
@pytest.mark.parametrize("per_step", [False, True])
def test_a_nonlinear_function_of_the_terms_and_every_start(mode, per_step):
    if mode == "JAX":
        pytest.importorskip("jax")
    rng, starts = np.random.default_rng(1), [0, 3, 4]
    point = [rng.normal(size=shape) for shape in [(4, 8), (4, 2, 8)[: 2 + per_step], (3, 4)]]
    point[0][1, 5] = point[1][0, 1] = -np.inf
    inputs, rates = (
        [pt.tensor(shape=x.shape) for x in point],
        [rng.normal(size=x.shape) for x in point],
    )
    laws = start_laws(inputs[1], starts, [STATIONARY, GIVEN, 1], inputs[2])
    cost = pt.sin(chain_loglik(*inputs[:2], laws, starts, normalise=True)).sum()
    products = hessian_vector_product(cost, inputs, list(map(pt.as_tensor, rates)))
    gradient = pytensor.function(inputs, pt.grad(cost, inputs), mode="FAST_COMPILE")
    up, down = (
        gradient(*(x + h * v for x, v in zip(point, rates, strict=True))) for h in (1e-6, -1e-6)
    )
    found = pytensor.function(inputs, products, mode=mode)(*point)
    for exact, above, below in zip(found, up, down, strict=True):
        assert_allclose(exact, (above - below) / 2e-6, atol=1e-7, equal_nan=False)


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(2)
    y = rng.normal(3.0 * (np.cumsum(rng.random(60) < 0.15) % 2))
    with pm.Model() as model:
        x = pm.Normal("x", 0, 3, shape=4, initval=[0, 3, -1, -1])
        leave = pm.math.sigmoid(x[2:])
        matrix = pt.stack([[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]])
        nhms.HiddenMarkov("y", pm.Normal.dist(x[:2], 1), matrix, observed=y)
    return model


@pytest.mark.thorough
def test_a_models_hessian_and_newtons_method(model):
    options = {"jitter": False, "return_inferencedata": True, "progressbar": False}
    found = pm.find_MAP("trust-ncg", model=model, compute_hessian=True, **options)
    mode = found.fit["mean_vector"].to_numpy()
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        gradient = model.compile_dlogp()
    changes = [gradient({"x": mode + h}) - gradient({"x": mode - h}) for h in 1e-5 * np.eye(4)]
    expected = np.divide(changes, 2e-5)
    assert_allclose(gradient({"x": mode}), 0, atol=1e-4)
    assert_allclose(np.linalg.inv(found.fit["covariance_matrix"]), -expected, atol=1e-6)
    assert_allclose(
        pm.find_hessian({"x": mode}, model=model, negate_output=False), expected, atol=1e-6
    )
