"""Chains in continuous time, and chains that are seen, against SciPy's expm and msm's fits."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.linalg import expm, expm_frechet

import pymc_nhms as nhms
from pymc_nhms.dynamics.prevalence import prevalence
from pymc_nhms.kernels.exponential import exponentials, exponentials_pullback
from pymc_nhms.likelihood.likelihood import Likelihood

ILLNESS = np.array([[0, 0.3, 0.05], [0.2, 0, 0.4], [0, 0, 0]])
CAV = [[0, 1, 0, 1], [1, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]]
NAN = np.nan


def generator(rates):
    return rates - np.diag(np.sum(rates, axis=1))


def kernel(rates):
    rates, matrices = np.ascontiguousarray(rates), np.empty(rates.shape)
    exponentials(rates, matrices)
    return matrices


@pytest.mark.parametrize(
    "rates",
    [
        np.diag([1.0, 1, 1], 1),
        np.roll(np.eye(3), 1, axis=1),
        np.array([[0, 1e4, 1e-8], [1e-3, 0, 1.0], [1e-8, 0, 0]]),
    ],
    ids=["equal eigenvalues", "complex", "stiff"],
)
def test_the_matrices_and_their_gradient_are_scipys(rates):
    rng, lengths = np.random.default_rng(0), np.geomspace(1e-6, 100, 70)
    scaled, weights = rates[..., None] * lengths, rng.normal(size=(*rates.shape, 70))
    gradient = np.empty(scaled.shape)
    exponentials_pullback(scaled, weights, gradient)
    for t, matrix in enumerate(kernel(scaled).transpose(2, 0, 1)):
        own = generator(scaled[..., t])
        assert_allclose(matrix, expm(own), atol=1e-10)
        slopes = expm_frechet(own.T, weights[..., t], compute_expm=False)
        assert_allclose(gradient[..., t], slopes - slopes.diagonal()[:, None], atol=1e-9)


def test_tiny_probabilities_and_long_intervals_keep_their_digits():
    for length in 1e-9, 1.0, 500.0:
        steps = kernel(np.diag([length] * 4, 1)[..., None])[0, :4, 0]
        assert_allclose(steps, stats.poisson.pmf(range(4), length), rtol=1e-11)
    up, down = 1e-8, 1e4
    for length in 1e-3, 1e15:
        moved = kernel(length * np.array([[0, up], [down, 0]])[..., None])[0, 1, 0]
        assert moved == pytest.approx(
            -up / (up + down) * np.expm1(-(up + down) * length), rel=1e-12
        )


@pytest.fixture
def clinic():
    return pd.DataFrame(
        {
            "id": [1] * 5 + [2] * 4,
            "t": [0, 0.4, 2, 2.1, 3.5, 7, 7.2, 9, 12],
            "y": [0.1, NAN, 2.2, 1.0, NAN, -0.3, 0.4, 2.5, 1.1],
            "x": [0, 1, -1, 0.5, 2, 1, 0, 0, -2],
            "known": [NAN, 0, [0, 1], NAN, 2, NAN, NAN, 1, NAN],
        }
    )


def hidden(data, **rates):
    transition = nhms.Rates("~ lag(x, 1)", allowed=ILLNESS > 0, exact=[2], **rates)
    return nhms.Model(
        data, regimes=3, emission=nhms.Normal("y ~ 1"), transition=transition, known="known",
        sequence="id", time="t", initial=[0.7, 0.3, 0],
    )  # fmt: skip


def hidden_params(unit=1.0):
    with np.errstate(divide="ignore"):
        coefs = np.stack([np.log(ILLNESS / unit), 0.4 * (ILLNESS > 0.1)], axis=-1)
    return {"y_mu": [0, 2, 99], "y_sigma": [1, 0.7, 1], "rate_coef": coefs}


def test_a_hidden_chain_with_deaths_has_the_likelihood_of_all_its_paths(clinic, tmp_path):
    expected = 0.0
    for _, rows in clinic.groupby("id"):
        rows, total = rows.to_dict("records"), 0.0
        for path in itertools.product(range(3), repeat=len(rows)):
            weight = [0.7, 0.3, 0][path[0]]
            for t, (row, k) in enumerate(zip(rows, path, strict=True)):
                weight *= np.isnan(row["known"]).all() or k in np.ravel(row["known"])
                weight *= (
                    1 if np.isnan(row["y"]) else [*stats.norm.pdf(row["y"], [0, 2], [1, 0.7]), 0][k]
                )
                if t:
                    rates = ILLNESS * np.exp(0.4 * (ILLNESS > 0.1) * rows[t - 1]["x"])
                    moves = expm(generator(rates) * (row["t"] - rows[t - 1]["t"]))[path[t - 1]]
                    weight *= moves @ rates[:, 2] if row["known"] == 2 else moves[k]
            total += weight
        expected += np.log(total)
    hidden(clinic).at(hidden_params()).save(tmp_path / "fit.nc")
    fit = nhms.load(tmp_path / "fit.nc")
    assert fit.loglik == pytest.approx(expected, abs=1e-10)
    assert fit.n_params == 4 + 8

    # Only the density of the one death has the unit of time.
    in_days = hidden(clinic.assign(t=clinic.t * 365)).loglik(hidden_params(365))
    assert in_days == pytest.approx(expected - np.log(365))
    dates = pd.Timestamp("2020") + pd.to_timedelta(clinic.t, "h")
    assert hidden(clinic.assign(t=dates), unit="h").loglik(hidden_params()) == pytest.approx(
        expected
    )

    likelihood = Likelihood(fit.problem)
    free, basis = likelihood.layout.to_free(fit.coefs), likelihood.layout.basis
    up, down = ([likelihood(free + h) for h in s * np.eye(len(free))] for s in (1e-5, -1e-5))
    slopes, curvatures = (
        [(a[n] - b[n]) / 2e-5 for a, b in zip(up, down, strict=True)] for n in (0, 1)
    )
    assert_allclose(likelihood(free)[1], slopes, atol=1e-7)
    assert_allclose(likelihood.hessian_product(fit.coefs, basis.T) @ basis, curvatures, atol=1e-6)

    stream = fit.apply(clinic[:3]).stream()
    for row in clinic[3:].to_dict("records"):
        stream.update(row)
    assert stream.loglik == pytest.approx(expected - fit.apply(clinic[:3]).loglik)


def test_a_regime_without_values_is_left_out_of_their_forecasts_and_residuals(clinic):
    fit = hidden(clinic).at(hidden_params())
    ahead = fit.forecast(data={"id": [2], "t": [15]}, summary=True, seed=0).isel(time=0)
    rates = ILLNESS * np.exp(-0.8 * (ILLNESS > 0.1))
    law = fit.filtered().iloc[-1].to_numpy() @ expm(3 * generator(rates))
    assert_allclose(ahead.regime_probability, law)
    assert ahead.y_mean == pytest.approx(2 * law[1] / law[:2].sum())
    assert (ahead.y.isnull() == (ahead.regime == 2)).all()
    alive = fit.predicted().iloc[-1, :2]
    reached = stats.norm.cdf(1.1, [0, 2], [1, 0.7]) @ alive / alive.sum()
    assert stats.norm.cdf(fit.residuals()["y"].iloc[-1]) == pytest.approx(reached)
    with pytest.raises(ValueError, match="here they are outcomes"):
        fit.bootstrap(5)


def test_even_spacing_is_the_chain_of_its_matrix(plain):
    rates, params = np.array([[0, 0.2], [0.1, 0]]), {"y_mu": [0, 3], "y_sigma": 1}
    options = {"regimes": 2, "emission": nhms.Normal("y ~ 1")}
    timed = nhms.Model(
        plain.assign(t=plain.index / 2), transition=nhms.Rates(), time="t", **options
    )
    fit = timed.at(params | {"rate": generator(rates)})
    same = nhms.Model(plain, **options).at(params | {"transition": expm(generator(rates) / 2)})
    assert_allclose(fit.log_scores(), same.log_scores())
    assert timed.fit().loglik == pytest.approx(same.model.fit().loglik, abs=1e-6)
    assert_allclose(fit.shares().estimate, [1 / 3, 2 / 3])
    assert_allclose(fit.durations().estimate, [5, 10])
    assert_allclose(fit.transition_probabilities(elapsed=7).estimate, expm(7 * generator(rates)))
    spent = integrate.quad_vec(lambda t: expm(t * generator(rates)), 0, 7)[0]
    assert_allclose(fit.time_in_regimes(7).estimate, spent)
    ahead = fit.forecast(times=[100, 103.25], summary=True).regime_probability[1]
    assert_allclose(ahead, fit.filtered().iloc[-1].to_numpy() @ expm(3.75 * generator(rates)))

    value = pt.dvector()
    matrices = nhms.rate_transition(rates, np.full(200, 0.5))
    series = nhms.HiddenMarkov.dist(pm.Normal.dist([0, 3]), matrices)
    scores = pytensor.function([value], pm.logp(series, value), "FAST_COMPILE")(plain.y)
    assert_allclose(scores, same.log_scores())


def test_a_chain_that_is_seen_has_the_shares_of_its_moves(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"s": rng.choice(3, 300, p=[0.6, 0.3, 0.1]), "id": np.arange(300) // 10})
    nhms.Model(data, regimes=3, known="s", sequence="id").fit().save(tmp_path / "fit.nc")
    fit = nhms.load(tmp_path / "fit.nc")
    counts = pd.crosstab(data.groupby("id").s.shift(), data.s).to_numpy()
    shares = counts / counts.sum(axis=1, keepdims=True)
    assert_allclose(fit.params.transition, shares, atol=1e-6)
    assert (fit.n_obs, fit.n_params) == (270, 6)
    assert fit.loglik == pytest.approx((counts * np.log(shares)).sum())
    assert fit.log_scores().sum() == pytest.approx(fit.loglik)
    assert (fit.simulate(draws=3, seed=0).s[:, ::10] == data.s[::10].to_numpy()).all()
    spread = fit.bootstrap(100, seed=0).params.transition.std("draw")[0]
    assert_allclose(spread, np.sqrt(shares[0] * (1 - shares[0]) / counts[0].sum()), rtol=0.3)


def test_the_prevalence_of_two_patients():
    data = pd.DataFrame({"id": [0, 0, 1, 1, 1], "t": [5, 6, 0, 2, 4], "s": [0, 2, 0, 1, 1]})
    rates = nhms.Rates(allowed=ILLNESS > 0)
    model = nhms.Model(data, regimes=3, transition=rates, known="s", sequence="id", time="t")
    fit = model.at({"rate": generator(ILLNESS)})
    _, observed, expected = prevalence(fit.problem, fit.coefs, [0.5, 3, 9])
    assert_allclose(observed.T, [[1, 0, 0], [0, 0.5, 0.5], [0, 0, 1]])
    assert_allclose(expected.T, [expm(t * generator(ILLNESS))[0] for t in (0.5, 3, 9)])
    assert_allclose(nhms.plots.prevalence(fit, [0.5, 3, 9]).lines[0].get_ydata(), expected[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"t": [0, 1, 1, 2]}, "'t' has the value 1 twice in one 'id', b"),
        (
            {"s": [0, 1, 2, 1]},
            "is 2 at t 2 of id b, and cannot then be 1 at t 3 of id b.*never left",
        ),
        ({"s": [0, 1, 2, 2]}, "cannot then be 2 at t 3 of id b"),
        ({"s": [0, 1, NAN, 0]}, "is 1 at t 1 of id b, and cannot then be 0.*allowed="),
        ({"s": [0, 1, [1, 5], 1]}, "a set with too high a number at t 2 of id b"),
        ({"s": [0, 1, -1, 1]}, "'s' is -1 at t 2 of id b"),
    ],
)
def test_rows_that_cannot_be_are_named(changes, message):
    data = pd.DataFrame({"id": "b", "t": range(4), "s": [0, 1, 1, 2]} | changes)
    rates = nhms.Rates(allowed=np.triu(ILLNESS > 0), exact=2)
    with pytest.raises(ValueError, match=message):
        nhms.Model(data, regimes=3, transition=rates, known="s", sequence="id", time="t")


def from_msm(name, data):
    options = {"sequence": "subject", "time": "years", "regimes": 4}
    if name.startswith("fev"):
        return nhms.Model(
            data.assign(death=np.where(data.dead, 2, NAN)), regimes=3, known="death",
            emission=nhms.Normal("fev ~ acute" if "acute" in name else "fev ~ 1"),
            transition=nhms.Rates(allowed=np.triu(np.ones((3, 3))), exact=[2]),
            sequence="subject", time="days",
        )  # fmt: skip
    if "misclassification" in name:
        is_read = data.subject.duplicated() | name.endswith("noisy")
        zeros = [[NAN, NAN, 0, 0], [NAN, NAN, NAN, 0], [0, NAN, NAN, 0], [0, 0, 0, 1]]
        return nhms.Model(
            data.assign(death=data.state.where(data.state == 3), state=data.state.where(is_read)),
            emission=nhms.Categorical("state ~ 1"), fixed={"state_p": zeros}, known="death",
            transition=nhms.Rates(allowed=np.triu(CAV), exact=[3]), **options,
        )  # fmt: skip
    terms = {"cav_sex": "lag(sex, 1)", "cav_time_varying": "lag(cumrej, 1)"}.get(name, "1")
    rates = nhms.Rates(f"~ {terms}", allowed=CAV, exact=[] if name == "cav_panel" else [3])
    return nhms.Model(data, transition=rates, known="state", **options)


MSM = ["panel", "exact_death", "sex", "time_varying", "misclassification"]
MSM = [*(f"cav_{name}" for name in MSM), "cav_misclassification_first_noisy", "fev", "fev_acute"]


@pytest.mark.thorough
@pytest.mark.parametrize("name", MSM)
def test_the_fits_of_msm(reference, name):
    case, data = reference(name)
    fit = from_msm(name, data).fit()
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-3)
    assert fit.n_params == case["n_free_parameters"]
    at = dict.fromkeys(case["estimates"].get("hazard_ratio", ()), 0)
    stays, found = fit.durations(at=at).isel(regime=slice(-1)), case["estimates"]
    assert_allclose(stays.estimate, found["mean_sojourn"], rtol=3e-3)
    assert_allclose(np.c_[stays.lower, stays.upper], case["intervals"]["mean_sojourn"], rtol=5e-3)
    moves = fit.transition_probabilities(elapsed=10, at=at).estimate
    assert_allclose(moves, found["P_at_t_10"], atol=5e-4)
    summary = fit.summary()
    for i, j in np.argwhere(np.array(found["Q"]) > 0) if not at else ():
        assert summary.se[f"rate[{i}, {j}]"] == pytest.approx(
            case["standard_errors"]["Q"][i][j], rel=0.01
        )
    for term, moves in found.get("hazard_ratio", {}).items():
        for move, ratio in moves.items():
            row = summary.loc[f"hazard_ratio[{move.replace('->', ', ')}, lag({term}, 1)]"]
            if ratio["upper"] < 100:
                assert_allclose(row[list(ratio)].astype(float), list(ratio.values()), rtol=0.01)


def test_a_bird_that_is_not_seen_may_be_dead_though_found_ones_have_no_value():
    birds = pd.DataFrame({"id": [0, 0, 1, 1], "seen": [1, 0, 1, NAN], "found": [NAN, NAN, NAN, 1]})
    model = nhms.Model(
        birds, regimes=2, emission=nhms.Bernoulli("seen ~ 1"), fixed={"seen_p": [NAN, 0]},
        transition=nhms.Logit(allowed=[[1, 1], [0, 1]]), known="found", sequence="id",
    )  # fmt: skip
    loglik = model.loglik({"seen_p": [0.6, 0], "transition": [[0.7, 0.3], [0, 1]]})
    assert loglik == pytest.approx(np.log(0.6 * (0.7 * 0.4 + 0.3) * 0.6 * 0.3))
