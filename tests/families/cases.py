"""One row for each family: its declaration, true parameters, and its law written with SciPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.special import expit, softmax

import pymc_nhms as nhms

TRANSITION = np.array([[0.95, 0.05], [0.08, 0.92]])


class Logistic(nhms.Family):
    parameters = (
        nhms.Parameter("mu", role="location"),
        nhms.Parameter("s", nhms.links.LOG, "scale"),
    )

    def distribution(self, mu, s):
        return pm.Logistic.dist(mu, s)

    def start(self, y, weights):
        mu = (weights * y).sum(axis=1)
        return {"mu": mu, "s": (weights * abs(y - mu[:, None])).sum(axis=1)}


class Law:
    """A law with SciPy's ``logp``, ``below``, ``at`` and ``draw``, after an optional atom at 0."""

    def __init__(self, frozen, psi=1.0, above=None):
        self.frozen, self.psi, self.above = frozen, psi, above
        self.is_discrete = hasattr(frozen, "pmf")
        self.cut = 0.0 if above is None else frozen.cdf(above)

    def logp(self, y):
        density = self.frozen.pmf(y) if self.is_discrete else (y != 0) * self.frozen.pdf(y or 1)
        return np.log(self.psi * density / (1 - self.cut) + (y == 0) * (1 - self.psi))

    def at(self, y):
        return 1 - self.psi + self.psi * max(self.frozen.cdf(y) - self.cut, 0) / (1 - self.cut)

    def below(self, y):
        return self.at(y) - (np.exp(self.logp(y)) if self.is_discrete or y == 0 else 0)

    def draw(self, rng):
        return (rng.random() < self.psi) * self.frozen.ppf(rng.uniform(self.cut, 1))


class Circular:
    """The law with density proportional to exp(sum of pull * cos(y - angle)), on a fine grid."""

    grid = np.linspace(-np.pi, np.pi, 4001)

    def __init__(self, *pulls):
        self.shape = lambda y: sum(pull * np.cos(y - angle) for pull, angle in pulls)
        heights = np.exp(self.shape(self.grid))
        self.areas = np.append(0, np.cumsum(heights[1:] + heights[:-1])) * np.pi / 4000

    def logp(self, y):
        return self.shape(y) - np.log(self.areas[-1])

    def at(self, y):
        return np.interp(y, self.grid, self.areas / self.areas[-1])

    below = at

    def draw(self, rng):
        return np.interp(rng.random(), self.areas / self.areas[-1], self.grid)


def gamma(mu, sigma):
    return stats.gamma((mu / sigma) ** 2, scale=sigma**2 / mu)


def choice(p):
    return Law(stats.rv_discrete(values=(range(len(p)), p)))


def joint_normal(mean, sigma, corr, row, name):
    """The law of one of a, b and c, given those before it that the row has."""
    matrix = np.eye(3)
    matrix[[1, 2, 2], [0, 0, 1]] = matrix[[0, 0, 1], [1, 2, 2]] = corr
    cov, own = matrix * np.outer(sigma, sigma), "abc".index(name)
    values = np.array([row.get(other, np.nan) for other in "abc"[:own]])
    given = np.flatnonzero(~np.isnan(values))
    slopes = np.linalg.solve(cov[np.ix_(given, given)], cov[given, own])
    centre = mean[own] + slopes @ (values[given] - mean[given])
    return Law(stats.norm(centre, np.sqrt(cov[own, own] - slopes @ cov[given, own])))


