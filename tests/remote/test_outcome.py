"""How the program under `glmon run --ssh` ended is in its recording."""

import signal
from dataclasses import replace

import pytest

from glmon.model.batch import Outcome
from tests.recording.test_outcome import ENDS, outcomes
from tests.remote.test_run import run_there, running


@pytest.mark.parametrize(("script", "end"), ENDS)
def test_a_signal_is_told_from_a_status(sshd, tmp_path, script, end):
    options = ["--record", tmp_path / "r"]
    with running(run_there(sshd, "sh", "-c", f"echo $$; {script}", options=options)) as run:
        started = Outcome("sh", int(run.communicate()[0]))
        assert run.returncode == 128 + signal.SIGKILL
    assert outcomes(tmp_path / "r") == (started, replace(started, **end))


def test_a_lost_link_leaves_its_end_unknown_and_no_argument(sshd, link, tmp_path):
    command = ["sh", "-c", "echo $$; read _", "--api-token=hunter2"]
    options = ["--record", tmp_path / "r"]
    with running(run_there(sshd, *command, host="far", options=options)) as run:
        started = Outcome("sh", int(run.stdout.readline()))
        link.cut()
        assert run.wait() == 255
    last = outcomes(tmp_path / "r")[1]
    assert last.loss
    assert replace(last, loss="") == started
    assert b"hunter2" not in (tmp_path / "r").read_bytes()
