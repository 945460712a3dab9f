"""record, replay, report and export, as a user runs them."""

import json
import os
import subprocess
import sys
import time
from argparse import Namespace

import pytest

from glmon.cli.main import main
from glmon.cli.ranges import chosen_range
from glmon.model.clock import SECOND
from glmon.model.errors import UsageError
from tests.support.recordings import hosted, record, whole, work
from tests.support.scenes import EPOCH, history_of, sample_batch
from tests.support.tmux import Tmux
from tests.support.tools import GLMON, REPOSITORY, glmon
from tests.support.waiting import wait_for


@pytest.fixture
def path(tmp_path):
    return record(tmp_path / "run.glmon", work(6))


@pytest.fixture
def run(capsys):
    """A command in this process, which is quicker: its status, output and errors."""
    return lambda *words: (main(list(map(str, words))), *capsys.readouterr())


def test_record_runs_for_its_duration_with_no_screen_loaded(tmp_path):
    command = [sys.executable, "-X", "importtime", *GLMON[1:], "record", "r", "-i", "100ms"]
    done = subprocess.run(
        [*command, "--duration", "1s"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, os.listdir(tmp_path)) == (0, "", ["r"])
    assert "glmon.recording" in done.stderr
    assert "textual" not in done.stderr
    assert "\x1b" not in done.stderr
    with whole(tmp_path / "r") as recording:
        assert recording.command == ("glmon", "record", "r", "-i", "100ms", "--duration", "1s")
        state, (first_ns, last_ns) = recording.timeline().state(), recording.timeline().span()
        assert last_ns - first_ns > 0.9 * SECOND
        assert state.platform.cpu_count == os.cpu_count()
        assert ("gpu.0.busy" in state.values) or state.catalogue["gpu.0.busy"].unavailable.reason


def test_a_real_programs_kernels_are_recorded_and_come_out_again(tmp_path):
    program = REPOSITORY / "tests" / "programs" / "pyopencl_arrays.py"
    done = glmon(
        "run", "--timing", "all", "--record", tmp_path / "r", "--", sys.executable, program
    )
    assert done.returncode == 0
    assert f"Recorded to {tmp_path / 'r'}" in done.stderr
    summary = done.stderr[done.stderr.index("\nKernel ") :].split("\n\n")[0]
    assert summary in glmon("report", tmp_path / "r").stdout
    kernels = json.loads(glmon("report", "--json", tmp_path / "r").stdout)["kernels"]
    exported = glmon("export", tmp_path / "r", "--format", "jsonl", "-o", "-")
    records = map(json.loads, exported.stdout.splitlines())
    names = [record["name"] for record in records if record["type"] == "event"]
    assert exported.stderr == ""
    assert {k["name"]: names.count(k["name"]) for k in kernels} == {
        k["name"]: k["launches"] for k in kernels
    }


def test_an_existing_file_is_found_before_the_program_starts_and_survives_a_false_start(path):
    before, witness = path.read_bytes(), path.with_name("started")
    done = glmon("run", "--record", path, "--", "touch", witness)
    assert (done.returncode, "--force" in done.stderr, witness.exists()) == (1, True, False)
    assert glmon("run", "--record", path, "--force", "--", "no-such-program").returncode != 0
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("record -", "needs a file's name"),
        ("record r --duration 0", "not above 0"),
        ("record r --max-size lots", "not a size"),
        ("record r --keep 3", "--keep needs --rotate"),
        ("record r --rotate-size 10", "at least 100kB"),
        ("run --max-size 1GB -- true", "--max-size needs --record"),
        ("export run.glmon -o out.txt", "Add --format"),
        ("report run.glmon --host elsewhere", "choose from: box"),
    ],
)
def test_wrong_usage_is_named_and_makes_no_file(path, run, monkeypatch, words, cause):
    monkeypatch.chdir(path.parent)
    status, _, said = run(*words.split())
    assert (status, cause in said, os.listdir()) == (2, True, ["run.glmon"])


@pytest.fixture
def range_of(monkeypatch):
    """In seconds from the start of a recording that begins at 23:59:58 local time."""
    monkeypatch.setenv("TZ", "XXX-15:59:58")
    time.tzset()
    history = history_of([*work(3), sample_batch(EPOCH + 99 * SECOND, {})])

    def chosen(start, end=None):
        limits = chosen_range(Namespace(start=start, end=end), [history])
        return [limit and (limit - EPOCH) / SECOND for limit in limits]

    yield chosen
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("1m30s", 90),
        ("end-30s", 70),
        ("1800000004.5", 4.5),
        ("23:59:59.500", 1.5),
        ("0:01", 62),
        ("2027-01-16T00:00:10", 12),
        ("2027-01-15T08:00:07Z", 7),
        ("warm", 2),
    ],
)
def test_each_way_of_giving_a_time(range_of, text, seconds):
    assert range_of(text) == [pytest.approx(seconds, abs=1e-6), None]


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [("soon", None, "neither a time"), ("5", "5", "not before"), ("1h", None, "lasts 1m 40s")],
)
def test_a_range_that_means_nothing_is_refused(range_of, start, end, cause):
    with pytest.raises(UsageError, match=cause):
        range_of(start, end)


