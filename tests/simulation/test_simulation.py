import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr

import pymc_nhms as nhms
from pymc_nhms.simulation import scan
from tests import by_hand
from tests.by_hand import PARAMS, assert_happen, assert_same_law, assert_standard_normal

DRAWS = 4000
STICKY = {"y_mu": [0, 3], "y_sigma": [1, 0.5], "transition": [[0.9, 0.1], [0.3, 0.7]]}


def hmm(table, **options):
    return nhms.Model(table, regimes=2, emission=nhms.Normal("y ~ 1"), **options)


def assert_follows(drawn, past, x, first=by_hand.stationary):
    y, regimes = by_hand.paths(DRAWS, past, x, first)
    assert_same_law(drawn["y"], y)
    assert_same_law(drawn["regime"], regimes)


@pytest.mark.parametrize(
    ("initial", "extra", "first"),
    [
        (None, {}, by_hand.stationary),
        ("uniform", {}, lambda *_: 0.5),
        ([0.1, 0.9], {}, lambda *_: 0.9),
        ("estimated", {"initial": [0.8, 0.2]}, lambda *_: 0.2),
        (0, {}, lambda *row: by_hand.leaving(0, *row)),
        (1, {}, lambda *row: 1 - by_hand.leaving(1, *row)),
        ("~ 0 + lag(y, 1)", {"initial_coef": [[0], [2]]}, lambda y, _, t: expit(2 * y[t - 1])),
    ],
)
def test_feedback_follows_plain_python_from_every_initial_law(initial, extra, first):
    table = by_hand.table(12)
    drawn = by_hand.model(table, initial=initial).at(PARAMS | extra).simulate(draws=DRAWS, seed=1)
    assert list(drawn["time"]) == list(range(2, 12))
    assert_follows(drawn, table["y"][:2], table["x"], first)


def test_sequences_of_unequal_lengths_start_from_their_own_rows():
    tables = {"a": by_hand.table(6, 1), "b": by_hand.table(11, 2).assign(y=lambda t: t["y"] + 3)}
    panel = pd.concat(tables, names=["site", None]).reset_index("site")
    fit = by_hand.model(panel, sequence="site").at(PARAMS)
    whole, short = fit.simulate(draws=DRAWS, seed=1), fit.simulate(3, draws=DRAWS, seed=2)
    for site, table in tables.items():
        assert_follows(whole.isel(time=whole["sequence"] == site), table["y"][:2], table["x"])
        assert_follows(short.isel(time=short["sequence"] == site), table["y"][:2], table["x"][:5])


def test_a_chain_restarts_from_the_observed_rows_after_a_missing_response():
    table = by_hand.table(14)
    table.loc[5, "y"] = np.nan
    drawn = by_hand.model(table).at(PARAMS).simulate(draws=DRAWS, seed=1)
    assert_follows(drawn.sel(time=slice(2, 5)), table["y"][:2], table["x"][:6])
    assert_follows(drawn.sel(time=slice(6, None)), table["y"][6:8], table["x"][6:])


def test_a_restart_after_a_missing_covariate_reads_the_drawn_lags():
    table = by_hand.table(14)
    table.loc[5, "x"] = np.nan
    drawn = by_hand.model(table).at(PARAMS).simulate(draws=DRAWS, seed=1)
    assert 5 not in drawn["time"]
    y = {4: drawn["y"].sel(time=4).to_numpy(), 5: table["y"][5]}
    regime = drawn["regime"].sel(time=6).to_numpy()
    means = [by_hand.mean(k, y, table["x"], 6) for k in (0, 1)]
    errors = drawn["y"].sel(time=6) - np.choose(regime, means)
    assert_standard_normal(errors / np.take(PARAMS["y_sigma"], regime))
    assert_happen(regime, [by_hand.stationary({4: lag}, table["x"], 6) for lag in y[4]])


def test_other_covariates_start_from_their_own_responses_or_the_fitted_ones():
    table, x = by_hand.table(30), np.linspace(-2, 2, 7)
    fit = by_hand.model(table).at(PARAMS)
    assert_follows(fit.simulate(data={"x": x}, draws=DRAWS, seed=1), table["y"][:2], [0, 0, *x])
    own = {"x": x, "y": [4, -3] + [np.nan] * 5}
    assert_follows(fit.simulate(data=own, draws=DRAWS, seed=1), [4, -3], x)
    timed = by_hand.model(table.assign(t=range(30)), time="t").at(PARAMS)
    assert timed.simulate(3, data={"x": x}).sizes["time"] == 3


