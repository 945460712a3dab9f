"""Shapes of real programs that once got a false finding: simulated, and as they were recorded."""

import functools
from dataclasses import replace

import pytest

import glmon
from glmon.analysis import launches
from glmon.analysis.study import Study
from glmon.model.clock import SECOND
from glmon.model.events import Build, Flag, Queue, Variant
from glmon.report.summary import traced_lines
from glmon.report.view import RunView
from tests.analysis.test_findings import between, findings, said, swept
from tests.support.reports import json_of
from tests.support.scenes import EPOCH, history_of
from tests.support.simulation import CPU, GPU, MS, Run
from tests.support.tools import REPOSITORY

CASES = REPOSITORY.parent / "shared/cases/recordings"


def history_with(run, *arguments, queues=(), variants=(), **options):
    batches = list(run.batches(*arguments, **options))
    trace = batches[1].trace
    batches[1] = replace(
        batches[1], trace=replace(trace, queues=(*trace.queues, *queues), variants=variants)
    )
    return history_of(batches)


def with_builds(run, count):
    builds = (Variant(n, build=Build(f"{n:08x}", f"-DN={n}")) for n in range(1, count + 1))
    return history_with(run, variants=tuple(builds))


def text_of(history):
    return "\n".join(" ".join(line.split()) for line in traced_lines(RunView(history)))


def test_one_outlier_blames_no_metric():
    run = Run(CPU).launch("a", 50 * MS, 150, jitter=0.4).launch("a", 9 * SECOND)
    middle_s = run.now_ns // SECOND - 4.5
    run.launch("a", 50 * MS, 100, jitter=0.4)
    history = run.history({"cpu.steal": between(middle_s - 1, middle_s + 2, 9, 0)})
    assert "Nothing that was measured" in findings(history)["irregular_timings"].message


def test_one_bad_second_blames_no_metric():
    run = Run(CPU).launch("a", 10 * MS, 460, jitter=0.2).launch("a", 40 * MS, 34)
    history = run.launch("a", 10 * MS, 500, jitter=0.2).history({"cpu.steal": between(5, 6, 90, 0)})
    assert "Nothing that was measured" in findings(history)["irregular_timings"].message


@pytest.mark.parametrize(
    "witness",
    [
        {"gpu.0.throttle_thermal": between(12, 13, 100, 0)},
        {"gpu.0.temperature": between(12, 13, 200, 70)},
    ],
)
def test_one_reading_does_not_explain_a_dropped_clock(witness):
    clock = {"gpu.0.frequency": between(12, 20, 1.4e9, 2e9)}
    (finding,) = findings(Run().launch("a", 10 * MS, 3000).history(clock | witness)).values()
    assert finding.message.endswith("Nothing that was measured says why.")


def test_a_pause_between_steps_is_no_overhead_of_each_launch():
    run = Run()
    for _ in range(200):
        run.rest(4 * MS).launch("a", 20_000, 30, gap_ns=1000, delay_ns=500)
    assert set(findings(run.history())) == {"device_waited"}


def beside_a_service(busy_ms, **options):
    run = Run()
    for _ in range(50):
        run.launch("serve", 2 * MS, delay_ns=1000)
        run.launch("fill", 100_000, busy_ms * 10, queue=2).rest((48 - busy_ms) * MS)
    return history_with(run, queues=(Queue(2, 88, "filler", 1, GPU),), **options)


@pytest.mark.parametrize("timed_one_in", [1, 16])
def test_a_device_is_not_idle_while_another_program_fills_it(timed_one_in):
    assert findings(beside_a_service(47, timed_one_in=timed_one_in)) == {}
    waited = findings(beside_a_service(10, timed_one_in=timed_one_in))["device_waited"]
    assert waited.stake_ns == pytest.approx(49 * 38 * MS, rel=0.1)


@pytest.mark.parametrize(("busy", "expected"), [(98, set()), (25, {"device_waited"})])
def test_nor_while_an_untraced_program_fills_it(busy, expected):
    run = Run().launch("a", MS, 1000, gap_ns=3 * MS, delay_ns=10_000)
    assert set(findings(run.history({"gpu.0.busy": lambda _: busy}))) == expected


