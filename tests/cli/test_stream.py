import csv
import json
import signal
import subprocess
import time

import psutil

from glmon.model.metrics import ALWAYS_LISTED
from tests.support.tools import GLMON, glmon
from tests.support.waiting import wait_for


def streaming():
    command = [*GLMON, "stream", "--interval", "50ms"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_json_lines_follow_the_contract():
    started = time.time()
    result = glmon("stream", "--count", 2, "--interval", "200ms")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.returncode, len(lines)) == (0, 2)
    assert started + 0.2 < lines[0]["time"] < lines[1]["time"] < time.time()
    assert lines[0]["host"]
    assert {metric.id for metric in ALWAYS_LISTED} <= set(lines[0]["metrics"])
    assert 0 <= lines[0]["metrics"]["cpu.load"] <= 100


def test_csv_has_empty_cells_for_what_is_missing_and_no_formulas(tmp_path):
    (root := tmp_path / "=1+1").mkdir()
    result = glmon("stream", "--count", 2, "-i", "50ms", "--format", "csv", "--sysroot", root)
    rows = list(csv.DictReader(result.stdout.splitlines()))
    assert [(row["host"], row["cpu.load"]) for row in rows] == [("'=1+1", "")] * 2


def test_a_full_disk_is_named():
    with open("/dev/full", "w") as full:
        command = [*GLMON, "stream", "-i", "50ms"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "No space left" in result.stderr


def test_a_closed_pipe_ends_it_with_one_line():
    with streaming() as stream:
        json.loads(stream.stdout.readline())
        stream.stdout.close()
        assert stream.stderr.read() == "glmon: stopped: the reader closed the output\n"


def test_a_signal_ends_it_on_a_whole_line():
    with streaming() as stream:
        stream.stdout.readline()
        stream.send_signal(signal.SIGTERM)
        assert all(json.loads(line) for line in stream.stdout)
        assert stream.wait() == 0


def test_the_agent_does_not_outlive_a_killed_glmon():
    with streaming() as stream:
        stream.stdout.readline()
        (agent,) = psutil.Process(stream.pid).children()
        stream.kill()
    wait_for(lambda: not agent.is_running() or agent.status() == psutil.STATUS_ZOMBIE)
