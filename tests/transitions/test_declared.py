"""Transitions of a user's own, against enumeration of the paths."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats
from scipy.special import expit

import pymc_nhms as nhms
from tests import by_hand, enumeration

MU, SIGMA = np.array([0.0, 3.0, 6.0]), np.array([1.0, 0.8, 1.2])
LEAVE, UP = np.array([[-1.0, 0.8], [-0.5, -0.6], [-1.5, 0.3]]), 0.7
PARAMS = {
    "y_mu": MU,
    "y_sigma": SIGMA,
    "transition_leave_coef": LEAVE,
    "transition_up": [0.5, UP, 0.5],
}


class Ladder(nhms.Transition):
    """Regimes are left for a neighbour."""

    parameters = (nhms.Parameter("leave", nhms.links.LOGIT), nhms.Parameter("up", nhms.links.LOGIT))

    def probabilities(self, leave, up):
        size = leave.type.shape[0]
        inner = np.arange(size) % (size - 1) > 0
        up = pt.where(inner, up, 1.0 * (np.arange(size) == 0))[:, None]
        moving = up * np.eye(size, k=1) + (1 - up) * np.eye(size, k=-1)
        return (1 - leave[:, None]) * np.eye(size) + leave[:, None] * moving

    def start(self, matrix):
        return {"leave": 1 - matrix.diagonal(), "up": 0.5}


class Odds(nhms.Transition):
    """The multinomial logit, declared afresh."""

    parameters = (nhms.Parameter("odds", nhms.links.LOG, dim="to_regime"),)

    def probabilities(self, odds):
        weights = pt.where(np.eye(odds.type.shape[0]), 1.0, odds)
        return weights / weights.sum(axis=1, keepdims=True)

    def start(self, matrix):
        return {"odds": matrix / matrix.diagonal()[:, None]}


def matrices(x, leave=LEAVE, up=UP):
    a, b, c = expit(leave @ np.array([np.ones(len(x)), x]))
    return np.array([[1 - a, a, 0 * a], [b * (1 - up), 1 - b, b * up], [0 * c, c, 1 - c]])


@np.errstate(divide="ignore")
def log_weights(table, *arguments):
    densities = np.nan_to_num(stats.norm.logpdf(table.y.to_numpy(), MU[:, None], SIGMA[:, None]))
    return densities, np.log(matrices(table.x, *arguments)), np.log(np.full(3, 1 / 3))


def ladder(table, **options):
    emission, moves = nhms.Normal("y ~ 1"), Ladder("~ x")
    return nhms.Model(
        table, regimes=3, emission=emission, transition=moves, initial="uniform", **options
    )


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"y": [0.3, 2.0, 4.4, 6.5, 2.9, 1.5], "x": rng.normal(size=6)})


def test_likelihood_decoding_pymc_and_saving(table, tmp_path, interpreted):
    ladder(table).at(PARAMS).save(tmp_path / "fit.nc")
    fit, logs = nhms.load(tmp_path / "fit.nc", classes=[Ladder]), log_weights(table)
    assert fit.loglik == pytest.approx(enumeration.loglik(*logs), abs=1e-10)
    np.testing.assert_allclose(fit.smoothed().T, enumeration.posterior(*logs)[0], atol=1e-12)
    assert fit.n_params == 6 + 6 + 1
    held = {name: PARAMS[name] for name in PARAMS if name != "transition_up"}
    model = ladder(table, fixed=held).to_pymc()
    point = model.initial_point()
    up = model.compile_fn(model.replace_rvs_by_values([model["transition_up"]]))(point)[0][1]
    expected = enumeration.loglik(*log_weights(table, LEAVE, up))
    assert model.compile_fn(model.observedlogp)(point) == pytest.approx(expected, abs=1e-10)


def test_forecasts_and_simulation(table):
    fit, ahead = ladder(table).at(PARAMS), {"x": [1.5, -2.0]}
    longer = pd.concat([table, pd.DataFrame(ahead)])
    chances = enumeration.posterior(*log_weights(longer))[0][:, -2:]
    forecast = fit.forecast(data=ahead, summary=True)
    np.testing.assert_allclose(forecast.regime_probability.T, chances, atol=1e-12)
    np.testing.assert_allclose(forecast.y_mean, MU @ chances)
    regimes = fit.simulate(draws=4000, seed=0).regime.to_numpy()
    moves = matrices(table.x)[regimes[:, :-1], :, np.arange(1, 6)]
    for regime in range(3):
        by_hand.assert_happen(regimes[:, 1:] == regime, moves[..., regime])
    assert np.abs(np.diff(regimes)).max() == 1


def test_the_fit_is_the_maximum_of_the_enumerated_likelihood():
    rng = np.random.default_rng(1)
    panel = pd.DataFrame(
        {"id": np.arange(240) // 4, "x": rng.normal(size=240), "y": rng.random(240)}
    )
    panel["y"] = ladder(panel, sequence="id").at(PARAMS).simulate(seed=0).y[0]
    fit = ladder(panel, sequence="id", fixed={"y_mu": MU, "y_sigma": SIGMA}).fit()
    sequences = [rows for _, rows in panel.groupby("id")]

    def loglik(free):
        values = free[:6].reshape(3, 2), free[6]
        return sum(enumeration.loglik(*log_weights(rows, *values)) for rows in sequences)

    found = np.append(fit.params["transition_leave_coef"], fit.params["transition_up"][1])
    assert fit.converged
    assert fit.loglik == pytest.approx(loglik(found))
    np.testing.assert_allclose(optimize.approx_fprime(found, loglik), 0, atol=1e-3)
    assert np.isfinite(fit.summary().se).all()
    assert "logit(transition_leave[0])" in repr(fit)


def test_a_ladder_is_never_renumbered(table):
    start = PARAMS | {"y_mu": MU[[1, 0, 2]]}
    layout = ladder(table).at(start).problem.spec.layout
    assert not any(layout.is_symmetric(np.array(order)) for order in ([2, 1, 0], [1, 0, 2]))


def test_a_declared_logit_is_logit(plain):
    ours, logit = (
        nhms.Model(plain, regimes=2, emission=nhms.Normal("y ~ 1"), transition=kind("~ x")).fit()
        for kind in (Odds, nhms.Logit)
    )
    assert (ours.loglik, ours.n_params) == (pytest.approx(logit.loglik), logit.n_params)
    np.testing.assert_allclose(ours.summary().se, logit.summary().se, rtol=1e-3)
    np.testing.assert_allclose(ours.shares("x").estimate, logit.shares("x").estimate, atol=1e-4)
    assert ours.stability().verdict == logit.stability().verdict


def test_mistakes_are_named(table):
    class Unnormalised(Odds):
        def probabilities(self, odds):
            return odds

    with pytest.raises(ValueError, match=r"Unnormalised\.probabilities must return a 2 by 2"):
        nhms.Model(table, regimes=2, emission=nhms.Normal("y ~ 1"), transition=Unnormalised())
    with pytest.raises(ValueError, match="takes no formula down="):
        Ladder(down="~ x")
    with pytest.raises(ValueError, match="must declare its parameters"):
        nhms.Transition()
