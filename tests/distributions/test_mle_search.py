"""The search of ``find_mle`` on hard inputs, against the formula interface and closed forms."""

import numpy as np
import pymc as pm
import pytest

import pymc_nhms as nhms

pytestmark = pytest.mark.usefixtures("interpreted")


def dirichlet(regimes):
    return pm.Dirichlet("matrix", np.ones((regimes, regimes)))


def softmax(regimes):
    matrix = pm.math.softmax(pm.Normal("logits", shape=(regimes, regimes)), axis=-1)
    return pm.Deterministic("matrix", matrix)


def hidden(y, regimes=2, matrix=dirichlet, **mu):
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", shape=regimes, **mu), pm.HalfNormal("sigma", shape=regimes)
        nhms.HiddenMarkov("y", pm.Normal.dist(mu, sigma), matrix(regimes), observed=y)
    return model


def regression(y, x, z, regimes=2, allowed=True):
    x, z = (np.reshape(np.asarray(columns), (len(y), -1)) for columns in (x, z))
    with pm.Model() as model:
        coefs = pm.Normal("coefs", shape=(regimes, 1 + x.shape[1]))
        moves = pm.Normal("moves", shape=(regimes, regimes, 1 + z.shape[1]))

        def step(_, x, z):
            logits = pm.math.where(np.array(allowed), moves[..., 0] + moves[..., 1:] @ z, -np.inf)
            emission = pm.Normal.dist(coefs[:, 0] + coefs[:, 1:] @ x, sigma)
            return emission, nhms.logit_transition(logits)

        sigma = pm.HalfNormal("sigma", shape=regimes)
        nhms.MarkovSwitching("y", step, covariates=(x, z), observed=y)
    return model


def formula_fit(data, regimes=2, emission="y ~ 1", transition="~ 1", **moves):
    parts = {"emission": nhms.Normal(emission), "transition": nhms.Logit(transition, **moves)}
    return nhms.Model(data, regimes=regimes, **parts).fit()


def test_covariates_far_from_zero_change_only_the_intercepts(plain):
    fit = formula_fit(plain, emission="y ~ x", transition="~ x")
    mle = nhms.find_mle(regression(plain["y"], plain["x"] + 1e5, plain["x"] + 1e5), starts=2)
    assert (mle.loglik, mle.n_params) == (pytest.approx(fit.loglik, abs=1e-6), fit.n_params)
    slopes = ["coefs[0, 1]", "coefs[1, 1]", "moves[0, 1, 1]", "moves[1, 0, 1]"]
    expected = fit.summary().filter(regex=r", x\]", axis=0)[["estimate", "se"]]
    np.testing.assert_allclose(mle.summary().loc[slopes, ["estimate", "se"]], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("copies", "names"),
    [
        (lambda x: (np.c_[x, 2 * x], x), r"coefs\[0, 1\], coefs\[0, 2\] apart"),
        (lambda x: (x, 0 * x + 7), r"moves\[0, 1, 0\], moves\[0, 1, 1\] apart"),
    ],
)
def test_copied_or_constant_covariate_is_refused(plain, copies, names):
    with pytest.raises(ValueError, match=names):
        nhms.find_mle(regression(plain["y"], *copies(plain["x"])))


@pytest.mark.parametrize(
    ("y", "message"), [([2.0] * 20, "y is constant"), ([1.0, 2, 4], "6 parameters.* only 3 values")]
)
def test_too_little_to_fit_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        nhms.find_mle(hidden(y))


def test_parameter_of_a_step_function_is_refused(plain):
    def matrix(_):
        is_above = pm.math.gt(plain["x"].to_numpy(), pm.Normal("cut"))[:, None, None]
        return pm.math.where(is_above, pm.Dirichlet("above", np.ones((2, 2))), dirichlet(2))

    with pytest.raises(ValueError, match="step function of cut"):
        nhms.find_mle(hidden(plain["y"], matrix=matrix))


def test_spare_logits_of_a_softmax_do_no_harm(plain):
    mle, fit = nhms.find_mle(hidden(plain["y"], matrix=softmax), starts=2), formula_fit(plain)
    assert (mle.loglik, mle.n_params) == (pytest.approx(fit.loglik, abs=1e-6), 6)
    table = mle.summary()
    assert table["se"]["matrix[0, 1]"] == pytest.approx(
        fit.summary()["se"]["transition[0, 1]"], 1e-4
    )
    assert set(table["note"].filter(like="logits")) == {"not identified"}


