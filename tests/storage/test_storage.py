import datetime as dt
import hashlib
import json
import subprocess
import sys
import warnings

import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_nhms as nhms
from pymc_nhms.storage import container
from tests.families.cases import CASES

PARAMS = {"y_mu": [0, 3], "y_sigma": [1, 1], "transition": [[0.9, 0.1], [0.1, 0.9]]}
SEAL = 95


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.fixture
def saved(lynx_fit, path):
    lynx_fit.save(path)
    return path


def assert_same(loaded, fit):
    assert type(loaded) is type(fit)
    assert repr(loaded) == repr(fit)
    xr.testing.assert_identical(loaded.params, fit.params)
    pd.testing.assert_frame_equal(loaded.smoothed(), fit.smoothed(), check_exact=True)
    xr.testing.assert_identical(loaded.simulate(seed=1), fit.simulate(seed=1))


def round_trip(fit, path, **options):
    fit.save(path)
    loaded = nhms.load(path, **options)
    assert_same(loaded, fit)
    return loaded


def seal(path, content, format=container.FORMAT):
    digest = hashlib.sha256(content).hexdigest()
    path.write_bytes(content + f"\npymc_nhms format {format:04d} sha256 {digest}\n".encode())


def edit(path, change):
    """Change a file as another program might, and seal it again."""
    path.write_bytes(path.read_bytes()[:-SEAL])
    with h5py.File(path, "r+") as file:
        header = json.loads(file.attrs["description"])
        change(header, file)
        file.attrs["description"] = json.dumps(header)
    seal(path, path.read_bytes())


def test_a_fit_keeps_its_optima(lynx_model, path):
    fit = lynx_model.fit()
    loaded = round_trip(fit, path)
    assert len(fit.optima) > 2
    pd.testing.assert_frame_equal(loaded.optima, fit.optima, check_exact=True)
    assert loaded.optimum(2).loglik == fit.optimum(2).loglik


def test_a_fit_keeps_what_is_wrong_with_it(lynx_model, path):
    with pytest.warns(nhms.FitWarning):
        fit = lynx_model.fit(max_iter=2)
    loaded = round_trip(fit, path)
    assert not loaded.converged
    assert loaded.message == fit.message != ""


def test_a_new_process_forecasts_the_same(lynx_fit, saved, tmp_path):
    script = "import sys, numpy, pymc_nhms\n"
    script += "numpy.save(sys.argv[2], pymc_nhms.load(sys.argv[1]).forecast(10, seed=3).y)"
    subprocess.run([sys.executable, "-c", script, saved, tmp_path / "y.npy"], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), lynx_fit.forecast(10, seed=3).y)


def test_xarray_reads_the_parameters(lynx_fit, saved):
    with xr.open_datatree(saved) as tree:
        xr.testing.assert_equal(tree["params"].to_dataset(), lynx_fit.params)
        np.testing.assert_array_equal(tree["data"]["column_y"], nhms.datasets.lynx().y)


@pytest.mark.parametrize(
    ("times", "freq"),
    [
        (pd.date_range("2021-10-30", periods=200, freq="h", tz="Europe/Paris"), "h"),
        (pd.date_range("2021-03-01", periods=200, tz="dateutil/America/New_York"), None),
        (pd.date_range("2021", periods=200, tz=dt.timezone(dt.timedelta(hours=5.75))), None),
        (pd.date_range("1200-01-01", periods=200, freq="YS", unit="s"), pd.DateOffset(years=1)),
        (pd.date_range("2021", periods=200, freq="ns"), None),
        (pd.bdate_range("2021-01-04", periods=200), pd.offsets.BDay()),
        (pd.period_range("1950Q1", periods=200, freq="Q-NOV"), None),
        (pd.timedelta_range(0, periods=200, freq="90s"), pd.Timedelta("90s")),
        (np.arange(200) / 4, 0.25),
        (np.arange(200) + 2**60, None),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_times_of_every_kind(plain, path, times, freq):
    data = plain.assign(when=times).drop(index=7)
    model = nhms.Model(data, regimes=2, emission=nhms.Normal("y ~ 1"), time="when", freq=freq)
    fit = model.at(PARAMS)
    fit.save(path)
    loaded = nhms.load(path)
    for index in (lambda f: f.viterbi().index, lambda f: f.forecast(3, draws=1).time.to_index()):
        assert [str(time) for time in index(loaded)] == [str(time) for time in index(fit)]
        assert index(loaded).dtype.kind == index(fit).dtype.kind
    assert loaded.loglik == fit.loglik


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"row {n}" for n in range(200)], name=("a", 1)),
        pd.Index([3, "x", None, 2.5] * 50),
        pd.CategoricalIndex(list("ba") * 100, list("bac"), ordered=True),
        pd.Index(np.arange(200)[::-1], dtype="Int32"),
    ],
    ids=lambda index: str(index.dtype),
)
def test_row_labels_of_every_kind(plain, path, index):
    fit = nhms.Model(plain.set_axis(index), regimes=2, emission=nhms.Normal("y ~ 1")).at(PARAMS)
    fit.save(path)
    assert nhms.load(path).viterbi().index.equals(fit.viterbi().index)
    assert nhms.load(path).viterbi().index.dtype == index.dtype


