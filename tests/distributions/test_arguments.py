import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr

from pymc_nhms.distributions import HiddenMarkov, MarkovSwitching, SwitchingAR, logit_transition
from tests.distributions.reference import evaluate

P = np.array([[0.9, 0.1], [0.3, 0.7]])
Y = np.array([0.2, 2.5, 3.1, -0.4])
GAP = np.array([0.2, np.nan, 3.1, -0.4])
DAYS = pd.date_range("2020-01-01", periods=4)


def normal(shape=2):
    return pm.Normal.dist(shape=shape)


def step(past, *_):
    return pm.Normal.dist(past[0], [1, 2]), P


def hidden(emission=None, transition=P, observed=Y, **kwargs):
    emission = normal() if emission is None else emission
    return HiddenMarkov("y", emission, transition, observed=observed, **kwargs)


def switching(step=step, presample=(0.0,), observed=Y, **kwargs):
    return MarkovSwitching("y", step, presample=presample, observed=observed, **kwargs)


def autoregression(moves=(2, 2), **kwargs):
    return SwitchingAR("y", np.ones((2, 3)), 1.0, np.ones(moves), observed=Y, **kwargs)


FAULTS = {
    r"transition must hold probabilities.*row 0 is \[0.9 0.3\]": lambda: hidden(transition=P.T),
    r"got \(3,\) and \(2, 2\)": lambda: hidden(normal(3)),
    r"got \(2,\) and \(2, 3\)": lambda: hidden(transition=np.full((2, 3), 1 / 3)),
    r"got \(\) and": lambda: hidden(pm.Normal.dist()),
    "observed has 4, transition has 3": lambda: hidden(transition=[P] * 3),
    "observed has 4, emission has 5": lambda: hidden(normal((5, 2))),
    "observed has 0": lambda: hidden(observed=[]),
    r"covariates\[0\] has 5": lambda: switching(covariates=np.ones(5)),
    "sequence has 3": lambda: hidden(sequence=[0, 0, 1]),
    "steps is unknown": lambda: hidden(observed=None),
    "is one series": lambda: hidden(size=3),
    r"need an emission of shape \('K', 3\)": lambda: hidden(
        normal((2, 2)), observed=np.ones((4, 3))
    ),
    r"\.dist\(\)": lambda: hidden(pt.ones(2)),
    "already registered": lambda: hidden(pm.Normal("x", shape=2)),
    "earlier label in row 2": lambda: hidden(sequence=list("abab")),
    "no label in row 1": lambda: hidden(sequence=["a", None, "b", "b"]),
    "initial must be 'stationary'": lambda: hidden(initial="steady"),
    "regime from 0 to 1": lambda: hidden(initial=2),
    "initial must hold probabilities": lambda: hidden(initial=[0.5, 0.6]),
    "initial must have shape": lambda: hidden(initial=P),
    "observed holds inf in row 1": lambda: hidden(observed=[0, np.inf]),
    "observed must be an array of numbers": lambda: hidden(observed=["1,5", "2"]),
    "row 0 of observed: a discrete": lambda: hidden(pm.Poisson.dist([1, 2])),
    "row 3 of observed is -999, but the emission needs numbers of at least 0": lambda: hidden(
        pm.HurdleGamma.dist([0.2, 0.8], 1, 1), observed=[0, 2.5, np.nan, -999]
    ),
    "row 1 of observed is 0, but the emission needs numbers above 0": lambda: hidden(
        pm.Gamma.dist([2, 3], 1), observed=[2.5, 0]
    ),
    "row 1 of observed is -9, but the emission needs whole": lambda: hidden(
        pm.ZeroInflatedPoisson.dist(0.5, [1, 2]), observed=[2, -9]
    ),
    "row 1 of observed is 270, but the emission needs angles in radians": lambda: hidden(
        pm.VonMises.dist([0, 1], 1), observed=[5, 270]
    ),
    "a covariate is the observed series itself": lambda: switching(
        covariates=np.c_[np.ones(20), np.arange(20)], observed=np.arange(20.0)
    ),
    "1,000,000,000,000 steps; the limit": lambda: hidden(observed=None, steps=10**12),
    "2,000 regimes; the limit": lambda: hidden(normal(2000), pt.full((2000, 2000), 1 / 2000)),
    "densities would take 75 GiB": lambda: hidden(
        normal((2, 5000)), observed=None, shape=(10**6, 5000)
    ),
    "transition matrices would take 75 GiB": lambda: switching(
        lambda past: (normal(100), logit_transition(pt.ones((100, 100)) * past[0])),
        observed=None,
        steps=10**6,
    ),
    "observed has only missing values;": lambda: hidden(observed=GAP * np.nan),
    "only missing values in column 1": lambda: hidden(
        normal((2, 2)), observed=np.c_[Y, Y * np.nan]
    ),
    "none can be scored": lambda: switching(presample=[np.nan], observed=[1.0]),
    "row 2 of observed: the chain would have to restart": lambda: switching(
        lambda past, x: (normal(), logit_transition(pt.stack([x, -np.inf]))), covariates=GAP
    ),
    "row 0 of observed: a multivariate emission is only partly": lambda: hidden(
        pm.Dirichlet.dist(np.ones((2, 2))), observed=[[0.5, np.nan], [0.5, 0.5]]
    ),
    "row 1 of observed is dated 2020-01-03": lambda: hidden(observed=pd.Series(Y, DAYS[::-1])),
    "row 2 of observed is dated.*sequence=": lambda: hidden(
        observed=pd.Series(Y, DAYS[[0, 1, 0, 1]])
    ),
    "covariates holds inf in row 1": lambda: switching(covariates=[0, np.inf, 0, 0]),
    r"initial must have shape \(2,\); got \(\)": lambda: switching(initial=lambda past: past[0]),
    "pass presample=": lambda: switching(presample=None),
    "each of the 2 sequences": lambda: switching(sequence=[0, 0, 1, 1]),
    "must return a pair": lambda: switching(lambda past: normal()),
    "presample must hold 2 values": lambda: autoregression(presample=[0.0]),
    "an intercept, 2 lags": lambda: autoregression(transition_lags=[1, 2]),
    "whole numbers from 1": lambda: autoregression(transition_lags=[0]),
    "logits must have shape": lambda: autoregression((3, 2), presample=[0.0, 0.0]),
}


