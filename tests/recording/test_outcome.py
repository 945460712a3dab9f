"""How the program under `glmon run` ended is in its recording."""

import signal
from dataclasses import replace

import pytest

from glmon.model.batch import Outcome
from tests.support.recordings import whole
from tests.support.tmux import Tmux
from tests.support.tools import GLMON, glmon

ENDS = [("exit 137", {"exit_status": 137}), ("kill -9 $$", {"signal": signal.SIGKILL})]


def outcomes(path):
    """At its start and at its end."""
    with whole(path) as recording:
        return recording.timeline().state(0).outcome, recording.timeline().state().outcome


@pytest.mark.parametrize(("script", "end"), [("exit 0", {"exit_status": 0}), *ENDS])
def test_without_the_screen(tmp_path, script, end):
    done = glmon("run", "--record", tmp_path / "r", "--", "sh", "-c", f"echo $$; {script}")
    running = Outcome("sh", int(done.stdout))
    assert outcomes(tmp_path / "r") == (running, replace(running, **end))
    assert ("SIGKILL" in done.stderr) == ("signal" in end)


@pytest.mark.parametrize(("script", "end"), ENDS)
def test_under_the_screen_where_the_recording_closes_by_itself(tmp_path, script, end):
    command = [*GLMON, "run", "-i", "100ms", "--record", "r", "sh", "-c", f"echo $$ >pid; {script}"]
    with Tmux(command, cwd=tmp_path) as terminal:
        terminal.wait_for("Recorded to r")
        terminal.press("q")
        assert terminal.wait_for_exit() == 137
    running = Outcome("sh", int((tmp_path / "pid").read_text()))
    assert outcomes(tmp_path / "r") == (running, replace(running, **end))


def test_each_rotated_file_names_the_program_and_the_last_has_its_end(tmp_path):
    script = "echo $$; until [ -e r.0002 ]; do sleep 0.05; done; exit 3"
    options = ["-i", "100ms", "--record", "r", "--rotate-every", "1s"]
    running = Outcome("sh", int(glmon("run", *options, "sh", "-c", script, cwd=tmp_path).stdout))
    found = [outcomes(path)[1] for path in sorted(tmp_path.iterdir())]
    assert (found[0], found[-1]) == (running, replace(running, exit_status=3))
    assert set(found) == {found[0], found[-1]}