@pytest.mark.parametrize(
    "labels",
    [["é/1", "$b$"], [7, 3], [True, False], pd.Categorical(["z", "a"], ["z", "a"]),
     [dt.date(2020, 1, 1), dt.date(2021, 1, 1)], [(1, "a"), (2, "b")]],
    ids=str,
)  # fmt: skip
def test_sequence_labels_of_every_kind(plain, path, labels):
    data = plain.assign(animal=pd.Series(labels).repeat(100).array)
    model = nhms.Model(data, regimes=2, emission=nhms.Normal("y ~ 1"), sequence="animal")
    round_trip(model.at(PARAMS), path)


@pytest.mark.parametrize(
    "name", ["rain mm/day", "a.b", "débit", "雨量", "time", "regime", "C", "_x"]
)
def test_odd_column_names(plain, path, name):
    data = pd.DataFrame({name: plain.y, f"{name} 2": plain.x, "lag": np.arange(200)})
    emission = nhms.Normal(f"`{name}` ~ lag(`{name}`, 1) + `{name} 2` + lag")
    round_trip(nhms.Model(data, regimes=2, emission=emission, time="lag").fit(starts=1), path)


def test_constraints_and_options(plain, path):
    data = plain.assign(seen=plain.truth.where(plain.index < 20), g=["b", None, "a", "c"] * 50)
    model = nhms.Model(
        data, regimes=np.int64(2), emission=[nhms.Normal("y ~ g", shared="g")],
        transition=nhms.Logit("~ x", moves=[(0, 1)]), initial=np.array([0.25, 0.75]), known="seen",
        fixed={"y_sigma": xr.DataArray([np.nan, 1.0], {"regime": [0, 1]})}, hold_back=3,
    )  # fmt: skip
    fit = model.fit(starts=2)
    assert round_trip(fit, path).model.fit(starts=2).loglik == fit.loglik


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "Normal" else pytest.mark.slow) for n in CASES]
)
def test_every_family(path, name):
    case = CASES[name]
    round_trip(case.model(case.table(60)).at(case.params), path, classes=[type(case.family)])


@pytest.mark.parametrize(
    "transition",
    [nhms.Logit(order=2), nhms.Logit(allowed=[[1, 1], [0, 1]]), nhms.Threshold("x", at=[0.1]),
     *(pytest.param(t, marks=pytest.mark.slow) for t in
       (nhms.Probit("~ x"), nhms.GaussianKernel("~ x", [[2.0]]), nhms.Logit("~ x", floor=0.01)))],
    ids=repr,
)  # fmt: skip
def test_every_transition(plain, path, transition):
    model = nhms.Model(plain, regimes=2, emission=nhms.Normal("y ~ 1"), transition=transition)
    round_trip(model.fit(), path)


@pytest.mark.slow
def test_a_random_walk(path):
    walk = np.cumsum(np.random.default_rng(0).choice([-1, 1], 600, p=[0.3, 0.7]))
    params = {"environment": [[0.2, 0.8], [0.1, 0.9]]}
    round_trip(nhms.presets.random_walk(walk, (0.4, 0.8)).at(params), path)


