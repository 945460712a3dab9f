"""What the commands say of runs that stalled, failed or mapped memory, with no option set."""

import json
import re

import pytest

from glmon import open_recording
from glmon.model.clock import MILLISECOND, SECOND
from tests.support.stalls import Mix
from tests.support.tools import glmon
from tests.support.tracing import environment_with
from tests.tui.driving import View

STALLING = Mix(0, 30_000, 20_000, 100 * MILLISECOND, every=4001, kernels=2, batch=30_000)


@pytest.fixture
def record(program, tmp_path):
    def record(variables, *words, name="run"):
        path = tmp_path / f"{name}.glmon"
        run = glmon("run", "--record", path, "--", program, *words, env=environment_with(variables))
        assert run.returncode == 0, run.stderr
        return path, run.stderr

    return record


def report(path):
    return json.loads(glmon("report", "--json", path).stdout)


def exported(path):
    text = glmon("export", path, "--format", "jsonl", "--rows", "events", "-o", "-").stdout
    return list(map(json.loads, text.splitlines()))


def test_unexplained_time_is_in_every_output(record, fake, tmp_path):
    path, summary = record(fake, "stalls", *STALLING)
    facts = report(path)
    total_s = sum(kernel["total_s"] for kernel in facts["kernels"]) + facts["unexplained_s"]
    assert total_s == pytest.approx(0.6 + 7 * 0.1, rel=0.03)
    assert all(kernel["estimated"] for kernel in facts["kernels"])
    stalls = [stall for stall in facts["unexplained"] if stall["duration_s"] > 0.09]
    assert ["spin_0", "spin_1"] in [stall["suspects"] for stall in stalls]
    assert all(facts["start_time"] < stall["time"] < facts["end_time"] for stall in stalls)

    assert re.search(r"^spin_0 or spin_1 +program 2 +[\d.]+s +~(99\.\d|100) ms$", summary, re.M)
    assert re.search(r"^spin_0 +15000 +~.* ~20.0 µs +~[\d.]+ .s( |$)", summary, re.M)
    events = [event for event in exported(path) if event["kind"] == "unexplained"]
    assert all(event["inferred"] for event in events)
    assert sum(e["duration_ns"] for e in events) / SECOND == pytest.approx(facts["unexplained_s"])
    glmon("export", path, "-o", tmp_path / "page.html")
    assert "spin_0 or spin_1" in (tmp_path / "page.html").read_text("utf-8")
    with open_recording(path) as recording:
        screen = View(recording.timeline(), size=(160, 40), replay=True).text
    assert " ?  unexplained: spin_0, spin_1" in screen
    assert "≈20.0 µs" in screen


def test_the_gate_fails_on_stalls_that_were_not_timed(record, fake):
    steady, _ = record(fake, "stalls", *STALLING._replace(every=0), name="steady")
    stalling, _ = record(fake, "stalls", *STALLING)
    verdict = glmon("diff", steady, stalling, "--fail-over", "10%")
    assert (verdict.returncode, "slower" in verdict.stderr) == (1, True)


def test_the_gate_refuses_a_crash_that_a_wrapper_hides(program, fake, tmp_path):
    path, script = tmp_path / "run.glmon", '"$0" hang 1 3600000000000 0 2; true'
    glmon("run", "--record", path, "--", "sh", "-c", script, program, env=environment_with(fake))
    verdict = glmon("diff", path, path, "--fail-over", "10%")
    assert (verdict.returncode, "1 command unfinished" in verdict.stderr) == (1, True)


def test_a_stall_is_not_time_that_the_device_waited(record, fake):
    path, _ = record(
        fake, "stalls", *Mix(0, 40_000, 20_000, 100 * MILLISECOND, every=3001, batch=500)
    )
    assert "waited for the host" not in glmon("report", path).stdout


def test_the_gate_refuses_the_last_file_of_a_rotation(program, fake, tmp_path):
    options = "--record", tmp_path / "run.glmon", "--rotate-every", "1s", "-i", "100ms"
    glmon("run", *options, "--", program, "launch", 250, 10, 10**7, env=environment_with(fake))
    last = max(tmp_path.glob("run.*.glmon"))
    verdict = glmon("diff", last, last, "--fail-over", "10%")
    assert (verdict.returncode, "only the last part" in verdict.stderr) == (1, True)


def test_a_failed_build_is_exported_as_such_with_its_time(record, pocl):
    path, _ = record(pocl, "failed_build")
    builds = [event for event in exported(path) if event["name"] == "build program"]
    assert [build["failed"] for build in builds] == [False, True]
    (row,) = [row for row in report(path)["other"] if row["name"] == "build program"]
    assert row["total_s"] * SECOND == pytest.approx(sum(build["duration_ns"] for build in builds))


def test_a_map_has_bytes_and_no_rate(record, pocl):
    _, summary = record(pocl, "buffers")
    assert re.search(r"^map buffer .* 4.88 KiB +-( |$)", summary, re.M)
    assert re.search(r"^copy buffer +1 .*B/s( |$)", summary, re.M)


def test_a_wide_launch_is_exported_whole(record, fake):
    path, _ = record(fake, "wide_launch")
    (event,) = [event for event in exported(path) if event["kind"] == "kernel"]
    assert (event["global_size"], event["bytes"]) == ([1 << 33, 3, (5 << 32) + 1], None)
