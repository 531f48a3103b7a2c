"""Whole fits, decodings and the bootstrap, beside statsmodels, hmmlearn and dynamax.

uv run --group peers benchmarks/fits.py [default] [one_start] [decoding] [bootstrap]
"""

import logging
import statistics
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from hmmlearn.hmm import GaussianHMM
from likelihood import sticky
from search import cases
from statsmodels.tsa.regime_switching import markov_autoregression, markov_regression, tests
from statsmodels.tsa.regime_switching.tests import test_markov_autoregression as gnp
from statsmodels.tsa.regime_switching.tests import test_markov_regression as stata
from timing import header, race, row

import pymc_nhms as nhms


def regression(data, regimes, formula, transition="~ 1", shared=()):
    """Return functions that build one switching regression, here and in statsmodels."""

    def own():
        parts = {
            "emission": nhms.Normal(formula, shared=shared),
            "transition": nhms.Logit(transition),
        }
        return nhms.Model(data, regimes=regimes, **parts)

    problem = own().definition.problem
    x, z = (problem.matrix(part.blocks[0]) for part in problem.spec.parts)
    options = {
        "exog": x.T,
        "exog_tvtp": None if z is None else z.T,
        "switching_variance": not shared,
    }
    y = problem.responses[0][0].ravel()
    return own, lambda: markov_regression.MarkovRegression(y, regimes, "n", **options)


def switching_mean(y, z=None):
    data, transition, tvtp = {"y": y}, nhms.Logit(), None
    if z is not None:
        data, transition = {"y": y, "z": z}, nhms.Logit("~ lag(z, 1)")
        y, tvtp = y[1:], np.column_stack([np.ones(len(z) - 1), z[:-1]])
    peer = markov_autoregression.MarkovAutoregression
    return (
        lambda: nhms.presets.hamilton(data, "y", 4, transition=transition),
        lambda: peer(y, 2, 4, exog_tvtp=tvtp, switching_ar=False),
    )


def lynx():
    return regression(nhms.datasets.lynx(), 2, "y ~ lag(y, 1) + lag(y, 2)", "~ lag(y, 2)")


def default():
    rates = {"y": stata.fedfunds, "ogap": stata.ogap, "inf": stata.inf}
    filardo = pd.read_csv(Path(tests.__file__).parent / "results" / "mar_filardo.csv")
    models = {
        "Federal funds, 2": regression(rates, 2, "y ~ lag(y, 1)", shared=["sigma"]),
        "Federal funds, 3": regression(rates, 3, "y ~ lag(y, 1) + ogap + inf", shared=["sigma"]),
        "Absolute returns, 2": regression({"y": stata.areturns}, 2, "y ~ lag(y, 1)"),
        "Hamilton, 2": switching_mean(np.array(gnp.rgnp)),
        "Filardo, 2": switching_mean(filardo.dlip.to_numpy(), filardo.dmdlleading.to_numpy()),
    }
    for name, data, regimes, *formulas in list(cases())[1::2]:
        models[f"{name}, {regimes}"] = regression(data, regimes, *formulas)
    header("Data, regimes", "Ours (ms)", "statsmodels", "Ratio", "Our loglik", "Theirs")
    ratios = []
    for name, (own, peer) in models.items():
        calls = {
            "ours": lambda own=own: own().fit().loglik,
            "peer": lambda peer=peer: peer().fit(search_reps=20, rng=0).llf,
        }
        ours, theirs = race(calls, rounds=2).values()
        ratios.append(theirs / ours)
        logliks = (f"{call():.2f}" for call in calls.values())
        row(name, f"{1e3 * ours:.0f}", f"{1e3 * theirs:,.0f}", f"{ratios[-1]:.1f}", *logliks)
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}")


def gaussian_hmm(rows, regimes):
    """Return a simulated series' model, and its true parameters."""
    params = {
        "y_mu": 2.0 * np.arange(regimes),
        "y_sigma": np.ones(regimes),
        "transition": sticky(regimes),
    }

    def model(y, initial):
        return nhms.Model({"y": y}, regimes=regimes, emission=nhms.Normal("y ~ 1"), initial=initial)

    y = model(np.arange(rows), "uniform").at(params).simulate(seed=0).y[0].to_numpy()
    return model(y, "uniform"), y, params


def in_hmmlearn(params, **options):
    regimes = len(params["y_mu"])
    peer = GaussianHMM(regimes, implementation="scaling", params="tmc", init_params="", **options)
    peer.startprob_, peer.transmat_ = np.full(regimes, 1 / regimes), params["transition"].copy()
    peer.means_, peer.covars_ = params["y_mu"][:, None].copy(), params["y_sigma"][:, None] ** 2
    peer.n_features = 1
    return peer