def test_ordered_means_in_other_units(plain):
    model = hidden(100 * plain["y"], mu=[0, 1], transform=pm.distributions.transforms.ordered)
    found = nhms.find_mle(model, starts=6).loglik + 200 * np.log(100)
    assert found == pytest.approx(formula_fit(plain).loglik, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_regimes_are_numbered_by_scale_where_levels_are_alike(plain, seed):
    y = (plain["y"] - 3 * plain["truth"]) * (4 - 3 * plain["truth"])
    mle = nhms.find_mle(hidden(y), starts=3, seed=seed)
    np.testing.assert_allclose(mle.params["sigma"], formula_fit({"y": y}).params["y_sigma"], 1e-4)


@pytest.mark.parametrize("prior", [[0, 0], [-1, 1], [1, -1]])
def test_priors_that_tell_regimes_apart_number_them(plain, prior):
    mle = nhms.find_mle(hidden(plain["y"], mu=prior), starts=3)
    np.testing.assert_allclose(mle.params["mu"], [3, 0] if prior[0] > 0 else [0, 3], atol=0.3)


def test_angles_about_the_cut(plain):
    y = np.random.default_rng(0).vonmises(np.pi * plain["truth"], 4) % (2 * np.pi)
    with pm.Model() as model:
        emission = pm.VonMises.dist(pm.Flat("mu", shape=2), pm.HalfNormal("kappa", shape=2))
        nhms.HiddenMarkov("y", emission, dirichlet(2), observed=y)
    fit = nhms.Model({"y": y}, regimes=2, emission=nhms.VonMises("y ~ 1")).fit()
    assert nhms.find_mle(model, starts=4).loglik == pytest.approx(fit.loglik, abs=1e-5)


def test_forbidden_move_is_not_counted_or_decoded():
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=300), np.cumsum(rng.random(300) < 0.15) % 3
    data, allowed = {"y": rng.normal(4.0 * truth), "x": x}, np.eye(3) + np.roll(np.eye(3), 1, 1) > 0
    fit = formula_fit(data, 3, "y ~ x", "~ x", allowed=allowed)
    model = regression(data["y"], x, x, 3, allowed)
    mle = nhms.find_mle(model, starts=8)
    assert (mle.loglik, mle.n_params) == (pytest.approx(fit.loglik, abs=1e-5), fit.n_params)
    for name in ("y_regime", "y_viterbi"):
        path = nhms.recover_regimes(mle.params, model, viterbi=name == "y_viterbi")[name].values
        assert allowed[path[:-1], path[1:]].all()


def test_threshold_shared_by_two_moves_is_called_one(shared_threshold):
    model = regression(shared_threshold["y"], shared_threshold["z"], shared_threshold["z"], 3)
    with pytest.warns(nhms.FitWarning, match="leaving regime 0 run to infinity"):
        nhms.find_mle(model, start={"coefs": [[0, 0], [8, 0], [16, 0]]})


def test_spike_on_two_wet_days_at_one_station_is_a_collapse():
    rng = np.random.default_rng(0)
    is_wet = np.arange(200) // 50 % 2 == 1
    y = rng.gamma(2, 4, (200, 2)) * (rng.random((200, 2)) < np.c_[0.9 * is_wet, 0.3 + 0.6 * is_wet])
    y[[20, 120], 0] = 3.0, 3.1
    with pm.Model() as model:
        mu, sigma = (pm.HalfNormal(name, 8, shape=(2, 2)) for name in ("mu", "sigma"))
        emission = pm.HurdleGamma.dist(pm.Beta("psi", 1, 1, shape=(2, 2)), mu=mu, sigma=sigma)
        nhms.HiddenMarkov("y", emission, dirichlet(2), observed=y)
    start = {
        "mu": [[3.05, 8], [8, 8]],
        "sigma": [[0.05, 6], [6, 6]],
        "psi": [[0.02, 0.3], [0.9, 0.9]],
    }
    with pytest.warns(nhms.FitWarning, match="regime 0 is very narrow"):
        nhms.find_mle(model, start=start | {"matrix": [[0.98, 0.02], [0.02, 0.98]]})

    # Where regime 0 is always dry, its amounts have no estimate, and that is no fault.
    dry = nhms.find_mle(
        model, start=start | {"psi": [[1e-9, 0.3], [0.9, 0.9]], "mu": [[1, 8], [8, 8]]}
    )
    assert dry.summary()["note"]["mu[0, 0]"] == "the likelihood is flat here"


def test_too_many_regimes_for_rounded_values(plain):
    mle = nhms.find_mle(hidden(plain["y"][:30].round(), 4), starts=12)
    assert mle.optima["starts"].sum() + mle.failed_starts == 12
    assert set(mle.optima["status"]) == {"regular", "collapsed"}
    assert (mle.params["sigma"] > 0.1).all()


@pytest.mark.slow
def test_four_regimes_reach_the_optimum_of_the_formula_interface(plain):
    assert nhms.find_mle(hidden(plain["y"], 4)).loglik > formula_fit(plain, 4).loglik - 1e-3
