"""A cache file that was cut short is compiled again, and only compiling is announced."""

import os
import subprocess
import sys

import numba
import pytest

import pymc_nhms  # noqa: F401


def double(x):
    return 2 * x


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("share", [0, 0.1, 0.5])
def test_a_file_that_was_cut_short_is_written_again(tmp_path, monkeypatch, pattern, share):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def compiles():
        function = numba.njit(double, cache=True)
        assert function(2) == 4
        return bool(function.stats.cache_misses)

    assert (compiles(), compiles()) == (True, False)
    (path,) = tmp_path.rglob(pattern)
    os.truncate(path, int(share * path.stat().st_size))
    assert (compiles(), compiles()) == (True, False)


SCRIPT = """
import pymc_nhms as nhms
model = nhms.Model({"y": [1, 4, 2]}, regimes=2, emission=nhms.Poisson("y ~ 1"))
print(model.loglik({"y_mu": [1, 3], "transition": 0.5}))
"""


def test_a_family_is_compiled_again_once_and_says_so_only_then(tmp_path):
    def run():
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT],
            env=os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"},
            capture_output=True,
            text=True,
        )
        return float(done.stdout or "nan"), "Compiling" in done.stderr

    value, announced = run()
    assert announced
    for path in tmp_path.rglob("*.nb?"):
        os.truncate(path, path.stat().st_size // 2)
    assert [run(), run()] == [(value, True), (value, False)]