def test_priors_are_kept(plain, path):
    priors = {
        "y_mu": pm.TruncatedNormal.dist([0, 3], 0.1, lower=-1),
        "y_sigma": pm.Gamma.dist(9, 7),
    }
    fit = nhms.Model(plain, regimes=2, emission=nhms.Normal("y ~ 1"), priors=priors).fit("map")
    assert round_trip(fit, path).model.fit("map").loglik == fit.loglik


def test_a_posterior(plain, path):
    days = pd.date_range("2021-03-01", periods=100, tz="Europe/Paris")
    data = plain.assign(day=days.append(days), site=np.repeat(["a/1", "é"], 100))
    model = nhms.Model(
        data.rename(columns={"y": "rain, mm"}), regimes=2, time="day", sequence="site",
        emission=nhms.Normal("`rain, mm` ~ lag(`rain, mm`, 1)"),
    )  # fmt: skip
    posterior = model.approximate(50, seed=0)
    posterior.add_predictive(seed=0)
    for result in (posterior, posterior.apply(data.rename(columns={"y": "rain, mm"})[120:])):
        loaded = round_trip(result, path)
        xr.testing.assert_identical(loaded.idata, result.idata)
        xr.testing.assert_identical(loaded.forecast(3, seed=1), result.forecast(3, seed=1))


@pytest.mark.slow
def test_nuts_draws_with_random_effects(plain, path):
    data = plain.assign(site=np.repeat(list("abcd"), 50))
    model = nhms.Model(data, regimes=2, emission=nhms.Normal("y ~ (1 | site)"), sequence="site")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        posterior = model.sample(draws=30, tune=60, chains=2, cores=1, random_seed=0, quiet=True)
    xr.testing.assert_identical(round_trip(posterior, path).idata, posterior.idata)


def test_a_searched_threshold(path):
    round_trip(nhms.presets.setar(nhms.datasets.lynx(), "y", order=2, delay=[1, 2]).fit(), path)


def test_an_applied_fit_keeps_the_transforms_of_its_first_table(plain, path):
    data = plain.assign(g=list("abc") * 50 + list("ab") * 25)
    emission = nhms.Normal("y ~ scale(x) + g", sigma="~ bs(x, df=4)", shared="sigma")
    fit = nhms.Model(data, regimes=2, emission=emission).fit(starts=2)
    applied = fit.apply(data[150:].assign(x=lambda d: d.x + 1))
    loaded = round_trip(applied, path)
    assert loaded.n_obs == 50
    assert loaded.apply(data).loglik == fit.loglik


class Normal(nhms.Normal):
    """A user's class that has the name of one of ours."""


class Forgetful(nhms.Normal):
    def __init__(self, formula, *, shift=0.0, **options):
        super().__init__(formula, **options)
        self.shift = shift


def test_a_users_family_is_built_only_when_passed(plain, path):
    fit = nhms.Model(plain, regimes=2, emission=Normal("y ~ 1")).at(PARAMS)
    loaded = round_trip(fit, path, classes=[Normal])
    assert type(loaded.model.definition.problem.spec.emissions[0].component) is Normal
    with pytest.raises(ValueError, match=r"classes=\[Normal\]"):
        nhms.load(path)


def test_a_family_that_would_lose_a_setting_is_not_saved(plain, path):
    fit = nhms.Model(plain, regimes=2, emission=Forgetful("y ~ 1", shift=1.0)).at(PARAMS)
    with pytest.raises(ValueError, match="Cannot save Forgetful"):
        fit.save(path)


