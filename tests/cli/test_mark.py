"""glmon mark, against real monitors."""

import json
import os
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager

from glmon import open_recording
from glmon.model.clock import SECOND
from tests.support.tools import GLMON, glmon


@contextmanager
def started(*words):
    """Gives the monitor once it has printed its first line."""
    command = [*GLMON, *map(str, words), "-i", "50ms"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **streams) as monitor:
        try:
            monitor.stdout.readline()
            yield monitor
        finally:
            monitor.kill()


def markers_in(path):
    with open_recording(path) as recording:
        return [(m.time_ns / SECOND, m.note) for m in recording.timelines[0].markers()]


def test_with_only_a_killed_monitor_it_fails_and_says_why():
    with started("stream"):
        pass
    result = glmon("mark", "note")
    assert (result.returncode, result.stdout) == (1, "")
    assert "no glmon of yours is running" in result.stderr
    assert os.listdir(os.environ["GLMON_RING_DIR"]) == []


def test_every_monitor_gets_the_time_of_the_command_even_one_that_was_stopped(tmp_path):
    with started("stream") as stream, started("record", tmp_path / "a.glmon") as record:
        record.send_signal(signal.SIGSTOP)
        before = time.time()
        result = glmon("mark", "epoch", "$3")
        after = time.time()
        assert (result.returncode, result.stdout + result.stderr) == (0, "")
        lines = map(json.loads, stream.stdout)
        (streamed,) = next(line["markers"] for line in lines if "markers" in line)
        assert ["markers" in next(lines) for _ in range(3)] == [False] * 3
        record.terminate()
        record.send_signal(signal.SIGCONT)
        assert record.wait() == 0
    for seconds, note in [*markers_in(tmp_path / "a.glmon"), streamed.values()]:
        assert (note, before < seconds < after) == ("epoch $3", True)
    assert len(markers_in(tmp_path / "a.glmon")) == 1


def test_a_script_under_glmon_run_marks_its_first_and_last_moments(tmp_path):
    mark = shlex.join([*GLMON, "mark"])
    script = f"{mark} first && exec {mark} last"
    result = glmon("run", "--record", tmp_path / "a.glmon", "--", "sh", "-c", script)
    assert result.returncode == 0, result.stderr
    assert [note for _, note in markers_in(tmp_path / "a.glmon")] == ["first", "last"]
