"""A program built with nvcc, against its own count of what it did."""

import signal
import time
from contextlib import closing

import pytest

from tests.cuda_gpu.runs import assert_complete, by_name, launches_in
from tests.cuda_gpu.toolkit import PROGRAMS
from tests.support.marked_lines import marked_lines
from tests.support.tracing import Seen, start_traced
from tests.support.waiting import wait_for

pytestmark = pytest.mark.gpu

LINES = marked_lines(PROGRAMS / "scenarios.cu")
both_timings = pytest.mark.parametrize("timing", ["auto", "all"])


@pytest.fixture
def compare(start, built):
    """Runs a scenario both ways, and checks what must hold for all. Gives its counts and report."""

    def compare(scenario, timing="auto", status=0):
        command = [built / "scenarios", scenario]
        plain, traced = start("plain", command), start("traced", command, ["--timing", timing])
        (own,) = plain.finish(status, 60).answers
        assert traced.finish(status if status >= 0 else 128 - status, 60).answers == [own]
        report = traced.report
        assert launches_in(report) == own["launches"]
        transfers = by_name(report["transfers"])
        assert {name: row["count"] for name, row in transfers.items()} == own["copies"]
        assert {name: row["bytes"] for name, row in transfers.items()} == own["bytes"]
        assert report["counts_complete"], report["uncounted"]
        return own, report

    return compare


def errors_in(report):
    return [error for error in report["errors"] if not error["probing"]]


def place(site):
    return site and (str(site["file"]).rpartition("/")[2], site["line"])


def marked(comment):
    return "scenarios.cu", LINES[comment]


@both_timings
@pytest.mark.parametrize(
    "scenario",
    [
        "threads",
        "launch_calls",
        "transfers",
        "graph",
        "graph_update",
        "child_graph",
        "reset",
        "forks",
    ],
)
def test_all_is_counted_and_timed(compare, scenario, timing):
    _, report = compare(scenario, timing)
    assert_complete(report)
    assert errors_in(report) == []
    rows = report["kernels"] + report["transfers"]
    assert [row["name"] for row in rows if not row["total_s"]] == []
    if timing == "all":
        timed = {row["name"]: row["timed"] for row in rows}
        assert timed == {row["name"]: row.get("launches", row.get("count")) for row in rows}


@pytest.mark.parametrize("attempt", range(4))
def test_a_graph_that_is_changed_on_a_shared_gpu_holds_up_no_times(compare, start, built, attempt):
    start("rival", [built / "scenarios", "hung"]).answer()
    _, report = compare("hasty_graph_update", "all")
    rows = report["kernels"] + report["transfers"]
    untimed = sum(row.get("launches", row.get("count")) - row["timed"] for row in rows)
    print(f"{untimed} untimed, {report['lost_events']} lost")
    assert [row["name"] for row in rows if not row["total_s"]] == []
    # One for each change.
    assert untimed <= report["lost_events"] <= 3


def test_a_long_kernel_and_those_that_end_beside_it_all_get_their_times(built):
    with closing(Seen()) as seen, start_traced([built / "scenarios", "beside_long"]) as process:
        assert process.stdout.readline(), process.stderr.read()
        began = time.monotonic()
        wait_for(lambda: len(seen.poll().events["add_one"]) == 5)
        print(f"The short ones' times came after {time.monotonic() - began:.2f} s.")
        assert process.wait() == 0
        (long,) = seen.poll().events["hang"]
        assert (long.end_ns - long.start_ns > 1.9e9, seen.lost) == (True, 0)


@both_timings
def test_each_stream_has_a_lane_on_its_gpu_and_waits_show(compare, timing):
    _, report = compare("streams", timing)
    lanes = [queue for queue in report["queues"] if queue["device"]]
    assert len(lanes) == 5
    (device,) = report["energy"]
    (gpu,) = (
        each
        for each in report["platform"]["gpus"]
        if device["power_metrics"] == [f"gpu.{each['number']}.power"]
    )
    assert {(lane["device"], lane["timing"]) for lane in lanes} == {(gpu["name"], "aligned")}
    counts = {row["name"]: row["count"] for row in report["other"]}
    waits = [counts.get(f"synchronize {what}") for what in ("stream", "event", "device")]
    assert waits == [1, 1, 2]


