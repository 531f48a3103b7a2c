import json
import os
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytensor
import pytest

import pymc_nhms as nhms

matplotlib.use("agg")


@pytest.fixture(scope="session")
def reference_folder():
    if not (folder := os.environ.get("NHMS_REFERENCE")):
        pytest.skip("NHMS_REFERENCE does not name a folder of reference fits")
    return Path(folder)


@pytest.fixture(scope="session")
def reference(reference_folder):
    """A function from a case's name to another package's fit and its table."""

    def load(name):
        case = json.loads((reference_folder / f"{name}.json").read_text())
        return case, pd.read_csv(reference_folder / "data" / case["data"])

    return load


@pytest.fixture(scope="session")
def reference_table(reference_folder):
    return lambda name: pd.read_csv(reference_folder / "data" / f"{name}.csv")


@pytest.fixture
def interpreted():
    """Run graphs without compiling them, where the backend is not what is tested."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.fixture(scope="session")
def lynx_model():
    return nhms.Model(
        nhms.datasets.lynx(),
        regimes=2,
        emission=nhms.Normal("y ~ lag(y, 1) + lag(y, 2)"),
        transition=nhms.Logit("~ lag(y, 2)"),
        time="year",
    )


@pytest.fixture(scope="session")
def lynx_published():
    """Equations (9) and (10) of Ailliot and Pene."""
    return {
        "y_mu_coef": [[0.54, 1.11, -0.24], [1.03, 1.49, -0.87]],
        "y_sigma": [0.14, 0.22],
        "transition_coef": [[[0, 0], [-42.4, 12.8]], [[9.07, -3.33], [0, 0]]],
    }


@pytest.fixture(scope="session")
def lynx_fit(lynx_model, lynx_published):
    """The paper's optimum, with its numbering."""
    return lynx_model.fit(start=lynx_published)


@pytest.fixture
def plain():
    """200 steps in two sticky regimes with means 0 and 3, and a covariate that does nothing."""
    rng = np.random.default_rng(0)
    regime = np.cumsum(rng.random(200) < 0.06) % 2
    return pd.DataFrame({"y": rng.normal(3.0 * regime), "x": rng.normal(size=200), "truth": regime})


@pytest.fixture
def shared_threshold():
    """Three regimes. Regime 0 is left just when z passes 0.7, for either of the others."""
    rng = np.random.default_rng(0)
    z, regimes = rng.normal(size=600), [0]
    for value in z[1:]:
        leaving = [0, 0.8, 0.2] if value > 0.7 else [1, 0, 0]
        regimes.append(rng.choice(3, p=[0.4, 0.3, 0.3] if regimes[-1] else leaving))
    return {"y": rng.normal(8.0 * np.array(regimes)), "z": z}
