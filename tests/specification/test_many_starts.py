"""Cohorts, windows and gaps under the default initial law."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import pymc_nhms as nhms
from pymc_nhms.likelihood.likelihood import Likelihood
from tests import panels

LEAVING = {"transition[0, 1]": 0.25, "transition[1, 0]": 0.05}
SLOPES = {"transition_coef[0, 1, z]": 0.8, "transition_coef[1, 0, z]": -0.8}
MATRIX = np.array([[0.75, 0.25], [0.05, 0.95]])
PARAMS = {"y_mu": [0, 3], "y_sigma": 1, "transition": MATRIX}


def build(table, formula="y ~ 1", **options):
    options = {"regimes": 2, "sequence": "id"} | options
    return nhms.Model(table, emission=nhms.Normal(formula), **options)


@pytest.fixture(scope="module")
def cohort_fit():
    return build(panels.cohort(1000)).fit()


def test_a_cohort_is_unbiased_and_its_boundary_spoils_nothing(cohort_fit):
    assert cohort_fit.converged
    assert cohort_fit.params["initial"][0] > 0.99
    assert panels.misses(cohort_fit.summary(), LEAVING) < 3
    known = build(panels.cohort(1000), initial=[1, 0]).fit(start=PARAMS).summary()
    np.testing.assert_allclose(cohort_fit.summary().se[known.index], known.se, rtol=0.05)
    refits = cohort_fit.bootstrap(30, seed=0, n_jobs=1).summary()
    np.testing.assert_allclose(refits.se[list(LEAVING)], known.se[list(LEAVING)], rtol=0.4)
    assert (abs(refits["bias"]) / known.se)[list(LEAVING)].max() < 1


def test_new_sequences_start_as_the_cohort_did(cohort_fit):
    drawn = cohort_fit.simulate(data={"id": np.repeat(range(200), 3)}, seed=0)
    assert drawn["regime"][0, ::3].mean() < 0.03
    assert cohort_fit.apply({"y": [1.5, 1.5], "id": [7, 7]}).filtered().iloc[0, 0] > 0.97


@pytest.mark.parametrize(("sequences", "steps"), [(200, 30), (1000, 120)])
def test_a_cohort_of_longer_sequences_is_unbiased(sequences, steps):
    table = panels.cohort(sequences, steps)
    found = (build(table, initial=i).fit(start=PARAMS).summary() for i in (None, "stationary"))
    default, stationary = (panels.misses(summary, LEAVING) for summary in found)
    assert default < 3 < stationary


@pytest.mark.parametrize(("persistence", "distance"), [(0, 3), (0.9, 2)])
def test_windows_are_unbiased(persistence, distance):
    table = panels.windows(5000, persistence, distance)
    fit = build(table, transition=nhms.Logit("~ z")).fit(starts=2)
    assert list(fit.params["initial_term"]) == ["Intercept", "z"]
    assert panels.misses(fit.summary(), SLOPES) < 3


def test_the_law_has_those_of_the_transitions_terms_that_vary_among_the_starts():
    table = panels.cohort(200).assign(visit=lambda t: t.index % 6, arm=lambda t: t["id"] % 3)
    model = build(table, transition=nhms.Logit("~ scale(visit) + C(arm)"))
    rows = model.fit(starts=2).summary().filter(like="initial", axis=0).index
    assert list(rows) == [
        f"initial_coef[1, {t}]" for t in ("Intercept", "C(arm)[T.1]", "C(arm)[T.2]")
    ]


@pytest.mark.parametrize(
    ("sequences", "steps", "is_fitted"),
    [(1, 600, False), (4, 20, False), (5, 20, True), (9, 100, False), (10, 100, True)],
)
def test_a_few_long_sequences_start_stationary(sequences, steps, is_fitted):
    fit = build(panels.cohort(sequences, steps)).at(PARAMS | {"initial": [0.5, 0.5]})
    assert fit.n_params == 6 + is_fitted


def test_given_parameters_without_a_law_start_stationary(tmp_path):
    table = panels.cohort(12)
    build(table).at(PARAMS).save(tmp_path / "fit.nc")
    assert nhms.load(tmp_path / "fit.nc").loglik == build(table, initial="stationary").loglik(
        PARAMS
    )


@pytest.fixture(scope="module")
def gappy_fit():
    table = panels.cohort(1500, 12, slope=0.5, missing=0.15)
    return build(table, "y ~ lag(y, 1)").fit(starts=2)


def test_restarts_in_a_cohort_have_a_law_of_their_own(gappy_fit, tmp_path):
    assert list(gappy_fit.params["start"]) == ["first", "restart"]
    assert panels.misses(gappy_fit.summary(), LEAVING | {"y_mu_coef[1, lag(y, 1)]": 0.5}) < 3
    gappy_fit.save(tmp_path / "fit.nc")
    assert nhms.load(tmp_path / "fit.nc").log_scores().equals(gappy_fit.log_scores())


def test_streams_and_simulations_tell_restarts_from_first_starts():
    table = panels.cohort(40, 8)
    table.loc[table.index % 8 == 3, "y"] = np.nan
    params = {
        "y_mu_coef": [[0, 0], [3, 0]], "y_sigma": 1, "transition": MATRIX,
        "initial_coef": [[[0, 0], [-30, 0]], [[0, 0], [30, 0]]],
    }  # fmt: skip
    fit = build(table, "y ~ lag(y, 1)").at(params)
    regimes = fit.simulate(draws=2, seed=0)["regime"].to_numpy().reshape(2, 40, 6)
    assert (regimes[..., [0, 3]] == [0, 1]).all()
    stream = fit.stream()
    found = [stream.update({"id": -1, "y": y})[1] for y in (1.5, 1.5, np.nan, 1.5, 1.5)]
    np.testing.assert_allclose([found[1], found[4]], [0, 1], atol=1e-9)


def test_a_second_order_chain_starts_from_a_law_over_its_histories():
    table, law = panels.cohort(15, 3), np.array([[0.1, 0.2], [0.3, 0.4]])
    leaving = np.array([[0.1, 0.5], [0.4, 0.15]])
    moves = np.where(np.eye(2), 1 - leaving[..., None], leaving[..., None])
    model = build(table, transition=nhms.Logit(order=2))
    a, b, c, d = paths = np.array(list(itertools.product(range(2), repeat=4))).T
    y = table["y"].to_numpy().reshape(-1, 3, 1)
    joint = stats.norm.logpdf(y, 3 * paths[1:]).sum(axis=1)
    joint += np.log(law[a, b] * moves[a, b, c] * moves[b, c, d])
    fit = model.at(PARAMS | {"transition": moves, "initial": law})
    assert fit.loglik == pytest.approx(logsumexp(joint, axis=1).sum())
    swapped = model.definition.problem.spec.layout.relabel(fit.coefs, np.array([1, 0]))
    assert Likelihood(model.definition.problem).value(swapped) == pytest.approx(fit.loglik)


def test_the_pymc_model_has_the_same_likelihood_and_a_prior_that_favours_no_regime(gappy_fit):
    model, coefs = gappy_fit.model, gappy_fit.coefs
    swapped = model.definition.problem.spec.layout.relabel(coefs, np.array([1, 0]))
    assert model.definition.prior(swapped)[0] == pytest.approx(model.definition.prior(coefs)[0])
    assert panels.loglik_in_pymc(gappy_fit) == pytest.approx(gappy_fit.loglik)


def test_a_move_that_was_never_seen_has_the_exact_binomial_interval():
    regimes = np.arange(6) > np.arange(12)[:, None] % 4
    table = panels.as_table(y=np.random.default_rng(0).normal(50.0 * regimes))
    summary = build(table).fit().summary()
    upper = stats.binomtest(0, int(regimes[:, :-1].sum())).proportion_ci(0.95).high
    ends = summary.loc[["transition[1, 0]", "transition[1, 1]"], ["lower", "upper"]]
    np.testing.assert_allclose(ends, [[0, upper], [1 - upper, 1]], rtol=2e-3)


def test_a_slope_at_infinity_has_an_interval_that_is_open_on_that_side():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(30, 5))
    regimes = panels.switches(rng, np.stack([z > 0.5, np.full(z.shape, 0.4)], axis=-1))
    model = build(panels.as_table(y=rng.normal(9.0 * regimes), z=z), transition=nhms.Logit("~ z"))
    with pytest.warns(nhms.FitWarning, match="infinity"):
        row = model.fit().summary().loc["transition_coef[0, 1, z]"]
    assert 1 < row["lower"] < row["estimate"] < row["upper"] == np.inf
    assert pd.isna(row["se"])


def test_em_and_the_posterior_agree_with_a_cohorts_fit(cohort_fit):
    model = cohort_fit.model
    assert model.fit("em", start=PARAMS).loglik == pytest.approx(cohort_fit.loglik, abs=0.01)
    posterior = model.approximate(start=PARAMS, seed=0).summary().loc[list(LEAVING)]
    expected = cohort_fit.summary().loc[list(LEAVING)]
    np.testing.assert_allclose(posterior["se"], expected["se"], rtol=0.15)
    assert (abs(posterior["estimate"] - expected["estimate"]) < expected["se"] / 2).all()


@pytest.mark.slow
def test_a_cohort_samples_without_a_warning():
    posterior = build(panels.cohort(300)).sample(cores=1, seed=0)
    assert panels.misses(posterior.summary(), LEAVING) < 3
