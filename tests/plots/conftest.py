import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import pymc_nhms as nhms


@pytest.fixture(autouse=True)
def render_and_close():
    """Draw every figure, since bad labels and layouts only fail then."""
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()
    finally:
        plt.close("all")


@pytest.fixture(scope="package")
def panel():
    """Three regimes in four dated sequences, with holes, and names that are not valid maths."""
    rng = np.random.default_rng(0)
    regime = np.cumsum(rng.random(240) < 0.1) % 3
    data = pd.DataFrame(
        {
            r"$\bad{$": np.where(np.arange(240) % 50 == 20, np.nan, rng.normal(5.0 * regime)),
            r"$x_$": rng.normal(size=240),
            "kind": list("ab") * 120,
            "day": np.tile(pd.date_range("2021-03-01", periods=60), 4),
            r"$id^$": np.repeat([rf"$\deer{n}$" for n in range(4)], 60),
        }
    )
    data["day"] = data["day"].dt.tz_localize("Europe/Paris")
    model = nhms.Model(
        data, regimes=3, emission=nhms.Normal(r"`$\bad{$` ~ 1", name="y"), time="day",
        transition=nhms.Logit("~ `$x_$` + kind"), sequence="$id^$",
    )  # fmt: skip
    moves = (1 - np.eye(3))[..., None] * [-3, 0.5, 0.2]
    return model.at({"y_mu": [0, 5, 10], "y_sigma": 1, "transition_coef": moves})
