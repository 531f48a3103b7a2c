from itertools import pairwise

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import softmax

from pymc_nhms.distributions import HiddenMarkov, MarkovSwitching, SwitchingAR, logit_transition
from tests.distributions.reference import evaluate, observed_terms, stationary, terms, two_regimes

P = np.array([[0.9, 0.1], [0.3, 0.7]])
MU = np.array([0.5, 3.0])
Y = np.array([0.2, 2.5, 3.1, -0.4, 1.0, 2.2])
COUNTS = np.array([0, 4, 2, 0, 1, 5])
ANGLES = np.array([0.2, 6.2, 3.1, -3.0, 3.2, 2 * np.pi])  # in both conventions
PAIRS = np.c_[Y, Y[::-1]]
MEANS = np.array([[0.0, 1.0], [3.0, 2.0]])
COVS = np.array([[[1.0, 0.5], [0.5, 2.0]], [[2.0, -0.3], [-0.3, 1.0]]])


def joint_normal(rows):
    return np.transpose([stats.multivariate_normal(MEANS[k], COVS[k]).logpdf(rows) for k in (0, 1)])


def hurdle(y):
    return np.where(y > 0, np.log([0.3, 0.8]) + stats.gamma.logpdf(y, MU + 1), np.log([0.7, 0.2]))


EMISSIONS = {
    "student": (
        lambda mu: pm.StudentT.dist(nu=4, mu=mu),
        Y,
        stats.t.logpdf(Y[:, None], 4, MU),
    ),
    "poisson": (pm.Poisson.dist, COUNTS, stats.poisson.logpmf(COUNTS[:, None], MU)),
    "zero-inflated": (
        lambda mu: pm.ZeroInflatedPoisson.dist(psi=0.6, mu=mu),
        COUNTS,
        np.log(0.4 * (COUNTS[:, None] == 0) + 0.6 * stats.poisson.pmf(COUNTS[:, None], MU)),
    ),
    "hurdle": (
        lambda mu: pm.HurdleGamma.dist(psi=[0.3, 0.8], alpha=mu + 1, beta=1),
        Y.clip(0),
        hurdle(Y.clip(0)[:, None]),
    ),
    "censored": (
        lambda mu: pm.Censored.dist(pm.Normal.dist(mu), lower=0),
        Y.clip(0),
        np.where(Y[:, None] > 0, stats.norm.logpdf(Y[:, None], MU), stats.norm.logcdf(0, MU)),
    ),
    "mixture": (
        lambda mu: pm.Mixture.dist([0.25, 0.75], [pm.Normal.dist(mu), pm.Normal.dist(0, 5)]),
        Y,
        np.log(0.25 * stats.norm.pdf(Y[:, None], MU) + 0.75 * stats.norm.pdf(Y[:, None], 0, 5)),
    ),
    "custom": (
        lambda mu: pm.CustomDist.dist(
            mu, dist=lambda m, size: m + pm.Laplace.dist(0, 1, size=size)
        ),
        Y,
        stats.laplace.logpdf(Y[:, None], MU),
    ),
    "categorical": (
        lambda mu: pm.Categorical.dist(logit_p=mu[:, None] * np.arange(6) / 5),
        COUNTS,
        np.log(softmax(np.arange(6)[:, None] * MU / 5, axis=0))[COUNTS],
    ),
    "angles": (
        lambda mu: pm.VonMises.dist(mu, 1),
        ANGLES,
        stats.vonmises.logpdf(ANGLES[:, None], 1, MU),
    ),
    "stations": (
        lambda mu: pm.Normal.dist(MEANS + (mu - MU)[:, None]),
        PAIRS,
        stats.norm.logpdf(PAIRS[:, None], MEANS).sum(axis=-1),
    ),
    "multivariate": (
        lambda mu: pm.MvNormal.dist(MEANS + (mu - MU)[:, None], COVS),
        PAIRS,
        joint_normal(PAIRS),
    ),
}


@pytest.mark.parametrize("name", EMISSIONS)
def test_emissions_that_read_a_covariate_match_enumeration(name):
    make, y, density = EMISSIONS[name]
    means = np.tile(MU, (len(y), 1))
    found = observed_terms(MarkovSwitching, lambda _, x: (make(x), P), covariates=means, observed=y)
    np.testing.assert_allclose(found, terms(density, P), rtol=1e-10)


