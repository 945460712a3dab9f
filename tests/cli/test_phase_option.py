"""`--phase` on report, export and diff."""

import csv
import io
import json
import re
from dataclasses import replace

import pytest

from glmon.cli.main import main
from glmon.model.batch import Batch, Marker
from glmon.model.clock import SECOND
from glmon.model.events import Kind
from glmon.report.html.charts import host_charts
from glmon.report.view import RunView
from tests.support import faults
from tests.support.phased import PhasedRun
from tests.support.recordings import hosted, record
from tests.support.scenes import EPOCH
from tests.support.simulation import MS, Run, Sensor


def training(path, warm_up_ms=20, steady_ms=10):
    """Three turns of 2 s in "steady" or so, with other work and a second's rest between them."""
    run = PhasedRun()
    with run.phase("warm-up"):
        run.launch("gemm", warm_up_ms * MS, 100)
    for _ in range(3):
        with run.phase("steady"):
            run.launch("gemm", steady_ms * MS, 200, jitter=0.001)
        with run.phase("save"):
            run.launch("read buffer", 100 * MS, 10, bytes=64)
        run.rest(SECOND)
    watts = {"idle": 50, "gemm@warm-up": 150, "gemm@steady": 400, "read buffer@save": 100}
    metrics = {"gpu.0.power": Sensor(watts, burst_ms=20), "cpu.load": lambda at_s: at_s}
    notes = Marker(EPOCH + 3 * SECOND, "inside"), Marker(EPOCH + 5 * SECOND, "between")
    batches = [*run.batches(metrics), Batch(EPOCH + run.now_ns, markers=notes)]
    return str(record(path, batches))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return training(tmp_path_factory.mktemp("phases") / "a.glmon")


@pytest.fixture
def printed(capsys):
    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


def test_a_recurring_phase_has_only_its_own_time_power_and_kernels(trained, printed):
    report = json.loads(printed("report", trained, "--phase", "steady", "--json"))
    (gemm,), power = report["kernels"], report["metrics"]["gpu.0.power"]
    assert (report["phase"], report["duration_s"]) == ("steady", pytest.approx(6, rel=0.001))
    assert (gemm["launches"], gemm["mean_s"]) == (600, pytest.approx(0.01, rel=0.001))
    assert (report["transfers"], report["findings"]) == ([], [])
    assert [power["min"], power["mean"], gemm["power_w"]] == pytest.approx([400] * 3, rel=0.02)
    energies = report["energy"][0]["energy_j"], report["phases"][0]["energy_j"], power["energy_j"]
    assert energies == pytest.approx([2400] * 3, rel=0.01)
    assert [row["name"] for row in report["energy"][0]["rows"]] == ["gemm"]
    assert report["metrics"]["cpu.load"]["mean"] == pytest.approx(7, abs=0.5)
    assert [marker["note"] for marker in report["markers"]] == ["inside"]


def test_the_heading_and_the_page_name_the_phase(trained, printed):
    text = printed("report", trained, "--phase", "warm-up")
    assert "Phase      warm-up, under way for 2.00 s\n" in text
    assert re.search(r"In 2.00 s, Test GPU ran kernels for 2.00 s. It used 30[01] J", text)
    page = printed("export", trained, "--phase", "warm-up", "--format", "html", "-o", "-")
    assert "<dd>warm-up, under way for 2.00 s</dd>" in page
    assert "read buffer" not in page


def test_a_page_charts_the_metrics_around_a_phase_that_has_none_of_its_own():
    view = RunView(faults.history(), phase="step")
    assert view.summaries == {}
    assert {chart["id"] for chart in host_charts(view)["metrics"]} >= {"cpu.load", "gpu.0.power"}


def test_it_combines_with_a_range(trained, printed):
    words = "report", trained, "--phase", "steady", "--json"
    report = json.loads(printed(*words, "--from", "4.5", "--to", "9"))
    assert report["kernels"][0]["launches"] == 200
    assert report["duration_s"] == pytest.approx(2, rel=0.001)
    assert "'steady' was not under way in that range" in printed(*words, "--to", "1", status=2)


def test_hosts_that_lack_the_phase_are_left_out(tmp_path, printed):
    plain = hosted(list(Run().launch("a", MS, 1000).batches()), "first")
    path = record(tmp_path / "two.glmon", [*plain, *hosted(faults.batches(), "second")])
    report = json.loads(printed("report", path, "--phase", "step", "--json"))
    assert (report["host"], report["other_hosts"]) == ("second", [])
    assert [error["count"] for error in report["errors"]] == [22]
    assert [program["name"] for program in report["programs"]] == ["train.py"]
    error = printed("report", path, "--phase", "step", "--host", "first", status=2)
    assert "two.glmon has no phases" in error


@pytest.mark.parametrize("words", [["report"], ["export", "-o", "-", "--format", "csv"], ["diff"]])
def test_an_unknown_name_lists_the_phases(trained, printed, words):
    files = [trained] * (2 if words == ["diff"] else 1)
    error = printed(*words, *files, "--phase", "\x1b[2Jsteady", status=2)
    assert error.endswith(
        r"no phase '\x1b[2Jsteady'; choose from: 'warm-up', 'steady', 'save'" "\n"
    )


