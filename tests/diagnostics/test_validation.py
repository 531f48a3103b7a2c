import itertools

import numpy as np
import pandas as pd
import pytest

import pymc_nhms as nhms
from tests import by_hand


@pytest.fixture(scope="module")
def rain():
    """Two seasons at two stations, with missing days."""
    rng = np.random.default_rng(0)
    is_wet = np.cumsum(rng.random(300) < 0.2) % 2
    amounts = rng.gamma(2, 2, (2, 300)) * (rng.random((2, 300)) < 0.1 + 0.8 * is_wet)
    amounts[rng.random((2, 300)) < 0.03] = np.nan
    return pd.DataFrame({"a": amounts[0], "b": amounts[1], "season": np.arange(300) // 150})


@pytest.fixture(scope="module")
def checked(rain):
    model = nhms.Model(rain, regimes=2, emission=nhms.HurdleGamma("a + b ~ 1"), sequence="season")
    truth = {"mu": 4, "sigma": 8**0.5, "psi": [[0.1, 0.1], [0.9, 0.9]]}
    return model.at(truth | {"transition": [[0.8, 0.2], [0.2, 0.8]]}).validate(seed=1)


def test_built_in_statistics_match_plain_ones(rain, checked):
    def observed(statistic):
        return checked["observed"].loc[statistic, "a"]

    a, seasons = rain["a"], rain.groupby("season")["a"]
    quantiles = observed("quantiles")
    np.testing.assert_allclose(quantiles, a.quantile(list(quantiles.index)))
    assert observed("correlation")["b"] == pytest.approx(a.corr(rain["b"]))
    for lag, value in observed("autocorrelation").items():
        products = (a - a.mean()) * (seasons.shift(lag) - a.mean())
        assert value == pytest.approx(products.mean() / a.var(ddof=0))
    before = seasons.shift()
    for level, value in observed("upcrossings").items():
        assert value == pytest.approx(
            ((before <= level) & (a > level)).sum() / (before + a).count()
        )
    for name, inside in {"spells_below": lambda y: y <= 0, "spells_above": lambda y: y > 0}.items():
        runs = [itertools.groupby(season, inside) for _, season in seasons]
        lengths = np.array([len(list(run)) for one in runs for is_in, run in one if is_in])
        assert observed(name).index[-1] == lengths.max()
        for length, value in observed(name).items():
            assert value == pytest.approx((lengths >= length).mean())


def test_a_true_model_passes_and_one_without_regimes_fails(rain, checked):
    assert checked["observed"].between(checked["lower"], checked["upper"]).mean() > 0.85
    model = nhms.Model(rain, regimes=1, emission=nhms.HurdleGamma("a + b ~ 1"), sequence="season")
    wrong = model.at({"mu": 4, "sigma": 8**0.5, "psi": 0.5}).validate("correlation", seed=1)
    assert wrong["p_value"].item() == pytest.approx(2 / 201)


def test_a_users_statistics_see_the_datas_gaps(plain):
    table = plain.assign(y=plain["y"].mask(plain.index % 4 == 1))
    fit = nhms.Model(table, regimes=1, emission=nhms.Normal("y ~ 1")).at({"y_mu": 5, "y_sigma": 2})
    statistics = {"mean": lambda t: t["y"].mean(), "counts": lambda t: t.count()}
    mean, counts = (
        r for _, r in fit.validate(statistics, draws=1000, level=0.9, seed=1).iterrows()
    )
    assert mean["observed"] == pytest.approx(table["y"].mean())
    reach = 1.645 * 2 / np.sqrt(150)
    np.testing.assert_allclose(mean[["lower", "upper"]], [5 - reach, 5 + reach], atol=0.04)
    assert counts.name == ("counts", "", "y")
    assert counts.tolist() == [150, 150, 150, 150, 1]


def test_labels_get_frequencies_and_a_posterior_its_spread(plain):
    table = plain.assign(sky=np.where(plain["y"] > 2, "sun", "cloud"))
    model = nhms.Model(table, regimes=1, emission=nhms.Categorical("sky ~ 1"))
    both = by_hand.mixture(*(model.at({"sky_p": [[p, 1 - p]]}) for p in (0.1, 0.9)))
    sun = both.validate(seed=1).iloc[1]
    assert sun.name == ("frequencies", "sky", "sun")
    assert sun["observed"] == pytest.approx((plain["y"] > 2).mean())
    assert sun["lower"] < 0.1 < 0.9 < sun["upper"]


def test_bad_statistics_are_refused(lynx_fit):
    for statistics, reason in [("mean", "one of"), ("correlation", "applies")]:
        with pytest.raises(ValueError, match=reason):
            lynx_fit.validate(statistics)
