"""Files that earlier versions saved. They are never written again: a new format adds a folder."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pymc_nhms as nhms

FOLDER = Path(__file__).parent
#: What each result answered just before it was saved.
EXPECTED = {
    f"{path.parent.name}/{name}.nc": answers
    for path in sorted(FOLDER.glob("format_*/expected.json"))
    for name, answers in json.loads(path.read_text(encoding="utf-8")).items()
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_answers_as_it_did_and_saves_again(name, tmp_path):
    nhms.load(FOLDER / name).save(tmp_path / "again.nc")
    for path in FOLDER / name, tmp_path / "again.nc":
        check_answers(nhms.load(path), EXPECTED[name])


def check_answers(result, expected):
    assert set(result.params) == set(expected["params"])
    assert [type(result).__name__, result.method, result.n_obs] == expected["kind"]
    for variable, values in expected["params"].items():
        np.testing.assert_allclose(result.params[variable], values, rtol=1e-9)
    last = result.filtered().iloc[-1]
    assert str(last.name) == expected["last_row"]
    np.testing.assert_allclose(last, expected["last_filtered"], rtol=1e-7)
    assert result.log_scores().sum() == pytest.approx(expected["log_score"], rel=1e-9)
    if "later" in expected:
        check_later_rows(result, expected["later"])


def check_later_rows(fit, expected):
    """What was settled on the fitted table must hold for other rows too."""
    rows = pd.DataFrame(expected["rows"])
    if "times" in expected:
        rows["t"] = rows["t"].astype(expected["times"])
    applied = fit.apply(rows)
    assert applied.loglik == pytest.approx(expected["loglik"], rel=1e-9)
    assert len(applied.smoothed()) == expected["steps"]
    covariates = rows.drop(columns=["t", "y"])
    ahead = fit.forecast(2, data=None if covariates.empty else covariates, draws=2, summary=True)
    assert list(map(str, ahead.indexes["time"])) == expected["next_times"]
    np.testing.assert_allclose(ahead["regime_probability"], expected["next_regimes"], rtol=1e-9)


def test_the_lynx_file_has_both_optima():
    optima = nhms.load(FOLDER / "format_1/lynx.nc").optima.loglik
    assert optima[0] == pytest.approx(28.426, abs=1e-3)
    assert np.isclose(optima, 27.426, atol=1e-3).any()