def test_borrowed_responses_stand_just_before_the_first_row_that_has_its_lags(plain):
    model = nhms.Model(plain, regimes=1, emission=nhms.Normal("y ~ lag(y, 1) + lag(x, 2)"))
    fit = model.at({"y_mu_coef": [[0, 1, 1]], "y_sigma": [1e-9]})
    drawn = fit.simulate(data={"x": [10.0, 20, 30, 40]})
    assert list(drawn["time"]) == [2, 3]
    np.testing.assert_allclose(drawn["y"][0], plain["y"][1] + np.array([10, 30]), atol=1e-6)


def test_steps_past_the_table_need_its_covariates(lynx_fit):
    assert list(lynx_fit.simulate(200)["time"]) == list(range(1823, 2023))
    with pytest.raises(ValueError, match="row 12 needs x"):
        by_hand.model(by_hand.table(12)).at(PARAMS).simulate(20)
    with pytest.raises(ValueError, match="steps must be"):
        lynx_fit.simulate(0)


def test_rows_are_numbered_where_dates_would_run_out(plain):
    dated = plain.set_axis(pd.date_range("1800", periods=200, freq="YS"))
    assert hmm(dated).at(STICKY).simulate(300).indexes["time"][-1].year == 2099
    assert hmm(dated).at(STICKY).simulate(10_000).indexes["time"][-1] == 9999


def test_a_long_chain_without_feedback_has_its_moves_and_emissions(plain):
    drawn = hmm(plain).at(STICKY).simulate(150_000, draws=2, seed=1)
    regime = drawn["regime"].to_numpy()
    assert_happen(regime[:, 1:], np.take([0.1, 0.7], regime[:, :-1]))
    assert_standard_normal((drawn["y"] - np.take([0, 3], regime)) / np.take([1, 0.5], regime))


def test_a_second_order_chain_depends_on_two_regimes(plain):
    ones = np.array([[0.1, 0.4], [0.6, 0.95]])
    params = STICKY | {"transition": np.stack([1 - ones, ones], axis=-1)}
    drawn = hmm(plain, transition=nhms.Logit(order=2)).at(params).simulate(draws=200, seed=1)
    regime = drawn["regime"].to_numpy()
    assert_happen(regime[:, 2:], ones[regime[:, :-2], regime[:, 1:-1]])


def test_forbidden_moves_never_happen(plain):
    transition = nhms.Logit("~ x", allowed=[[1, 1], [0, 1]])
    params = STICKY | {"transition_coef": [[[0, 0], [-3, 1]], [[-np.inf, 0], [0, 0]]]}
    regime = hmm(plain, transition=transition).at(params).simulate(draws=50, seed=1)["regime"]
    assert (regime[:, 0] == 0).all()
    assert (regime.diff("time") >= 0).all()
    assert regime[:, -1].mean() > 0.9


def test_known_regimes_do_not_bind_a_simulation(plain):
    regime = hmm(plain, known="truth").at(STICKY).simulate(draws=200, seed=1)["regime"]
    assert_happen(regime[:, 1:], np.take([0.1, 0.7], regime[:, :-1]))


def test_probit_and_threshold_transitions(plain):
    slopes = {"transition_coef": [[[0, 0], [-1, 0.5]], [[0, -0.3], [0, 0]]]}
    fit = hmm(plain, transition=nhms.Probit("~ lag(y, 1)")).at(STICKY | slopes)
    y, regime = (v.to_numpy() for v in fit.simulate(draws=200, seed=1).values())
    leaving = ndtr(np.where(regime == 0, -1 + 0.5 * y, -0.3 * y))[:, :-1]
    assert_happen(regime[:, 1:] != regime[:, :-1], leaving)
    fit = hmm(plain, transition=nhms.Threshold("lag(y, 2)", at=1.0)).at(STICKY)
    y, regime = (v.to_numpy() for v in fit.simulate(draws=20, seed=1).values())
    np.testing.assert_array_equal(regime[:, 2:], y[:, :-2] > 1)


@pytest.mark.parametrize("term", ["x", "lag(y, 1)"])
def test_each_path_keeps_one_draw_of_the_parameters(plain, term):
    model = hmm(plain, transition=nhms.Logit(f"~ {term}", floor="estimated"))
    shut = {"transition_coef": [[[0, 0], [-90, 0.001]], [[-90, 0.001], [0, 0]]], "y_sigma": 1}
    fits = [
        model.at(shut | {"y_mu": [level, level + 3], "transition_floor": floor})
        for level, floor in [(0, 0.05), (1000, 0.4)]
    ]
    drawn = by_hand.mixture(*fits).simulate(draws=100, seed=1)
    is_high = (drawn["y"] > 500).to_numpy()
    assert is_high.all(axis=1).sum() == (~is_high).all(axis=1).sum() == 50
    assert_happen(drawn["regime"].diff("time") != 0, np.where(is_high[:, 1:], 0.4, 0.05))


