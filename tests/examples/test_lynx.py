import contextlib
import io
import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot as plt

SCRIPT = Path(__file__).parents[2] / "examples" / "lynx.py"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The script's variables, with what it printed and the folder it ran in."""
    folder, printed = tmp_path_factory.mktemp("lynx"), io.StringIO()
    with contextlib.chdir(folder), contextlib.redirect_stdout(printed):
        variables = runpy.run_path(str(SCRIPT))
    plt.close("all")
    return variables | {"printed": printed.getvalue(), "folder": folder}


def test_it_says_that_the_papers_fit_is_a_local_optimum(run):
    assert run["paper"].loglik == pytest.approx(27.4261, abs=1e-4)
    assert run["best"].loglik == pytest.approx(28.426, abs=1e-3)
    assert "The paper's fit is a local optimum" in run["printed"]
    assert max(map(len, run["printed"].splitlines())) <= 100


def test_equation_9_and_its_intervals_are_reproduced(run):
    gaps = (run["refitted"] - run["published"]).abs().iloc[:8]
    assert gaps.estimate.max() < 0.005
    intercept = gaps.index == "y_mu_coef[1, Intercept]"
    assert intercept.sum() == 1
    assert (gaps[["lower", "upper"]].max(axis=1) < np.where(intercept, 0.25, 0.1)).all()


def test_the_intervals_of_equation_10_keep_their_signs(run):
    np.testing.assert_array_equal(*(np.sign(run[t].iloc[8:]) for t in ("refitted", "published")))


def test_table_1_is_recomputed(run):
    scores = run["scores"].loc[run["TABLE_1"].index]
    np.testing.assert_allclose(scores.loglik, [24.0383, 20.2083, 27.4261], atol=1e-3)
    assert scores.n_params.tolist() == run["TABLE_1"].n_params.tolist()
    assert (scores.aic.idxmin(), scores.bic.idxmin()) == ("NHMS-AR", "SETAR")


def test_the_figures_are_saved(run):
    for name in ("lynx", "lynx_figure_1", "lynx_figure_2"):
        assert plt.imread(run["folder"] / f"{name}.png").std() > 0.05
