"""A level or term that no move or scored row uses is no parameter."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nhms as nhms

DEATH = [[1, 1], [0, 1]]


def rank_of_scores(model, fit):
    """Count the directions in which the log scores change, with every coefficient let free."""
    params, columns = fit.params, []
    for name in params:
        for place in np.ndindex(params[name].shape):
            moved = params.copy(deep=True)
            moved[name][place] += 1e-6 * np.isfinite(moved[name][place])
            if name == "transition":
                moved[name] /= moved[name].sum("to_regime")
            try:
                change = model.at(moved).log_scores() - fit.log_scores()
            except ValueError:  # an entry that the model fixes
                continue
            columns.append(change.dropna())
    sizes = np.linalg.svd(np.array(columns), compute_uv=False)
    return (sizes > 1e-8).sum()


@pytest.fixture
def cohort():
    rng, birds, years = np.random.default_rng(0), 150, 4
    regime = np.cumsum(rng.random((birds, years)) < [0, 0.3, 0.4, 0.2], axis=1) % 2
    return pd.DataFrame(
        {
            "id": np.repeat(np.arange(birds), years),
            "year": np.tile(np.arange(years), birds),
            "y": rng.normal(4.0 * regime.ravel()),
            "x": rng.normal(size=birds * years),
            "truth": regime.ravel(),
        }
    )


@pytest.fixture
def grouped(plain):
    """The response ``y`` is missing wherever ``g`` is "a"; ``other`` is complete."""
    g = np.resize(["b", "c", "b", "a", "c"], len(plain))
    other = plain.truth + np.random.default_rng(1).normal(size=len(plain))
    return plain.assign(g=g, other=other, y=(plain.y + 1e6 + (g == "c")).where(g != "a"))


def test_the_dippers_have_the_published_aic():
    if not (folder := os.environ.get("NHMS_REFERENCE")):
        pytest.skip("NHMS_REFERENCE does not name a folder of reference fits")
    fit = nhms.Model(
        pd.read_csv(Path(folder) / "data" / "dipper.csv"),
        regimes=2,
        emission=nhms.Bernoulli("seen ~ 1"),
        transition=nhms.Logit("~ C(year)", allowed=DEATH),
        fixed={"seen_p": [np.nan, 0]},
        sequence="bird",
    ).fit()
    assert (fit.n_params, round(fit.aic, 2), round(-2 * fit.loglik, 4)) == (7, 673.73, 659.7301)
    assert np.isfinite(fit.summary().se).sum() == len(fit.summary()) == 7


@pytest.mark.parametrize(
    ("formula", "moves", "initial", "count"),
    [
        ("y ~ 1", "~ C(year)", "estimated", 4 + 6 + 1),
        ("y ~ 1", "~ C(year)", "stationary", 4 + 8),
        # In year 0 nothing is in regime 1, so nothing leaves it in year 1.
        ("y ~ 1", "~ C(year)", [1, 0], 4 + 5),
        ("y ~ C(year)", "~ 1", [1, 0], 9 + 2),
        ("y ~ 1", "~ I(x * (year == 0))", "uniform", 4 + 2),
    ],
)
def test_the_count_is_the_rank_of_the_scores(cohort, formula, moves, initial, count):
    options = {"transition": nhms.Logit(moves), "initial": initial, "sequence": "id"}
    model = nhms.Model(cohort, regimes=2, emission=nhms.Normal(formula), **options)
    fit = model.fit()
    assert fit.n_params == count
    # Under those two, the estimates lie on a boundary.
    if initial not in ("stationary", "estimated"):
        assert fit.summary().se.notna().all()
        assert rank_of_scores(model, fit) == count


def test_a_model_of_ones_own_does_not_count_the_first_year(cohort):
    with pm.Model():
        leave = pm.Beta("leave", 1, 1, shape=4)[cohort.year.to_numpy(), None, None]
        moves = np.eye(2) + leave * np.array([[-1, 1], [1, -1]])
        options = {"initial": [1, 0], "sequence": cohort.id.to_numpy()}
        nhms.HiddenMarkov("y", pm.Normal.dist([0, 4]), moves, observed=cohort.y, **options)
        assert nhms.find_mle(starts=1).n_params == 3


def test_labelled_moves_are_fitted_by_their_frequencies(cohort):
    options = {"transition": nhms.Logit("~ C(year)"), "initial": [1, 0], "known": "truth"}
    fit = nhms.Model(cohort, regimes=2, emission=nhms.Normal("y ~ 1"), sequence="id", **options)
    coefs = fit.fit().params.transition_coef[0, 1].to_numpy()
    left = cohort[cohort.groupby("id").truth.shift() == 0].groupby("year").truth.mean()
    np.testing.assert_allclose(coefs[0] + coefs[1:], np.log(left / (1 - left)), atol=1e-4)
    # Year 1 takes the place of year 0 as the base level.
    assert coefs[1] == 0


@pytest.mark.parametrize("shared", [[], ["C(g)"]])
@pytest.mark.parametrize("method", ["mle", "em"])
def test_a_level_with_only_missing_responses_might_as_well_be_another(grouped, shared, method):
    emission = nhms.Normal("y ~ C(g)", shared=shared)
    fit = nhms.Model(grouped, regimes=2, emission=emission).fit(method)
    merged = nhms.Model(grouped.replace({"g": {"a": "b"}}), regimes=2, emission=emission).fit()
    assert fit.aic == pytest.approx(merged.aic, abs=1e-4)
    tables = (own.summary()[["estimate", "se", "lower", "upper"]] for own in (fit, merged))
    pd.testing.assert_frame_equal(*tables, atol=1e-3, rtol=0)


def test_one_response_of_several_loses_its_own_coefficient(grouped):
    together = nhms.Model(grouped, regimes=2, emission=nhms.Normal("y + other ~ C(g)")).fit()
    merged = grouped.assign(h=grouped.g.replace("a", "b"))
    apart = [nhms.Normal("y ~ C(h)"), nhms.Normal("other ~ C(g)")]
    assert together.aic == pytest.approx(nhms.Model(merged, regimes=2, emission=apart).fit().aic)


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("other ~ C(g, levels=['z', 'a', 'b', 'y', 'c'])", 3),
        ("other ~ C(g) * C(half)", 5),
        ("other ~ lag(other, 1) + first", 2),
    ],
)
def test_what_has_no_rows_at_all_is_no_error(grouped, formula, columns):
    half = np.where((grouped.index < 100) | (grouped.g == "a"), "early", "late")
    data = grouped.assign(half=half, first=1.0 * (grouped.index == 0))
    fit = nhms.Model(data, regimes=2, emission=nhms.Normal(formula)).fit()
    assert fit.n_params == 2 * columns + 4
    assert fit.summary().se.notna().all()


def test_sequences_of_one_row_have_no_transitions(plain):
    options = {"initial": "estimated", "sequence": "id"}
    data = plain.assign(id=plain.index)
    assert nhms.Model(data, regimes=2, emission=nhms.Normal("y ~ 1"), **options).fit().n_params == 5


def test_a_history_that_cannot_happen_has_no_moves(plain):
    cycle = nhms.Logit(order=2, allowed=np.eye(3) + np.roll(np.eye(3), 1, axis=1))
    model = nhms.Model(plain, regimes=3, emission=nhms.Normal("y ~ 1"), transition=cycle)
    assert model.definition.problem.spec.layout.n_params == 6 + 6


def test_amounts_need_wet_rows(grouped):
    rain = np.exp(grouped.other).where((grouped.g != "a") & (grouped.x > -0.5), 0.0)
    emission = nhms.HurdleGamma("rain ~ C(g)")
    model = nhms.Model(grouped.assign(rain=rain), regimes=1, emission=emission)
    assert model.fit().n_params == 2 + 2
    emission = nhms.HurdleGamma("rain ~ C(g)", psi="~ C(g)")
    fit = nhms.Model(grouped.assign(rain=rain), regimes=1, emission=emission).fit()
    assert not fit.forecast(data={"g": ["a"]}, seed=0).rain.any()


def test_a_covariate_that_is_constant_where_it_is_read_cannot_be_fitted(grouped):
    data = grouped.assign(x=np.where(grouped.g == "a", grouped.x, 2.0))
    with pytest.raises(ValueError, match="x is constant or a combination"):
        nhms.Model(data, regimes=2, emission=nhms.Normal("y ~ x")).fit()


def test_new_rows_may_not_rest_on_what_was_never_estimated(grouped):
    fit = nhms.Model(grouped, regimes=2, emission=nhms.Normal("y ~ C(g)")).fit()
    assert "y_mu_coef[0, C(g)[T.b]]" in repr(fit)
    assert fit.apply(grouped).loglik == pytest.approx(fit.loglik)
    assert np.isfinite(fit.forecast(data={"g": ["b", "c"]}).y).all()
    with pytest.raises(ValueError, match=r"C\(g\) has a value at row 3 .* no estimate"):
        fit.apply(grouped.fillna(1e6))
    with pytest.raises(ValueError, match="no estimate"):
        fit.forecast(data={"g": ["b", "a"]})
    assert np.isfinite(fit.simulate(data={"g": ["b", "c"]}).y).all()
    with pytest.raises(ValueError, match=r"at row 1 .* no estimate"):
        fit.simulate(data={"g": ["b", "a"]})
    stream, rows = fit.stream(), [{"g": "a", "y": np.nan}, {"g": "b", "y": 1e6}]
    stream.update(rows[0])
    with pytest.raises(ValueError, match=r"at row 201 .* no estimate"):
        stream.update({"g": "a", "y": 1e6})
    whole = fit.apply(pd.concat([grouped, pd.DataFrame(rows)], ignore_index=True))
    np.testing.assert_allclose(stream.update(rows[1]), whole.filtered().iloc[-1])


def test_a_level_that_drove_no_move_may_only_begin_a_sequence(cohort):
    model = nhms.Model(
        cohort, regimes=2, emission=nhms.Normal("y ~ 1"), transition=nhms.Logit("~ C(year)"),
        initial="uniform", sequence="id",
    )  # fmt: skip
    fit = model.fit(starts=1)
    assert fit.simulate(data=cohort).sizes["time"] == len(cohort)
    with pytest.raises(ValueError, match="no estimate"):
        fit.simulate(data=cohort.assign(year=3 - cohort.year))
    stream, row = fit.stream(), {"id": -1, "year": 0, "y": 0.0}
    assert stream.update(row).sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="no estimate"):
        stream.update(row)


def test_given_parameters_may_hold_anything_there(grouped):
    model = nhms.Model(grouped, regimes=1, emission=nhms.Normal("y ~ C(g)"))
    given = model.at({"y_mu_coef": [[5, 1e6, 1e6 + 1]], "y_sigma": 1e-3, "transition": 1})
    drawn = given.forecast(data={"g": ["a", "b"]}).y.mean("draw")
    np.testing.assert_allclose(drawn, [5, 1e6 + 5], atol=1e-2)


@pytest.mark.parametrize(("name", "count"), [("first_year", 5), ("unscored_level", 10)])
def test_an_old_file_keeps_its_count_when_saved_again(name, count, tmp_path):
    nhms.load(Path(__file__).parents[1] / f"storage/format_2/{name}.nc").save(tmp_path / "f")
    assert nhms.load(tmp_path / "f").n_params == count