def one_start():
    header("Regimes", "Ours (ms)", "hmmlearn", "Ratio", "Our loglik less theirs")
    for regimes in 2, 4, 8:
        model, y, _ = gaussian_hmm(100_000, regimes)
        start = {
            "y_mu": np.quantile(y, (np.arange(regimes) + 0.5) / regimes),
            "y_sigma": np.full(regimes, y.std() / regimes**0.5),
            "transition": 0.5 * np.eye(regimes) + 0.5 / regimes,
        }
        calls = {
            "ours": lambda model=model, start=start: model.fit(start=start),
            "peer": lambda y=y, s=start: in_hmmlearn(s, n_iter=5000, tol=1e-3).fit(y[:, None]),
        }
        ours, theirs = race(calls, rounds=1).values()
        gap = calls["ours"]().loglik - calls["peer"]().score(y[:, None])
        row(
            regimes,
            f"{1e3 * ours:,.0f}",
            f"{1e3 * theirs:,.0f}",
            f"{theirs / ours:.1f}",
            f"{gap:.3f}",
        )


def decoding():
    import jax
    from dynamax import hidden_markov_model as dynamax

    jax.config.update("jax_enable_x64", True)
    header("1,000,000 rows", "Regimes", "Ours (ms)", "hmmlearn", "dynamax", "Ratio to the faster")
    for regimes in 2, 4:
        model, y, params = gaussian_hmm(1_000_000, regimes)
        fit, peer = model.at(params), in_hmmlearn(params)
        chain = peer.startprob_, peer.transmat_

        def in_dynamax(function, y=y, chain=chain, mu=params["y_mu"]):
            compiled = jax.jit(
                lambda y: function(*chain, jax.scipy.stats.norm.logpdf(y[:, None], mu))
            )
            return lambda y=jax.device_put(y): jax.block_until_ready(compiled(y))  # noqa: B008

        hmm = dynamax.GaussianHMM(regimes, 1)
        given = hmm.initialize(
            initial_probs=chain[0], transition_matrix=chain[1], emission_means=peer.means_,
            emission_covariances=np.ones((regimes, 1, 1)),
        )[0]  # fmt: skip
        given = jax.device_put(given)
        sample = jax.jit(lambda key, hmm=hmm, given=given, n=len(y): hmm.sample(given, key, n))  # noqa: B008
        for name, *calls in [
            ("Smoothing", fit.smoothed, lambda p=peer, y=y: p.predict_proba(y[:, None]),
             in_dynamax(lambda *a: dynamax.hmm_smoother(*a).smoothed_probs)),
            ("Viterbi", fit.viterbi, lambda p=peer, y=y: p.decode(y[:, None]),
             in_dynamax(dynamax.hmm_posterior_mode)),
            # hmmlearn draws in a Python loop: a hundredth of the rows is timed, and scaled up.
            ("Simulation", fit.simulate, lambda p=peer: p.sample(10_000),
             lambda sample=sample: jax.block_until_ready(sample(jax.random.key(0)))),
        ]:  # fmt: skip
            times = np.array(list(race(dict(enumerate(calls)), rounds=2).values()))
            times[1] *= 100 if name == "Simulation" else 1
            row(
                name,
                regimes,
                *(f"{1e3 * t:,.0f}" for t in times),
                f"{times[1:].min() / times[0]:.1f}",
            )


def bootstrap():
    own, _ = lynx()
    fit = own().fit()
    fit = fit.optimum(int((fit.optima.loglik - 27.4261).abs().argmin()))
    coefs, leave = fit.params.y_mu_coef.values, fit.params.transition_coef.sum("to_regime").values
    # statsmodels' logits are those of arriving in regime 0.
    start = np.r_[(leave * [[-1], [1]]).T.ravel(), coefs.T.ravel(), fit.params.y_sigma**2]
    assert abs(lynx()[1]().loglike(start) - fit.loglik) < 1e-6
    presample = nhms.datasets.lynx().y[:2]
    formulas = "y ~ lag(y, 1) + lag(y, 2)", "~ lag(y, 2)"
    series = fit.simulate(draws=20, seed=0).y.values
    peers = [regression({"y": np.r_[presample, y]}, 2, *formulas)[1] for y in series]
    calls = {
        "ours": lambda: fit.bootstrap(200, seed=0, progressbar=False),
        "peer": lambda: [peer().fit(start, em_iter=0, cov_type="none") for peer in peers],
    }
    ours, theirs = np.array(list(race(calls, rounds=2).values())) / [200, len(peers)]
    header("Lynx bootstrap", "Ours (ms)", "statsmodels", "Ratio")
    row("One replicate", f"{1e3 * ours:.1f}", f"{1e3 * theirs:.0f}", f"{theirs / ours:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for part in sys.argv[1:] or ["default", "one_start", "decoding", "bootstrap"]:
        globals()[part]()