def test_nor_while_it_runs_commands_whose_events_were_shed():
    run = Run().launch("a", MS, 200, delay_ns=0).launch("a", 2 * SECOND, flags=Flag.SUMMARY)
    assert findings(run.launch("a", MS, 200, delay_ns=0).history()) == {}


def tuner(stall_ms=130, known=False):
    """Each build has one work-group size, and is as fast as its other parameters make it."""
    run = Run(CPU)
    for number in range(24):
        fields = {"local_x": 64 << number % 4, "variant": (number + 1) * known}
        took_ns = (1 + number % 4 + number % 3) * MS
        run.launch("build program", 300 * MS).rest(stall_ms * MS)
        run.launch("axpy", took_ns, delay_ns=stall_ms * MS, **fields)
        run.launch("axpy", took_ns, 10, jitter=0.02, delay_ns=10_000, **fields)
    return with_builds(run, 24) if known else run.history()


@pytest.mark.parametrize("known", [False, True])
def test_builds_are_not_compared_as_if_they_were_sizes(known):
    history = tuner(known=known)
    assert set(findings(history)) == {"builds_dominate"}
    assert "by work-group size" not in text_of(history)
    assert Study(history).detail(2).work_sizes == []
    sizes = json_of(RunView(history))["kernels"][0]["by_work_size"]
    assert [size["launches"] for size in sizes] == [11] * len({size["build"] for size in sizes})
    assert len(sizes) == 24


@pytest.mark.parametrize("known", [False, True])
def test_sizes_are_compared_within_each_build(known):
    run = Run()
    for build, (small_ms, large_ms) in enumerate([(40, 20), (2, 3)], 1):
        run.launch("build program", MS)
        for size, each_ms in (8, small_ms), (64, large_ms):
            run.launch("a", each_ms * MS, 20, delay_ns=0, local_x=size, variant=build * known)
    history = with_builds(run, 2) if known else run.history()
    first, second = ("00000001", "00000002") if known else "12"
    assert [(size.label, size.relative) for size in Study(history).detail(2).work_sizes] == [
        (f"8, build {first}", 2),
        (f"64, build {first}", 1),
        (f"8, build {second}", 1),
        (f"64, build {second}", 1.5),
    ]
    which = "build 00000001" if known else "in one of its builds"
    message = findings(history)["work_group_size"].message
    assert message.startswith(f"a ({which}) is fastest with work-groups of 64: 20.0 ms")


def test_building_another_kernel_is_no_rebuild():
    run = Run().launch("a", 2 * MS, 20, local_x=8).launch("a", MS, 20, local_x=16)
    run.launch("build program", MS).launch("b", MS, delay_ns=0)
    run.launch("a", 2 * MS, 20, delay_ns=0, local_x=8)
    sizes = Study(run.history()).detail(1).work_sizes
    assert [(size.label, size.launches) for size in sizes] == [("8", 40), ("16", 20)]


def test_a_size_that_seems_slower_is_never_called_fastest():
    run = swept((10, 10.1, 10.2, 40))
    for each_ms in (5, 20, 20, 25):
        run.launch("matmul", each_ms * MS, local_x=2, local_y=2)
    assert findings(run.history())["work_group_size"].message.startswith(
        "matmul is fastest with work-groups of 4x4, 8x8 or 16x16, though timings vary too much to"
        " rule out 2x2."
    )


@pytest.mark.parametrize("known", [False, True])
def test_late_compiling_is_found_after_every_build(known):
    finding = findings(tuner(known=known))["builds_dominate"]
    assert "7.20 s, and 3.12 s more that looks like late compiling" in finding.message
    assert "24 launches waited 3.12 s" in said(finding)
    assert "late" not in said(findings(tuner(0, known))["builds_dominate"])


def test_late_compiling_at_the_start_of_a_long_run(monkeypatch):
    monkeypatch.setattr(launches, "_MOST_KEPT", 1000)
    run = Run().launch("build program", 10 * MS)
    for name in "abc":
        run.rest(400 * MS).launch(name, MS, delay_ns=400 * MS).launch(name, MS, 50, delay_ns=0)
    finding = findings(run.launch("a", MS, 3000, delay_ns=0).history())["late_compiling"]
    assert finding.message.startswith("3 early launches lost 1.20 s")
    assert finding.evidence[-1].startswith("Only the start of this run")


