"""The lynx fits, against values from a separate NumPy implementation. Regimes are the paper's."""

import numpy as np
import pytest

import pymc_nhms as nhms
from pymc_nhms import presets

LYNX = nhms.datasets.lynx()

OPTIMA = {
    27.4261: (
        [[0.5427, 1.1147, -0.2393, 0.1441], [1.0259, 1.4916, -0.8707, 0.2210]],
        [[-45.76, 13.86], [9.129, -3.352]],
    ),
    28.426: (
        [[0.6334, 1.1496, -0.3048, 0.0891], [1.0365, 1.3533, -0.7335, 0.2486]],
        [[-75.39, 22.95], [0.243, -0.709]],
    ),
    26.553: (
        [[0.5007, 1.1244, -0.2355, 0.1215], [1.2682, 1.5469, -0.9925, 0.2222]],
        [[-6.78, 2.11], [11.0, -3.89]],
    ),
}


def emissions(params):
    return np.column_stack([params["y_mu_coef"], params["y_sigma"]])


@pytest.fixture(scope="module")
def switching():
    return presets.msar(LYNX, "y", regimes=2, order=2, switch_lag=2, time="year").fit()


def test_published_values(switching, lynx_published):
    assert switching.model.loglik(lynx_published) == pytest.approx(26.8615, abs=1e-4)
    assert (switching.n_obs, switching.n_params) == (112, 12)
    assert switching.loglik == pytest.approx(28.426, abs=1e-3)


@pytest.mark.parametrize("loglik", OPTIMA)
def test_optima(switching, loglik):
    fit = switching.optimum(int((switching.optima.loglik - loglik).abs().argmin()))
    order = np.argsort(fit.params["y_sigma"].values)
    params = fit.params.isel(regime=order, to_regime=order)
    assert fit.loglik == pytest.approx(loglik, abs=1e-3)
    np.testing.assert_allclose(emissions(params), OPTIMA[loglik][0], atol=2e-4)
    leaving = params["transition_coef"].values[[0, 1], [1, 0]]
    np.testing.assert_allclose(leaving, OPTIMA[loglik][1], rtol=4e-3)


@pytest.mark.parametrize(
    ("initial", "loglik"), [(None, 19.4788), ("estimated", 20.2083), ([1, 0], 20.2083)]
)
def test_constant_transitions(initial, loglik):
    fit = presets.msar(LYNX, "y", 2, 2, initial=initial).fit()
    assert fit.loglik == pytest.approx(loglik, abs=1e-4)


@pytest.mark.parametrize(
    ("at", "threshold", "loglik", "n_params", "expected"),
    [
        (3.15, 3.15, 22.2461, 8, [0.5076, 1.2371, -0.3646, 0.18, 2.3239, 1.5294, -1.2665, 0.2293]),
        (
            None,
            3.3101,
            24.0383,
            9,
            [0.5884, 1.2643, -0.4284, 0.1835, 1.1657, 1.5993, -1.0116, 0.225],
        ),
    ],
)
def test_setar(at, threshold, loglik, n_params, expected):
    fit = presets.setar(LYNX, "y", order=2, delay=2, at=at).fit()
    assert (fit.loglik, fit.n_params) == (pytest.approx(loglik, abs=1e-4), n_params)
    assert fit.params["threshold"].item() == pytest.approx(threshold, abs=1e-4)
    np.testing.assert_allclose(emissions(fit.params).ravel(), expected, atol=1e-4)


def test_setar_with_one_scale_matches_tsdyn(reference):
    case, _ = reference("lynx_setar")
    fit, expected = presets.setar(LYNX, "y", 2, 2, shared="sigma").fit(), case["estimates"]
    assert (fit.n_obs, fit.n_params) == (case["n_obs"], case["n_free_parameters"])
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-8)
    assert fit.params["threshold"].item() == pytest.approx(expected["threshold"])
    coefs = np.column_stack([expected["intercept"], expected["ar"]])
    np.testing.assert_allclose(fit.params["y_mu_coef"], coefs, atol=1e-5)
    assert np.bincount(fit.viterbi()).tolist() == expected["rows_per_regime"]


def test_awkward_names_and_no_lags():
    data = LYNX.rename(columns={"y": "log count"})
    assert presets.msar(data, "log count", 2, 0).fit(starts=2).n_obs == 114
    assert presets.setar(data, "log count", 0, 3, at=[2.5, 3.2]).fit().n_params == 6


@pytest.mark.parametrize(
    ("preset", "name", "value"),
    [(presets.msar, "order", -1), (presets.msar, "switch_lag", 0), (presets.setar, "delay", 0)],
)
def test_bad_lags(preset, name, value):
    with pytest.raises(ValueError, match=name):
        preset(LYNX, "y", **{name: value})
