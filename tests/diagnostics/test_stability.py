import numpy as np
import pandas as pd
import pytest

import pymc_nhms as nhms
from pymc_nhms import presets
from pymc_nhms.diagnostics.stability import norms, stability

CYCLE = np.array([[0.1, 0.9, 0], [0, 0.1, 0.9], [0.9, 0, 0.1]])
# Each is stable alone.
EXPLOSIVE_TOGETHER = [[0, -0.7, 0.1], [0, 1.1, -0.2], [0, -1.3, -0.6]]


def at(data, formula, transition, coefs, regimes=2, /, **params):
    model = nhms.Model(data, regimes=regimes, emission=nhms.Normal(formula), transition=transition)
    return model.at({"y_mu_coef": coefs, "y_sigma": 1.0, **params}).stability()


def leaving(first, second):
    return [[[0, 0], first], [second, [0, 0]]]


def recomputed(certificate):
    inverse = np.linalg.inv(certificate.basis)
    return [
        np.linalg.norm(inverse @ matrix @ certificate.basis, certificate.order)
        for matrix in certificate.companions
    ]


def test_lynx(lynx_fit):
    result = lynx_fit.stability()
    assert result.verdict == "proven stable"
    np.testing.assert_allclose(result.certificate.norms, [0.975, 0.933], atol=5e-4)
    np.testing.assert_allclose(recomputed(result.certificate), result.certificate.norms)
    assert result.identifiability["holds"].all()
    assert 1 - result.forgetting.rho == pytest.approx(5e-11, rel=0.1)
    assert "0.975, 0.933" in " ".join(repr(result).split())

    logliks = [
        presets.msar(nhms.datasets.lynx(), "y", 2, 2, 2, initial=k).loglik(lynx_fit.params)
        for k in (0, 1)
    ]
    assert result.forgetting.loglik_effect == pytest.approx(np.ptp(logliks))


def test_stable_regimes_whose_switching_explodes(plain):
    formula = "y ~ lag(y, 1) + lag(y, 2)"
    result = at(plain, formula, nhms.Logit(), EXPLOSIVE_TOGETHER, 3, transition=CYCLE)
    assert result.certificate.spectral_radii.max() < 1
    assert result.verdict == "infinite variance"
    assert result.certificate.second_moment_radius == pytest.approx(1.422, abs=5e-4)

    logits = np.log(CYCLE + 1e-9) - np.log(0.1 + 1e-9)
    coefs = np.stack([logits, 0.01 * (1 - np.eye(3))], axis=-1)
    for term in "x", "lag(y, 1)":
        result = at(plain, formula, nhms.Logit(term), EXPLOSIVE_TOGETHER, 3, transition_coef=coefs)
        assert result.verdict == "not proven"


@pytest.mark.parametrize("slope", [1.1, 1.6])
def test_an_unstable_regime_under_constant_transitions(plain, slope):
    matrix, coefs = np.array([[0.9, 0.1], [0.5, 0.5]]), [[0, 0.5], [0, slope]]
    result = at(plain, "y ~ lag(y, 1)", nhms.Logit(), coefs, transition=matrix)
    radius = np.abs(np.linalg.eigvals(matrix * [0.25, slope**2])).max()
    assert result.certificate.second_moment_radius == pytest.approx(radius)
    assert result.verdict == ("proven stable" if slope == 1.1 else "infinite variance")


def test_the_radius_of_large_and_higher_order_chains():
    rng = np.random.default_rng(0)
    matrices, moves = rng.normal(size=(2, 11, 11)) / 4, rng.dirichlet([1, 1], 4)
    blocks = np.zeros((4, 121, 4, 121))
    for state, k in np.ndindex(4, 2):
        blocks[(2 * state + k) % 4, :, state] = moves[state, k] * np.kron(matrices[k], matrices[k])
    expected = np.abs(np.linalg.eigvals(blocks.reshape(484, 484))).max()
    assert norms.second_moment_radius(matrices, moves) == pytest.approx(expected)


def test_a_common_norm_that_no_eigenvectors_give(plain):
    coefs = [[0, 1.2, -0.36], [0, 1.0, -0.25]]
    result = at(plain, "y ~ lag(y, 1) + lag(y, 2)", nhms.Threshold("lag(y, 1)", 0), coefs)
    assert (result.verdict, result.certificate.order) == ("proven stable", 2)
    assert max(recomputed(result.certificate)) < 1


@pytest.mark.parametrize(("slope", "verdict"), [(1.05, "proven stable"), (1.5, "not proven")])
def test_floors_can_tame_an_unstable_regime(plain, slope, verdict):
    transition, moves = nhms.Logit("~ lag(y, 2)", floor=0.2), leaving([0, 1], [0, -1])
    result = at(plain, "y ~ lag(y, 1)", transition, [[0, 0.3], [0, slope]], transition_coef=moves)
    assert result.verdict == verdict
    assert result.certificate.drift == pytest.approx(0.2 * 0.3**2 + 0.8 * slope**2)


def test_a_huge_intercept_does_not_rule_a_move_out(plain):
    moves, coefs = leaving([-1e5, 1], [1e5, -1]), [[0, 0.3], [0, 1.5]]
    result = at(plain, "y ~ lag(y, 1)", nhms.Logit("~ lag(y, 2)"), coefs, transition_coef=moves)
    assert result.verdict == "not proven"


@pytest.mark.parametrize(
    ("slopes", "verdict"), [([0.5, 2.0, 0.5], "proven stable"), ([0.5, 0.5, 1.1], "not proven")]
)
def test_only_the_outer_regimes_of_a_first_order_setar_matter(plain, slopes, verdict):
    transition, coefs = nhms.Threshold("lag(y, 1)", [0, 2]), [[0, slope] for slope in slopes]
    assert at(plain, "y ~ lag(y, 1)", transition, coefs, 3).verdict == verdict


