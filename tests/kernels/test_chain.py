import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import log_softmax, logsumexp

from pymc_nhms.kernels.chain import Chain
from tests import enumeration

# (regimes, order, per step): unrolled, of higher order, and the general loop.
SHAPES = [(2, 1, True), (3, 1, False), (2, 2, True), (9, 1, False)]


def random_logs(rng, shape, axis):
    """Log weights on a random scale up to the extreme, with zeros but never a whole row of them."""
    logs = rng.normal(size=shape) * rng.choice([1, 30, 300, 1000])
    zero = rng.random(shape) < rng.choice([0, 0.3])
    return np.where(zero & (logs < logs.max(axis=axis, keepdims=True)), -np.inf, logs)


def random_chains(regimes, order, per_step, normalise):
    """Yield possible chains, each with its sequences as (rows, enumeration's arguments)."""
    rng, states = np.random.default_rng(regimes + order), regimes**order
    for _ in range(120):
        lengths = rng.integers(1, 7 if regimes < 4 else 4, size=rng.integers(1, 4))
        steps, starts = lengths.sum(), np.cumsum(lengths) - lengths
        emission = random_logs(rng, (states, steps), 0)
        moves = random_logs(rng, (states, regimes, steps)[: 2 + per_step], 1)
        initial = random_logs(rng, (len(starts), states), 1)
        chain = Chain(emission, moves, initial, starts, normalise)
        if normalise:
            moves, initial = log_softmax(moves, axis=1), log_softmax(initial, axis=1)
        spans = [slice(first, first + n) for first, n in zip(starts, lengths, strict=True)]
        sequences = [
            (rows, (emission[:, rows], moves[..., rows] if per_step else moves, law))
            for rows, law in zip(spans, initial, strict=True)
        ]
        if all(np.isfinite(enumeration.loglik(*arguments)) for _, arguments in sequences):
            yield chain, sequences
        else:
            assert chain.terms().sum() == -np.inf
            assert all(np.isfinite(gradient).all() for gradient in chain.gradients())


def prefix(arguments, steps):
    emission, moves, law = arguments
    return emission[:, :steps], moves[..., :steps] if moves.ndim == 3 else moves, law


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_values_and_decodings_match_enumeration(shape, normalise):
    for chain, sequences in random_chains(*shape, normalise):
        smoothed, best = chain.smoothed(), chain.viterbi()
        for rows, arguments in sequences:
            paths, weights = enumeration.path_weights(*arguments)
            assert_allclose(
                chain.terms()[rows].sum(), logsumexp(weights[:, -1]), rtol=1e-10, atol=1e-11
            )
            assert_allclose(smoothed[:, rows], enumeration.posterior(*arguments)[0], atol=1e-10)
            assert (best[rows] == paths[weights[:, -1].argmax()]).all()
            for steps, t in enumerate(range(rows.start, rows.stop), start=1):
                emission, moves, law = prefix(arguments, steps)
                filtered = enumeration.posterior(emission, moves, law)[0][:, -1]
                assert_allclose(chain.filtered()[:, t], filtered, atol=1e-10)
                blind = np.column_stack([emission[:, :-1], np.zeros(len(law))])
                predicted = enumeration.posterior(blind, moves, law)[0][:, -1]
                assert_allclose(chain.predicted()[:, t], predicted, atol=1e-10)


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_gradients_of_weighted_terms_match_enumeration(shape, normalise):
    rng = np.random.default_rng(0)
    for chain, sequences in random_chains(*shape, normalise):
        d_terms = rng.normal(size=len(chain.terms()))
        states, regimes = chain.log_transition.shape[:2]
        d_emission = np.zeros(chain.log_emission.shape)
        d_moves = np.zeros((states, regimes, len(d_terms)))
        for rows, arguments in sequences:
            # Each term is the difference of the log-likelihoods of two prefixes.
            for steps, weight in enumerate(-np.diff(d_terms[rows], append=0), start=1):
                smoothed, pairs = enumeration.posterior(*prefix(arguments, steps))
                d_emission[:, rows][:, :steps] += weight * smoothed
                d_moves[..., rows][..., :steps] += weight * pairs
        d_moves = d_moves if shape[2] else d_moves.sum(axis=2)
        expected = [d_emission, d_moves, d_emission[:, chain.starts].T]
        if normalise:
            for index, logits in [(1, chain.log_transition), (2, chain.log_initial)]:
                total = expected[index].sum(axis=1, keepdims=True)
                expected[index] = expected[index] - np.exp(log_softmax(logits, axis=1)) * total
        for found, wanted in zip(chain.gradients(d_terms), expected, strict=True):
            assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_hessian_products_of_weighted_terms_match_enumeration(shape, normalise):
    rng = np.random.default_rng(0)
    for chain, sequences in random_chains(*shape, normalise):
        d_terms = rng.normal(size=len(chain.terms()))
        inputs = chain.log_emission, chain.log_transition, chain.log_initial
        directions = [rng.normal(size=(2, *array.shape)) for array in inputs]
        rates = [v[1].copy() for v in directions]
        v_terms, _, pull = chain.tangents().push(*directions)
        found = pull(chain.gradients(d_terms)[0])

        chances = [np.exp(log_softmax(logits, axis=1)) for logits in inputs[1:]]
        for index, chance in enumerate(chances if normalise else [], start=1):
            rates[index] -= (chance * rates[index]).sum(axis=1, keepdims=True)
        h_emission = np.zeros(chain.log_emission.shape)
        h_moves = np.zeros((*chain.log_transition.shape[:2], len(d_terms)))
        for (rows, arguments), v_law in zip(sequences, rates[2], strict=True):
            own = rates[0][:, rows], rates[1][..., rows] if shape[2] else rates[1], v_law
            for steps, weight in enumerate(-np.diff(d_terms[rows], append=0), start=1):
                both = *prefix(arguments, steps), *prefix(own, steps)
                rate, by_state, by_move = enumeration.hessian_product(*both)
                assert_allclose(v_terms[1, rows][:steps].sum(), rate, atol=1e-9)
                h_emission[:, rows][:, :steps] += weight * by_state
                h_moves[..., rows][..., :steps] += weight * by_move
        expected = [h_emission, h_moves if shape[2] else h_moves.sum(axis=2)]
        expected.append(h_emission[:, chain.starts].T)
        if normalise:
            # The softmax has a curvature of its own, in proportion to the gradient of its logs.
            logs = (log_softmax(logits, axis=1) for logits in inputs[1:])
            gradients = Chain(inputs[0], *logs, chain.starts).gradients(d_terms)
            for index, chance in enumerate(chances, start=1):
                total, weight = (x[index].sum(axis=1, keepdims=True) for x in (expected, gradients))
                expected[index] = expected[index] - chance * (total + weight * rates[index])
        for products, wanted in zip(found, expected, strict=True):
            assert_allclose(products[1], wanted, atol=1e-9)