def cold(*slow):
    """Two kernels are built and run, and then again beside another build."""
    run = Run(CPU).launch("build program", 50 * MS)
    for name in "ab":
        run.launch(name, 10 * MS, 3, delay_ns=0)
    run.launch("build program", 50 * MS)
    for name in "ab":
        run.launch(name, 2 * SECOND if name in slow else 10 * MS, delay_ns=0)
    return run.launch("a", 10 * MS, 300, delay_ns=0).launch("b", 10 * MS, 300, delay_ns=0)


def test_late_compiling_that_hides_inside_launches():
    (finding,) = findings(cold("a", "b").history()).values()
    assert finding.id == "late_compiling"
    assert "That accounts for 40% of the kernels' time" in finding.message
    assert "a took 2.00 s instead of 10.0 ms" in said(finding)


@pytest.mark.parametrize(("delay_ms", "expected"), [(950, {"late_compiling"}), (0, set())])
def test_a_build_that_ran_once_is_judged_only_beside_a_compiler(delay_ms, expected):
    run = Run(CPU).launch("build program", 50 * MS)
    for name in "ab":
        run.launch(name, 900 * MS, delay_ns=0, variant=1)
        run.launch(name, 10 * MS, delay_ns=delay_ms * MS, variant=2)
        run.launch(name, 10 * MS, 100, delay_ns=0, variant=2)
    assert set(findings(with_builds(run, 2))) == expected


def test_a_launch_that_has_waited_for_the_compiler_does_not_hold_it_too():
    run = Run(CPU)
    for name in "ab":
        run.launch("build program", SECOND).rest(200 * MS).launch(name, 130 * MS, delay_ns=200 * MS)
        run.launch(name, 2 * MS, 10, delay_ns=0)
    assert "and 400 ms more that looks" in findings(run.history())["builds_dominate"].message


def test_other_slow_launches_are_not_called_compiling():
    assert findings(cold("a").history()) == {}
    later = cold().launch("a", 2 * SECOND, delay_ns=0).launch("b", 2 * SECOND, delay_ns=0)
    assert findings(later.history()) == {}


def test_a_first_launch_that_waits_for_another_program_is_not_compiling():
    run = Run().launch("build program", 10 * MS)
    for name in "abc":
        run.launch("fill", 400 * MS, queue=2).launch(name, MS, delay_ns=400 * MS)
        run.launch(name, MS, 50, delay_ns=0)
    assert findings(history_with(run, queues=(Queue(2, 88, "filler", 1, GPU),))) == {}


def test_a_part_of_a_run_has_no_first_launches():
    run = Run()
    for _ in range(2):
        for name in "ab":
            run.launch(name, 300 * MS, delay_ns=0).launch(name, 7 * MS, 100, delay_ns=0)
    assert findings(run.history(), EPOCH + 2 * SECOND) == {}


@functools.cache
def recorded(name):
    """Its findings by id, and its summary."""
    if not (path := CASES / f"{name}.glmon").exists():
        pytest.skip("needs the recordings in ../shared")
    with glmon.open_recording(path) as recording:
        view = RunView(recording.timeline())
        found = {finding.id: finding for finding in view.findings}
        assert len(found) == len(view.findings)
        return found, "\n".join(traced_lines(view))


def test_the_recorded_tuner():
    found, text = recorded("clblast-tuner")
    assert list(found) == ["builds_dominate"]
    assert "97 launches waited 12.8 s" in said(found["builds_dominate"])
    assert "by work-group size" not in text


def test_the_recorded_cold_start_of_tinygrad():
    found, text = recorded("tinygrad-cold")
    assert list(found)[:2] == ["late_compiling", "builds_dominate"]
    assert "took 18.3 s" in said(found["late_compiling"])
    assert "took 13.7 s" in said(found["late_compiling"])
    assert "running them: 27.0 s" in found["builds_dominate"].message
    assert "move with steal time" not in text
    assert "by work-group size" not in text


def test_the_recorded_tinygrad_on_a_gpu():
    found, text = recorded("tinygrad-h200")
    assert set(found) == {"builds_dominate", "device_waited"}
    assert "by work-group size" not in text


def test_the_recording_of_two_programs():
    found, _ = recorded("two-programs")
    assert list(found) == ["irregular_timings"]