@pytest.mark.parametrize("name", EMISSIONS)
def test_constant_emissions_with_a_missing_row(name):
    make, y, density = EMISSIONS[name]
    y, density = y.astype(float), density.copy()
    y[[0, 3]], density[[0, 3]] = np.nan, 0
    mu = pt.tensor(shape=(2,))
    with pm.Model() as model:
        HiddenMarkov("y", make(mu), P, observed=y)
    [logp] = model.logp(sum=False)
    np.testing.assert_allclose(evaluate(logp, at={mu: MU}), terms(density, P), atol=1e-12)


def test_gradient_is_exact_with_one_station_missing():
    y = PAIRS.copy()
    y[1, 0] = y[4] = np.nan

    def expected(means):
        return terms(np.nansum(stats.norm.logpdf(y[:, None], means), axis=-1), P).sum()

    means = pt.tensor(shape=(2, 2))
    logp = pm.logp(HiddenMarkov.dist(pm.Normal.dist(means), P, shape=y.shape), y).sum()
    value, gradient = evaluate(logp, pt.grad(logp, means), at={means: MEANS})
    shifts = 1e-5 * np.eye(4).reshape(4, 2, 2)
    slopes = [(expected(MEANS + shift) - expected(MEANS - shift)) / 2e-5 for shift in shifts]
    np.testing.assert_allclose(value, expected(MEANS))
    np.testing.assert_allclose(gradient.ravel(), slopes, atol=1e-7)


def test_emission_and_transition_for_each_step():
    rng = np.random.default_rng(0)
    means, matrices = rng.normal(size=(6, 3)), rng.dirichlet(np.ones(3), size=(6, 3))
    found = observed_terms(HiddenMarkov, pm.Normal.dist(means), matrices, observed=Y)
    np.testing.assert_allclose(found, terms(stats.norm.logpdf(Y[:, None], means), matrices))


@pytest.mark.parametrize(
    ("initial", "law"),
    [(None, stationary(P)), ("stationary", stationary(P)), ("uniform", [0.5, 0.5]), (1, P[1]),
     ([0.2, 0.8], [0.2, 0.8]), ([[1, 0]], [1, 0])],
)  # fmt: skip
def test_initial_laws(initial, law):
    found = observed_terms(HiddenMarkov, pm.Normal.dist(MU), P, initial=initial, observed=Y)
    np.testing.assert_allclose(found, terms(stats.norm.logpdf(Y[:, None], MU), P, law))


def test_estimated_initial_law_is_a_model_variable():
    with pm.Model() as model:
        HiddenMarkov("y", pm.Normal.dist(MU), P, initial="estimated", observed=Y)
    fixed = pm.do(model, {"y_initial": np.array([0.1, 0.9])})
    expected = terms(stats.norm.logpdf(Y[:, None], MU), P, [0.1, 0.9])
    np.testing.assert_allclose(evaluate(fixed.logp()), expected.sum())


@pytest.mark.parametrize("is_random", [False, True])
def test_left_to_right_chain_starts_in_its_first_regime(is_random):
    onward = np.array([[0.8, 0.2], [0.0, 1.0]])
    with pm.Model() as model:
        stay = pm.Beta("stay", 1, 1)
        matrix = pm.Deterministic("matrix", pt.stack([[stay, 1 - stay], [0, 1]]))
        HiddenMarkov("y", pm.Normal.dist(MU), matrix if is_random else onward, observed=Y)
    found = evaluate(*pm.do(model, {"stay": 0.8}).logp(sum=False))
    np.testing.assert_allclose(found, terms(stats.norm.logpdf(Y[:, None], MU), onward, [1, 0]))


def test_threshold_chain_is_not_taken_for_a_left_to_right_one():
    def step(past):
        high = pt.switch(past[0] > 1, 1.0, 0.0)
        return pm.Normal.dist(MU), pt.stack([[1 - high, high]] * 2)

    found = observed_terms(MarkovSwitching, step, presample=[2.0], observed=Y)
    np.testing.assert_allclose(found, stats.norm.logpdf(Y, MU[(np.r_[2, Y[:-1]] > 1) * 1]))


