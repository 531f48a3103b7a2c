import joblib
import pytest

from pymc_nhms.workers import InterruptedWarning, gather


def interrupted_at(stop):
    def work(piece):
        if piece == stop:
            raise KeyboardInterrupt
        yield from (piece, -piece)

    return work


def test_ctrl_c_keeps_what_has_finished():
    with pytest.warns(InterruptedWarning, match="after 4 of 8"):
        assert gather(interrupted_at(3), [1, 2, 3, 4], 8, "Work") == [1, -1, 2, -2]
    with pytest.raises(KeyboardInterrupt):
        gather(interrupted_at(1), [1, 2], 4, "Work")


def test_results_keep_their_order_among_workers():
    with joblib.parallel_config(backend="threading"):
        assert gather(interrupted_at(None), range(50), 100, "Work", n_jobs=4)[::2] == list(
            range(50)
        )


def test_the_bar_shows_on_a_terminal_only(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    gather(interrupted_at(None), [1], 2, "Work")
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    gather(interrupted_at(None), [1], 2, "Work")
    assert "Work" in capsys.readouterr().err
