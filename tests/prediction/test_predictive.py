"""Summaries of forecasts and scores of back-tests, against SciPy's distributions."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

import pymc_nhms as nhms
from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.prediction.predictive import mixture_of
from tests import by_hand
from tests.families.cases import CASES, TRANSITION

LEVELS = np.array([0.001, 0.05, 0.5, 0.99])
QUICK = {"Normal", "Poisson", "HurdleGamma", "MvNormal"}
AMOUNTS = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
    for name in CASES
    if not name.startswith(("Categorical", "VonMises"))
]


def mean_and_crps(cdf, y, is_discrete, knots=()):
    if is_discrete:
        counts = np.arange(400)
        at = np.array([cdf(k) for k in counts])
        return (1 - at).sum(), ((at - (counts >= y)) ** 2).sum()

    def integrands(x):
        return (x > 0) - (at := cdf(x)), (at - (x >= y)) ** 2

    ends = [-np.inf, *np.unique([0, 1, y, *knots]), np.inf]
    return sum(
        integrate.quad_vec(lambda x: np.array(integrands(x)), *pair, epsabs=1e-9)[0]
        for pair in itertools.pairwise(ends)
    )


def assert_quantiles(cdf, quantiles):
    for level, value in zip(LEVELS, np.asarray(quantiles), strict=True):
        assert cdf(value) >= level - 1e-10
        assert cdf(value - 1e-7 * abs(value) - 1e-12) < level


@pytest.mark.parametrize("name", AMOUNTS)
def test_one_step_ahead_is_exact_in_every_family(name):
    case = CASES[name]
    table = case.table(40)
    fit, row = case.model(table[:39]).at(case.params), list(case.rows(table))[-1]
    chances = fit.filtered().iloc[-1].to_numpy() @ TRANSITION
    future = table[39:].drop(columns=list(case.family.responses))
    ahead = fit.forecast(data=future, draws=1, quantiles=LEVELS)
    scores = fit.backtest(table[39:], known_ahead=["x", "n"]).iloc[0]
    assert scores["log_score"] == pytest.approx(fit.apply(table).log_scores().iloc[-1])
    alone = {key: value for key, value in row.items() if key not in case.family.responses}
    for response in case.family.responses:
        laws, y = [case.law_at(regime, alone, response) for regime in (0, 1)], row[response]

        def cdf(x, laws=laws):
            return chances @ [law.at(x) * (x >= 0 or law.psi == 1) for law in laws]

        mean, crps = mean_and_crps(cdf, y, laws[0].is_discrete)
        assert_quantiles(cdf, ahead[f"{response}_quantile"][:, 0])
        found = ahead[f"{response}_mean"][0], *scores[[f"{response}_error", f"{response}_crps"]]
        np.testing.assert_allclose(found, [mean, y - mean, crps], rtol=1e-6, atol=1e-7)


def own_family(distribution, support=nhms.supports.REAL):
    """A family with two parameters, and no help but its distribution."""
    members = {"parameters": (nhms.Parameter("a"), nhms.Parameter("b")), "support": support}
    return type("Own", (nhms.Family,), members | {"distribution": staticmethod(distribution)})


def from_density(distribution):
    """The same distribution, of which PyMC knows only the density and the draws."""

    def build(a, b):
        def draw(a, b, rng, size):
            return pm.draw(distribution(a, b), random_seed=rng, mode="FAST_COMPILE")

        def logp(y, a, b):
            return pm.logp(distribution(a, b), y)

        return pm.CustomDist.dist(a, b, logp=logp, random=draw, dtype=distribution(a, b).dtype)

    return build


class Hurdle:
    def __init__(self, mu, sigma):
        self.cdf = lambda x: (x >= 0) * (0.4 + 0.6 * stats.lognorm.cdf(x, sigma, scale=np.exp(mu)))


class Censored:
    def __init__(self, mu, sigma):
        self.cdf = lambda x: 1.0 if x >= 2 else stats.norm.cdf(x, mu, sigma)


def negative_binomial(mu, alpha):
    return stats.nbinom(alpha, alpha / (alpha + mu))


COUNTS, POSITIVE = nhms.supports.COUNTS, nhms.supports.POSITIVE
HARD = {
    "narrow and far": (nhms.Normal, stats.norm, [0, 100], [1e-3, 1], 0.5),
    "outlier": (nhms.Normal, stats.norm, [0, 3], [1, 2], -300.0),
    "spike at zero": (nhms.Gamma, lambda m, s: stats.gamma((m / s) ** 2, 0, s**2 / m),
                      [1, 5], [2, 1], 0.1),
    "heavy tails": (own_family(lambda a, b: pm.StudentT.dist(3, mu=a, sigma=b)),
                    lambda a, b: stats.t(3, a, b), [0, 3], [1, 2], 1.0),
    "own hurdle": (own_family(lambda a, b: pm.HurdleLogNormal.dist(0.6, a, b),
                              nhms.supports.NON_NEGATIVE), Hurdle, [0, 2], [1, 0.5], 0.0),
    "own atom": (own_family(lambda a, b: pm.Censored.dist(pm.Normal.dist(a, b), None, 2)),
                 Censored, [0, 3], [1, 2], 1.0),
    "density alone": (own_family(lambda a, b: pm.SkewNormal.dist(mu=a, sigma=b, alpha=3)),
                      lambda a, b: stats.skewnorm(3, a, b), [0, 60], [1, 0.01], 1.0),
    "positive density alone": (own_family(from_density(pm.Gamma.dist), POSITIVE),
                               lambda a, b: stats.gamma(a, scale=1 / b), [0.7, 9], [1, 2], 1.0),
    "masses alone": (own_family(from_density(pm.NegativeBinomial.dist), COUNTS),
                     negative_binomial, [3, 30], [2, 5], 4.0),
}  # fmt: skip


def two_parts(family, first, second, weights):
    family = family("y ~ 1")
    pairs = zip(family.parameters, (first, second), strict=True)
    predictors = [p.link.forward(np.array(v, float)).reshape(1, 1, -1, 1) for p, v in pairs]
    return mixture_of(family, predictors, 0, np.reshape(weights, (1, -1, 1)))


@pytest.mark.parametrize("name", HARD)
def test_hard_mixtures_and_families_of_ones_own(name):
    family, law, first, second, y = HARD[name]
    mixture, laws = two_parts(family, first, second, [0.996, 0.004]), list(map(law, first, second))

    def cdf(x):
        return 0.996 * laws[0].cdf(x) + 0.004 * laws[1].cdf(x)

    knots = [2, *(np.array(first) + np.outer([-7, 0, 7], second)).ravel()]
    expected = mean_and_crps(cdf, y, family.support.is_discrete, knots)
    np.testing.assert_allclose([*mixture.mean(), *mixture.crps(np.array([y]))], expected, 1e-6)
    assert_quantiles(cdf, mixture.quantiles(LEVELS)[:, 0])


def refuse_to_integrate(*_):
    raise AssertionError("the Fourier series should have sufficed")


@pytest.mark.parametrize("narrowest", [0.7, 1e-3], ids=["smooth", "with a spike"])
def test_the_scores_of_many_normals_have_their_closed_form(narrowest, monkeypatch):
    rng, y = np.random.default_rng(0), 1e4 + np.array([0.3, -4.0, 50.0])
    means, sds, weights = 1e4 + rng.normal(size=100), rng.uniform(1, 1.5, 100), rng.random(100)
    sds[0], weights = narrowest, weights / weights.sum()

    def distance(gaps, sd):
        return stats.foldnorm.mean(np.abs(gaps) / sd, scale=sd)

    apart = distance(means[:, None] - means, np.hypot(sds[:, None], sds))
    expected = [weights @ distance(means - at, sds) - weights @ apart @ weights / 2 for at in y]
    predictors = [p.reshape(1, 1, 2, -1) for p in (means, np.log(sds))]
    by_step = np.tile(weights.reshape(2, -1), (3, 1, 1))
    mixture = mixture_of(nhms.Normal("y ~ 1"), predictors, 0, by_step)
    if narrowest > 0.1:
        monkeypatch.setattr(mixture, "_integrated_crps", refuse_to_integrate)
    np.testing.assert_allclose(mixture.crps(y), expected, rtol=2e-7)


def test_the_scores_of_many_angles_are_those_of_a_fine_grid(monkeypatch):
    rng, grid = np.random.default_rng(0), np.linspace(-np.pi, np.pi, 2**16, endpoint=False)
    means, kappas, places = 3 + rng.normal(size=64), rng.uniform(1, 80, 64), [100, 2**15]
    chances = stats.vonmises.pdf(grid[:, None], kappas, means).mean(axis=1) * 2 * np.pi / len(grid)
    turns = np.pi - np.abs(grid)
    distances = np.fft.irfft(np.fft.rfft(chances) * np.fft.rfft(turns))
    predictors = [p.reshape(1, 1, 2, -1) for p in (means, np.log(kappas))]
    mixture = mixture_of(nhms.VonMises("y ~ 1"), predictors, 0, np.full((2, 2, 32), 1 / 64))
    monkeypatch.setattr(mixture, "_integrated_crps", refuse_to_integrate)
    expected = distances[places] - chances @ distances / 2
    np.testing.assert_allclose(mixture.crps(grid[places]), expected, rtol=2e-7)


def test_large_counts_are_summed_exactly():
    mixture = two_parts(nhms.NegativeBinomial, [300, 40_000], [0.7, 500], [0.3, 0.7])
    counts = np.arange(70_000)
    at = negative_binomial(np.array([300, 40_000]), np.array([0.7, 500])).cdf(counts[:, None])
    at = at @ [0.3, 0.7]
    np.testing.assert_array_equal(mixture.quantiles(LEVELS)[:, 0], np.searchsorted(at, LEVELS))
    np.testing.assert_allclose(mixture.crps(np.array([900.0])), ((at - (counts >= 900)) ** 2).sum())


@pytest.mark.parametrize(("shift", "unit"), [(0, 1e-6), (0, 1e6), (1e6, 1)])
def test_units_do_not_matter(shift, unit):
    def answers(shift, unit):
        mu, sigma = shift + unit * np.array([0, 3]), unit * np.array([1, 2])
        mixture = two_parts(nhms.Normal, mu, sigma, [0.5, 0.5])
        return np.append(mixture.quantiles(LEVELS) - shift, mixture.crps(mu[:1])) / unit

    np.testing.assert_allclose(answers(shift, unit), answers(0, 1), rtol=1e-7)


def test_a_mean_that_does_not_exist_is_nan():
    mixture = two_parts(own_family(lambda a, b: pm.Cauchy.dist(a, b)), [0, 0], [2, 2], [0.5, 0.5])
    assert np.isnan(mixture.mean()).all()
    np.testing.assert_allclose(
        mixture.quantiles(LEVELS)[:, 0], stats.cauchy.ppf(LEVELS, 0, 2), atol=1e-9
    )


def wrapped_cauchy(a, b):
    def logp(y, a, b):
        return pt.log((1 - b**2) / (2 * np.pi * (1 + b**2 - 2 * b * pt.cos(y - a))))

    def draw(a, b, rng, size):
        return a - np.log(b) * rng.standard_cauchy(np.shape(a))

    return pm.CustomDist.dist(a, b, logp=logp, random=draw)


@pytest.mark.parametrize(
    ("family", "widths", "density"),
    [
        (nhms.VonMises, [3, 200], lambda x, mu, kappa: stats.vonmises.pdf(x - mu, kappa)),
        (
            own_family(wrapped_cauchy, nhms.supports.ANGLES),
            [0.5, 0.9],
            lambda x, mu, rho: stats.wrapcauchy.pdf((x - mu) % (2 * np.pi), rho),
        ),
    ],
)
def test_angles_are_summarised_on_the_circle(family, widths, density):
    mixture = two_parts(family, [2.5, -2.9], widths, [0.6, 0.4])

    def mixed(x):
        return 0.6 * density(x, 2.5, widths[0]) + 0.4 * density(x, -2.9, widths[1])

    grid = -3 + 2 * np.pi * np.arange(2000) / 2000
    masses = mixed(grid) * 2 * np.pi / 2000
    mean = np.angle(masses @ np.exp(1j * grid))
    np.testing.assert_allclose(mixture.mean(), mean)
    np.testing.assert_allclose(mixture.error(grid[:1]), 2 * np.pi - 3 - mean)
    reached = [integrate.quad(mixed, mean - np.pi, x)[0] for x in mixture.quantiles(LEVELS)[:, 0]]
    np.testing.assert_allclose(reached, LEVELS, atol=1e-7)
    apart = np.abs(np.angle(np.exp(1j * (grid[:, None] - grid))))
    crps = apart[0] @ masses - masses @ apart @ masses / 2
    np.testing.assert_allclose(mixture.crps(grid[:1]), crps, rtol=2e-5)


def test_a_posterior_is_the_mixture_over_all_its_draws(plain):
    model = nhms.Model(plain[:190], regimes=2, emission=nhms.Normal("y ~ 1"))
    rng, laws = np.random.default_rng(0), []
    means = rng.normal([0, 3], 0.5, (130, 2))
    fits = [model.at({"y_mu": mu, "y_sigma": 1, "transition": TRANSITION}) for mu in means]
    for fit in fits:
        laws.append(fit.filtered().iloc[-1] @ np.linalg.matrix_power(TRANSITION, 3) / len(fits))
    posterior, y = by_hand.mixture(*fits), plain["y"][192]

    def cdf(x):
        return (laws * stats.norm.cdf(x, means)).sum()

    ahead = posterior.forecast(3, draws=5, seed=1, quantiles=LEVELS)
    assert ahead["y"].equals(posterior.forecast(3, draws=5, seed=1)["y"])
    assert_quantiles(cdf, ahead["y_quantile"][:, 2])
    mean, crps = mean_and_crps(cdf, y, False)
    assert ahead["y_mean"][2] == pytest.approx(mean)
    scores = posterior.backtest(plain[:193], 3, draws=5).loc[189, 3, 192]
    expected = np.log((laws * stats.norm.pdf(y, means)).sum()), y - mean, crps, y
    np.testing.assert_allclose(scores, expected)


def test_steps_that_no_drawn_value_reaches_are_exact(plain):
    emission = [nhms.Normal("y ~ lag(y, 2)"), nhms.Normal("x ~ 1")]
    params = {"y_mu_coef": [[0, 0.5], [3, -0.2]], "y_sigma": 1, "x_mu": [1, 2], "x_sigma": 1}
    fit = nhms.Model(plain, regimes=2, emission=emission).at(params | {"transition": TRANSITION})
    ahead, last = fit.forecast(4, draws=3, summary=True), fit.filtered().iloc[-1].to_numpy()
    laws = np.array([last @ np.linalg.matrix_power(TRANSITION, h) for h in range(1, 5)])
    np.testing.assert_allclose(ahead["x_mean"], laws @ [1, 2])
    means = np.array([0, 3]) + np.outer(plain["y"][-2:], [0.5, -0.2])
    np.testing.assert_allclose(ahead["y_mean"][:2], (laws[:2] * means).sum(axis=1))


def test_hamiltons_form_one_step_ahead(plain):
    model = nhms.Model(plain, regimes=2, emission=nhms.SwitchingMean("y ~ 1", order=1))
    mu, ar = np.array([0, 3]), np.array([0.7, 0.2])
    fit = model.at({"y_mu": mu, "y_sigma": [1, 2], "y_ar": ar[:, None], "transition": TRANSITION})
    pairs = fit.filtered().iloc[-1].to_numpy()[:, None] * TRANSITION
    means = mu + ar * (plain["y"].iloc[-1] - mu[:, None])
    ahead = fit.forecast(2, draws=2, quantiles=LEVELS)
    assert ahead["y_mean"][0] == pytest.approx((pairs * means).sum())
    assert_quantiles(
        lambda x: (pairs * stats.norm.cdf(x, means, [1, 2])).sum(), ahead["y_quantile"][:, 0]
    )


@pytest.mark.parametrize("sets", [1, 2])
def test_later_steps_average_the_paths_distributions(sets):
    table = by_hand.table(32)
    fit = by_hand.model(table[:30]).at(by_hand.PARAMS)
    ahead = by_hand.mixture(*[fit] * sets).forecast(
        data=table[30:], draws=7, seed=1, quantiles=LEVELS
    )
    chances, means = [], []
    for y in ahead["y"][:, 0].to_numpy():
        path = table.assign(y=table["y"].mask(table.index == 30, y))
        chances.append(fit.apply(path).predicted().iloc[-1] / 7)
        means.append([by_hand.mean(regime, path["y"], path["x"], 31) for regime in (0, 1)])
    chances = np.array(chances)
    assert ahead["y_mean"][1] == pytest.approx((chances * means).sum())
    below = stats.norm.cdf(ahead["y_quantile"][:, 1].to_numpy()[:, None, None], means, [0.5, 0.8])
    np.testing.assert_allclose((chances * below).sum(axis=(1, 2)), LEVELS, rtol=1e-4)


def test_few_paths_do_not_bias_the_crps():
    table = pd.DataFrame({"y": np.tile([0.0, 1, 2, 1], 2000), "site": np.arange(8000) // 4})
    table["t"] = table.index % 4
    options = {"regimes": 1, "sequence": "site", "time": "t"}
    model = nhms.Model(table[table["t"] < 3], emission=nhms.Normal("y ~ lag(y, 1)"), **options)
    fit = model.at({"y_mu_coef": [[0, 0.9]], "y_sigma": 1}).apply(table[table["t"] < 2])
    scores = fit.backtest(table, 2, draws=2, seed=1)["y_crps"].xs(2, level="horizon")
    _, crps = mean_and_crps(stats.norm(0.81, np.hypot(1, 0.9)).cdf, 1.0, False)
    assert abs(scores.mean() - crps) < 4 * scores.sem() < 0.05


def test_the_ends_of_a_distribution_are_no_quantiles(lynx_fit):
    with pytest.raises(ValueError, match="strictly between 0 and 1"):
        lynx_fit.forecast(1, quantiles=[0, 0.5])


def test_dry_days_of_a_hurdle_of_ones_own_have_uniform_probabilities():
    family = HARD["own hurdle"][0]("y ~ 1")
    predictors, y = [pt.constant([[[v]]]) for v in (0.0, 1.0)], pt.constant([[[0.0, 1.0]]])
    below, at = (graph.eval(mode=NUMPY_MODE).ravel() for graph in family.cdf(predictors, y))
    np.testing.assert_allclose([below, at], [[0, 0.7], [0.4, 0.7]], rtol=1e-6)


def test_paths_with_many_states_keep_their_distribution():
    rng = np.random.default_rng(0)
    means, weights = rng.normal(size=(8, 2000)) + np.arange(8)[:, None], np.arange(1, 9) / 36
    by_path = rng.dirichlet(10 * weights, 2000).T / 2000
    predictors = [means[None, None], np.zeros((1, 1, 1, 1))]
    mixture = mixture_of(nhms.Normal("y ~ 1"), predictors, 0, by_path[None], True)
    assert mixture.mean() == pytest.approx((by_path * means).sum())
    below = stats.norm.cdf(mixture.quantiles(LEVELS)[..., None], means)
    # Four standard errors of a sample of 8,000 draws, which must do worse.
    errors = (by_path * below).sum(axis=(1, 2)) - LEVELS
    assert (np.abs(errors) < 4 * np.sqrt(LEVELS * (1 - LEVELS) / 8000)).all()