def test_panel_of_unequal_lengths_with_lags_and_covariates():
    rng = np.random.default_rng(1)
    labels = np.repeat(["owl", "elk", "fox"], [4, 1, 3])
    y, x, z = rng.normal(size=(3, 8))
    presample, sigma = rng.normal(size=(3, 3)), np.array([0.5, 1.0, 2.0])
    coefs, moves = rng.normal(size=(3, 4)), rng.normal(size=(3, 2, 3))
    expected = []
    for before, label in zip(presample, ["owl", "elk", "fox"], strict=True):
        rows = labels == label
        series, ones = np.r_[before, y[rows]], np.ones(rows.sum())
        means = np.c_[ones, series[2:-1], series[1:-2], x[rows]] @ coefs.T
        logits = np.zeros((rows.sum(), 3, 3))
        logits[:, ~np.eye(3, dtype=bool)] = (
            np.c_[ones, series[:-3], z[rows]] @ moves.reshape(6, 3).T
        )
        expected += [terms(stats.norm.logpdf(y[rows, None], means, sigma), softmax(logits, -1))]
    found = observed_terms(
        SwitchingAR, coefs, sigma, moves, transition_lags=[3], covariates=x,
        transition_covariates=z, presample=presample, sequence=labels, observed=y,
    )  # fmt: skip
    np.testing.assert_allclose(found, np.concatenate(expected), rtol=1e-10)


def test_vector_autoregression():
    slopes = np.random.default_rng(2).normal(size=(2, 2, 2))

    def step(past):
        return pm.MvNormal.dist(MEANS + slopes @ past[0], COVS), logit_transition(past[0])

    density = [
        [stats.multivariate_normal(MEANS[k] + slopes[k] @ a, COVS[k]).logpdf(b) for k in (0, 1)]
        for a, b in pairwise(PAIRS)
    ]
    matrices = two_regimes(PAIRS[:-1])
    found = observed_terms(MarkovSwitching, step, presample=PAIRS[:1], observed=PAIRS[1:])
    np.testing.assert_allclose(found, terms(np.array(density), matrices))


def test_whole_numbers_in_the_presample_do_not_truncate_real_lags():
    def step(past):
        return pm.Normal.dist(MU * past[0]), P

    found = observed_terms(MarkovSwitching, step, presample=[1], observed=Y)
    density = stats.norm.logpdf(Y[:, None], np.r_[1, Y[:-1]][:, None] * MU)
    np.testing.assert_allclose(found, terms(density, P))


def test_one_regime_is_a_regression():
    found = observed_terms(
        SwitchingAR, [[1.0, 0.5]], 2.0, np.zeros((1, 1, 1)), presample=Y[:1], observed=Y[1:]
    )
    np.testing.assert_allclose(found, stats.norm.logpdf(Y[1:], 1 + 0.5 * Y[:-1], 2))


@pytest.mark.parametrize(
    ("y", "matrix", "initial", "expected"),
    [
        ([0, 100], [[1, 0], [0.5, 0.5]], [1, 0], -5001.837877),
        ([100, 0, 0, 0], np.eye(2), "uniform", -5004.368901),
        ([100], P, [1, 0], -5000.918939),
    ],
)
def test_regimes_far_apart(y, matrix, initial, expected):
    mu, transition = pt.tensor(shape=(2,)), pt.tensor(shape=(2, 2))
    series = HiddenMarkov.dist(pm.Normal.dist(mu), transition, initial=initial, steps=len(y))
    logp = pm.logp(series, y).sum()
    value, *gradients = evaluate(
        logp, *pt.grad(logp, [mu, transition]), at={mu: [0, 100], transition: matrix}
    )
    assert value == pytest.approx(expected, abs=1e-6)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_single_step_alone_and_among_longer_sequences():
    density = stats.norm.logpdf(Y[:, None], MU)
    alone = observed_terms(HiddenMarkov, pm.Normal.dist(MU), P, observed=Y[:1])
    np.testing.assert_allclose(alone, np.log(np.exp(density[0]) @ stationary(P)))
    among = observed_terms(HiddenMarkov, pm.Normal.dist(MU), P, sequence=list("abbbbc"), observed=Y)
    np.testing.assert_allclose(among, np.hstack([terms(d, P) for d in np.split(density, [1, 5])]))


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("lag", [1, 2, 3])
def test_any_order_with_any_lag_of_the_transition(order, lag):
    y, first = np.r_[Y, Y[:3] / 2], max(order, lag)
    coefs, moves = np.array([[0.1, 0.5, -0.2], [2.0, -0.3, 0.4]])[:, : order + 1], P - 1
    found = observed_terms(
        SwitchingAR,
        coefs,
        1.0,
        moves,
        transition_lags=[lag],
        presample=y[:first],
        observed=y[first:],
    )
    design = np.c_[np.ones(9), np.roll(y, 1), np.roll(y, 2)][first:, : order + 1]
    leaving = moves[:, 0] + moves[:, 1] * np.roll(y, lag)[first:, None]
    density = stats.norm.logpdf(y[first:, None], design @ coefs.T)
    # Each expected term is computed from the rows up to its own, so none can read a later one.
    np.testing.assert_allclose(found, terms(density, two_regimes(leaving)))


