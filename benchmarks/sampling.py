"""Effective draws per second against pymc-extras, with the same model, priors and sampler.

The model is that of peers.py, with two regimes and 5,000 steps. nutpie runs one chain on each, and
only its own CPU time counts: tuning does, compiling does not. pymc-extras needs an older PyMC, so
it runs in an environment of its own, and starts at the true parameters.

    uv run --extra nutpie benchmarks/sampling.py
"""

import json
import subprocess
import sys
import time

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from peers import make_problem, with_staying

ROWS, SCALE = 5_000, 3.0
OPTIONS = {
    "draws": 500, "tune": 400, "chains": 1, "cores": 1, "random_seed": 0, "target_accept": 0.9,
    "nuts_sampler": "nutpie", "progressbar": False, "compute_convergence_checks": False,
}  # fmt: skip


def ours(problem):
    import pymc_nhms as nhms

    columns = np.c_[problem.y, problem.emission_design[:, 1:], problem.transition_design[:, 1]]
    wide = pm.Normal.dist(0, SCALE)
    model = nhms.Model(
        dict(zip("yabz", columns.T, strict=True)),
        regimes=2,
        emission=nhms.Normal("y ~ a + b"),
        transition=nhms.Logit("~ z"),
        initial="uniform",
        priors={"y_mu_coef": wide, "y_sigma": pm.LogNormal.dist(0, SCALE), "transition_coef": wide},
    )
    params = model.sample(**OPTIONS).params
    moves = params["transition_coef"].to_numpy()[:, :, [0, 1], [1, 0]]
    return params["y_mu_coef"], np.log(params["y_sigma"]), moves


def theirs(problem):
    import pymc_extras as pmx

    with pm.Model(coords={"time": range(ROWS)}) as model:
        coefs = pm.Normal("coefs", 0, SCALE, shape=(2, 3))
        log_sigma = pm.Normal("log_sigma", 0, SCALE, shape=2)
        moves = pm.Normal("moves", 0, SCALE, shape=(2, 1, 2))
        logits = problem.transition_design[1:] @ with_staying(moves, 2).reshape((4, 2)).T
        regime = pmx.DiscreteMarkovChain(
            "regime",
            logit_P=logits.reshape((ROWS - 1, 2, 2)),
            init_dist=pm.Categorical.dist([0.5, 0.5]),
            time_varying_P=True,
            dims="time",
        )
        mean = (coefs[regime] * problem.emission_design).sum(axis=1)
        pm.Normal("y", mean, pt.exp(log_sigma)[regime], observed=problem.y)
    truth = {"coefs": problem.coefs, "log_sigma": problem.log_sigma, "moves": problem.move_coefs}
    idata = pm.sample(model=pmx.marginalize(model, ["regime"]), initvals=truth, **OPTIONS)
    return [idata["posterior"][name] for name in truth]


def measure(sample):
    """Return the sampler's CPU seconds, the least bulk ESS and the posterior means."""
    run, seconds = nutpie.sample, []

    def timed(*arguments, **options):
        start, result = time.process_time(), run(*arguments, **options)
        seconds.append(time.process_time() - start)
        return result

    nutpie.sample = timed
    groups = sample(make_problem(ROWS, 2))
    draws = np.hstack([np.reshape(np.asarray(g), (OPTIONS["draws"], -1)) for g in groups])
    ess = min(float(az.ess(column[None])) for column in draws.T)
    return {"seconds": seconds[0], "ess": ess, "means": draws.mean(axis=0).tolist()}


def main():
    command = ["uv", "run", "--quiet", "--isolated", "--no-project", "--compile-bytecode"]
    command += ["--python", sys.executable, "--with=pymc-extras==0.15.1", "--with=numba>=0.64"]
    command += [f"--with=nutpie=={nutpie.__version__}", __file__, "--theirs"]
    results = {"pymc_nhms": measure(ours)}
    results["pymc-extras"] = json.loads(subprocess.check_output(command).splitlines()[-1])
    for name, result in results.items():
        result["rate"] = result["ess"] / result["seconds"]
        print("{:12} ESS {ess:.0f} in {seconds:.1f} s: {rate:.1f} a second".format(name, **result))
    first, second = results.values()
    gap = np.abs(np.subtract(first["means"], second["means"])).max()
    print(f"ratio {first['rate'] / second['rate']:.1f}; the means differ by at most {gap:.3f}")


if __name__ == "__main__":
    print(json.dumps(measure(theirs))) if sys.argv[1:] == ["--theirs"] else main()
