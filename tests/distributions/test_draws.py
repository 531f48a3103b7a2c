import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.distributions.shape_utils import change_dist_size
from scipy import stats

from pymc_nhms.distributions import HiddenMarkov, MarkovSwitching, SwitchingAR, logit_transition
from tests.distributions.reference import all_paths, evaluate, stationary, terms

P = np.array([[0.9, 0.1], [0.3, 0.7]])
SWAP = np.array([[0.0, 1.0], [1.0, 0.0]])


def correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def test_frequencies_of_short_series_match_the_likelihood():
    def step(past):
        emission = pm.Bernoulli.dist(logit_p=pt.as_tensor([-1.5, 1.0]) + past[0] - 2 * past[1])
        return emission, logit_transition(pt.stack([-1 + 2 * past[0], 0.5 - past[1]]))

    def panel(n):
        sequence = np.repeat(np.arange(n), 4)
        return MarkovSwitching.dist(step, presample=np.tile([0, 1], (n, 1)), sequence=sequence)

    outcomes = all_paths(np.zeros((4, 2)), P, [0.5, 0.5])[0]
    chance = np.exp(evaluate(pm.logp(panel(16), outcomes.ravel())).reshape(16, 4).sum(axis=1))
    counts = np.bincount(pm.draw(panel(20_000), random_seed=0).reshape(-1, 4) @ [8, 4, 2, 1])
    assert stats.chisquare(counts, 20_000 * chance).pvalue > 1e-3


def test_predictive_draws_follow_their_own_past():
    rng = np.random.default_rng(0)
    y = np.zeros(301)
    for t in range(300):
        y[t + 1] = 0.85 * y[t] + rng.normal()
    with pm.Model():
        coefs = pm.Normal("coefs", shape=(2, 2))
        SwitchingAR("y", coefs, 1.0, [[-2.0], [-2.0]], presample=y[:1], observed=y[1:])
        draws = np.broadcast_to([[0, 0.8], [0, 0.9]], (1, 100, 2, 2))
        posterior = xr.Dataset(
            {"coefs": (("chain", "draw", "a", "b"), draws)}, {"chain": [0], "draw": range(100)}
        )
        idata = pm.sample_posterior_predictive(posterior, random_seed=1, progressbar=False)
    new = idata["posterior_predictive"]["y"].to_numpy()[0]
    assert correlation(new[:, 1:], new[:, :-1]) == pytest.approx(0.85, abs=0.02)
    assert abs(correlation(new[:, 1:], np.tile(y[1:-1], (100, 1)))) < 0.06
    assert abs(correlation(new[1:], new[:-1])) < 0.06


@pytest.mark.usefixtures("interpreted")
class TestInterpreted:
    def test_lags_restart_from_each_presample(self):
        def step(past):
            return pm.DiracDelta.dist(pt.stack([past[0] + past[1], -past[0]])), SWAP

        series = MarkovSwitching.dist(
            step, presample=[[1, 2], [10, 20], [3, 5]], sequence=list("aaabcc"), initial=1
        )
        np.testing.assert_equal(pm.draw(series), [3, -3, 0, 30, 8, -8])

    def test_row_t_drives_the_move_into_step_t(self):
        leaving = -20 + 40 * np.outer(np.arange(8) == 5, [1, 1])
        emission = pm.Normal.dist(np.arange(8)[:, None] + [0, 100], 1e-9)
        series = HiddenMarkov.dist(emission, logit_transition(leaving[..., None]), initial=[1, 0])
        np.testing.assert_allclose(pm.draw(series), [0, 1, 2, 3, 4, 105, 106, 107], atol=1e-6)

    def test_components_are_drawn_anew_at_each_step(self):
        emission = pm.Censored.dist(pm.Normal.dist([0.0, 0.0]), lower=-1)
        draws = pm.draw(HiddenMarkov.dist(emission, P, steps=300), draws=2, random_seed=0)
        assert np.mean(draws == -1) == pytest.approx(stats.norm.cdf(-1), abs=0.05)
        assert len(np.unique(draws)) == np.sum(draws > -1) + 1

    def test_random_parameter_is_drawn_once_for_the_series(self):
        level = pm.Normal.dist(shape=2)
        series = HiddenMarkov.dist(pm.Normal.dist(level, 1e-9), SWAP, initial=1, steps=4)
        level, series = pm.draw([level, series])
        np.testing.assert_allclose(series, np.tile(level, 2), atol=1e-6)

    def test_copies_are_independent_and_seeds_repeat(self):
        series = HiddenMarkov.dist(pm.Normal.dist([0, 3]), P, steps=5)
        both = [series, change_dist_size(series, ())]
        first, second = pm.draw(both, random_seed=3)
        assert (first != second).all()
        np.testing.assert_equal(pm.draw(both, random_seed=3), [first, second])

    def test_invalid_matrix_cannot_be_drawn_from(self):
        with pm.Model():
            matrix = pm.Uniform("matrix", 0.6, 0.9, shape=(2, 2))
            series = HiddenMarkov("y", pm.Normal.dist([0, 3]), matrix, steps=3)
        with pytest.raises(ValueError, match="sum to 1"):
            pm.draw(series)

    def test_multivariate_prior_predictive_has_dims(self):
        with pm.Model(coords={"day": range(5), "site": list("abc"), "regime": [0, 1]}):
            mu = pm.Normal("mu", [0, 100, 200], dims=("regime", "site"))
            matrix = pm.Dirichlet("matrix", np.ones((2, 2)))
            HiddenMarkov("y", pm.MvNormal.dist(mu, np.eye(3)), matrix, dims=("day", "site"))
            y = pm.sample_prior_predictive(4, random_seed=0)["prior"]["y"]
        assert y.sizes == {"chain": 1, "draw": 4, "day": 5, "site": 3}
        assert abs(y - [0, 100, 200]).max() < 8

    def test_unobserved_series_has_a_starting_point(self):
        with pm.Model() as model:
            SwitchingAR("y", [[1, 0.5], [0, 0]], 1.0, [[0], [0]], presample=[2.0], steps=3)
        point = model.initial_point()
        np.testing.assert_equal(point["y"], [2, 2, 2])
        assert np.isfinite(model.compile_dlogp()(point)).all()

    def test_data_of_another_size(self):
        with pm.Model(coords={"time": range(3)}) as model:
            rates = pm.Gamma("rates", 2, 1, shape=2)
            HiddenMarkov(
                "y", pm.Poisson.dist(rates * pm.Data("x", np.ones(3), dims="time")[:, None]), P,
                sequence=pm.Data("animal", [0, 0, 0], dims="time"),
                observed=pm.Data("counts", [1.0, 0.0, 4.0], dims="time"), dims="time",
            )  # fmt: skip
            logp = model.compile_logp(model.observed_RVs, sum=False)
            x, counts = np.array([1, 2, 3, 4, 1e4]), np.array([1, np.nan, 7, 3, 1e4])
            data = {"x": x, "animal": [4, 4, 4, 2, 2], "counts": counts}
            pm.set_data(data, coords={"time": range(5)})
            drawn = pm.draw(pm.do(model, {"rates": np.array([1.0, 2.0])})["y"], random_seed=0)
        density = np.nan_to_num(stats.poisson.logpmf(counts[:, None], np.outer(x, [1, 2])))
        expected = [*terms(density[:3], P, stationary(P)), *terms(density[3:], P)]
        np.testing.assert_allclose(logp({"rates_log__": np.log([1, 2])})[0], expected, atol=1e-9)
        np.testing.assert_equal(drawn > 5000, [False] * 4 + [True])
