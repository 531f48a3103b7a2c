"""Likelihoods by enumeration of paths, and cheap evaluation of graphs."""

import itertools

import numpy as np
import pymc as pm
import pytensor
from pymc.pytensorf import compile as compile_graph
from scipy.special import expit, logsumexp

from pymc_nhms.distributions.graphs import NUMPY_MODE


def evaluate(*outputs, at=None):
    """Run a graph once without compiling it; failed parameter checks give -inf, as in sampling."""
    variables = at or {}
    with pytensor.config.change_flags(mode="FAST_COMPILE"):  # reaches inner graphs too
        results = compile_graph(list(variables), outputs, mode=NUMPY_MODE)(*variables.values())
    return results[0] if len(outputs) == 1 else results


def observed_terms(distribution, *args, **kwargs):
    with pm.Model() as model:
        distribution("y", *args, **kwargs)
    return evaluate(*model.logp(sum=False))


def stationary(matrix):
    values, vectors = np.linalg.eig(matrix.T)
    law = vectors[:, np.argmax(values.real)].real
    return law / law.sum()


def two_regimes(leaving):
    """Return the matrices (T, 2, 2) of leaving logits (T, 2)."""
    return np.array([[[1 - a, a], [b, 1 - b]] for a, b in expit(leaving)])


def all_paths(log_emission, transition, initial):
    """Return every path of one sequence and its joint log density. Time is first."""
    steps, regimes = log_emission.shape
    transition = np.broadcast_to(transition, (steps, regimes, regimes))
    paths, t = np.array(list(itertools.product(range(regimes), repeat=steps))), np.arange(steps)
    with np.errstate(divide="ignore"):
        moves = np.log(transition[t[1:], paths[:, :-1], paths[:, 1:]]).sum(axis=1)
        return paths, np.log(initial)[paths[:, 0]] + moves + log_emission[t, paths].sum(axis=1)


def terms(log_emission, transition, initial=None):
    """Return the one-step terms of one sequence, by default under the stationary start."""
    steps, regimes = log_emission.shape
    transition = np.broadcast_to(transition, (steps, regimes, regimes))
    initial = stationary(transition[0]) if initial is None else initial
    totals = [
        logsumexp(all_paths(log_emission[:end], transition[:end], initial)[1])
        for end in range(1, steps + 1)
    ]
    return np.diff(totals, prepend=0)
