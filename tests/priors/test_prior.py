import json

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nhms as nhms
from pymc_nhms.sampling.space import Space
from pymc_nhms.specification.named_parameters import from_params, to_dataset

PARAMS = {
    "y_mu_coef": [[0.1, 0.3], [2.5, -0.2]],
    "y_sigma": [0.8, 1.3],
    "transition": [[0.9, 0.1], [0.2, 0.8]],
}


def regression(table, **options):
    emission = nhms.Normal("y ~ x", shared=options.pop("shared", []))
    return nhms.Model(table, **{"regimes": 2, "emission": emission} | options)


def log_prior(model, params):
    return model.definition.prior(from_params(model.definition.problem.spec, params))[0]


def prior_draws(model, n=20_000):
    space = Space(model.definition.prior)
    coefs = space.to_coefs(np.random.default_rng(0).normal(size=(n, space.size)))[0]
    return to_dataset(model.definition.problem.spec, coefs, "draw")


def test_the_default_is_the_documented_normal(plain):
    plain["x"] += 5
    y, x = plain["y"], plain["x"]
    residual = np.std(y - np.polyval(np.polyfit(x, y, 1), x))

    def by_hand(params):
        mu, moves = np.array(params["y_mu_coef"]), np.array(params["transition"])
        return (
            stats.norm.logpdf(mu @ [1, x.mean()], y.mean(), 2 * y.std(ddof=0)).sum()
            + stats.norm.logpdf(mu[:, 1], 0, y.std(ddof=0) / x.std(ddof=0)).sum()
            + stats.norm.logpdf(np.log(params["y_sigma"]), np.log(residual), 1).sum()
            + stats.norm.logpdf(np.log(1 / moves.diagonal() - 1), np.log(0.25), 2.5).sum()
        )

    other = {
        "y_mu_coef": [[1, 0], [-4, 1]],
        "y_sigma": [0.1, 3],
        "transition": np.full((2, 2), 0.5),
    }
    model = regression(plain)
    change = log_prior(model, PARAMS) - log_prior(model, other)
    assert change == pytest.approx(by_hand(PARAMS) - by_hand(other))


def test_overrides_have_their_own_density_and_gradient(plain):
    priors = {
        "y_mu_coef": pm.StudentT.dist(4, mu=[1, 0], sigma=2),
        "y_mu_coef[x]": pm.Uniform.dist(-1, 1),
        "y_sigma": pm.Gamma.dist(2, [4, 3]),
        "transition": pm.Dirichlet.dist([[8, 2], [3, 7]]),
    }
    model = regression(plain, priors=priors)
    expected = (
        stats.t.logpdf([0.1, 2.5], 4, 1, 2).sum()
        + 2 * np.log(0.5)
        + stats.gamma.logpdf([0.8, 1.3], 2, scale=[1 / 4, 1 / 3]).sum()
        + stats.beta.logpdf([0.9, 0.2], [8, 3], [2, 7]).sum()
    )
    assert log_prior(model, PARAMS) == pytest.approx(expected)
    assert not model.definition.prior.is_exchangeable

    coefs, axes = (
        from_params(model.definition.problem.spec, PARAMS),
        model.definition.problem.spec.layout.basis.T,
    )
    slopes = [
        model.definition.prior(coefs + 1e-6 * a)[0] - model.definition.prior(coefs - 1e-6 * a)[0]
        for a in axes
    ]
    np.testing.assert_allclose(
        axes @ model.definition.prior(coefs)[1], np.divide(slopes, 2e-6), atol=1e-6
    )

    described = json.loads(
        json.dumps({k: law.describe() for k, law in model.definition.prior.laws.items()})
    )
    assert log_prior(regression(plain, priors=described), PARAMS) == pytest.approx(expected)


def test_a_slope_with_its_own_prior_leaves_the_level_alone(plain):
    plain["x"] += 100
    model = regression(plain, priors={"y_mu_coef[x]": pm.Normal.dist(0, 1)})
    mu = prior_draws(model)["y_mu_coef"].to_numpy()
    np.testing.assert_allclose(mu[..., 1].std(axis=0), 1, rtol=0.03)
    np.testing.assert_allclose(
        (mu @ [1, plain["x"].mean()]).std(0), 2 * plain["y"].std(), rtol=0.03
    )