@dataclass
class Case:
    """``law(row, name, *values)`` takes one regime's values of ``truth``, in its order.

    A row has the covariates x and n, the last row's first response as ``lag``, and ``one_x``.
    """

    family: nhms.Family
    truth: dict
    law: Callable

    @property
    def params(self):
        return {**self.truth, "transition": TRANSITION}

    def law_at(self, regime, row, name):
        return self.law(row, name, *(np.array(values[regime]) for values in self.truth.values()))

    def rows(self, table):
        lags = table[self.family.responses[0]].shift()
        for row in table.assign(lag=lags).to_dict("records"):
            yield row | {"one_x": np.array([1, row["x"]])}

    def table(self, size, seed=0):
        """Simulate without the package."""
        rng, regime, lag, rows = np.random.default_rng(seed), 0, 0.5, []
        for _ in range(size):
            regime, x = int(rng.random() < TRANSITION[regime, 1]), rng.normal()
            row = {"x": x, "n": rng.integers(3, 30), "lag": lag, "one_x": np.array([1, x])}
            for name in self.family.responses:
                row[name] = float(self.law_at(regime, row, name).draw(rng))
            lag = row[self.family.responses[0]]
            rows.append(row)
        return pd.DataFrame(rows).drop(columns=["lag", "one_x"])

    def model(self, table, **options):
        return nhms.Model(table, regimes=2, emission=self.family, **options)


def one(function):
    """The law of a family with one response, from a function of the row and the parameters."""
    return lambda row, _, *values: function(row, *values)


def each(function):
    """The law of a family with a copy for a and for b, from a function of constants."""
    return lambda _, name, *values: function(*(value["ab".index(name)] for value in values))


SIGMAS, CORRS = [[1, 2, 0.5], [2, 1, 1]], [[0.6, -0.3, 0.2], [-0.5, 0.4, 0.1]]
MEANS = [[0, 1, 2], [4, -1, 2]]
HURDLE = {"mu": [[3, 2], [9, 12]], "sigma": [[1.5, 1], [6, 7]], "psi": [[0.3, 0.4], [0.9, 0.8]]}

