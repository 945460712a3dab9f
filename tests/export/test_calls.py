"""Phases, builds, call sites, failures, allocations and programs, in every format."""

import csv
import io
import json
from collections import Counter

import pytest

from glmon.export import records
from glmon.export.call_records import TABLES
from glmon.export.selection import Selection
from glmon.model.clock import SECOND
from tests.export.test_traces import from_perfetto, from_trace_events
from tests.support import faults
from tests.support.phased import PhasedRun
from tests.support.scenes import EPOCH
from tests.support.simulation import MS

TRAINER = "train.py 4100"


@pytest.fixture(scope="module")
def history():
    return faults.history()


@pytest.fixture(params=[from_perfetto, from_trace_events])
def viewed(request):
    return lambda timeline, **options: request.param(Selection([timeline], **options))


def written(write, timeline, *limits, **options):
    output = io.StringIO(newline="")
    write(Selection([timeline], *limits, **options), output)
    return output.getvalue()


def json_lines(timeline, *limits, **options):
    text = written(records.write_json_lines, timeline, *limits, **options)
    return [json.loads(line) for line in text.splitlines()]


def test_ranges_nest_on_their_threads_track_with_the_outer_one_first(viewed, history):
    ranges = viewed(history)[f"{TRAINER}/phases of thread 1"]
    assert [mark.name for mark in ranges] == ["warm-up", "train", *["step"] * faults.STEPS]
    assert ranges[1].start_ns == ranges[2].start_ns == EPOCH + 3 * SECOND
    assert (ranges[1].end_ns, ranges[2].end_ns) == (EPOCH + 19 * SECOND, EPOCH + 3_300 * MS)


def test_ranges_of_all_threads_that_cross_get_a_track_each(viewed):
    run = PhasedRun().launch("a", SECOND)
    run.ranges += [("first", (), 0, 30 * MS, 0), ("second", ("first",), 20 * MS, 70 * MS, 0)]
    marks = viewed(run.history())
    assert [mark.name for mark in marks["demo 77/phases"]] == ["first"]
    assert [mark.name for mark in marks["demo 77/phases (overlap 1)"]] == ["second"]


def test_commands_have_their_phase_build_and_usual_site(viewed, history):
    first, *_, last = (
        m for m in viewed(history)[f"{TRAINER}/queue 1: Test GPU"] if m.name == "gemm"
    )
    keys = "phase", "build_options", "usual_site", "usual_site_percent"
    assert [[mark.details[key] for key in keys] for mark in (first, last)] == [
        ["warm-up", "-DTILE=8", "train.py:40 in warm_up", 100],
        ["train > step", "-DTILE=16 -cl-mad-enable", "train.py:52 in forward", 67],
    ]


def test_failures_and_crashes_are_instants_and_pauses_are_slices(viewed, history):
    marks = viewed(history)
    build, *launches = marks[f"{TRAINER}/failed calls"]
    assert build[:3] == (EPOCH + 940 * MS, None, "clBuildProgram: CL_BUILD_PROGRAM_FAILURE")
    assert (build.details["code"], build.details["log"]) == ("-11", "\n".join(faults.BUILD_LOG))
    assert sum(mark.details["calls"] for mark in launches) == 22
    (crash,) = marks["solver 4200/end"]
    assert crash[:3] == (faults.SOLVER.end_ns, None, "ended by SIGSEGV")
    assert crash.details["site"] == "solver.c:97 in relax"
    assert {(m.end_ns - m.start_ns, m.details["after"]) for m in marks[f"{TRAINER}/pauses"]} == {
        (210 * MS, "gemm")
    }


def test_a_trace_of_one_phase_has_the_metrics_around_it_and_no_other_work(viewed, history):
    marks = viewed(history, phase="warm-up")
    assert not any(track.startswith("solver") for track in marks)
    assert [mark.name for mark in marks[f"{TRAINER}/phases of thread 1"]] == ["warm-up"]
    assert len(marks[f"{TRAINER}/failed calls"]) == 1
    assert marks["box/cpu.load [percent]"][-1].start_ns == EPOCH + 3 * SECOND


def test_json_lines_have_every_kind_of_record(history):
    lines = json_lines(history)
    of_type = {
        t.record_type: [x for x in lines if x["type"] == t.record_type] for t in TABLES.values()
    }
    failed = Counter()
    for line in of_type["failure"]:
        failed[line["call"], line["line"], line["probing"]] += line["count"]
    assert failed == {
        ("clGetDeviceIDs", 12, True): 2,
        ("clGetDeviceInfo", 12, True): 3,
        ("clBuildProgram", 24, False): 1,
        ("clEnqueueNDRangeKernel", 74, False): 22,
    }
    for program in of_type["program"]:
        held = sum(line["bytes"] for line in of_type["allocation"] if line["pid"] == program["pid"])
        assert held == program["unreleased_device_bytes"]
    assert [(p["signal"], p["line"]) for p in of_type["program"]] == [(None, None), (11, 97)]
    sites = [(s["line"], round(s["share"], 2)) for s in of_type["site"] if s["operation"] == "gemm"]
    assert sites == [(52, 0.64), (61, 0.32), (40, 0.04)]
    launches = Counter(line.get("build") for line in lines if line["type"] == "event")
    for build in (each for each in of_type["build"] if each["kernel"] == "gemm"):
        assert launches[build["build"]] == build["launches"] > 0
    step = next(line for line in lines if line.get("name") == "step")
    keys = "kind", "phases", "thread", "global_size"
    assert [step[key] for key in keys] == ["phase", ["train"], 1, None]


@pytest.mark.parametrize("rows", ["failures", "allocations"])
def test_ranges_that_meet_count_each_call_once(history, rows):
    cut_ns = EPOCH + 9_003 * MS
    halves = (
        json_lines(history, *limits, rows=rows) for limits in ((None, cut_ns), (cut_ns, None))
    )
    assert [line for half in halves for line in half] == json_lines(history, rows=rows)


@pytest.mark.parametrize("rows", [*TABLES, "events"])
def test_csv_has_the_same_records_and_no_formula(history, rows):
    table = list(csv.DictReader(io.StringIO(written(records.write_csv, history, rows=rows))))
    assert [list(row) for row in table] == [list(line) for line in json_lines(history, rows=rows)]
    assert {row.get("build_options", "")[:3] for row in table} <= {"", "'-D"}


def test_a_phases_name_stays_text_and_old_columns_stay_put():
    run = PhasedRun()
    with run.phase("=1+1"), run.phase("@inner"):
        run.launch("a", MS)
    heading, launch, *_ = csv.reader(
        io.StringIO(written(records.write_csv, run.history(), rows="events"))
    )
    assert heading[17:21] == ["local_size", "inferred", "phase", "phases"]
    assert launch[19:21] == ["'@inner", "'=1+1 > @inner"]
