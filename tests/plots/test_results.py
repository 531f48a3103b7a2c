import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import pymc_nhms as nhms
from pymc_nhms import plots
from pymc_nhms.plots.style import colours


def test_transition_curves_are_those_of_equation_10(lynx_model, lynx_published):
    ax = plots.transitions(lynx_model.at(lynx_published), level=None)
    for line, (intercept, slope) in zip(ax.lines, [(-42.4, 12.8), (9.07, -3.33)], strict=True):
        np.testing.assert_allclose(line.get_ydata(), expit(intercept + slope * line.get_xdata()))
    assert [text.get_text() for text in ax.get_legend().texts] == ["0 → 1", "1 → 0"]
    assert not ax.collections


def test_each_origin_gets_a_panel(panel):
    assert [len(ax.lines) for ax in plots.transitions(panel)] == [2, 2, 2]
    ax = plots.transitions(panel, "kind", origin=1, at={"$x_$": 0})
    odds = np.exp([-3, -2.8])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), odds / (1 + 2 * odds))
    with pytest.raises(ValueError, match="3 panel"):
        plots.transitions(panel, ax=ax)


def test_constant_transitions_are_a_matrix(plain):
    fit = nhms.Model(plain, regimes=2, emission=nhms.Normal("y ~ 1")).fit()
    np.testing.assert_allclose(plots.transitions(fit).images[0].get_array(), fit.params.transition)


def test_the_fan_holds_the_quantiles_of_the_draws(lynx_fit):
    draws = lynx_fit.forecast(5, seed=0)
    ax = plots.forecast(lynx_fit, draws, levels=[0.9], history=10)
    x, y = ax.collections[0].get_paths()[0].vertices.T
    np.testing.assert_allclose(
        np.unique(y[x == 1937]), draws.y.sel(time=1937).quantile([0.05, 0.95])
    )
    assert ax.get_xlim() == (1924.5, 1939.5)


def test_the_fan_of_one_sequence(panel):
    future = pd.DataFrame({"$id^$": [r"$\deer1$", r"$\deer3$"], "$x_$": 0.0, "kind": "a"})
    draws = panel.forecast(data=future.assign(day=pd.Timestamp("2021-04-30", tz="Europe/Paris")))
    ax = plots.forecast(panel, draws, sequence=r"$\deer3$")
    last = panel.problem.table.columns[r"$\bad{$"][-1]
    np.testing.assert_array_equal(
        ax.lines[1].get_ydata(), [last, np.median(draws[r"$\bad{$"][:, 1])]
    )


def test_a_fan_of_angles_does_not_open_at_the_cut():
    angles = {"y": np.random.default_rng(0).vonmises(np.pi, 50, 30)}
    model = nhms.Model(angles, regimes=1, emission=nhms.VonMises("y ~ 1"))
    fit = model.at({"y_mu": 3.14, "y_kappa": 50})
    widest = plots.forecast(fit, fit.forecast(3, seed=0)).collections[-1].get_paths()[0]
    assert np.ptp(widest.vertices[:, 1]) < 1


def test_residual_autocorrelation_stays_within_sequences(panel):
    _, quantiles, correlations = plots.residuals(panel, lags=3)
    residuals = panel.residuals().iloc[:, 0]
    np.testing.assert_allclose(quantiles.lines[-1].get_ydata(), np.sort(residuals.dropna()))
    scores = (residuals - residuals.mean()) / residuals.std(ddof=0)
    expected = [(scores * scores.groupby(level=0).shift(lag)).mean() for lag in (1, 2, 3)]
    np.testing.assert_allclose(correlations.lines[-1].get_ydata(), expected)


def test_validation_shows_each_statistic(panel):
    table = panel.validate(draws=20, seed=0)
    statistics = table.index.unique("statistic")
    for ax, name in zip(plots.validation(table), statistics, strict=True):
        np.testing.assert_array_equal(ax.lines[-1].get_ydata(), table.xs(name).observed)


def test_estimates_show_every_interval(lynx_fit):
    table = nhms.compare_estimates({"_a $\\b$": lynx_fit, "b": lynx_fit})
    assert len(plots.estimates(table)) == 3
    ax = plots.estimates(table, "y_sigma")
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(
        ends, lynx_fit.summary().filter(like="sigma", axis=0)[["lower", "upper"]]
    )
    assert len(ax.get_legend().texts) == 2


def test_rainfall_by_station_is_the_fitted_law(lynx_fit):
    emission = nhms.HurdleGamma("newark + jfk + laguardia ~ 1")
    rain = nhms.datasets.rainfall()[["newark", "jfk", "laguardia"]]
    fit = nhms.Model(rain.mask(rain < 1, 0), regimes=2, emission=emission).fit()
    for ax, name in zip(plots.rainfall(fit), ("psi", "mu"), strict=True):
        np.testing.assert_allclose(ax.images[0].get_array(), fit.params[name].T, atol=1e-3)
    with pytest.raises(ValueError, match="zero on dry days"):
        plots.rainfall(lynx_fit)


def test_every_plot_takes_a_posterior(lynx_model):
    posterior = lynx_model.approximate(50, seed=0)
    y, path = nhms.datasets.lynx()["y"].to_numpy(), posterior.viterbi().to_numpy()
    ax = plots.series(posterior)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), y)
    assert len(ax.collections[0].get_paths()) == 1 + np.count_nonzero(np.diff(path))

    heights = plots.probabilities(posterior).collections[0].get_paths()[0].vertices[:, 1]
    assert set(heights) == {0, *posterior.smoothed()[0]}

    dots = plots.lag_plot(posterior).collections[-1]
    np.testing.assert_array_equal(dots.get_offsets(), np.c_[y[:-1], y[1:]])
    np.testing.assert_array_equal(dots.get_facecolors()[1:, :3], colours(2)[path, :3])

    line = plots.transitions(posterior).lines[0]
    coefs = posterior.params["transition_coef"].to_numpy()[0, :, 0, 1]
    curves = expit(coefs[:, :1] + coefs[:, 1:] * line.get_xdata())
    np.testing.assert_allclose(line.get_ydata(), curves.mean(axis=0))

    draws = posterior.forecast(3)
    median = plots.forecast(posterior, draws).lines[1].get_ydata()
    np.testing.assert_array_equal(median, [y[-1], *draws["y"].median("draw")])

    ordered = plots.residuals(posterior)[1].lines[-1].get_ydata()
    np.testing.assert_array_equal(ordered, np.sort(posterior.residuals()["y"]))
