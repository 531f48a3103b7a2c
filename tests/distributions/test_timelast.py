import numpy as np
import pytensor.tensor as pt
import pytest

from pymc_nhms.distributions.timelast import over_time
from tests.distributions.reference import evaluate

A = np.random.default_rng(0).normal(size=(2, 3, 3))

FUNCTIONS = {
    "elementwise": lambda x: pt.exp(x) * A[0] + x.T,
    "reductions": lambda x: x.sum() + x.max(axis=0) + x.mean(axis=1) + pt.logsumexp(x, axis=0),
    "softmax": lambda x: pt.special.softmax(x, axis=0) + pt.special.log_softmax(x, axis=None),
    "slices": lambda x: x[1:, ::-1] + x[-1],
    "stacks": lambda x: pt.concatenate([pt.stack([1.0, x[0, 0]]), A[0, 0], x[1]]),
    "matrix by vector": lambda x: A @ x[0] + pt.dot(A[0], x[1]),
    "vector by matrix": lambda x: x[0] @ A,
    "few terms": lambda x: A[..., :2] @ pt.specify_shape(x, (3, 3))[0, :2],
    "both vary": lambda x: x @ x + A[0] @ x + x @ A[1],
    "shapes": lambda x: pt.ones(x.shape) * x.shape[0] + pt.specify_shape(x, (3, 3)),
    "index arrays": lambda x: x[[0, 2], [1, 1]] + pt.as_tensor(A[0, 0])[pt.argmax(x[0])],
    "assignment": lambda x: pt.zeros((2, 3))[0].set(x[1]) + x[0, 1:].inc(1.0)[:2],
    "linear algebra": lambda x: pt.linalg.solve(x, A[0, 0]) + pt.diagonal(x) + x.reshape((9,))[:3],
    "cumulative": lambda x: pt.cumsum(x, axis=1) + pt.logaddexp(x, A[0, 0]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_equals_a_loop_over_steps(name):
    values = np.random.default_rng(1).normal(size=(3, 3, 4))
    step, series = pt.matrix(), pt.tensor3()
    output = FUNCTIONS[name](step)
    expected = np.stack([evaluate(output, at={step: values[..., t]}) for t in range(4)], axis=-1)
    found = evaluate(*over_time([output], {step: series}), at={series: values})
    np.testing.assert_allclose(found, expected, rtol=1e-10, strict=True)
