"""The bounds on the default logs, and what --log will not add to."""

import os
import re
import signal
from pathlib import Path

import psutil
import pytest

from glmon.cli.main import main
from glmon.live import program_log
from glmon.live.program_log import open_log
from tests.support.tmux import Tmux
from tests.support.tools import GLMON
from tests.support.waiting import wait_for

MB = 1_000_000


@pytest.fixture
def folder():
    path = Path(os.environ["XDG_STATE_HOME"], "glmon", "logs")
    path.mkdir(parents=True)
    return path


def old_log(folder, age, size=1, name=None):
    """Sparse, so its size costs nothing."""
    path = folder / (name or f"train-20260101-000000-{age}.log")
    path.touch()
    os.truncate(path, size)
    os.utime(path, (1e9 - age,) * 2)
    return path


def test_a_run_leaves_the_folder_under_a_gigabyte_oldest_logs_first(folder):
    logs = [old_log(folder, age, 300 * MB) for age in range(5)]
    notes = old_log(folder, 9, 2000 * MB, name="notes.log")
    with Tmux([*GLMON, "run", "echo", "hello"]) as terminal:
        terminal.wait_for("hello", "finished")
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
    assert set(folder.iterdir()) == {*logs[:3], notes, next(folder.glob("echo-*"))}


def test_a_thousand_logs_stay(folder):
    logs = [old_log(folder, age) for age in range(1005)]
    with open_log(None, "new") as log:
        assert set(folder.iterdir()) == {*logs[:999], Path(log.name)}


def test_a_log_stays_while_its_program_runs_even_after_glmon_was_killed(folder):
    def prune_with_it_the_oldest():
        os.utime(log, (0, 0))
        old_log(folder, 0, 2000 * MB)
        open_log(None, "other").close()
        return not log.exists()

    with Tmux([*GLMON, "run", "sh", "-c", "echo pid $$ waits; exec sleep 60"]) as terminal:
        program = psutil.Process(int(re.search(r"pid (\d+)", terminal.wait_for("waits"))[1]))
        try:
            (log,) = folder.iterdir()
            assert not prune_with_it_the_oldest()
            program.parent().send_signal(signal.SIGKILL)
            terminal.wait_for_exit()
            assert not prune_with_it_the_oldest()
        finally:
            program.kill()
        wait_for(prune_with_it_the_oldest)


def test_a_default_log_that_grows_too_long_keeps_its_start_and_its_end(monkeypatch, tmp_path):
    monkeypatch.setattr(program_log, "MOST_LOG_BYTES", 10_000)
    lines = [f"line {n}\n".encode() for n in range(5000)]
    with open_log(None, "flood") as log, open_log(str(tmp_path / "own"), "flood") as own:
        for line in lines:
            own.write(line)
            log.write(line)
            log.flush()
            assert os.path.getsize(log.name) <= 10_000
    kept, everything = Path(log.name).read_bytes(), b"".join(lines)
    start, dropped, end = re.split(rb"\n\[glmon: (\d+) bytes are left out here\]\n", kept)
    assert (start, end) == (everything[:5000], everything[5000 + int(dropped) :])
    assert (tmp_path / "own").read_bytes() == everything


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--log train.py python3 train.py", "one of its arguments"),
        ("--log link ./train.py", "it is the program"),
        ("--log data true", "not a text file"),
        ("--log r-wal --record r true", "a recording needs that name"),
        ("--log r.0002 --record r --rotate-every 1h true", "a recording needs that name"),
    ],
)
def test_a_log_is_not_added_to_a_file_that_it_would_spoil(
    tmp_path, monkeypatch, capsys, words, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("#!/bin/true\n")
    (tmp_path / "train.py").chmod(0o755)
    (tmp_path / "link").symlink_to("train.py")
    (tmp_path / "data").write_bytes(b"\0\1")
    assert main(["run", *words.split()]) == 1
    assert cause in capsys.readouterr().err
    assert sorted(os.listdir()) == ["data", "link", "train.py"]
