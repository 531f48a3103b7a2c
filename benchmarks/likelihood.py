"""Value and gradient, through the function that ``fit`` calls, beside the peers.

uv run --group peers benchmarks/likelihood.py [sizes] [shapes] [growth]
"""

import statistics
import sys

import numpy as np
import peers
from timing import header, race, row

import pymc_nhms as nhms
from pymc_nhms.likelihood.likelihood import Likelihood


def model_and_params(problem):
    """Return the model of ``peers.py`` in the formula interface, with the problem's parameters."""
    regimes = len(problem.coefs)
    x = {f"x{i}": column for i, column in enumerate(problem.emission_design.T[1:])}
    z = {f"z{i}": column for i, column in enumerate(problem.transition_design.T[1:])}
    model = nhms.Model(
        {"y": problem.y, **x, **z},
        regimes=regimes,
        emission=nhms.Normal("y ~ " + " + ".join(x)),
        transition=nhms.Logit("~ " + " + ".join(z)),
        initial="uniform",
    )
    moves = peers.with_staying(problem.move_coefs, regimes)
    params = {"y_mu_coef": problem.coefs, "y_sigma": np.exp(problem.log_sigma)}
    return model, params | {"transition_coef": moves}


def ours(model, params):
    likelihood = Likelihood(model.definition.problem)
    free = likelihood.layout.to_free(model.at(params).coefs)
    return lambda: likelihood(free)


def compare(calls, rows):
    """Check that all give the same value, and return their nanoseconds per row."""
    for name, call in calls.items():
        np.testing.assert_allclose(call()[0], calls["ours"]()[0], rtol=1e-8, err_msg=name)
    return {name: 1e9 * seconds / rows for name, seconds in race(calls).items()}


def sizes():
    header("Rows", "Regimes", "Ours (ns a row)", *peers.PEERS, "Ratio to the fastest")
    ratios = []
    for rows, regimes in [*peers.SIZES, (1_000_000, 2)]:
        problem = peers.make_problem(rows, regimes)
        # statsmodels differentiates numerically, and would take minutes on the rest.
        names = [n for n in peers.PEERS if n != "statsmodels" or rows * regimes**3 < 1e6]
        calls = {name: peers.PEERS[name](problem) for name in names}
        times = compare({"ours": ours(*model_and_params(problem)), **calls}, rows)
        ratios.append(min(times[name] for name in calls) / times["ours"])
        cells = [f"{times[name]:,.0f}" if name in times else "" for name in ("ours", *peers.PEERS)]
        row(f"{rows:,}", regimes, *cells, f"{ratios[-1]:.1f}")
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}")


def in_jax(log_density, params, matrix, mask=None):
    """A lean scan with constant transitions. With a ``mask`` (T, n), over n padded sequences."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def loglik(params, logits, data):
        matrix, density = jax.nn.softmax(logits), log_density(params, *data)
        density = density if mask is None else jnp.where(mask[..., None], density, 0.0)
        level = jax.lax.stop_gradient(density.max(axis=-1, keepdims=True))

        def step(predicted, weights):
            joint = predicted * weights
            total = joint.sum(axis=-1, keepdims=True)
            return joint / total @ matrix, total

        uniform = jnp.full(density.shape[1:], 1 / len(matrix))
        return level.sum() + jnp.log(jax.lax.scan(step, uniform, jnp.exp(density - level))[1]).sum()

    def bind(*data):
        function = jax.jit(jax.value_and_grad(loglik, (0, 1)))
        arguments = jax.device_put((params, np.log(matrix), data))
        return lambda: jax.block_until_ready(function(*arguments))

    return bind


def sticky(regimes):
    return 0.8 * np.eye(regimes) + 0.2 / regimes


def rainfall(rng):
    from jax import numpy as jnp
    from jax.scipy.special import gammaln

    rain = rng.gamma(0.8, 6, (10_000, 30)) * (rng.random((10_000, 30)) < 0.4)
    stations = {f"s{i}": column for i, column in enumerate(rain.T)}
    emission = nhms.HurdleGamma(" + ".join(stations) + " ~ 1")
    model = nhms.Model(stations, regimes=4, emission=emission, initial="uniform")
    mu, alpha, psi = rng.uniform([[[3]], [[0.6]], [[0.2]]], [[[7]], [[1]], [[0.6]]], (3, 4, 30))
    wet = rain > 0

    def log_density(params, statistics):
        mu, alpha, psi = params
        level = jnp.log(psi) + alpha * jnp.log(alpha / mu) - gammaln(alpha)
        return statistics @ jnp.hstack([jnp.log1p(-psi), level, alpha - 1, -alpha / mu]).T

    peer = in_jax(log_density, (mu, alpha, psi), sticky(4))
    params = {"mu": mu, "sigma": mu / alpha**0.5, "psi": psi, "transition": sticky(4)}
    return ours(model, params), peer(np.hstack([~wet, wet, np.log(np.where(wet, rain, 1)), rain]))


def gaussian(rng, regimes, lengths):
    from jax.scipy.stats import norm

    mask = np.arange(max(lengths))[:, None] < lengths
    y, mu, sigma = rng.normal(0, 3, mask.shape), rng.normal(0, 3, regimes), np.ones(regimes)
    data = {"y": y.T[mask.T], "unit": np.repeat(range(len(lengths)), lengths)}
    options = {"emission": nhms.Normal("y ~ 1"), "initial": "uniform", "sequence": "unit"}
    model = nhms.Model(data, regimes=regimes, **options)
    y, mask = (y[:, 0], None) if len(lengths) == 1 else (y, mask)
    peer = in_jax(lambda p, y: norm.logpdf(y[..., None], *p), (mu, sigma), sticky(regimes), mask)
    return ours(model, {"y_mu": mu, "y_sigma": sigma, "transition": sticky(regimes)}), peer(y)


def shapes():
    rng = np.random.default_rng(0)
    lengths = rng.integers(5, 60, 2000)
    header("Model", "Ours (ns a row)", "JAX scan", "Ratio")
    for name, rows, (own, peer) in [
        ("Rainfall: 4 regimes, 30 stations, 10,000 days", 10_000, rainfall(rng)),
        ("2,000 sequences of 5 to 59 rows, 3 regimes", lengths.sum(), gaussian(rng, 3, lengths)),
        ("50 regimes, constant transitions, 10,000 rows", 10_000, gaussian(rng, 50, [10_000])),
    ]:
        own, peer = compare({"ours": own, "JAX": peer}, rows).values()
        row(name, f"{own:,.0f}", f"{peer:,.0f}", f"{peer / own:.1f}")


def growth():
    header("Regimes", "10,000 rows (ns a row)", "1,000,000 rows", "Ratio")
    for regimes in 2, 4:
        problems = {rows: peers.make_problem(rows, regimes) for rows in (10_000, 1_000_000)}
        times = race({rows: ours(*model_and_params(p)) for rows, p in problems.items()})
        short, long = (1e9 * seconds / rows for rows, seconds in times.items())
        row(regimes, f"{short:.0f}", f"{long:.0f}", f"{long / short:.1f}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["sizes", "shapes", "growth"]:
        {"sizes": sizes, "shapes": shapes, "growth": growth}[part]()