def test_a_name_whose_number_was_left_out_is_suggested(tmp_path, printed):
    run = PhasedRun()
    with run.phase("batch #"):
        run.launch("a", MS)
    path = record(tmp_path / "a.glmon", list(run.batches()))
    assert "Try 'batch #'." in printed("report", path, "--phase", "batch 900", status=2)


def test_exports_hold_only_the_phase(trained, printed):
    def rows(kind):
        words = "--phase", "steady", "--format", "csv", "--rows", kind, "-o", "-"
        return list(csv.DictReader(io.StringIO(printed("export", trained, *words))))

    events = [(row["kind"], row["name"], row["phase"]) for row in rows("events")]
    assert sorted(events) == [("kernel", "gemm", "steady")] * 600 + [("phase", "steady", "")] * 3
    watts = [float(row["gpu.0.power"]) for row in rows("samples")]
    assert watts == pytest.approx([400] * 6, rel=0.01)
    fine = [float(row["value"]) for row in rows("readings")]
    assert (len(fine), min(fine)) == (pytest.approx(270, abs=6), pytest.approx(400))


def test_a_gate_passes_a_slower_warm_up_and_fails_a_slower_phase(trained, tmp_path, printed):
    slow_start = training(tmp_path / "b.glmon", warm_up_ms=60)
    slow_steady = training(tmp_path / "c.glmon", warm_up_ms=5, steady_ms=12)
    gate = "diff", "--fail-over", "10%", trained
    assert "gemm" in printed(*gate, slow_start, status=1)
    passed = printed(*gate, slow_start, "--phase", "steady")
    assert passed.startswith("Only the phase 'steady' is compared.")
    assert passed.endswith("Nothing is over 10% slower.\n")
    failed = printed(*gate, slow_steady, "--phase", "steady", status=1)
    assert failed == "glmon: slower by over 10%: gemm (+20%)\n"


def test_a_gate_does_not_pass_a_phase_in_which_nothing_ran(tmp_path, printed):
    run = PhasedRun().launch("a", MS, 100)
    with run.phase("load"):
        run.rest(SECOND)
    path = record(tmp_path / "a.glmon", list(run.batches()))
    error = printed("diff", path, path, "--phase", "load", "--fail-over", "10%", status=1)
    assert "no timed kernel or transfer in that phase" in error


def test_a_gate_does_not_pass_a_stall_that_could_be_the_phases(tmp_path, printed):
    def recorded(name, stall_ms):
        run = PhasedRun()
        with run.phase("step"):
            for _ in range(2):
                with run.phase("forward"):
                    run.launch("a", 10 * MS, 50)
                with run.phase("backward"):
                    run.launch("b", 10 * MS, 50)
                run.launch("unexplained: a, b", stall_ms * MS)
        return record(tmp_path / name, list(map(with_unexplained, run.batches())))

    def with_unexplained(batch):
        if not batch.trace:
            return batch
        operations = tuple(
            replace(o, kind=Kind.UNEXPLAINED) if "," in o.name else o
            for o in batch.trace.operations
        )
        return replace(batch, trace=replace(batch.trace, operations=operations))

    before, after = recorded("a.glmon", 1), recorded("b.glmon", 400)
    words = "--phase", "forward", "--fail-over", "10%"
    printed("diff", before, before, *words)
    assert "800 ms that no timed launch" in printed("diff", before, after, *words, status=1)
    assert "~800 ms more is unexplained" in printed("report", after, "--phase", "forward")


def without_bad_launches(batch):
    if not batch.trace:
        return batch
    counts = tuple(each for each in batch.trace.counts if each.subject != faults.BAD_LAUNCH.id)
    lives = tuple(replace(life, peak_device_bytes=1 << 28) for life in batch.trace.subjects.lives)
    subjects = replace(batch.trace.subjects, lives=lives)
    return replace(batch, trace=replace(batch.trace, counts=counts, subjects=subjects))


def test_diff_shows_new_failures_and_peak_memory_and_no_ranges(trained, tmp_path, printed):
    before = record(tmp_path / "a.glmon", list(map(without_bad_launches, faults.batches())))
    after = record(tmp_path / "b.glmon", faults.batches())
    rows = [" ".join(line.split()) for line in printed("diff", before, after).splitlines()]
    assert rows[1:3] == [
        "clEnqueueNDRangeKernel CL_INVALID_WORK_GROUP_SIZE train.py:74 in step 0 22 new",
        "",
    ]
    assert "Peak device memory 256 MiB 384 MiB +50%" in rows
    result = json.loads(printed("diff", before, after, "--json"))
    assert [(error["count"], error["new"]) for error in result["errors"]] == [
        ({"a": 0, "b": 22}, True),
        ({"a": 1, "b": 1}, False),
    ]
    compared = {item["name"] for item in (*result["kernels"], *result["transfers"])}
    assert compared == {"gemm", "relu", "stencil", "read buffer", "write buffer"}

    # A baseline that knows nothing of calls does not say that none failed.
    result = json.loads(printed("diff", trained, after, "--json"))
    assert {(error["count"]["a"], error["new"]) for error in result["errors"]} == {(None, None)}
    assert result["peak_device_bytes"]["a"] is None
