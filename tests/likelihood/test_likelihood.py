"""The formula interface's likelihood against NumPy, SciPy and enumeration."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import log_softmax, softmax

import pymc_nhms as nhms
from pymc_nhms.likelihood import likelihood as likelihood_module
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.likelihood.segment import Weights
from pymc_nhms.likelihood.stage import LONGEST_WHOLE
from pymc_nhms.specification.named_parameters import to_dataset
from tests import enumeration

COEFS = np.array([[0.2, 0.5], [1.5, -0.3]])
SIGMA = np.array([0.7, 1.2])
MOVES = np.array([[[0, 0], [-1.0, 0.8]], [[-0.5, -1.1], [0, 0]]])
PARAMS = {"y_mu_coef": COEFS, "y_sigma": SIGMA, "transition_coef": MOVES}


def table(rows, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 2)), columns=["y", "z"])


def model_of(data, transition=None, **options):
    emission, transition = nhms.Normal("y ~ lag(y, 1)"), transition or nhms.Logit("~ z")
    return nhms.Model(data, regimes=2, emission=emission, transition=transition, **options)


def by_hand(data, first_law=None, floor=0.0):
    """Enumeration's arguments for one chain, whose first row is conditioned on."""
    y, z = data["y"].to_numpy(), data["z"].to_numpy()[1:]
    emission = stats.norm.logpdf(y[1:], COEFS[:, :1] + COEFS[:, 1:] * y[:-1], SIGMA[:, None])
    matrices = floor + (1 - 2 * floor) * softmax(MOVES[..., :1] + MOVES[..., 1:] * z, axis=1)
    first = matrices[..., 0]
    law = np.linalg.matrix_power(first, 999)[0] if first_law is None else first_law(first, z[0])
    with np.errstate(divide="ignore"):
        return np.nan_to_num(emission), np.log(matrices), np.log(law)


@pytest.mark.parametrize(
    ("initial", "extra", "first_law"),
    [
        (None, {}, None),
        ("stationary", {}, None),
        ("uniform", {}, lambda matrix, z: [0.5, 0.5]),
        ([1, 0], {}, lambda matrix, z: [1, 0]),
        (1, {}, lambda matrix, z: matrix[1]),
        ("estimated", {"initial": [0.3, 0.7]}, lambda matrix, z: [0.3, 0.7]),
        ("~ z", {"initial_coef": [[0, 0], [1, 2]]}, lambda matrix, z: softmax([0, 1 + 2 * z])),
    ],
)
def test_every_initial_law_on_a_ragged_panel(initial, extra, first_law):
    data = table(15).assign(unit=list("aaaaaaabbcccccc"))
    model = model_of(data, initial=initial, sequence="unit")
    pieces = [by_hand(rows, first_law) for _, rows in data.groupby("unit")]
    fit = model.at(PARAMS | extra)
    assert_allclose(fit.loglik, sum(enumeration.loglik(*piece) for piece in pieces), rtol=1e-12)
    smoothed = np.hstack([enumeration.posterior(*piece)[0] for piece in pieces])
    assert_allclose(fit.smoothed(), smoothed.T, atol=1e-12)
    assert fit.n_obs == 12
    assert fit.viterbi().index.tolist() == [
        (data.unit[i], i) for i in range(15) if i not in (0, 7, 9)
    ]


def test_floors_bound_the_probabilities():
    data = table(8)
    expected = enumeration.loglik(*by_hand(data, floor=0.1))
    assert_allclose(model_of(data, nhms.Logit("~ z", floor=0.1)).loglik(PARAMS), expected)
    estimated = model_of(data.iloc[:8], nhms.Logit("~ z", floor="estimated"))
    assert_allclose(estimated.loglik(PARAMS | {"transition_floor": np.full((2, 2), 0.1)}), expected)


def test_a_lost_lag_restarts_the_chain():
    data = table(14)
    data.loc[6, "y"] = np.nan
    fit = model_of(data).at(PARAMS)
    expected = sum(enumeration.loglik(*by_hand(rows)) for rows in (data[:7], data[7:]))
    assert_allclose(fit.loglik, expected)
    assert fit.n_obs == 11
    assert "1 missing response; 1 missing lag" in " ".join(repr(fit.model).split())


