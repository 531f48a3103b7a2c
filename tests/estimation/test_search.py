"""Default fits: the optimum, the verdict on it, and its numbering."""

import joblib
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

import pymc_nhms as nhms
from pymc_nhms.estimation.maximisation import Estimator, FormulaObjective
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.search.optimiser import newton_step

LYNX_BEST = 28.426


def model_of(data, formula="y ~ 1", regimes=2, transition="~ 1", **options):
    parts = {"emission": nhms.Normal(formula), "transition": nhms.Logit(transition)}
    return nhms.Model(data, regimes=regimes, **parts, **options)


def test_the_published_lynx_values_climb_to_the_papers_optimum(
    lynx_model, lynx_published, lynx_fit
):
    assert_allclose(lynx_model.loglik(lynx_published), 26.8615, atol=5e-5)
    assert_allclose(lynx_fit.loglik, 27.4261, atol=5e-5)
    params = lynx_fit.params
    expected = [[0.5427, 1.1147, -0.2393], [1.0259, 1.4916, -0.8707]]
    assert_allclose(params.y_mu_coef, expected, atol=1e-4)
    assert_allclose(params.y_sigma, [0.1441, 0.2210], atol=1e-4)
    leaving = params.transition_coef.sum("to_regime")
    assert_allclose(leaving, [[-45.76, 13.86], [9.129, -3.352]], rtol=5e-4)
    assert (lynx_fit.converged, lynx_fit.n_obs, lynx_fit.n_params) == (True, 112, 12)


def test_the_default_lynx_fit_finds_the_higher_regular_optimum(lynx_model):
    fits = [lynx_model.fit(seed=seed) for seed in range(20)]
    assert all(fit.status == "regular" and fit.converged for fit in fits)
    assert sum(abs(fit.loglik - LYNX_BEST) < 1e-3 for fit in fits) >= 19
    fit = lynx_model.fit()
    assert fit.params.identical(lynx_model.fit().params)
    assert_allclose(fit.params.y_sigma, [0.2486, 0.0891], atol=1e-4)
    papers = fit.optimum(int((fit.optima.loglik - 27.4261).abs().argmin()))
    assert_allclose(papers.params.y_sigma, [0.2210, 0.1441], atol=1e-4)


def test_one_regime_is_ordinary_regression(plain):
    fit, line = model_of(plain, "y ~ x", regimes=1).fit(), stats.linregress(plain.x, plain.y)
    assert_allclose(fit.params.y_mu_coef[0], [line.intercept, line.slope])
    errors = np.array([line.intercept_stderr, line.stderr]) * np.sqrt(198 / 200)
    assert_allclose(fit.summary().se[:2], errors, rtol=1e-5)
    assert fit.n_params == 3


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e6)])
def test_units_do_not_matter(plain, scale, shift):
    def fit_to(data):
        return model_of(data, "y ~ lag(y, 1) + x", transition="~ x").fit()

    clean, moved = fit_to(plain), fit_to(plain.assign(y=scale * plain.y + shift, x=plain.x + 1e5))
    assert_allclose(moved.loglik, clean.loglik - 199 * np.log(scale), atol=1e-6)
    assert_allclose(moved.smoothed(), clean.smoothed(), atol=1e-4)
    rows = ["y_sigma[0]", "y_mu_coef[1, x]"]
    found, expected = moved.summary().loc[rows], clean.summary().loc[rows]
    assert_allclose(found / [*[scale] * 4, 1, 1], expected, rtol=2e-3)


@pytest.mark.parametrize("kind", ["level", "scale", "slope"])
def test_every_seed_gives_the_same_optimum_and_numbering(plain, kind):
    noise = plain.y - 3 * plain.truth
    y = {"level": plain.y, "scale": noise * (1 + 3 * plain.truth)}.get(kind)
    data = plain.assign(y=noise + plain.x * (4 * plain.truth - 2) if y is None else y)
    first, *others = (model_of(data, "y ~ x").fit(seed=seed) for seed in range(20))
    for other in others:
        assert_allclose(other.params.y_mu_coef, first.params.y_mu_coef, atol=1e-4)
    agreement = (first.viterbi() == plain.truth).mean()
    assert (max(agreement, 1 - agreement) if kind == "slope" else agreement) > 0.85


@pytest.mark.parametrize(("rows", "value"), [(slice(60, 89), 1.5), (slice(70, 70), 50)])
def test_ties_and_outliers_do_not_make_a_collapse_win(plain, rows, value):
    plain.loc[rows, "y"] = value
    fit = model_of(plain).fit()
    assert (fit.status, fit.converged) == ("regular", True)
    assert fit.params.y_sigma.min() > 0.3


def test_a_fit_with_nothing_but_collapses_says_so():
    data = pd.DataFrame({"y": np.repeat([0.0, 1, 0, 1], 10)})
    with pytest.warns(nhms.FitWarning, match="scale of regime . runs to zero"):
        fit = model_of(data).fit(start={"y_mu": [0.1, 0.9], "y_sigma": 0.1, "transition": 0.5})
    assert (fit.status, fit.converged) == ("collapsed", False)