@pytest.mark.parametrize("message", FAULTS)
def test_bad_input_is_refused_at_once(message):
    with pm.Model() as model, pytest.raises(ValueError, match=message):
        FAULTS[message]()
    assert "y" not in model.named_vars


def test_sequence_swapped_in_later_is_checked_too():
    with pm.Model() as model:
        switching(presample=np.zeros((2, 1)), sequence=[0, 0, 0, 1], observed=pm.Data("data", Y))
        pm.set_data({"data": np.ones(6)})
    with pytest.raises(ValueError, match="one label for each"):
        evaluate(model.logp())


COUNTS = [0, None, 2, 5]


@pytest.mark.parametrize(
    "column",
    [
        lambda: COUNTS,
        lambda: np.array(COUNTS, "float32"),
        lambda: np.ma.masked_equal([0, -9, 2, 5], -9),
        lambda: pd.Series(COUNTS, DAYS, dtype="Int64"),
        lambda: pd.Series(COUNTS, dtype="int64[pyarrow]"),
        lambda: pd.array(COUNTS, dtype="Float32"),
        lambda: pytest.importorskip("polars").Series(COUNTS),
        lambda: xr.DataArray(np.array(COUNTS, float)),
    ],
)
def test_missing_counts_stay_missing_in_any_container(column):
    with pm.Model() as model:
        y = hidden(pm.Poisson.dist([1, 3]), observed=column())
    assert not model.free_RVs
    np.testing.assert_equal(model.rvs_to_values[y].data, [0, np.nan, 2, 5])


def test_printed_model_shows_the_parameters_alone():
    with pm.Model() as model:
        hidden(pm.Normal.dist(pm.Normal("mu", shape=2)), pm.Dirichlet("moves", np.ones((2, 2))))
    assert "y ~ HiddenMarkov(mu, moves)" in model.str_repr()