def test_several_hosts_come_out_together_or_one_alone(tmp_path, run):
    path = record(tmp_path / "r", [*hosted(work(2), "one"), *hosted(work(3), "two")])
    report = json.loads(run("report", "--json", path)[1])
    assert [(r["host"], r["duration_s"]) for r in (report, *report["other_hosts"])] == [
        ("one", 2),
        ("two", 3),
    ]
    assert (
        json.loads(run("report", "--json", path, "--host", "two", "--to", "1")[1])["duration_s"]
        == 1
    )
    rows = run("export", path, "--format", "csv", "-o", "-")[1].splitlines()
    assert [row.split(",")[1] for row in rows] == ["host", *["one"] * 2, *["two"] * 3]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("t.pftrace", b"\n"),
        ("t.json", b'{"traceEvents"'),
        ("t.csv", b"time,"),
        ("t.jsonl", b'{"type"'),
        ("t.html", b"<!"),
    ],
)
def test_the_outputs_name_chooses_the_format(path, run, name, start):
    assert run("export", path, "-o", path.with_name(name)) == (0, "", "")
    assert path.with_name(name).read_bytes().startswith(start)
    assert sorted(os.listdir(path.parent)) == ["run.glmon", name]


def test_fine_readings_are_exported_when_asked_for(path, run):
    status, rows, said = run("export", path, "--rows", "readings", "--format", "csv", "-o", "-")
    assert (status, said) == (0, "")
    assert rows.splitlines()[1].startswith("reading,box,gpu.0.power,")


def test_an_export_never_destroys_a_recording(path, run):
    before = path.read_bytes()
    status, _, said = run("export", path, "--format", "csv", "-o", path)
    assert (status, "is a recording" in said, path.read_bytes()) == (1, True, before)


def test_an_export_that_fails_leaves_the_earlier_file(path):
    earlier = path.with_name("t.jsonl")
    earlier.write_text("earlier")
    limited = ["sh", "-c", 'ulimit -f 4; exec "$@"', "sh", *GLMON, "export", path, "-o", earlier]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"glmon: cannot write {earlier}: File too large\n")
    assert (earlier.read_text(), len(os.listdir(path.parent))) == ("earlier", 2)


def test_a_long_export_shows_progress_on_a_terminal(path):
    pipe = path.with_name("pipe")
    os.mkfifo(pipe)
    long = record(path.with_name("long"), work(4, 1000))
    with Tmux([*GLMON, "export", long, "--format", "jsonl", "-o", pipe]) as terminal:
        with pipe.open() as slow_reader:
            # The export can get no further than its reader, and progress shows after a second.
            slow_reader.readline()
            time.sleep(1.1)
            for _ in range(2500):
                slow_reader.readline()
            terminal.wait_for("exporting:", "% of 4004 rows")
            slow_reader.read()
        assert terminal.wait_for_exit() == 0
        assert "exporting" not in terminal.text()


def test_replay_shows_the_recording_or_says_why_it_cannot(path):
    assert "glmon report" in glmon("replay", path).stderr
    with Tmux([*GLMON, "replay", path]) as terminal:
        terminal.wait_for("run.glmon", "saxpy", "reduce")
        terminal.press("q")
        assert terminal.wait_for_exit() == 0


def test_the_r_key_saves_what_was_already_seen_and_m_marks_it(tmp_path):
    with Tmux([*GLMON, "--interval", "100ms"], cwd=tmp_path) as terminal:
        terminal.wait_for("%")
        terminal.press("m")
        terminal.wait_for("Marker")
        terminal.type("spike")
        terminal.press("Enter")
        terminal.wait_for(lambda text: "Marker" not in text and "spike" in text)
        pressed_ns = time.time_ns()
        terminal.press("r")
        terminal.wait_for("Recording to glmon-")
        terminal.press("r")
        terminal.wait_for("Recorded to glmon-")
        wait_for(lambda: len(os.listdir(tmp_path)) == 1)
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
    with whole(next(tmp_path.iterdir())) as recording:
        (marker,) = recording.timeline().markers()
        assert (marker.note, recording.ending) == ("spike", "closed")
        assert recording.series("cpu.load").start_ns[0] <= marker.time_ns < pressed_ns


def test_recording_beside_the_screen_ends_with_it(tmp_path):
    with Tmux([*GLMON, "--record", "r", "--interval", "100ms"], cwd=tmp_path) as terminal:
        terminal.wait_for("%")
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
        terminal.wait_for("Recorded to r")
    assert os.listdir(tmp_path) == ["r"]
    with whole(tmp_path / "r") as recording:
        assert recording.timeline().state().catalogue["cpu.load"].label == "CPU load"