def test_quiet_and_rare_regimes_are_no_collapse(plain):
    noise = plain.y - 3 * plain.truth
    pegged = model_of(plain.assign(y=noise * np.where(plain.truth, 1, 0.001))).fit()
    assert pegged.converged
    assert_allclose(pegged.params.y_sigma, [0.001, 1], rtol=0.2)
    for level, scale in (-12, 1), (0, 25), (-12, 0.05):
        in_crisis = plain.index.isin(range(90, 96))
        fit = model_of(plain.assign(y=np.where(in_crisis, level + scale * noise, noise))).fit()
        assert fit.converged
        assert ((fit.viterbi() == fit.viterbi()[92]) == in_crisis).mean() > 0.99


@pytest.mark.filterwarnings("ignore::pymc_nhms.FitWarning")
@pytest.mark.parametrize("rounded", [False, True])
def test_too_many_regimes_give_no_nan(plain, rounded):
    fit = model_of(plain[:30].round() if rounded else plain, regimes=4).fit()
    assert np.isfinite(fit.loglik)
    assert np.isfinite(fit.summary().estimate).all()
    assert_allclose(fit.smoothed().sum(axis=1), 1)
    assert fit.converged == (fit.status == "regular")
    missing = fit.summary().se.isna()
    assert not missing.any() or (fit.summary().note[missing] != "").all()


@pytest.mark.parametrize("method", ["mle", "em", "map"])
def test_running_out_of_iterations_is_reported(lynx_model, plain, method):
    for model in lynx_model, model_of(plain):
        with pytest.warns(nhms.FitWarning, match="max_iter=2"):
            assert not model.fit(method, max_iter=2).converged


def test_an_exact_threshold_is_called_one(plain):
    data = plain.assign(y=plain.y - 3 * plain.truth + 6 * (plain.x > 0.3))
    with pytest.warns(nhms.FitWarning, match="Threshold limit.*Use Threshold"):
        fit = model_of(data, transition="~ x").fit()
    summary = fit.summary()
    assert summary.se.isna().tolist() == summary.index.str.startswith("transition").tolist()
    assert summary.note[summary.se.isna()].str.contains("infinity").all()
    assert (fit.viterbi() == (plain.x > 0.3)).all()


def test_more_parameters_than_rows_is_an_error(plain):
    with pytest.raises(ValueError, match="20 parameters, but there are only 12"):
        model_of(plain[:12], regimes=4).fit()


def test_priors_settle_more_parameters_than_values():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(30, 14))).add_prefix("x")
    data["y"] = rng.normal(size=30)
    known = data.assign(regime=np.arange(30) // 5 % 2)
    model = model_of(known, f"y ~ {' + '.join(data.columns[:-1])}", known="regime",
        fixed={"y_sigma": 1}, priors={"y_mu_coef": pm.Normal.dist(0, 0.5)})  # fmt: skip
    fit, own = model.fit("map"), data[known.regime == 0].to_numpy()
    design = np.c_[np.ones(15), own[:, :-1]]
    ridge = np.linalg.solve(design.T @ design + 4 * np.eye(15), design.T @ own[:, -1])
    assert_allclose(fit.params.y_mu_coef[0], ridge, atol=1e-5)
    assert fit.converged
    with pytest.warns(nhms.FitWarning, match="scale of regime . runs to zero"):
        model_of(known, f"y ~ {' + '.join(data.columns[:-1])}", known="regime").fit("map", starts=1)


def test_a_newton_step_lands_on_the_top_of_a_quadratic(plain):
    model = model_of(plain, "y ~ x + I(x**2)", regimes=1, fixed={"y_sigma": 1})
    objective = FormulaObjective(Likelihood(model.definition.problem))
    start = model.at({"y_mu_coef": [[1, 0, 0]], "y_sigma": 1}).coefs
    value, gradient, sizes = objective.survey(start)
    basis = objective.basis * sizes
    top = start + basis @ newton_step(objective, start, value, gradient * sizes, basis)
    assert_allclose(top[:3], np.polyfit(plain.x, plain.y, 2)[::-1], atol=1e-8)


def test_restarts_after_many_gaps_leave_the_slopes_unbiased(lynx_fit):
    y = lynx_fit.simulate(100_000, seed=0).y[0].to_numpy()
    data = pd.DataFrame({"y": np.where(np.random.default_rng(0).random(len(y)) < 0.2, np.nan, y)})
    slopes = {}
    for initial in None, "stationary":
        model = model_of(
            data, "y ~ lag(y, 1) + lag(y, 2)", transition="~ lag(y, 2)", initial=initial
        )
        start = dict(lynx_fit.params, initial_coef=np.zeros((2, 3)))
        slopes[initial] = model.fit(start=start).summary().loc["transition_coef[0, 1, lag(y, 2)]"]
    truth = float(lynx_fit.params.transition_coef[0, 1, 1])
    assert abs(slopes[None].estimate - truth) < 3 * slopes[None].se
    assert slopes["stationary"].estimate < 0.7 * truth


@pytest.mark.parametrize(("persistence", "simpler"), [(0, "stationary"), (0.95, "estimated")])
def test_restarts_after_many_missing_covariates_leave_the_slopes_unbiased(persistence, simpler):
    rng, regimes = np.random.default_rng(0), [0]
    x = lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], rng.normal(size=40_000))
    for value, noise in zip(x[1:], rng.logistic(size=len(x)), strict=False):
        regimes.append(regimes[-1] ^ int(-2.6 + (0.8, -0.8)[regimes[-1]] * value > noise))
    holed = np.where(rng.random(len(x)) < 0.2, np.nan, x)
    data = {"y": rng.normal(2.0 * np.array(regimes)), "x": holed}
    rows, misses = ["transition_coef[0, 1, x]", "transition_coef[1, 0, x]"], {}
    for initial in None, simpler:
        slopes = model_of(data, transition="~ x", initial=initial).fit(starts=2).summary().loc[rows]
        misses[initial] = ((slopes["estimate"] - [0.8, -0.8]).abs() / slopes["se"]).max()
    assert misses[None] < 3 < misses[simpler]