def test_splines_factors_and_products_feed_back(plain):
    table = plain.assign(g=np.resize(["u", "v", "w"], 200))
    formula = "y ~ bs(lag(y, 1), df=4) + g + lag(y, 2):x + I(lag(y, 1) * x)"
    model = nhms.Model(table, regimes=1, emission=nhms.Normal(formula))
    coefs = {"y_mu_coef": 0.3 * np.sin(np.arange(9.0))[None], "y_sigma": [0.7]}
    fit = model.at(coefs)
    y = fit.simulate(draws=5, seed=1)["y"]
    tables = [table.assign(y=[*table["y"][:2], *path]) for path in y.to_numpy()]
    assert_standard_normal([fit.apply(one).residuals()["y"] for one in tables])


@pytest.fixture
def compiled_route(monkeypatch):
    """Send short series through the scan, and record that they went."""
    calls, finish = [], scan.finish_chains
    monkeypatch.setattr(scan, "SHORTEST_CHAIN", 2)
    monkeypatch.setattr(scan, "MOST_SERIES", 10**6)
    monkeypatch.setattr(scan, "finish_chains", lambda *a: calls.append(finish(*a)))
    yield
    assert calls


def test_the_compiled_route_follows_plain_python(compiled_route):
    tables = {"a": by_hand.table(9, 1), "b": by_hand.table(3, 2), "c": by_hand.table(7, 3)}
    panel = pd.concat(tables, names=["site", None]).reset_index("site")
    fit = by_hand.model(panel, sequence="site").at(PARAMS)
    drawn = fit.simulate(draws=DRAWS, seed=1)
    for site, table in tables.items():
        assert_follows(drawn.isel(time=drawn["sequence"] == site), table["y"][:2], table["x"])
    assert fit.simulate(seed=5).equals(fit.simulate(seed=5))


HAMILTON = {**STICKY, "y_ar": [[0.5, -0.3], [0.2, 0.1]]}


def assert_switching_mean(plain):
    family = nhms.SwitchingMean("y ~ 1", order=2)
    drawn = nhms.Model(plain, regimes=2, emission=family).at(HAMILTON).simulate(draws=50, seed=1)
    regime = drawn["regime"].to_numpy()
    gaps, ar = drawn["y"].to_numpy() - 3 * regime, np.array(HAMILTON["y_ar"])[regime[:, 2:]]
    errors = gaps[:, 2:] - ar[..., 0] * gaps[:, 1:-1] - ar[..., 1] * gaps[:, :-2]
    assert_standard_normal(errors / np.take([1, 0.5], regime[:, 2:]))
    assert_happen(regime[:, 1:], np.take([0.1, 0.7], regime[:, :-1]))


def test_a_family_with_memory(plain):
    assert_switching_mean(plain)


@pytest.mark.slow
def test_the_compiled_route_with_memory(plain, compiled_route):
    assert_switching_mean(plain)


@pytest.mark.slow
def test_the_compiled_route_with_two_families_and_a_probit(plain, compiled_route):
    table = plain.assign(n=np.resize([0.0, 2, 1, 5], 200), rain=plain["y"].clip(0))
    emission = [nhms.Poisson("n ~ log1p(lag(rain, 1))"), nhms.HurdleGamma("rain ~ 1")]
    fit = nhms.Model(
        table, regimes=2, emission=emission, transition=nhms.Probit("~ I(lag(n, 1) > x)")
    )
    fit = fit.at(
        {"n_mu_coef": [[0, 0.5], [1, -0.5]], "rain_mu": [1, 4], "rain_sigma": [1, 2]}
        | {"rain_psi": [0.3, 0.8], "transition_coef": [[[0, 0], [-1, 1]], [[0, -1], [0, 0]]]}
    )
    n, rain, regime = (v.to_numpy() for v in fit.simulate(draws=100, seed=1).values())
    rate = np.where(regime[:, 1:], np.e / np.sqrt(1 + rain[:, :-1]), np.sqrt(1 + rain[:, :-1]))
    assert_happen(n[:, 1:] == 0, np.exp(-rate))
    assert_happen(rain > 0, np.take([0.3, 0.8], regime))
    above = n[:, :-1] > table["x"].to_numpy()[2:]
    leaving = ndtr(np.where(regime[:, :-1], -1.0 * above, above - 1.0))
    assert_happen(regime[:, 1:] != regime[:, :-1], leaving)


def test_a_seed_decides_the_draws(lynx_fit):
    assert lynx_fit.simulate(seed=3).equals(lynx_fit.simulate(seed=3))
    assert not lynx_fit.simulate().equals(lynx_fit.simulate())


def test_divergence_is_an_error(plain):
    model = nhms.Model(plain, regimes=1, emission=nhms.Normal("y ~ lag(y, 1)"))
    with pytest.raises(ValueError, match="diverged"):
        model.at({"y_mu_coef": [[0, 1e3]], "y_sigma": [1]}).simulate()
