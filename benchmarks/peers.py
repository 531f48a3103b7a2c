"""Log-likelihood and gradient of one switching regression, in the other packages.

The model has Gaussian emissions with three terms and one standard deviation for each regime,
multinomial-logit transitions against staying, and a uniform initial law, all in float64.
Each entry of ``PEERS`` takes a ``Problem`` and returns a call without arguments that gives the
value and the gradient for ``Problem.parameters``. To check that they agree:

    uv run --group peers benchmarks/peers.py
"""

import pickle
import subprocess
import sys
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

Call = Callable[[], tuple[Any, Any]]

SIZES = [(112, 2), (5_000, 2), (100_000, 2), (5_000, 4), (100_000, 4), (20_000, 8)]


class Problem(NamedTuple):
    """Data and parameters. Both designs begin with a column of ones."""

    y: np.ndarray  # (T,)
    emission_design: np.ndarray  # (T, 3)
    transition_design: np.ndarray  # (T, m); row t drives the move into step t
    coefs: np.ndarray  # (K, 3)
    log_sigma: np.ndarray  # (K,)
    move_coefs: np.ndarray  # (K, K - 1, m); row i leads to the other regimes, in order

    @property
    def parameters(self) -> np.ndarray:
        """The three groups of parameters as one vector, which is the order of gradients."""
        return np.concatenate([self.coefs.ravel(), self.log_sigma, self.move_coefs.ravel()])


def with_staying(move_coefs: Any, regimes: int) -> Any:
    """Return coefficients (K, K, m) with zeros for staying, in any array library."""
    origin, destination = np.indices((regimes, regimes))
    column = np.minimum(destination - (destination > origin), regimes - 2)
    return move_coefs[origin, column] * (origin != destination)[..., None]


def make_problem(rows: int, regimes: int, seed: int = 0) -> Problem:
    """Simulate the model, with one transition covariate for two regimes and otherwise three."""
    rng = np.random.default_rng(seed)
    covariates = 1 if regimes == 2 else 3
    x, z = (np.c_[np.ones(rows), rng.normal(size=(rows, n))] for n in (2, covariates))
    coefs = np.c_[2.0 * np.arange(regimes), rng.normal(0, 0.5, (regimes, 2))]
    log_sigma = rng.normal(0, 0.2, regimes)
    move_coefs = rng.normal(0, 0.5, (regimes, regimes - 1, 1 + covariates))
    move_coefs[..., 0] -= 2 + np.log(regimes - 1)

    logits = np.einsum("ijm,tm->tij", with_staying(move_coefs, regimes), z)
    onward = (softmax(logits, axis=-1).cumsum(-1)[..., :-1] < rng.random((rows, 1, 1))).sum(-1)
    path = np.full(rows, rng.integers(regimes))
    for t in range(1, rows):
        path[t] = onward[t, path[t - 1]]
    y = (x * coefs[path]).sum(axis=1) + np.exp(log_sigma[path]) * rng.normal(size=rows)
    return Problem(y, x, z, coefs, log_sigma, move_coefs)