def test_observation_that_no_regime_can_produce():
    found = evaluate(pm.logp(HiddenMarkov.dist(pm.Exponential.dist(MU), P, steps=len(Y)), Y))
    np.testing.assert_equal(np.isfinite(found), Y > 0)
    assert found.sum() == -np.inf


def nested_lists(logits):
    leave = pm.math.sigmoid(logits)
    return [[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]]


def own_softmax(logits):
    return pm.math.softmax(pt.stack([[0, logits[0]], [logits[1], 0]]), axis=-1)


@pytest.mark.parametrize(
    "matrix", [nested_lists, lambda x: pt.stack(nested_lists(x)), own_softmax, logit_transition]
)
def test_logits_of_800_lose_nothing(matrix):
    # The data force a stay in regime 0 and later a move out of regime 1, each at a cost of 800.
    y, logits = np.array([0.0, 0.0, 100.0, 0.0]), pt.tensor(shape=(2,))
    series = HiddenMarkov.dist(pm.Normal.dist([0, 100]), matrix(logits), initial=[1, 0], steps=4)
    logp = pm.logp(series, y).sum()
    value, gradient = evaluate(logp, pt.grad(logp, logits), at={logits: [800, -800]})
    assert value == pytest.approx(4 * stats.norm.logpdf(0) - 1600, rel=1e-12)
    np.testing.assert_allclose(gradient, [-1, 1])


@pytest.mark.parametrize(("matrix", "sigma"), [(P.T, 1), ([[1.1, -0.1], [0.5, 0.5]], 1), (P, -1)])
def test_invalid_parameters_are_impossible(matrix, sigma):
    transition, scale = pt.tensor(shape=(2, 2)), pt.scalar()
    logp = pm.logp(HiddenMarkov.dist(pm.Normal.dist(MU, scale), transition, steps=6), Y)
    with np.errstate(invalid="ignore"):
        assert evaluate(logp, at={transition: matrix, scale: sigma}).sum() == -np.inf


def test_softmax_over_columns_is_not_taken_for_a_transition_matrix():
    logits = pt.tensor(shape=(2, 2))
    logp = pm.logp(HiddenMarkov.dist(pm.Normal.dist(MU), pt.special.softmax(logits, 0), steps=6), Y)
    assert evaluate(logp, at={logits: np.log(P)}).sum() == -np.inf


def test_intervening_on_a_named_matrix():
    with pm.Model() as model:
        matrix = pm.Deterministic("matrix", logit_transition(pm.Normal("logits", shape=2)))
        HiddenMarkov("y", pm.Normal.dist(MU), matrix, observed=Y)
    found = evaluate(pm.do(model, {"matrix": P}).observedlogp)
    np.testing.assert_allclose(found, terms(stats.norm.logpdf(Y[:, None], MU), P).sum())


def test_random_effects_and_swappable_data_in_jax(interpreted):
    sampling = pytest.importorskip("pymc.sampling.jax")
    animal, effects = np.array([0, 0, 0, 0, 1, 1]), np.array([0.3, -1.0])
    with pm.Model() as model:
        effect, labels = pm.Flat("effect", shape=2), pm.Data("animal", animal)
        MarkovSwitching(
            "y", lambda past, x: (pm.Normal.dist(MU * past[0] + x), P), covariates=effect[labels],
            presample=[[1.0], [2.0]], sequence=labels, observed=pm.Data("data", Y),
        )  # fmt: skip
    means = np.outer([1, *Y[:3], 2, Y[4]], MU) + effects[animal, None]
    density = stats.norm.logpdf(Y[:, None], means)
    expected = terms(density[:4], P).sum() + terms(density[4:], P).sum()
    np.testing.assert_allclose(sampling.get_jaxified_logp(model)([effects]), expected)
