import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy.special import softmax

import pymc_nhms as nhms
from pymc_nhms.sampling.alignment import align_regimes, by_order
from pymc_nhms.sampling.labels import aligned


def draws_around(rng, **centres):
    dims = {1: ("regime",), 2: ("regime", "to_regime")}
    return xr.Dataset(
        {
            name: (("chain", "draw", *dims[np.ndim(c)]), rng.normal(c, 0.08, (4, 50, *np.shape(c))))
            for name, c in centres.items()
        }
    )


def scrambled(draws, rng):
    regimes = draws.sizes["regime"]
    orders = rng.permuted(np.tile(np.arange(regimes), (4, 50, 1)), axis=2)
    places = {
        dim: xr.DataArray(orders, dims=("chain", "draw", dim)) for dim in ("regime", "to_regime")
    }
    return draws.isel(places, missing_dims="ignore")


@pytest.mark.parametrize(
    ("centres", "by"),
    [
        ({"intercept": [0, 0], "slope": [-1, 1]}, "slope"),
        ({"mu": [0, 0, -2], "sigma": [0.5, 1, 3], "p": np.eye(3)[[1, 2, 0]]}, "sigma"),
        ({"mu": [0, 0], "p": [[0.9, 0.1], [0.7, 0.3]], "level": [0, 0.1]}, "level"),
        ({"mu": np.arange(7), "p": np.eye(7)}, None),
    ],
)
def test_scrambled_labels_are_undone_on_every_variable(centres, by):
    rng = np.random.default_rng(0)
    draws = draws_around(rng, **centres)
    idata = xr.DataTree.from_dict({"posterior": scrambled(draws, rng)})
    result = align_regimes(idata, by=by)["posterior"].to_dataset()
    wrong = (result != draws).to_stacked_array("entry", ["chain", "draw"]).any("entry")
    assert wrong.mean() < 0.02
    assert not idata["posterior"].to_dataset().equals(result)


def test_different_modes_stay_different():
    draws = draws_around(np.random.default_rng(0), mu=[0, 3])
    draws["mu"][2:, :, 1] += 2
    with pytest.warns(nhms.FitWarning, match="disagree even when aligned.* for mu"):
        means = align_regimes(draws)["mu"].mean("draw")
    np.testing.assert_allclose(means, [[0, 3], [0, 3], [0, 5], [0, 5]], atol=0.05)


def test_unknown_names_are_refused():
    draws = draws_around(np.random.default_rng(0), mu=[0, 3])
    with pytest.raises(ValueError, match="dims must name"):
        align_regimes(draws, "state")
    with pytest.raises(ValueError, match="by must be one of"):
        align_regimes(draws, by="sigma")


@pytest.mark.parametrize("known", [None, "truth"])
def test_a_formula_models_draws_take_the_fits_numbers(plain, known):
    model = nhms.Model(
        plain, regimes=2, emission=nhms.Normal("y ~ x"), transition=nhms.Logit("~ x"),
        initial="estimated", known=known,
    )  # fmt: skip
    rng, layout, mode = (
        np.random.default_rng(0),
        model.definition.problem.spec.layout,
        model.fit("map").coefs,
    )
    draws = layout.to_coefs(layout.to_free(mode) + rng.normal(0, 0.1, (100, layout.n_free)))
    mixed = by_order(draws, rng.permuted(np.tile([0, 1], (100, 1)), axis=1), layout.relabel)
    result = aligned(
        model.definition.problem,
        model.definition.prior,
        mixed,
        layout.relabel(mode, np.array([1, 0])),
        True,
    )
    # Known regimes give the numbers a meaning, so nothing may move.
    np.testing.assert_allclose(result, mixed if known else draws, atol=1e-12)


Y = np.random.default_rng(0).normal(0, 2, 40)


def test_moves_without_a_diagonal_follow_their_rows_and_lags_do_not():
    with pm.Model(coords={"regime": range(3), "move": range(2), "lag": [1, 2]}) as model:
        mu, phi = pm.Normal("mu", dims="regime"), pm.Normal("phi", dims=("regime", "lag"))
        matrix = nhms.logit_transition(pm.Normal("logits", dims=("regime", "move")))
        matrix = pm.Deterministic("matrix", matrix)
        nhms.MarkovSwitching(
            "y",
            lambda past: (pm.Normal.dist(mu + phi @ past), matrix),
            presample=Y[:2],
            observed=Y[2:],
        )
    rng, is_move = np.random.default_rng(0), ~np.eye(3, dtype=bool)
    square = draws_around(rng, mu=[-2, 0, 2], full=np.arange(9).reshape(3, 3) * is_move / -3)
    square["phi"] = ("chain", "draw", "regime", "lag"), rng.normal([0.5, 0], 0.01, (4, 50, 3, 2))

    def as_sampled(draws):
        full = draws["full"].transpose("chain", "draw", "regime", "to_regime").to_numpy()
        return draws.drop_vars("full").assign(
            logits=(("chain", "draw", "regime", "move"), full[..., is_move].reshape(4, 50, 3, 2)),
            matrix=(("chain", "draw", "matrix_dim_0", "matrix_dim_1"), softmax(full * is_move, -1)),
        )

    mixed = as_sampled(scrambled(square, rng))
    xr.testing.assert_allclose(align_regimes(mixed, by="mu", model=model), as_sampled(square))
    with pytest.raises(ValueError, match=r"logits has the axes.*Pass model="):
        align_regimes(mixed[["mu", "logits"]])


def test_a_matrix_without_dims_moves_and_names_keep_the_priors_meaning():
    with pm.Model(coords={"regime": ["calm", "wild"]}) as model:
        mu, sigma = pm.Normal("mu", dims="regime"), pm.LogNormal("sigma", [0, 1], dims="regime")
        nhms.HiddenMarkov(
            "y", pm.Normal.dist(mu, sigma), pm.Dirichlet("p", np.ones((2, 2))), observed=Y
        )
    rng = np.random.default_rng(0)
    draws = draws_around(rng, mu=[1, -1], sigma=[1, 3], p=[[2, 0], [0, 0.5]])
    draws["p"].values = softmax(draws["p"].to_numpy(), -1)

    def as_sampled(draws):
        unnamed = draws["p"].rename(regime="p_dim_0", to_regime="p_dim_1")
        return draws.assign(p=unnamed).assign_coords(regime=["calm", "wild"])

    mixed = as_sampled(scrambled(draws, rng))
    with model:
        xr.testing.assert_equal(align_regimes(mixed), as_sampled(draws))
    with pytest.raises(ValueError, match="p has the axes"):
        align_regimes(mixed)
    with pytest.raises(ValueError, match="draws of mu disagree on what the regimes' names mean"):
        align_regimes(mixed[["mu", "sigma"]])
    mostly = xr.concat([as_sampled(draws)[["mu", "sigma"]], mixed[["mu", "sigma"]]], "chain")
    assert (align_regimes(mostly)["sigma"].sel(regime="calm") < 2).all()


def test_a_model_that_tells_its_regimes_apart_is_refused():
    with pm.Model(coords={"regime": range(2)}) as model:
        leaving = np.array([1, -1]) * pm.Normal("slope")
        emission = pm.Normal.dist(pm.Normal("mu", dims="regime"))
        nhms.HiddenMarkov("y", emission, nhms.logit_transition(leaving), observed=Y)
    draws = draws_around(np.random.default_rng(0), mu=[0, 3])
    with pytest.raises(ValueError, match=r"changes the likelihood.*'mu'"):
        align_regimes(draws.assign(slope=draws["mu"][..., 1]), model=model)