@pytest.mark.parametrize("spread", [1, 50, 800])
def test_long_series_equals_the_log_space_recursion(spread):
    rng = np.random.default_rng(spread)
    y = 50 * (np.arange(2000) // 100 % 2) + rng.normal(size=2000)
    y[777] = 150
    emission = stats.norm.logpdf(y, [[0], [50 if spread > 1 else 0.1]])
    logits = spread * rng.choice([-1.0, 1.0], size=(2, 2, 2000))
    moves, alpha, totals = log_softmax(logits, axis=1), np.log([0.5, 0.5]), []
    for t in range(2000):
        alpha = (logsumexp(alpha[:, None] + moves[..., t], axis=0) if t else alpha) + emission[:, t]
        totals.append(logsumexp(alpha))
    chain = Chain(emission, logits, np.zeros((1, 2)), [0], normalise=True)
    assert_allclose(np.cumsum(chain.terms()), totals, rtol=1e-12)
    assert_allclose(chain.smoothed().sum(axis=0), 1, rtol=1e-12)
    assert all(np.isfinite(gradient).all() for gradient in chain.gradients())

    inputs = emission, logits, np.zeros((1, 2))
    rates = [rng.normal(size=array.shape) for array in inputs]
    up, down = (
        Chain(*(x + step * v for x, v in zip(inputs, rates, strict=True)), [0], True).gradients()
        for step in (1e-5, -1e-5)
    )
    found = chain.tangents().push(*(v[None] for v in rates))[2](chain.smoothed())
    for products, above, below in zip(found, up, down, strict=True):
        assert_allclose(products[0], (above - below) / 2e-5, atol=1e-6)


@pytest.mark.parametrize("extreme", [False, True])
@pytest.mark.parametrize("states", [2, 4])
def test_drawn_paths_have_the_frequencies_of_enumeration(states, extreme):
    rng = np.random.default_rng(states)
    emission, moves = rng.normal(size=(states, 4)), rng.normal(size=(states, 2, 4))
    if extreme:
        moves[:, 0, 2] -= 900
        emission[::2, 2] += 900
    paths, weights = enumeration.path_weights(emission, moves, np.zeros(states))
    drawn = Chain(emission, moves, np.zeros((1, states)), [0]).draw_paths(rng, 20_000)
    counts = (drawn[:, None] == paths).all(axis=2).sum(axis=0)
    assert counts.sum() == 20_000
    assert stats.chisquare(counts, 20_000 * np.exp(log_softmax(weights[:, -1]))).pvalue > 1e-3


@pytest.mark.parametrize("shape", [*SHAPES, (40, 1, False)])
def test_long_sequences_have_the_gradients_of_the_log_space_recursion(shape):
    regimes, order, per_step = shape
    rng, states, steps = np.random.default_rng(regimes), regimes**order, 1100
    emission = rng.normal(size=(states, steps))
    logits = rng.normal(size=(states, regimes, steps)[: 2 + per_step])
    # Starts, and steps that must be taken in log space, on either side of the kernel's tiles.
    starts = [0, 264, 527, 600]
    logits[:, 0] -= 400 * (np.arange(states) > 0).reshape(-1, *[1] * per_step)
    emission[0, [263, 528, 791, 792, 900]] -= 500
    moves = np.broadcast_to(np.atleast_3d(log_softmax(logits, axis=1)), (states, regimes, steps))
    onward = (np.arange(states)[:, None] * regimes + np.arange(regimes)) % states
    alpha, beta = emission - np.log(states), np.zeros((states, steps))
    moving = [t for t in range(steps) if t not in starts]
    for t in moving:
        arriving = (alpha[:, t - 1, None] + moves[..., t]).reshape(regimes, states)
        alpha[:, t] = logsumexp(arriving, axis=0) + emission[:, t]
    pairs = np.zeros((states, regimes, steps))
    for t in reversed(moving):
        ahead = moves[..., t] + (emission[:, t] + beta[:, t])[onward]
        beta[:, t - 1] = logsumexp(ahead, axis=1)
        pairs[..., t] = np.exp(log_softmax(alpha[:, t - 1, None] + ahead))
    d_logits = pairs - pairs.sum(axis=1, keepdims=True) * np.exp(moves)

    found = Chain(emission, logits, np.zeros((4, states)), starts, normalise=True).gradients()
    assert_allclose(found[0], np.exp(log_softmax(alpha + beta, axis=0)), atol=1e-9)
    assert_allclose(found[1], d_logits if per_step else d_logits.sum(axis=2), atol=1e-8)
