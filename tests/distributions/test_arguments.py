import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_nhms.distributions import HiddenMarkov, MarkovSwitching, SwitchingAR
from tests.distributions.reference import evaluate

P = np.array([[0.9, 0.1], [0.3, 0.7]])
Y = np.array([0.2, 2.5, 3.1, -0.4])
GAP = np.array([0.2, np.nan, 3.1, -0.4])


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
    "row 1 of observed: a missing value is needed as a lag": lambda: switching(observed=GAP),
    "presample holds nan in row 0": lambda: switching(presample=[np.nan]),
    "covariates holds nan in row 1": lambda: switching(covariates=GAP),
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


def test_last_row_of_a_sequence_may_be_missing():
    with pm.Model() as model:
        switching(presample=np.zeros((2, 1)), sequence=[0, 0, 1, 1], observed=GAP)
    found = evaluate(*model.logp(sum=False))
    np.testing.assert_equal(np.isclose(found, 0), np.isnan(GAP))


@pytest.mark.parametrize(
    ("values", "message"), [(GAP, "needed as a lag"), (np.ones(6), "one label for each")]
)
def test_data_swapped_in_later_are_checked_too(values, message):
    with pm.Model() as model:
        switching(presample=np.zeros((2, 1)), sequence=[0, 0, 0, 1], observed=pm.Data("data", Y))
        pm.set_data({"data": values})
    with pytest.raises(ValueError, match=message):
        evaluate(model.logp())