def _in_jax(problem: Problem, loglik: Callable) -> Call:
    """Compile ``loglik(uniform law, matrices into steps 1 to T - 1, log densities (T, K))``."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    regimes = len(problem.coefs)

    def value(parameters, y, x, z):
        coefs, log_sigma, moves = jnp.split(parameters, [3 * regimes, 4 * regimes])
        density = jax.scipy.stats.norm.logpdf(
            y[:, None], x @ coefs.reshape(regimes, 3).T, jnp.exp(log_sigma)
        )
        moves = with_staying(moves.reshape(problem.move_coefs.shape), regimes)
        matrices = jax.nn.softmax(jnp.einsum("ijm,tm->tij", moves, z[1:]), axis=-1)
        return loglik(jnp.full(regimes, 1 / regimes), matrices, density)

    function = jax.jit(jax.value_and_grad(value))
    arguments = jax.device_put((problem.parameters, *problem[:3]))
    return lambda: jax.block_until_ready(function(*arguments))


def jax_scan(problem: Problem) -> Call:
    """A scaled recursion in ``lax.scan``, with every exponential and logarithm outside it."""
    import jax
    import jax.numpy as jnp

    def step(filtered, row):
        matrix, weights = row
        joint = (filtered @ matrix) * weights
        total = joint.sum()
        return joint / total, total

    def loglik(initial, matrices, density):
        level = jax.lax.stop_gradient(density.max(axis=1, keepdims=True))
        weights = jnp.exp(density - level)
        first = initial * weights[0]
        totals = jax.lax.scan(step, first / first.sum(), (matrices, weights[1:]))[1]
        return level.sum() + jnp.log(first.sum()) + jnp.log(totals).sum()

    return _in_jax(problem, loglik)


def dynamax(problem: Problem) -> Call:
    """``hmm_filter`` under ``jax.value_and_grad``."""
    from dynamax.hidden_markov_model import hmm_filter

    return _in_jax(problem, lambda *inputs: hmm_filter(*inputs).marginal_loglik)


def statsmodels(problem: Problem) -> Call:
    """``MarkovRegression.loglike`` and its ``score``, which takes complex steps."""
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    regimes = len(problem.coefs)
    # The first matrix is applied to the initial law: with logits of zero, it leaves it uniform.
    design = problem.transition_design * (np.arange(len(problem.y)) > 0)[:, None]
    model = MarkovRegression(
        problem.y, regimes, "n", problem.emission_design, exog_tvtp=design, switching_variance=True
    )
    model.initialize_known(np.full(regimes, 1 / regimes))

    def theirs(parameters: np.ndarray) -> np.ndarray:
        coefs, log_sigma, moves = np.split(parameters, [3 * regimes, 4 * regimes])
        moves = with_staying(moves.reshape(problem.move_coefs.shape), regimes)
        result = np.empty_like(parameters)
        for i in range(regimes):
            against_last = moves[i, :-1] - moves[i, -1]
            result[model.parameters[i, "regime_transition"]] = against_last.ravel()
            result[model.parameters[i, "exog"]] = coefs[3 * i : 3 * i + 3]
            result[model.parameters[i, "variance"]] = np.exp(2 * log_sigma[i])
        return result

    parameters = theirs(problem.parameters)
    shifts = 1e-20j * np.eye(len(parameters))
    chain_rule = 1e20 * np.array([theirs(problem.parameters + shift).imag for shift in shifts])
    return lambda: (model.loglike(parameters), chain_rule @ model.score(parameters))


def _marginalised_chain(problem: Problem) -> Call:
    """The pymc-extras model, as its samplers evaluate it. This runs in the other environment."""
    import pymc as pm
    import pymc_extras as pmx
    import pytensor.tensor as pt

    rows, regimes = len(problem.y), len(problem.coefs)
    with pm.Model(coords={"time": range(rows)}) as model:
        coefs = pm.Flat("coefs", shape=problem.coefs.shape)
        log_sigma = pm.Flat("log_sigma", shape=regimes)
        moves = pm.Flat("moves", shape=problem.move_coefs.shape)
        square = with_staying(moves, regimes)
        logits = problem.transition_design[1:] @ square.reshape((regimes**2, -1)).T
        regime = pmx.DiscreteMarkovChain(
            "regime",
            logit_P=logits.reshape((rows - 1, regimes, regimes)),
            init_dist=pm.Categorical.dist(np.full(regimes, 1 / regimes)),
            time_varying_P=True,
            dims="time",
        )
        mean = (coefs[regime] * problem.emission_design).sum(axis=1)
        pm.Normal("y", mean, pt.exp(log_sigma)[regime], observed=problem.y)
    model = pmx.marginalize(model, ["regime"])
    function = model.logp_dlogp_function(
        [model[name] for name in ("coefs", "log_sigma", "moves")], ravel_inputs=True
    )
    function.set_extra_values({})
    return partial(function, problem.parameters)


class pymc_extras:
    """A marginalised ``DiscreteMarkovChain``, in a process of its own: it needs an older PyMC."""

    def __init__(self, problem: Problem) -> None:
        command = ["uv", "run", "--quiet", "--isolated", "--no-project", "--compile-bytecode"]
        command += ["--python", sys.executable, "--with=pymc-extras==0.15.1", "--with=numba>=0.64"]
        self.worker = subprocess.Popen(
            [*command, __file__, "--serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        weakref.finalize(self, self.worker.communicate)
        self.ask(tuple(problem))

    def ask(self, request: Any) -> Any:
        """Send the worker the problem, None for a result, or the seconds to spend on timing."""
        pickle.dump(request, self.worker.stdin)
        self.worker.stdin.flush()
        return pickle.load(self.worker.stdout)

    def __call__(self) -> tuple[Any, Any]:
        return self.ask(None)


def _serve() -> None:
    requests, replies, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    while requests.peek(1):
        match pickle.load(requests):
            case tuple(arrays):
                call, reply = _marginalised_chain(Problem(*arrays)), None
            case None:
                reply = call()
            case budget:
                reply = best_seconds(call, budget)
        pickle.dump(reply, replies)
        replies.flush()


def best_seconds(call: Call, budget: float = 1.0) -> float:
    """Return the time of the fastest call within ``budget`` seconds, after one that compiles."""
    if isinstance(call, pymc_extras):
        return call.ask(budget)  # timed where it runs, so that the pipe is not counted
    call()
    times, end = [], time.perf_counter() + budget
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return min(times)


PEERS: dict[str, Callable[[Problem], Call]] = {
    "JAX scan": jax_scan,
    "dynamax": dynamax,
    "statsmodels": statsmodels,
    "pymc-extras": pymc_extras,
}


def main() -> None:
    problem = make_problem(300, 3)
    expected = jax_scan(problem)()
    for name, peer in PEERS.items():
        call = peer(problem)
        value, gradient = call()
        np.testing.assert_allclose(value, expected[0], rtol=1e-10, err_msg=name)
        np.testing.assert_allclose(gradient, expected[1], atol=1e-7, err_msg=name)
        print(f"{name:12} loglik {value:.8f} in {1e6 * best_seconds(call):,.0f} microseconds")


if __name__ == "__main__":
    _serve() if sys.argv[1:] == ["--serve"] else main()
