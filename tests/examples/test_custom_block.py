import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot as plt
from scipy import stats
from scipy.special import expit

from tests.distributions.reference import stationary

SCRIPT = Path(__file__).parents[2] / "examples" / "custom_block.py"


def plain_filter(y, params):
    """Return the log-likelihood, and the mean of the next value."""
    drift, phi, sigma, turning_point, steepness = (
        params[name].to_numpy() for name in ("drift", "phi", "sigma", "turning_point", "steepness")
    )
    law, loglik = None, 0.0
    for t in range(2, len(y) + 1):
        up, down = expit(steepness * np.array([1, -1]) * (y[t - 2] - turning_point))
        matrix = np.array([[1 - up, up], [down, 1 - down]])
        law = stationary(matrix) if law is None else law @ matrix
        means = y.mean() + drift + phi @ (y[[t - 1, t - 2]] - y.mean())
        if t < len(y):
            joint = law * stats.t.pdf(y[t], 7, means, sigma)
            law, loglik = joint / joint.sum(), loglik + np.log(joint.sum())
    return loglik, law @ means


@pytest.mark.slow
def test_it_is_sampled_decoded_checked_forecast_and_compared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = runpy.run_path(str(SCRIPT))
    posterior, ahead, mle, estimates, scores = script["main"]()
    plt.close("all")
    y = script["y"]
    assert (tmp_path / "custom_block.png").exists()
    assert posterior.summary()["r_hat"].max() < 1.02

    # The lynx cycle lasts nine or ten years, and the population shrinks in its fall.
    path = posterior.viterbi()
    assert 9 <= np.diff(path.index[path.diff() == 1]).mean() <= 10.5
    assert np.diff(y)[1:][path == 1].mean() < -0.1 < 0.1 < np.diff(y)[1:][path == 0].mean()
    assert stats.kstest(posterior.residuals()["y"], "norm").pvalue > 0.05

    assert list(ahead["time"]) == list(range(1935, 1947))
    draws = posterior.params.stack(sample=["chain", "draw"]).isel(sample=slice(None, None, 40))
    means = [plain_filter(y, draws.isel(sample=i))[1] for i in range(100)]
    assert ahead["y_mean"][0] == pytest.approx(np.mean(means), abs=4 * np.std(means) / 10)

    loglik, mean = plain_filter(y, mle.params)
    assert mle.loglik == pytest.approx(loglik)
    assert mle.forecast(1, summary=True)["y_mean"].item() == pytest.approx(mean)
    assert scores.loc["linear", "delta_aic"] > 10
    phi = estimates[estimates.index.str.startswith("phi")]
    assert (
        phi["maximum", "estimate"]
        .between(phi["posterior", "lower"], phi["posterior", "upper"])
        .all()
    )
