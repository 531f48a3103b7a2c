"""Every example runs as a script, and finds what it claims. Two have test files of their own."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

FOLDER = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A function from an example's name to the variables that it leaves."""

    def run(name):
        script = str(FOLDER / f"{name}.py")
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [script])
        return runpy.run_path(script, run_name="__main__")

    yield run
    plt.close("all")


def test_no_example_is_left_out():
    tested = {name.removeprefix("test_") for name in globals()} | {"lynx", "rainfall"}
    assert {script.stem for script in FOLDER.glob("*.py")} <= tested


@pytest.mark.thorough
def test_consistency(run):
    run("consistency")
    for _, table in pd.read_csv("consistency.csv").groupby("model"):
        first, last = (table[table["size"] == size]["rmse"].to_numpy() for size in (500, 4000))
        # Eight times the rows should divide the errors by 2.8.
        assert 2 < np.median(first / last) < 4.5
        assert 0.9 < table["coverage"].mean() < 0.99
    assert Path("consistency.png").exists()


@pytest.mark.thorough
def test_custom_block(run, capsys):
    run("custom_block")
    printed = capsys.readouterr().out
    means = dict(re.findall(r"^(\w+\[\w+\]) +(-?[\d.]+)", printed, re.MULTILINE))
    # The rise ends above the series' mean of 2.9 and below its top of 3.84; the fall ends lower.
    assert 2.9 < float(means["turning_point[rise]"]) < 3.84
    assert float(means["turning_point[fall]"]) < float(means["turning_point[rise]"])
    assert "112 observations" in printed
    assert Path("custom_block.png").exists()


# A few years weigh so much that ArviZ doubts its importance sampling for some sets of draws.
@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_lynx_bayes(run):
    results = run("lynx_bayes")["results"]
    assert results["MLE"].loglik == pytest.approx(28.426, abs=1e-3)
    ahead = [results[name].forecast(1, summary=True)["y_mean"].item() for name in ("MLE", "NUTS")]
    assert ahead[1] == pytest.approx(ahead[0], abs=0.1)
    assert Path("lynx_bayes.png").exists()


@pytest.mark.thorough
def test_panel(run):
    found = run("panel")
    truth = found["rows"]["truth", ""]
    for method in found["METHODS"]:
        errors = {}
        for label in "right", "wrong":
            cells = [re.findall(r"-?[\d.]+", found["rows"][label, method][name]) for name in truth]
            estimate, se = np.array(cells, float).T
            errors[label] = np.abs(estimate - list(truth.values())) / se
        assert errors["right"].max() < 4 < errors["wrong"].max()


def test_value_at_risk(run):
    found = run("value_at_risk")
    table = found["table"]
    assert (table["n"] == (found["prices"]["date"] >= "2013").sum()).all()
    assert table["log_score"].idxmin() == "No GARCH"
    assert table.loc["Switching GJR-t", "ret_hit_0.05"] == pytest.approx(0.05, abs=0.02)
    assert Path("value_at_risk.png").exists()


def test_disease_progression(run):
    found = run("disease_progression")
    summary, truth = found["fit"].summary(), found["TRUTH"]
    for (i, j), rate in truth.items():
        row = summary.loc[f"rate_coef[{i}, {j}, Intercept]"]
        assert abs(row["estimate"] - np.log(rate)) < 3.5 * row["se"]
    row = summary.loc["hazard_ratio[0, 1, treated]"]
    assert abs(row["estimate"] - 0.5) < 3.5 * row["se"] < 0.4
    assert Path("disease_progression.png").exists()


def test_random_walk(run):
    found = run("random_walk")
    fits, truth = found["fits"], found["truth"]
    environment = fits["Markov sites"].params["environment"]
    np.testing.assert_allclose(environment, truth["environment"], atol=0.15)
    assert fits["Markov sites"].loglik >= fits["independent sites"].loglik
    assert fits["estimated support"].loglik >= fits["Markov sites"].loglik
    assert Path("random_walk.png").exists()
