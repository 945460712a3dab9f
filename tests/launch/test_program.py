import os
import signal
import subprocess
import sys

import pytest

from glmon.launch.output import Transcript
from glmon.launch.program import LocalProgram, StreamKind
from tests.support.tools import REPOSITORY
from tests.support.waiting import wait_for


def on_terminal(command, log):
    program = LocalProgram(command, os.environ)
    program.transcript = Transcript(log)
    program.start([StreamKind.TERMINAL] * 3)
    return program


@pytest.fixture
def start(tmp_path):
    with open(tmp_path / "log", "ab") as log:
        yield lambda script: on_terminal(["sh", "-c", script], log)


def test_the_log_is_whole_and_exact(start, tmp_path):
    program = start("test -t 0 -a -t 1 -a -t 2 && seq 100000; exit 3")
    assert program.wait() == 3
    expected = "".join(f"{n}\n" for n in range(1, 100_001)).encode()
    wait_for(lambda: (tmp_path / "log").read_bytes() == expected)
    assert program.lines()[-1] == "100000"


def test_it_can_be_typed_at_through_its_controlling_terminal(start):
    program = start("read word </dev/tty; echo got $word; stty size")
    program.resize(101, 33)
    program.send(b"hello\n")
    assert program.wait() == 0
    wait_for(lambda: program.lines()[-2:] == ["got hello", "33 101"])


def test_an_interrupt_reaches_the_whole_job(start):
    program = start("sh -c 'echo ready; exec sleep 1000'; echo survived")
    wait_for(program.lines)
    program.interrupt()
    assert program.wait() == 128 + signal.SIGINT


def test_a_full_disk_does_not_stop_the_program():
    with open("/dev/full", "wb", buffering=0) as log:
        program = on_terminal(["seq", "100000"], log)
        assert program.wait() == 0
    assert "space" in program.transcript.problem


def test_the_program_and_its_log_outlive_a_killed_glmon(tmp_path):
    log, gate = tmp_path / "log", tmp_path / "gate"
    script = f"echo before; until test -e {gate}; do sleep 0.05; done; seq 50000 && echo after"
    owner = f"""
from tests.launch.test_program import on_terminal
on_terminal(["sh", "-c", {script!r}], open({str(log)!r}, "ab")).wait()
"""
    with subprocess.Popen([sys.executable, "-c", owner], cwd=REPOSITORY) as glmon:
        wait_for(lambda: log.exists() and log.read_text())
        glmon.kill()
    gate.touch()
    wait_for(lambda: log.read_text().endswith("after\n"))
    assert len(log.read_text().splitlines()) == 50_002
