import runpy
import sys
from pathlib import Path

import pytest

import pymc_nhms as nhms

SCRIPT = Path(__file__).parents[2] / "examples" / "rainfall.py"


@pytest.fixture
def run(monkeypatch):
    def with_arguments(*arguments):
        monkeypatch.setattr(sys, "argv", [str(SCRIPT), *arguments])
        return runpy.run_path(str(SCRIPT), run_name="__main__")["results"]

    return with_arguments


def test_simulated_rain_resembles_the_data_and_follows_humidity(run):
    results = run()
    assert results["simulated"].to_numpy() == pytest.approx(results["observed"], rel=0.15)
    assert (results["humidity + 1 sd"] > results["simulated"]).all()


def test_it_takes_a_users_file(run, tmp_path, capsys):
    path = str(tmp_path / "rain.csv")
    nhms.datasets.rainfall().rename(columns={"jfk": "JFK airport"}).to_csv(path)
    results = run(path, "--stations", "JFK airport", "newark", "--sequence", "season")
    assert list(results) == ["observed", "simulated"]
    assert list(results["simulated"]["mean"].index) == ["JFK airport", "newark"]
    with pytest.raises(SystemExit):
        run(path, "--stations", "newak")
    assert "Did you mean 'newark'?" in capsys.readouterr().err
