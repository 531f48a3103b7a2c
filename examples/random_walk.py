"""A random walk in a Markov environment, as in Andreoletti, Loukianova and Matias.

Simulates one path, estimates the law of the environment from it, and saves random_walk.png here.
"""

from matplotlib import pyplot as plt

import pymc_nhms as nhms
from pymc_nhms import presets

truth = {"support": [0.4, 0.8], "environment": [[0.2, 0.8], [0.1, 0.9]]}
path = presets.simulate_walk(truth, sites=5000, seed=1)
print(f"The walk took {len(path) - 1:,} steps to reach site {path[-1]:,}.\n")

markov = presets.random_walk(path, support=(0.4, 0.8)).fit()
print(markov)
print(f"\nTrue:   {presets.walk_speed(truth)}\nFitted: {presets.walk_speed(markov.params)}\n")

fits = {
    "Markov sites": markov,
    "independent sites": presets.random_walk(path, (0.4, 0.8), environment="iid").fit(),
    "estimated support": presets.random_walk(path, support=2).fit(),
}
print(nhms.compare(fits).round(2).to_string())

trapped = {"support": [0.3, 0.8], "environment": [[0.6, 0.4], [0.1, 0.9]]}
print(f"\nLonger stretches of bad sites trap the walk:\n{presets.walk_speed(trapped)}")

shown = 150
figure, (left, right) = plt.subplots(
    1, 2, figsize=(9, 5), width_ratios=[3, 1], sharey=True, layout="constrained"
)
left.plot(path[: (path == shown).argmax()], linewidth=0.8)
left.set(xlabel="step", ylabel="site")
decoded = presets.walk_environment(markov)[:shown]
right.barh(decoded.index, decoded, height=1)
right.set(xlabel="expected P(right)", xlim=(0.35, 0.85))
figure.savefig("random_walk.png", dpi=150)
print("\nSaved random_walk.png.")