def test_workers_reach_the_optima_of_one():
    model = model_of(nhms.datasets.lynx(), "y ~ lag(y, 1)", regimes=3)
    alone = model.fit(starts=40)
    with joblib.parallel_config(backend="threading"):
        together = model.fit(starts=40, n_jobs=3)
    assert len(alone.optima) > 2
    assert together.optima.equals(alone.optima)
    assert together.params.identical(alone.params)


def test_change_points_are_found_by_most_starts():
    regimes = np.repeat(range(4), [150, 60, 200, 90])
    y = np.random.default_rng(0).normal(np.array([0, 3, -1, 2])[regimes])
    transition = nhms.Logit(allowed=np.eye(4) + np.eye(4, k=1))
    fit = nhms.Model(
        {"y": y}, regimes=4, emission=nhms.Normal("y ~ 1"), transition=transition
    ).fit()
    assert (fit.viterbi() != regimes).sum() <= 3
    assert fit.optima.starts[0] > fit.optima.starts.sum() / 3


@pytest.mark.parametrize("matrix", [np.eye(2), [[0.9, 0.1], [0, 1]]])
def test_a_given_matrix_must_have_one_stationary_law(matrix):
    data, params = {"y": [100, 0, 0, 0]}, {"y_mu": [0, 100], "y_sigma": 1, "transition": matrix}
    with pytest.raises(ValueError, match="Give the model an initial="):
        model_of(data).loglik(params)
    staying = -5000 - 2 * np.log(2 * np.pi) + 3 * np.log(matrix[0][0])
    assert_allclose(model_of(data, initial=[1, 0]).loglik(params), staying, rtol=1e-12)


def test_a_threshold_shared_by_two_moves_is_called_one(shared_threshold):
    with pytest.warns(nhms.FitWarning, match="leaving regime 0 run to infinity"):
        fit = model_of(shared_threshold, regimes=3, transition="~ z").fit()
    assert fit.status == "threshold limit"


@pytest.mark.slow
def test_a_spike_on_two_wet_days_of_a_dry_regime_is_a_collapse():
    rng = np.random.default_rng(0)
    is_wet = np.arange(200) // 50 % 2 == 1
    y = rng.gamma(2, 4, 200) * (is_wet & (rng.random(200) < 0.9))
    y[[20, 120]] = 3.0, 3.1
    model = nhms.Model({"y": y}, regimes=2, emission=nhms.HurdleGamma("y ~ 1"))
    start = {"y_mu": [3.05, 8], "y_sigma": [0.05, 6], "y_psi": [0.02, 0.9], "transition": 0.5}
    found = Estimator()(Likelihood(model.definition.problem), model.at(start).coefs)
    assert found.problem.startswith("regime 0 is very narrow")


@pytest.mark.parametrize("regimes", [12, 20])
def test_many_regimes_reach_the_fit_that_starts_at_the_truth(regimes):
    rng = np.random.default_rng(regimes)
    path = np.cumsum((rng.random(3000) < 0.05) * rng.integers(1, regimes, 3000)) % regimes
    model = model_of({"y": rng.normal(4.0 * path)}, regimes=regimes)
    matrix = 0.95 * np.eye(regimes) + 0.05 / regimes
    truth = {"y_mu": 4.0 * np.arange(regimes), "y_sigma": 1, "transition": matrix}
    assert model.fit().loglik > model.fit(start=truth).loglik - 0.5


def test_a_best_optimum_that_was_met_only_once_gets_a_warning(tmp_path):
    table = dict(zip("abcde", np.random.default_rng(0).normal(size=(5, 400)), strict=True))
    model = nhms.Model(table, regimes=5, emission=nhms.Normal("a + b + c + d + e ~ 1"))
    with pytest.warns(nhms.FitWarning, match="In 20 starts .* only once"):
        fit = model.fit(starts=20)
    assert fit.converged
    fit.save(tmp_path / "fit.nc")
    assert nhms.load(tmp_path / "fit.nc").message == fit.message
