"""The report and the replay say how the program ended."""

import pytest

from glmon.cli.main import main
from glmon.model.batch import Batch, Outcome
from glmon.model.clock import SECOND
from tests.support.recordings import record, whole, work
from tests.support.scenes import EPOCH
from tests.tui.driving import View


def recorded(path, **end):
    opening, *rest = work(30)
    started = Batch(EPOCH, outcome=Outcome("fluid", 77))
    ended = Batch(EPOCH + 30 * SECOND, outcome=Outcome("fluid", 77, **end))
    return record(path, [opening, started, *rest, ended])


@pytest.mark.parametrize(
    ("end", "in_report", "in_header"),
    [
        ({"exit_status": 0}, "exited with status 0", "finished"),
        ({"exit_status": 134}, "exited with status 134", "exited with 134"),
        ({"signal": 6}, "was ended by SIGABRT", "ended by SIGABRT"),
        ({"signal": 40}, "was ended by signal 40", "ended by signal 40"),
        ({"loss": "link\x1b[2J down"}, "was not seen to end: link", "not seen to end"),
        ({}, "was still running at the end of the recording", "not seen to end"),
    ],
)
def test_even_in_a_view_of_the_start(tmp_path, capsys, end, in_report, in_header):
    path = recorded(tmp_path / "r", **end)
    assert main(["report", str(path), "--to", "2s"]) == 0
    report = capsys.readouterr().out
    assert f"\nProgram    fluid {in_report}" in report
    assert "\x1b" not in report
    with whole(path) as recording:
        view = View(recording.timeline(), size=(80, 24), replay=True).press("+", "+", "home")
        assert view.viewport.edge_ns < EPOCH + 30 * SECOND
        assert f"fluid {in_header}" in view.line("run.glmon")


def test_a_recording_with_no_program_names_none(tmp_path, capsys):
    assert main(["report", str(record(tmp_path / "r", work(2)))]) == 0
    assert "Program" not in capsys.readouterr().out
