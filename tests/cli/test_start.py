"""What every command has in common as it starts: its streams, and Ctrl-C."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.recordings import record
from tests.support.simulation import Run
from tests.support.tools import REPOSITORY, glmon

#: Runs the installed command's function, and presses Ctrl-C as the named module is imported.
INTERRUPTING = """
import importlib, signal, sys, threading, time
entry, module, way = sys.argv[1:4]
del sys.argv[1:4]

def press():
    signal.raise_signal(signal.SIGINT)

def press_as_an_extension_loads():
    try:
        press()
    except KeyboardInterrupt:
        pass
    raise ImportError("could not import module datetime")

def press_in_a_finaliser():
    type("Lock", (), {"__del__": lambda self: press()})()

def press_in_a_finaliser_on_a_busy_machine():
    start, delays = threading.Timer.start, [0, 1]
    def slow_start(timer):
        start(timer)
        if delays.pop():
            time.sleep(1)
    threading.Timer.start = slow_start
    press_in_a_finaliser()

class Finder:
    def find_spec(name, *_):
        if name == module:
            globals()[way]()

sys.meta_path.insert(0, Finder)
path, function = entry.split(":")
sys.exit(getattr(importlib.import_module(path), function)())
"""


def entry_point():
    lines = (REPOSITORY / "pyproject.toml").read_text().splitlines()
    return lines[lines.index("[project.scripts]") + 1].split('"')[1]


def interrupted(module, way, *arguments, **options):
    command = [sys.executable, "-c", INTERRUPTING, entry_point(), module, way, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=30, **options)


@pytest.mark.parametrize(
    "way",
    [
        "press",
        "press_as_an_extension_loads",
        "press_in_a_finaliser",
        "press_in_a_finaliser_on_a_busy_machine",
    ],
)
@pytest.mark.parametrize("module", ["argparse", "glmon.hosts.feed"])
def test_ctrl_c_during_an_import_ends_it_quietly(module, way):
    result = interrupted(module, way, "stream")
    # Where the command has had time to start, it takes Ctrl-C as its ordinary end.
    statuses = (0, 130) if way == "press_in_a_finaliser" else (130,)
    assert (result.stderr, result.returncode in statuses) == ("", True)


def test_ctrl_c_stays_ignored_where_it_was():
    def ignore():
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    assert interrupted("argparse", "press", "--version", preexec_fn=ignore).returncode == 0


@pytest.mark.parametrize("encoding", ["ascii", "koi8-r"])
@pytest.mark.parametrize("command", ["report", "diff"])
def test_text_is_printed_in_a_locale_that_lacks_some_of_it(tmp_path, command, encoding):
    run = Run().launch("saxpy", 20_000, 300, jitter=0.01)
    recording = record(tmp_path / "a.glmon", list(run.batches({"cpu.load": lambda _: 50})))
    arguments = [command, recording, recording][: 3 if command == "diff" else 2]
    whole = glmon(*arguments, env=os.environ | {"PYTHONIOENCODING": "utf-8"}, encoding="utf-8")
    result = glmon(*arguments, env=os.environ | {"PYTHONIOENCODING": encoding}, encoding=encoding)
    assert "µ" in whole.stdout
    expected = whole.stdout.encode(encoding, "replace").decode(encoding)
    assert (result.stdout, result.returncode) == (expected, 0)
