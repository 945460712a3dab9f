"""glmon as a user gets it: installed outside the checkout, and run in a real terminal."""

import re
import subprocess
import sys

import pytest

from tests.support.tmux import Tmux
from tests.support.tools import REPOSITORY, require

BRAILLE = re.compile("[\u2801-\u28ff]+")


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def built_wheel(folder):
    # By way of an sdist, which shows that the sdist is whole too.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, REPOSITORY)
    (wheel,) = folder.glob("*.whl")
    return wheel


def git_url(folder):
    return f"git+{REPOSITORY.as_uri()}"


def assert_charts_move(terminal):
    drawn = BRAILLE.findall(terminal.wait_for(BRAILLE.search))
    terminal.wait_for(lambda text: BRAILLE.findall(text) not in ([], drawn))


@pytest.mark.timeout(600)
@pytest.mark.parametrize("origin", [built_wheel, git_url])
def test_named_kernels_show_over_moving_charts(origin, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    run(*pip, "install", "--no-compile", origin(tmp_path))
    glmon = venv / "bin/glmon"
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": None}}

    clpeak = [glmon, "run", "-i", "250ms", "--", require("clpeak"), "--compute-sp"]
    with Tmux(clpeak, **options) as terminal:
        terminal.wait_for("compute_sp_v1", "Single-precision", "CPU load")
        assert_charts_move(terminal)
        terminal.press("C-c")
        terminal.wait_for("SIGINT", "compute_sp_v1")
        terminal.press("q")
        assert terminal.wait_for_exit() == 130
        terminal.wait_for(re.compile(r"^compute_sp_v1 +\d+ ", re.M).search)

    with Tmux([glmon, "--probe", "-i", "250ms"], 80, 24, **options) as terminal:
        terminal.wait_for("compute_fma", "CPU load")
        assert_charts_move(terminal)
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
