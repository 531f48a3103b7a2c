"""The numbered states against histories held as plain tuples."""

import itertools

import numpy as np
import pytest

from pymc_nhms.chain.state_space import StateSpace, by_regime, from_states, row_of, to_states

SIZES = pytest.mark.parametrize(("regimes", "order"), [(1, 2), (2, 1), (2, 3), (3, 2)])


def histories(regimes, order):
    return list(itertools.product(range(regimes), repeat=order))


@SIZES
def test_states_are_histories(regimes, order):
    space, listed = StateSpace.of_histories(regimes, order), histories(regimes, order)
    assert StateSpace.of_moves(np.zeros((len(listed), regimes, 5))) == space
    assert space.regime.tolist() == [history[-1] for history in listed]
    assert space.history(np.arange(space.size), order).tolist() == [[*h[::-1]] for h in listed]
    assert [listed[state] for state in space.held] == [(k,) * order for k in range(regimes)]
    for history, successors in zip(listed, space.successors, strict=True):
        assert [listed[s] for s in successors] == [(*history[1:], k) for k in range(regimes)]
    new = np.roll(np.arange(regimes), 1)
    assert [listed[s] for s in space.renumbered(new)] == [tuple(new[[*h]]) for h in listed]


@SIZES
def test_flows_arrive_at_the_successors(regimes, order):
    space, listed = StateSpace.of_histories(regimes, order), histories(regimes, order)
    flows, expected = np.random.default_rng(0).random((len(listed), regimes, 4)), {}
    for (state, history), k in itertools.product(enumerate(listed), range(regimes)):
        expected[*history[1:], k] = expected.get((*history[1:], k), 0) + flows[state, k]
    expected = [expected[history] for history in listed]
    np.testing.assert_allclose(space.arriving(flows), expected)
    np.testing.assert_allclose(space.arriving(np.log(flows), np.logaddexp), np.log(expected))


@pytest.mark.parametrize("read", [1, 2, 3])
def test_a_component_reads_the_latest_regimes(read):
    space, rng = StateSpace.of_histories(3, 3), np.random.default_rng(0)
    rows = [histories(3, read).index(history[-read:]) for history in histories(3, 3)]
    own, by_state = rng.random((2, space.rows(read))), rng.random((2, space.size))
    assert row_of(np.arange(space.size), space.rows(read)).tolist() == rows
    np.testing.assert_array_equal(to_states(own, space.size, axis=1), own[:, rows])
    totals = [np.bincount(rows, values) for values in by_state]
    np.testing.assert_allclose(from_states(by_state, space.rows(read), axis=1), totals)
    np.testing.assert_allclose(by_regime(by_state[0], 3), np.bincount(space.regime, by_state[0]))