def test_a_missing_transition_input_restarts_the_chain():
    data = table(14)
    data.loc[6, "z"] = np.nan
    expected = sum(enumeration.loglik(*by_hand(rows)) for rows in (data[:6], data[6:]))
    assert_allclose(model_of(data).loglik(PARAMS), expected)


def test_the_chain_moves_on_past_missing_responses_and_emission_covariates():
    data = table(9).assign(other=lambda rows: rows.z[::-1].to_numpy())
    data.loc[[0, 4], "y"], data.loc[6, "z"], data.loc[2, "other"] = np.nan, np.nan, np.nan
    matrix = np.array([[0.9, 0.1], [0.3, 0.7]])
    emission = [nhms.Normal("y ~ z"), nhms.Normal("other ~ 1")]
    model = nhms.Model(data, regimes=2, emission=emission, initial=[1, 0])
    params = {"y_mu_coef": COEFS, "y_sigma": SIGMA, "other_mu": [0, 1], "other_sigma": 1}
    mean = COEFS[:, :1] + COEFS[:, 1:] * data.z.to_numpy()
    densities = (
        stats.norm.logpdf(data.y, mean, SIGMA[:, None]),
        stats.norm.logpdf(data.other, [[0], [1]]),
    )
    expected = enumeration.loglik(np.nansum(densities, 0), np.log(matrix), np.array([0, -np.inf]))
    assert_allclose(model.loglik(params | {"transition": matrix}), expected)


def test_known_regimes_rule_out_the_others():
    data = table(8).assign(label=[np.nan, np.nan, 1, np.nan, 0, np.nan, np.nan, np.nan])
    emission, moves, law = by_hand(data)
    emission[0, 1] = emission[1, 3] = -np.inf
    fit = model_of(data, known="label").at(PARAMS)
    assert_allclose(fit.loglik, enumeration.loglik(emission, moves, law))
    assert fit.viterbi()[[2, 4]].tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"'label' is 2 at row 2"):
        model_of(data.assign(label=2 * data.label), known="label")


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("delay", [1, 2, 3])
def test_scored_rows_follow_the_longest_lag(plain, order, delay):
    formula = "y ~ 1" + "".join(f" + lag(y, {lag + 1})" for lag in range(order))
    parts = {"emission": nhms.Normal(formula), "transition": nhms.Logit(f"~ lag(y, {delay})")}
    fit = nhms.Model(plain, regimes=2, **parts).fit(starts=3)
    assert fit.n_obs == len(fit.filtered()) == 200 - max(order, delay)
    # A first row needs no transition unless the start is built from it.
    uniform = nhms.Model(plain, regimes=2, initial="uniform", **parts).at(fit.params)
    assert uniform.n_obs == 200 - max(order, delay - 1)


@pytest.mark.parametrize(("term", "row"), [("z", 5), ("lag(z, 1)", 6)])
def test_a_row_drives_the_move_into_its_own_step(term, row):
    data = table(10).assign(z=np.arange(10) == 5)
    transition = nhms.Logit(f"~ {term}")
    model = nhms.Model(
        data, regimes=2, emission=nhms.Normal("y ~ 1"), transition=transition, initial=[1, 0]
    )
    moves = [[[0, 0], [-20, 40]], [[-20, 40], [0, 0]]]
    fit = model.at({"y_mu": [0, 0], "y_sigma": 1, "transition_coef": moves})
    expected = np.arange(10) >= row
    for path in fit.filtered()[1].round(), fit.viterbi(), fit.simulate(seed=1).regime[0]:
        assert (np.asarray(path) == expected).all()