def test_covariates_that_keep_an_unstable_regime_rare(plain):
    moves = leaving([-3, 0.1], [3, 0.1])
    result = at(plain, "y ~ lag(y)", nhms.Logit("x"), [[0, 0.5], [0, 1.5]], transition_coef=moves)
    worst = 1 / (1 + np.exp(3 - 0.1 * np.abs(plain.x).max()))
    assert result.verdict == "proven stable"
    assert result.certificate.drift == pytest.approx(0.25 + 2 * worst)


def test_lags_are_read_through_transforms(plain):
    result = at(plain, "y ~ I(3 * lag(y, 2) - 1) + x", nhms.Logit(), [[0, 0.2, 1]], 1)
    np.testing.assert_allclose(result.certificate.companions, [[[0, 0.6], [1, 0]]])


@pytest.mark.parametrize("term", ["I(lag(y, 1) ** 2)", "lag(y, 1):x", "abs(lag(y, 1))"])
def test_other_feedback_is_not_proven(plain, term):
    assert at(plain, f"y ~ {term}", nhms.Logit(), [[0, 0.01]], 1).verdict == "not proven"


def test_other_families(plain):
    data = plain.assign(n=np.arange(200) % 5, b=plain.y > 1)

    def result(emission, **params):
        return nhms.Model(data, regimes=1, emission=emission).at(params).stability()

    assert result(nhms.Poisson("n ~ lag(n, 1)"), n_mu_coef=[[0, 0.1]]).verdict == "not proven"
    labels = nhms.Model(data, regimes=1, emission=nhms.Categorical("b ~ lag(b, 1)")).fit()
    assert labels.stability().verdict == "proven stable"
    assert result(nhms.Poisson("n ~ x"), n_mu_coef=[[0, 0.1]]).verdict == "proven stable"
    assert result(nhms.Bernoulli("b ~ lag(b, 1)"), b_p_coef=[[0, 3]]).verdict == "proven stable"
    assert (
        result(nhms.StudentT("y ~ 1"), y_mu=0, y_sigma=1, y_nu=1.9).verdict == "infinite variance"
    )
    hamilton = result(nhms.SwitchingMean("y ~ 1", order=2), y_mu=0, y_sigma=1, y_ar=[[0.5, 0.2]])
    np.testing.assert_allclose(hamilton.certificate.companions, [[[0.5, 0.2], [1, 0]]])
    slopes = np.array([[0.5, 2.0], [0.4, 0.1]])
    coefs = np.insert(slopes, 0, 0, axis=1)[None]
    vector = result(nhms.Normal("x + y ~ lag(x) + lag(y)"), mu_coef=coefs, sigma=1)
    np.testing.assert_allclose(vector.certificate.companions[0], slopes)
    assert vector.verdict == "infinite variance"


def test_identifiability(plain):
    floors = nhms.Logit("~ x", floor="estimated")
    given = {"transition_floor": 0.1, "transition_coef": leaving([-1, 1], [-1, 0])}
    result = at(plain, "y ~ x", floors, [[0, 1], [0, 1]], **given)
    assert result.identifiability["holds"].tolist() == [False, False]
    given["transition_coef"] = leaving([-1, 1], [-1, 1])
    result = at(plain, "y ~ x", floors, [[0, 1], [1, 1]], **given)
    np.testing.assert_allclose(
        result.identifiability["gap"], [1 / plain.y.std(), plain.x.std()], 0.01
    )


def test_the_papers_two_rainfall_models_tie_and_are_not_identified():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        rng.exponential(size=(50, 2)) * (rng.random((50, 2)) < 0.5), None, ["a", "b"]
    )
    model = nhms.Model(data, regimes=2, emission=nhms.HurdleGamma("a + b ~ 1"))
    gamma = {name: [[1, 1 / 2], [1, 1 / 3]] for name in ("mu", "sigma")}
    first = model.at({**gamma, "psi": 0.5, "transition": 0.5})
    psi = [[0.5, 0.25 / 0.6], [0.5, 0.25 / 0.4]]
    second = model.at({**gamma, "psi": psi, "transition": [[0.6, 0.4]] * 2})
    assert first.loglik == pytest.approx(second.loglik)
    assert second.stability().identifiability["holds"].tolist() == [True, False]


def test_forgetting_in_closed_form(plain):
    """Regimes that are alike tell the filter nothing, which leaves the chain's own mixing."""
    result = at(plain, "y ~ x", nhms.Logit(), [[0, 1]] * 2, transition=[[0.8, 0.2], [0.3, 0.7]])
    seen = result.forgetting
    assert (seen.rho, seen.loglik_bound) == (pytest.approx(0.75), pytest.approx(16))
    np.testing.assert_allclose(seen.distance[:20], 0.5 ** np.arange(1, 21))
    assert (seen.steps, seen.observed_rate) == (27, pytest.approx(0.5))
    assert seen.loglik_effect == pytest.approx(0, abs=1e-9)


def test_shares_of_draws(plain):
    model = presets.msar(plain, "y", 1, 1)
    draws = np.vstack(
        [model.at({"y_mu_coef": [[0, a]], "y_sigma": 1})._draws for a in (0, 0.5, 1.1)]
    )
    result = stability(model.definition.problem, draws)
    assert result.verdict == "proven stable"
    assert result.shares.tolist() == pytest.approx([2 / 3, 1 / 3, 0])