def test_a_failed_save_leaves_the_earlier_file(lynx_fit, saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    before = saved.read_bytes()
    monkeypatch.setattr(container.os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        lynx_fit.model.fit().save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_limit_on_the_size_of_files_is_an_ordinary_error(saved):
    pytest.importorskip("resource")
    script = """
import resource, sys
import pymc_nhms as nhms

fit = nhms.load(sys.argv[1])
fit.save(sys.argv[1])
for limit in 0, 1000, 8000, 20000:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        fit.save(sys.argv[1])
    except OSError:
        print("refused")
"""
    expected = nhms.load(saved).loglik
    run = subprocess.run([sys.executable, "-c", script, saved], capture_output=True, check=True)
    assert run.stdout.split() == [b"refused"] * 4
    assert list(saved.parent.iterdir()) == [saved]
    assert nhms.load(saved).loglik == expected


def test_saving_again_keeps_links_and_permissions(lynx_fit, saved):
    saved.chmod(0o600)
    link = saved.with_name("link.nc")
    link.symlink_to(saved)
    lynx_fit.save(link)
    assert link.is_symlink()
    assert saved.stat().st_mode & 0o777 == 0o600


def test_paths_that_cannot_be_used(lynx_fit, tmp_path):
    with pytest.raises(ValueError, match="not a file"):
        lynx_fit.save(tmp_path)
    with pytest.raises(ValueError, match="no folder"):
        lynx_fit.save(tmp_path / "absent" / "fit.nc")
    with pytest.raises(FileNotFoundError):
        nhms.load(tmp_path / "absent.nc")


def test_foreign_and_newer_files(lynx_fit, saved):
    seal(saved, saved.read_bytes()[:-SEAL], format=container.FORMAT + 1)
    with pytest.raises(ValueError, match=rf"format {container.FORMAT + 1}.*upgrade"):
        nhms.load(saved)
    for write in (lynx_fit.params.to_netcdf, lynx_fit.summary().to_pickle):
        write(saved)
        with pytest.raises(ValueError, match=r"not a file that save\(\) wrote"):
            nhms.load(saved)


def test_every_cut_and_flipped_bit_is_noticed(saved):
    content, rng = saved.read_bytes(), np.random.default_rng(0)
    for place in [
        0,
        *rng.integers(len(content), size=200),
        *range(len(content) - SEAL, len(content)),
    ]:
        flipped = bytearray(content)
        flipped[place] ^= 1 << rng.integers(8)
        for damaged in (content[:place], flipped):
            saved.write_bytes(damaged)
            with pytest.raises(ValueError, match="Cannot load"):
                nhms.load(saved)


def test_a_formula_in_a_file_is_not_run(saved, tmp_path):
    def change(header, file):
        header["model"]["emission"][0]["arguments"][0][1] = f"y ~ open('{tmp_path}/made', 'w')"

    edit(saved, change)
    with pytest.raises(ValueError, match="open is not one of the functions"):
        nhms.load(saved)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["Model", "Forgetful", "Path"])
def test_only_our_families_are_built(saved, name):
    edit(saved, lambda header, file: header["model"]["emission"][0].update({"class": name}))
    with pytest.raises(ValueError, match=f"no family or transition '{name}'"):
        nhms.load(saved)


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.__setitem__("other", h5py.ExternalLink("other.nc", "/")),
        lambda file: file.create_dataset("other", (4,), float, external="other.bin"),
        lambda file: file.create_dataset("other", (10**12,), float),
    ],
)
def test_a_file_must_hold_all_its_data(saved, change):
    edit(saved, lambda header, file: change(file))
    with pytest.raises(ValueError, match=r"other data|elsewhere|more data"):
        nhms.load(saved)


def test_a_number_too_long_to_write_out_is_refused(saved):
    endless = {"decimal": "1e99999"}
    edit(saved, lambda header, file: header["fit"]["optima"][0].update(starts=endless))
    with pytest.raises(ValueError, match="out of range"):
        nhms.load(saved)


def places(value):
    """Yield each (container, key) of nested JSON."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("count", [20, pytest.param(400, marks=pytest.mark.slow)])
def test_a_wrong_description_gives_a_fit_or_our_error(saved, count):
    content, rng = saved.read_bytes(), np.random.default_rng(count)
    wrong = [None, -1, 3, 10**12, 0.5, "", "y", [], {}, [[1]], {"float": "nan"}, True]

    def change(header, file):
        found = list(places(header))
        holder, key = found[rng.integers(len(found))]
        holder[key] = wrong[rng.integers(len(wrong))]

    refusals = []
    for _ in range(count):
        saved.write_bytes(content)
        edit(saved, change)
        try:
            fit = nhms.load(saved)
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert "Log-likelihood" in repr(fit)
    assert refusals
    assert all(message.startswith("Cannot load") for message in refusals)
