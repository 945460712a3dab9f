"""A recording gets passed on, so it holds a program's name and none of its arguments."""

import json
import sys

import pytest

from glmon.model.program_names import program_name
from tests.support.recordings import whole
from tests.support.tmux import Tmux
from tests.support.tools import GLMON, REPOSITORY, glmon
from tests.support.waiting import wait_for

SECRET = "hunter2"
PROGRAM = REPOSITORY / "tests" / "programs" / "pyopencl_arrays.py"


def test_no_argument_is_in_a_recording_or_in_what_is_made_from_it(tmp_path):
    # With the code joined to its option, the next word looks like a script's name.
    code = f"-cimport runpy, sys; del sys.argv[1:]; runpy.run_path('{PROGRAM}', None, '__main__')"
    command = [sys.executable, code, SECRET, "--", f"--api-token={SECRET}"]
    assert glmon("run", "--record", "r", "--", *command, cwd=tmp_path).returncode == 0
    report = glmon("report", "--json", "r", cwd=tmp_path).stdout
    assert json.loads(report)["kernels"]
    stored = json.loads(report)["recording"]["command"]
    assert stored == ["glmon", "run", "--record", "r", "--", sys.executable]
    for name in ("t.pftrace", "t.jsonl", "t.html"):
        assert glmon("export", "r", "-o", name, cwd=tmp_path).returncode == 0
    assert [p.name for p in tmp_path.iterdir() if SECRET.encode() in p.read_bytes()] == []


@pytest.mark.parametrize("options", [[], ["--record-arguments"]])
def test_an_option_stores_them(tmp_path, options):
    words = ["run", "--record", "r", *options, "true", "--", SECRET]
    assert glmon(*words, cwd=tmp_path).returncode == 0
    with whole(tmp_path / "r") as recording:
        assert recording.command == ("glmon", *(words if options else words[:-2]))


def test_the_r_key_stores_none_even_with_the_process_list_showing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    command = [*GLMON, "run", "-i", "100ms", "sh", "-c", "echo up; cat; :", SECRET]
    with Tmux(command, columns=200, rows=60, cwd=tmp_path) as terminal:
        terminal.wait_for("up", "%")
        terminal.press("6")
        terminal.wait_for("Processes")
        terminal.press("r")
        terminal.wait_for("Recording to glmon-")
        terminal.press("r")
        terminal.wait_for("Recorded to glmon-")
        (path,) = wait_for(
            lambda: not list(tmp_path.glob("*-wal")) and list(tmp_path.glob("*.glmon"))
        )
    assert SECRET.encode() not in path.read_bytes()
    assert [log.name[:3] for log in tmp_path.glob("glmon/logs/*")] == ["sh-"]


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["python3", "-Ic", f"login('{SECRET}')"], "python3"),
        (["python3", "-", SECRET], "python3"),
        (["python3", "-mserver", SECRET], "server"),
        (["python3", "-uW", "ignore", "train.py", SECRET], "train.py"),
        ([f"/opt/bin/worker {SECRET}", "", ""], "worker"),
        ([f"worker --url=https://me:pass/{SECRET}", "x"], "worker"),
        (["/opt/My Apps/render", SECRET], "render"),
    ],
)
def test_a_programs_name_takes_in_no_argument(words, name):
    assert program_name(words) == name


def test_a_file_with_spaces_in_its_name_is_not_taken_for_a_title(tmp_path):
    (tmp_path / "my render").touch()
    assert program_name([str(tmp_path / "my render")]) == "my render"
