import numpy as np
import pytest
import xarray as xr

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
