import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib import pyplot as plt

import pymc_nhms as nhms
from pymc_nhms import plots
from pymc_nhms.plots.style import colours

PARAMS = {"y_mu": [0, 3], "y_sigma": [1, 1], "transition": [[0.9, 0.1], [0.1, 0.9]]}


def shaded(ax, x, regimes):
    """Read back the regime whose colour lies behind each x, or -1."""
    spells, found = ax.collections[-1], np.full(len(x), -1)
    for path, colour in zip(spells.get_paths(), spells.get_facecolors(), strict=True):
        (regime,) = np.flatnonzero((colours(regimes)[:, :3] == colour[:3]).all(axis=1))
        found[(x > path.vertices[:, 0].min()) & (x < path.vertices[:, 0].max())] = regime
    return found


def test_importing_the_plots_does_not_import_pyplot():
    script = "import sys, pymc_nhms.plots; assert 'matplotlib.pyplot' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_each_year_is_shaded_by_its_regime(lynx_fit):
    lynx, (_, ax) = nhms.datasets.lynx(), plt.subplots()
    assert plots.series(lynx_fit, ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), lynx[["year", "y"]])
    np.testing.assert_array_equal(shaded(ax, lynx.year, 2), [-1, -1, *lynx_fit.viterbi()])


def test_a_simulation_is_shaded_by_its_true_regimes(lynx_fit):
    drawn = lynx_fit.simulate(draws=2, seed=0)
    np.testing.assert_array_equal(shaded(plots.series(drawn), drawn.time, 2), drawn.regime[0])


def test_sequences_lie_end_to_end_and_are_not_joined(panel):
    ax = plots.series(panel)
    np.testing.assert_array_equal(shaded(ax, np.arange(240), 3), panel.viterbi())
    assert np.isnan(ax.lines[0].get_xdata()).sum() == 3
    assert len(ax.get_xticklabels()) == 4


def test_one_sequence_gets_its_dates(panel):
    path = panel.viterbi()[r"$\deer2$"]
    ax = plots.series(panel, sequence=r"$\deer2$")
    np.testing.assert_array_equal(shaded(ax, dates.date2num(path.index), 3), path)


@pytest.mark.parametrize(
    ("index", "time", "first"),
    [
        (pd.period_range("1970-02", periods=200, freq="M"), None, 31),
        (pd.timedelta_range("2h", periods=200, freq="min", name="t"), "t", 2),
        (pd.Index([f"r{n}" for n in range(200)]), None, 0),
        (pd.Index(np.arange(200)[::-1]), None, 0),
    ],
)
def test_other_times(plain, index, time, first):
    model = nhms.Model(plain.set_axis(index), regimes=2, emission=nhms.Normal("y ~ 1"), time=time)
    x = plots.series(model.at(PARAMS)).lines[0].get_xdata()
    assert x[0] == first
    assert (np.diff(x) > 0).all()


def test_probabilities_are_stacked(lynx_fit):
    lowest = plots.probabilities(lynx_fit, "filtered").collections[0].get_paths()[0]
    for year, chance in lynx_fit.filtered()[0].items():
        assert lowest.contains_point((year, 0.5)) == (chance > 0.5)


def test_lags_do_not_cross_sequences(panel):
    y = panel.problem.table.columns[r"$\bad{$"].reshape(4, 60)
    pairs = np.c_[y[:, :-2].ravel(), y[:, 2:].ravel()]
    points = plots.lag_plot(panel, lag=2).collections[-1].get_offsets()
    np.testing.assert_array_equal(points, pairs[~np.isnan(pairs).any(axis=1)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: plots.series(fit, "z"), r"no response 'z'. Choose from \['y'\]"),
        (lambda fit: plots.series(fit, sequence=1), "has one series"),
        (lambda fit: plots.series(fit.model), "Pass a fit or a posterior, not Model"),
        (lambda fit: plots.probabilities(fit, "viterbi"), "no kind 'viterbi'"),
        (lambda fit: plots.lag_plot(fit, lag=500), "lag=500"),
    ],
)
def test_bad_arguments_leave_no_figure(lynx_fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(lynx_fit)
    assert not plt.get_fignums()
