import numpy as np
import pytest

import pymc_nhms as nhms
from pymc_nhms import presets, simulation_study


def test_one_regime_has_the_textbook_errors(plain):
    model = nhms.Model(plain, regimes=1, emission=nhms.Normal("y ~ 1"))
    table = simulation_study(model.at({"y_mu": 1, "y_sigma": 2}), [10, 400], 400, level=0.8, seed=0)
    mean, sd = (table.xs(name, level="parameter") for name in ("y_mu[0]", "y_sigma[0]"))
    np.testing.assert_allclose(mean.rmse, 2 / np.sqrt([10, 400]), rtol=4 / np.sqrt(2 * 400))
    np.testing.assert_allclose(mean.bias_mcse, mean.rmse / 20, rtol=0.02)
    # E sd = sigma sqrt(2 / n) Gamma(n / 2) / Gamma((n - 1) / 2); the mean's pivot is Student's t.
    assert abs(sd.bias[10] - 2 * (0.92275 - 1)) < 4 * sd.bias_mcse[10]
    assert (np.abs(mean.coverage - [0.7450, 0.7987]) < 4 * mean.coverage_mcse).all()
    assert (table.used == 400).all()


def test_lynx_errors_fall_like_one_over_root_n(lynx_fit):
    table = simulation_study(lynx_fit, [500, 4000], 60, seed=0)
    ratios = table.rmse[500] / table.rmse[4000]
    assert ratios.filter(like="y_").median() == pytest.approx(np.sqrt(8), rel=0.25)
    assert table.coverage[4000].mean() == pytest.approx(0.95, abs=0.04)


def test_walk_errors_fall_too():
    params = {"support": [0.4, 0.8], "environment": [[0.2, 0.8], [0.1, 0.9]]}
    truth = presets.random_walk(presets.simulate_walk(params, 50, seed=0), (0.4, 0.8)).at(params)
    table = simulation_study(truth, [500, 2000], 60, seed=0)
    assert (table.rmse[500] / table.rmse[2000]).mean() == pytest.approx(2, rel=0.35)


def test_labels_are_aligned_after_a_search(plain):
    model = nhms.Model(plain, regimes=2, emission=nhms.Normal("y ~ 1"))
    truth = model.at({"y_mu": [4, 0], "y_sigma": 1, "transition": [[0.9, 0.1], [0.2, 0.8]]})
    assert simulation_study(truth, 300, 20, starts=4, seed=0).rmse.max() < 0.2


def test_bad_input(plain, lynx_fit):
    with pytest.raises(ValueError, match="must be a Fit"):
        simulation_study(lynx_fit.model, 100)
    with pytest.raises(ValueError, match="sizes"):
        simulation_study(lynx_fit, [100, 0])
    with pytest.raises(ValueError, match="failed or collapsed"):
        simulation_study(lynx_fit, 3, 2)
    model = nhms.Model(plain, regimes=1, emission=nhms.Normal("y ~ x"))
    with pytest.raises(ValueError, match="'x'"):
        simulation_study(model.fit(), [100, 1000])
