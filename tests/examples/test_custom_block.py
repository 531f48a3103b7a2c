import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot as plt

SCRIPT = Path(__file__).parents[2] / "examples" / "custom_block.py"


@pytest.mark.slow
def test_it_samples_and_saves_its_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(SCRIPT), run_name="__main__")
    plt.close("all")
    assert "112 observations" in capsys.readouterr().out
    assert (tmp_path / "custom_block.png").exists()