def test_the_default_treats_the_regimes_alike(plain):
    model = regression(plain, regimes=3, initial="estimated", transition=nhms.Logit("~ x"))
    layout = model.definition.problem.spec.layout
    coefs = layout.to_coefs(np.random.default_rng(0).normal(size=layout.n_free))
    for order in ([1, 2, 0], [1, 0, 2]):
        moved = layout.relabel(coefs, np.array(order))
        assert model.definition.prior(moved)[0] == pytest.approx(model.definition.prior(coefs)[0])


def test_shared_and_forbidden_entries_keep_their_constraints(plain):
    allowed = [[1, 1, 0], [1, 1, 1], [0, 1, 1]]
    priors = {"transition": pm.Dirichlet.dist([1, 2, 3]), "y_sigma": pm.HalfNormal.dist(2)}
    transition = nhms.Logit(allowed=allowed)
    model = regression(plain, regimes=3, transition=transition, shared="sigma", priors=priors)
    draws = prior_draws(model, 50)
    assert ((draws["transition"] > 0) == np.array(allowed, bool)).all()
    assert (draws["y_sigma"].std("regime") < 1e-12).all()
    space = Space(model.definition.prior)
    coefs = from_params(model.definition.problem.spec, draws.isel(draw=0))
    point = space.locate(coefs, model.definition.problem.spec.layout.basis.T)[0]
    np.testing.assert_allclose(space.to_coefs(point[None])[0][0], coefs, atol=1e-10)


def test_map_with_one_regime_is_ridge_regression(plain):
    priors = {"y_mu_coef": pm.Normal.dist([1, 0.5], [0.1, 0.05])}
    fit = regression(plain, regimes=1, fixed={"y_sigma": 2.0}, priors=priors).fit("map")
    x, precision = np.c_[np.ones(200), plain["x"]], np.diag([100.0, 400.0])
    covariance = np.linalg.inv(x.T @ x / 4 + precision)
    mean = covariance @ (x.T @ plain["y"] / 4 + precision @ [1, 0.5])
    np.testing.assert_allclose(fit.params["y_mu_coef"][0], mean, rtol=1e-5)
    np.testing.assert_allclose(fit.summary()["se"], np.sqrt(covariance.diagonal()), rtol=1e-4)


def test_map_starts_inside_a_bounded_prior(plain):
    priors = {"y_mu_coef[x]": pm.LogNormal.dist(0, 0.2)}
    fit = regression(plain, priors=priors).fit("map", starts=3)
    assert fit.converged
    assert (fit.params["y_mu_coef"][:, 1] > 0).all()


def test_map_holds_a_threshold_finite_without_a_warning(plain):
    plain["y"] += 6 * (plain["x"] > 0) - 3 * plain["truth"]
    model = nhms.Model(
        plain, regimes=2, emission=nhms.Normal("y ~ 1"), transition=nhms.Logit("~ x")
    )
    fit = model.fit("map")
    assert fit.status == "regular"
    assert np.isfinite(fit.summary()["se"]).all()


def test_priors_print_with_the_model(plain):
    text = repr(regression(plain, priors={"y_sigma": pm.InverseGamma.dist(3, 2)}))
    assert "y_sigma ~ InverseGamma(alpha=3, beta=2)" in text
    assert f"y_mu_coef[x] ~ Normal(0, {plain['y'].std() / plain['x'].std():.3g})" in text


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"sigma": pm.HalfNormal.dist(1)}, "not one of .*y_sigma"),
        ({"y_mu_coef[z]": pm.Normal.dist()}, "has the terms"),
        ({"y_sigma": 1.0}, "continuous distributions"),
        ({"y_sigma": pm.Poisson.dist(1)}, "continuous distributions"),
        ({"y_sigma": {"distribution": "eval"}}, "continuous distributions"),
        ({"y_sigma": pm.HalfNormal.dist(pm.HalfNormal.dist())}, "must be numbers"),
        ({"y_sigma": pm.Normal.dist(1, 1)}, "outside its range"),
        ({"y_sigma": pm.HalfNormal.dist(-1)}, "needs sigma > 0"),
        ({"y_sigma": pm.HalfNormal.dist([1, 2, 3])}, "must broadcast"),
        ({"y_mu_coef[x]": pm.Normal.dist([0, 1])}, "same prior in every regime"),
        ({"transition": pm.Beta.dist(1, 1)}, "must have a Dirichlet"),
        ([pm.Normal.dist()], "must be a dict"),
    ],
)
def test_bad_priors_are_refused_at_once(plain, priors, message):
    with pytest.raises(ValueError, match=message):
        regression(plain, priors=priors, shared="x")
