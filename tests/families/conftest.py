import os
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def reference_table(reference):
    """A function from a file's name to a reference table that has no fit of its own."""
    return lambda name: pd.read_csv(Path(os.environ["NHMS_REFERENCE"]) / "data" / name)