def test_failed_calls_have_their_lines(compare):
    own, report = compare("failures")
    assert own["facts"]["launch_error"] != 0
    found = {place(error["site"]): error for error in errors_in(report)}
    assert set(found) == {marked("too much shared memory"), marked("too much memory")}
    launch, malloc = found[marked("too much shared memory")], found[marked("too much memory")]
    assert (malloc["call"], malloc["name"]) == ("cuMemAlloc", "CUDA_ERROR_OUT_OF_MEMORY")
    assert (launch["call"], launch["kernel"]) == ("cuLaunchKernel", "add_one")
    assert (launch["count"], malloc["count"]) == (1, 1)


def test_a_leak_has_its_bytes_and_its_line(compare):
    own, report = compare("leak")
    (program,) = report["programs"]
    held = [(place(each["site"]), each["objects"], each["bytes"]) for each in program["held"]]
    assert held == [(marked("leaked"), 3, own["facts"]["leaked"])]
    assert program["unreleased_device_bytes"] == own["facts"]["leaked"]
    assert program["peak_device_bytes"] == own["facts"]["peak"]


def test_ranges_hold_their_kernels(compare):
    _, report = compare("ranges")
    phases = {row["name"]: (row["count"], launches_in(row)) for row in report["phases"]}
    assert phases == {
        "step": (10, {"add_one": 20, "add_index": 10}),
        "inner": (10, {"add_index": 10}),
    }
    sites = by_name(report["kernels"])["add_index"]["sites"]
    assert [place(site) for site in sites] == [marked("in inner")]


def test_a_kernel_has_its_sizes_and_the_facts_that_cuda_gives(compare):
    own, report = compare("shape")
    (kernel,) = report["kernels"]
    (build,) = kernel["builds"]
    assert (build["global_sizes"], build["local_sizes"]) == ([[40, 12, 4]], [[8, 4, 2]])
    del own["facts"]["checksum"]
    assert {name: build[name] for name in own["facts"]} == own["facts"]
    assert (kernel["api"], place(kernel["sites"][0])) == ("cuda", marked("shaped"))


@both_timings
def test_a_program_may_exit_with_work_in_flight(compare, timing):
    _, report = compare("exit_in_flight", timing)
    assert report["programs"][0]["exit_status"] == 0


@both_timings
def test_counts_survive_sigkill(compare, timing):
    _, report = compare("killed", timing, -signal.SIGKILL)
    assert report["programs"][0]["signal"] == signal.SIGKILL


def test_an_illegal_address_is_shown(compare):
    _, report = compare("illegal_address", status=1)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in [error["name"] for error in errors_in(report)]


@pytest.mark.parametrize(
    ("before", "after", "waits", "brief", "timing"),
    [
        pytest.param(0, 0, 1, 0, "auto", id="at once"),
        pytest.param(30_000, 0, 1, 0, "auto", id="after another's flood"),
        pytest.param(30_000, 300, 0, 0, "auto", id="amid another's flood"),
        pytest.param(30_000, 300, 1, 0, "all", id="amid a flood that is all timed"),
        pytest.param(0, 0, 1, 30_000, "auto", id="after its own flood"),
        pytest.param(0, 0, 0, 30_000, "auto", id="after its own flood, with no wait"),
    ],
)
def test_a_hung_kernel_shows_by_name_while_it_runs(built, before, after, waits, brief, timing):
    # A report does not hold what is running, so this reads the ring as the agent does.
    command = [built / "scenarios", "hung", before, after, waits, brief]
    started = time.monotonic()
    with closing(Seen()) as seen, start_traced(command, timing=timing) as process:
        assert process.stdout.readline(), process.stderr.read()
        began, changes = time.monotonic(), [(0, [])]
        while process.poll() is None and time.monotonic() < began + 30:
            running = [name for name, _ in seen.poll().running]
            if running != changes[-1][1]:
                changes.append((round(time.monotonic() - began, 2), running))
            time.sleep(0.05)
        process.kill()
        print("Running, by seconds since its launch:", changes, seen.poll().notice)
        # CUDA does not say when a kernel starts, so an untimed launch before it may be the one.
        names = {"hang", "unexplained: add_one, hang"} if before and timing == "auto" else {"hang"}
        assert any(names.intersection(running) for _, running in changes)
        assert process.wait() == 0
        # It runs for 3 s by the device's clock. Other programs' turns on the GPU can add to that.
        totals_s = {name: seen.total_ns(name) / 1e9 for name in list(seen.events)}
        # Where they have been seen, a stall is put down to it or to them.
        shared = "unexplained: hang, other work of the device or its driver"
        total_s = totals_s.get("hang", 0) + totals_s.get(shared, 0)
        assert 2.85 < total_s < time.monotonic() - started, totals_s
