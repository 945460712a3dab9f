import subprocess
import sys
from importlib.metadata import version

import pytest

from glmon.cli.commands import SUMMARIES
from tests.support.tools import glmon


def test_version():
    assert glmon("--version").stdout == f"glmon {version('glmon')}\n"


@pytest.mark.parametrize("command", ["", *SUMMARIES])
def test_help_loads_nothing_heavy(command):
    words = [sys.executable, "-X", "importtime", "-m", "glmon", *command.split(), "--help"]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert result.stdout.startswith(f"usage: glmon {command}")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"textual", "numpy", "pyopencl", "psutil", "shtab", "platformdirs"}


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ([], 1, "no terminal"),
        (["docter"], 2, "Did you mean 'glmon doctor'"),
        (["stream", "--interval", "10ms"], 2, "between 50ms"),
        (["stream", "--interval", "soon"], 2, "not a duration"),
        (["stream", "--count", "0"], 2, "above 0"),
        (["stream", "--sysroot", "/no/such/root"], 2, "does not exist"),
        (["stream", "--\x1b[2J"], 2, "\\x1b[2J"),
        (["sh"], 2, "glmon run -- sh"),
        (["a.glmon"], 2, "glmon replay a.glmon"),
        (["-i", "1", "stream"], 2, "options go after the command"),
        (["run", "--no-tui", "--log", "x", "true"], 2, "--log is for the screen"),
        (["run"], 2, "no program"),
        (["run", "--", "no-such-program"], 1, "not found on PATH"),
        (["run", "--", "/etc/passwd"], 1, "not executable"),
        (["run", "--", "/etc"], 1, "a folder"),
    ],
)
def test_bad_input_gets_its_cause_in_two_lines(words, status, cause):
    result = glmon(*words)
    assert (result.returncode, result.stdout) == (status, "")
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) <= 2
