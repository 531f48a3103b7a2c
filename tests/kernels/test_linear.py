import numpy as np
import pytest
from numpy.testing import assert_allclose

from pymc_nhms.kernels.linear import predict, predict_pullback, rows_together


@pytest.mark.parametrize(("rows", "terms"), [(1, 1), (3, 4), (2, 7), (8, 30), (5, 13)])
def test_products_equal_numpys(rows, terms):
    rng, together = np.random.default_rng(terms), rows_together(rows, terms)
    coefs, design = rng.normal(size=(rows, terms)), rng.normal(size=(terms, 77))
    predictor, totals = np.full((rows, 77), np.nan), coefs.copy()
    predict(together, coefs, design, predictor)
    assert_allclose(predictor, coefs @ design, atol=1e-12)
    predict_pullback(together, predictor, design, totals)
    assert_allclose(totals, coefs + predictor @ design.T, atol=1e-10)