@pytest.mark.parametrize("initial", [None, "estimated", "~ z", 0])
@pytest.mark.parametrize("transition", [nhms.Logit("~ z"), nhms.Logit(order=2)], ids=repr)
def test_segments_change_nothing_and_the_gradient_matches_differences(
    monkeypatch, transition, initial
):
    rng = np.random.default_rng(1)
    data = table(400).assign(unit=np.sort(rng.integers(9, size=400)))
    data.loc[[50, 51, 300], "y"], data.loc[200, "y"] = np.nan, 60.0
    problem = model_of(data, transition, initial=initial, sequence="unit").definition.problem
    whole = Likelihood(problem)
    monkeypatch.setattr(likelihood_module, "SEGMENT_FLOATS", 1)
    monkeypatch.setattr(likelihood_module, "SHORTEST_SEGMENT", 8)
    point = rng.normal(size=problem.spec.layout.n_free) / 3
    monkeypatch.setattr(likelihood_module, "KEPT_FLOATS", 2000)
    in_segments = Likelihood(problem)
    # From the third call on, some of the segments keep their forward pass.
    for elsewhere in np.linspace(-point, point, 4):
        value, gradient = in_segments(elsewhere)
        assert_allclose(value, whole(elsewhere)[0], rtol=1e-13)
        assert_allclose(gradient, whole(elsewhere)[1], rtol=1e-9, atol=1e-10)
    differences = [whole(point + h)[0] - whole(point - h)[0] for h in 1e-5 * np.eye(len(point))]
    assert_allclose(gradient, np.divide(differences, 2e-5), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_the_numbering_of_regimes_does_not_matter(seed):
    rng = np.random.default_rng(seed)
    parts = {"emission": nhms.Normal("y ~ lag(y, 1)"), "transition": nhms.Logit("~ z")}
    model = nhms.Model(table(50, seed), regimes=3, initial="estimated", **parts)
    fit = model.at(
        {
            "y_mu_coef": rng.normal(size=(3, 2)),
            "y_sigma": rng.gamma(3, size=3),
            "transition_coef": rng.normal(size=(3, 3, 2)) * (1 - np.eye(3))[..., None],
            "initial": np.exp(log_softmax(rng.normal(size=3))),
        }
    )
    order = rng.permutation(3)
    moved = model.at(fit.params.isel(regime=order, to_regime=order))
    assert_allclose(moved.loglik, fit.loglik)
    for kind in "predicted", "filtered", "smoothed":
        assert_allclose(getattr(moved, kind)(), getattr(fit, kind)()[order], atol=1e-12)
        assert_allclose(getattr(moved, kind)().sum(axis=1), 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_sigma": [1, -1]}, "y_sigma holds a value outside"),
        ({"y_sigma": [1, 1, 1]}, r"y_sigma must have the dimensions \('regime',\)"),
        ({"y_mu_coef": COEFS * np.nan}, "y_mu_coef holds a value outside"),
        ({"transition_coef": MOVES + 1}, r"transition_coef\[0, 0, Intercept\] must keep"),
    ],
)
def test_wrong_parameters_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        model_of(table(8)).loglik(PARAMS | change)


def test_parameters_must_obey_sharing_and_sum_to_one():
    model = nhms.Model(table(8), regimes=2, emission=nhms.Normal("y ~ 1", shared="sigma"))
    params = {"y_mu": [0, 1], "y_sigma": 1, "transition": [[0, 1], [0.5, 0.5]]}
    assert np.isfinite(model.loglik(params))
    with pytest.raises(ValueError, match="same in every regime"):
        model.loglik(params | {"y_sigma": [1, 2]})
    with pytest.raises(ValueError, match="sum to 1"):
        model.loglik(params | {"transition": [[0.9, 0.3], [0.1, 0.7]]})
    with pytest.raises(ValueError, match="lack 'y_mu'"):
        model.loglik({})


def test_a_very_long_series_decodes_as_its_first_rows_do():
    data = table(300_000)
    model = model_of(data, nhms.Logit("~ z"), initial="uniform")
    layout = model.definition.problem.spec.layout
    coefs = layout.to_coefs(np.random.default_rng(2).normal(size=layout.n_free) / 3)
    fit = model.at(to_dataset(model.definition.problem.spec, coefs))
    assert len(data) > LONGEST_WHOLE
    assert_allclose(fit.filtered()[:50_000], fit.apply(data[:60_000]).filtered()[:50_000])
    assert_allclose(
        Weights(model.definition.problem).chain(coefs).terms().sum(), fit.loglik, rtol=1e-12
    )


def test_a_single_step_is_evaluated_but_not_estimated():
    data = table(2)
    model = model_of(data)
    assert model.loglik(PARAMS) == pytest.approx(enumeration.loglik(*by_hand(data)), rel=1e-12)
    smoothed = enumeration.posterior(*by_hand(data))[0]
    assert_allclose(model.at(PARAMS).smoothed(), smoothed.T)
    assert "1 scored" in repr(model.at(PARAMS))
    for estimate in (model.fit, model.approximate, model.sample):
        with pytest.raises(ValueError, match="only one row"):
            estimate()