CASES = {
    "Normal": Case(
        nhms.Normal("y ~ lag(y, 1)", sigma="~ x"),
        {"y_mu_coef": [[0, 0.5], [3, 0.2]], "y_sigma_coef": [[-0.5, 0.3], [0, -0.2]]},
        one(lambda r, mu, s: Law(stats.norm(mu @ [1, r["lag"]], np.exp(s @ r["one_x"])))),
    ),
    "StudentT": Case(
        nhms.StudentT("y ~ x", shared="nu"),
        {"y_mu_coef": [[0, 1], [4, -1]], "y_sigma": [1, 0.5], "y_nu": [4, 4]},
        one(lambda r, mu, sigma, nu: Law(stats.t(nu, mu @ r["one_x"], sigma))),
    ),
    "Logistic": Case(
        Logistic("y ~ 1"),
        {"y_mu": [0, 4], "y_s": [1, 0.5]},
        one(lambda r, mu, s: Law(stats.logistic(mu, s))),
    ),
    "LogNormal": Case(
        nhms.LogNormal("y ~ log(lag(y, 1))"),
        {"y_mu_coef": [[0, 0.5], [1.5, 0.3]], "y_sigma": [0.5, 0.3]},
        one(lambda r, mu, s: Law(stats.lognorm(s, scale=np.exp(mu[0]) * r["lag"] ** mu[1]))),
    ),
    "Gamma": Case(
        nhms.Gamma("y ~ x"),
        {"y_mu_coef": [[0, 0.2], [2, -0.1]], "y_sigma": [0.5, 3]},
        one(lambda r, mu, sigma: Law(gamma(np.exp(mu @ r["one_x"]), sigma))),
    ),
    "Weibull": Case(
        nhms.Weibull("y ~ 1"),
        {"y_beta": [2, 8], "y_alpha": [1.5, 3]},
        one(lambda r, beta, alpha: Law(stats.weibull_min(alpha, scale=beta))),
    ),
    "Beta": Case(
        nhms.Beta("y ~ 1"),
        {"y_mu": [0.2, 0.7], "y_nu": [12, 6]},
        one(lambda r, mu, nu: Law(stats.beta(mu * nu, (1 - mu) * nu))),
    ),
    "HurdleGamma": Case(
        nhms.HurdleGamma("a + b ~ 1"), HURDLE, each(lambda mu, s, psi: Law(gamma(mu, s), psi))
    ),
    "HurdleGamma-wet": Case(
        nhms.HurdleGamma("a + b ~ 1", wet=1),
        HURDLE,
        each(lambda mu, s, psi: Law(gamma(mu, s), psi, above=1)),
    ),
    "VonMises": Case(
        nhms.VonMises("y ~ 1"),
        {"y_mu": [1, 3.1], "y_kappa": [3, 8]},
        one(lambda r, mu, kappa: Circular((kappa, mu))),
    ),
    "VonMises-lag": Case(
        nhms.VonMises("y ~ lag(y, 1)"),
        {"y_mu": [0.5, -2.5], "y_kappa": [2, 4], "y_ar": [[8], [1]]},
        one(lambda r, mu, kappa, ar: Circular((kappa, mu), (ar[0], r["lag"]))),
    ),
    "Poisson": Case(
        nhms.Poisson("y ~ x + offset(log(n))"),
        {"y_mu_coef": [[-2, 0.3, 1], [-0.5, -0.2, 1]]},
        one(lambda r, mu: Law(stats.poisson(r["n"] * np.exp(mu[:2] @ r["one_x"])))),
    ),
    "NegativeBinomial": Case(
        nhms.NegativeBinomial("y ~ 1"),
        {"y_mu": [3, 20], "y_alpha": [2, 6]},
        one(lambda r, mu, alpha: Law(stats.nbinom(alpha, alpha / (alpha + mu)))),
    ),
    "ZeroInflatedPoisson": Case(
        nhms.ZeroInflatedPoisson("y ~ 1", psi="~ x"),
        {"y_mu": [2.5, 9], "y_psi_coef": [[0.5, 1], [1.5, -0.5]]},
        one(lambda r, mu, psi: Law(stats.poisson(mu), expit(psi @ r["one_x"]))),
    ),
    "Bernoulli": Case(
        nhms.Bernoulli("a + b ~ 1"),
        {"p": [[0.1, 0.3], [0.8, 0.9]]},
        each(lambda p: Law(stats.bernoulli(p))),
    ),
    "Binomial": Case(
        nhms.Binomial("y ~ x", trials="n"),
        {"y_p_coef": [[-1, 0.5], [1, -0.3]]},
        one(lambda r, p: Law(stats.binom(r["n"], expit(p @ r["one_x"])))),
    ),
    "Binomial-10": Case(
        nhms.Binomial("y ~ 1", trials=10),
        {"y_p": [0.2, 0.6]},
        one(lambda r, p: Law(stats.binom(10, p))),
    ),
    "Categorical": Case(
        nhms.Categorical("y ~ 1", levels=[0, 1, 2]),
        {"y_p": [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]},
        one(lambda r, p: choice(p)),
    ),
    "Categorical-x": Case(
        nhms.Categorical("y ~ x", levels=[0, 1, 2]),
        {"y_p_coef": [[[0, 0], [-1, 0.5], [-2, -0.5]], [[0, 0], [1, -0.5], [2, 0.5]]]},
        one(lambda r, p: choice(softmax(p @ r["one_x"]))),
    ),
    "MvNormal": Case(
        nhms.MvNormal("a + b + c ~ lag(a, 1)"),
        {
            "mu_coef": [[[0, 0.5], [1, 0.2], [2, 0]], [[3, 0.2], [-1, 0], [2, -0.3]]],
            "sigma": SIGMAS,
            "corr": CORRS,
        },
        lambda r, name, mu, sigma, corr: joint_normal(mu @ [1, r["lag"]], sigma, corr, r, name),
    ),
    "MvNormal-shared": Case(
        nhms.MvNormal("a + b + c ~ 1", covariance="shared"),
        {"mu": MEANS, "sigma": SIGMAS[:1] * 2, "corr": CORRS[:1] * 2},
        lambda r, name, mu, sigma, corr: joint_normal(mu, sigma, corr, r, name),
    ),
    "MvNormal-diagonal": Case(
        nhms.MvNormal("a + b + c ~ 1", covariance="diagonal"),
        {"mu": MEANS, "sigma": SIGMAS},
        lambda r, name, mu, sigma: joint_normal(mu, sigma, 0, r, name),
    ),
}
