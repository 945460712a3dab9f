"""Other phases' work is never a phase's idle time, nor a cost of its kernels."""

from dataclasses import replace

import numpy as np
import pytest

from glmon.analysis.costs import IDLE
from glmon.analysis.study import Study
from glmon.model.clock import SECOND
from glmon.model.events import Kind
from glmon.report.phases import narrowing_notes
from tests.support import faults
from tests.support.phased import PhasedRun
from tests.support.scenes import history_of
from tests.support.simulation import CPU, MS, Sensor

WATTS = {"idle": 60, "gemm@ours": 200, "gemm@theirs": 400}
RATES = {"idle": 0, "gemm@ours": 100e9, "gemm@theirs": 800e9}
POWER = {"gpu.0.power": Sensor(WATTS, 20, 25, noise=0.01, burst_ms=20)}


def in_turns(turn_ms, gap_ns=0, **options):
    run = PhasedRun(**options)
    while run.now_ns < 6 * SECOND:
        for name in "ours", "theirs":
            with run.phase(name):
                count = int(turn_ms * run.random.uniform(0.5, 1.5) * MS / (400_000 + gap_ns))
                run.launch("gemm", 400_000, count, gap_ns)
    return run


def open_ns(run, name):
    return sum(end - start for each, _, start, end, _ in run.ranges if each == name)


def gemm_cost(study):
    (gemm,) = study.of_kind(Kind.KERNEL)
    return study.attribution.of(gemm.operation)


@pytest.mark.parametrize("timed_one_in", [1, 10])
def test_the_other_turns_are_not_idle_time_gaps_or_power(timed_one_in):
    run = in_turns(100)
    study = Study(run.history(POWER, timed_one_in=timed_one_in), phase="ours")
    (device,) = study.attribution.devices
    assert study.length_ns == pytest.approx(open_ns(run, "ours"), rel=0.02)
    assert study.of_kind(Kind.KERNEL)[0].launches == open_ns(run, "ours") // 400_000
    assert gemm_cost(study).watts.value == pytest.approx(200, rel=0.04)
    assert device.whole.energy_j.value == pytest.approx(run.work_j(WATTS, "ours"), rel=0.04)
    assert sum(row.busy_ns for row in device.rows if row.name == IDLE) < 0.03 * study.length_ns
    assert study.findings == []
    # Every sample is a mix, and so is every reading of a sensor that is this late.
    assert study.summaries == {}
    assert "no sample is of this phase alone" in narrowing_notes(study)[-1]


def test_gaps_inside_the_phase_are_its_own():
    run = in_turns(500, gap_ns=1_600_000)
    study = Study(run.history(POWER), phase="ours")
    (finding,) = [each for each in study.findings if each.id == "device_waited"]
    assert "79%" in finding.message or "80%" in finding.message
    idle = study.attribution.devices[0].rows[-1]
    assert (idle.name, idle.busy_ns) == (IDLE, pytest.approx(0.8 * study.length_ns, rel=0.001))


def test_bytes_are_those_of_its_own_launches():
    run = in_turns(300)
    history = run.history({"gpu.0.memory_bandwidth": Sensor(RATES)}, interval_ms=50)
    rates = [gemm_cost(Study(history, phase=name)).bytes_per_second for name in ("ours", "theirs")]
    assert [rate.value for rate in rates] == pytest.approx([100e9, 800e9], rel=0.03)


def test_commands_that_run_after_their_range_are_its_time():
    run = PhasedRun()
    with run.phase("theirs", open_ns=MS):
        run.launch("gemm", 10 * MS, 300)
    with run.phase("ours"):
        run.launch("gemm", 10 * MS, 200, delay_ns=None)
    # It was enqueued while the device still had three seconds of other work to do.
    run.ranges[-1] = ("ours", (), MS, SECOND + MS, 1)
    study = Study(run.rest(SECOND).history(POWER), phase="ours")
    assert study.length_ns == 3 * SECOND
    assert study.attribution.energy_j == pytest.approx(400, rel=0.02)
    assert study.summaries["gpu.0.power"].maximum < 215
    assert narrowing_notes(study)[0].startswith("For 1.00 s of the phase's 3.00 s, Test GPU ran")


def test_a_range_that_never_ended_lasts_until_its_last_command():
    run = PhasedRun()
    with run.phase("ours"):
        run.launch("gemm", 100 * MS)
    with run.rest(SECOND).phase("ours", ends=False):
        run.launch("gemm", 100 * MS).rest(300 * MS).launch("gemm", 100 * MS)
    assert Study(run.history(), phase="ours").length_ns == pytest.approx(600 * MS, rel=0.001)


def test_a_flood_of_ranges_has_about_their_time():
    run = in_turns(2, ranges_one_in=20)
    study = Study(run.history(timed_one_in=20), phase="ours")
    assert study.length_ns == pytest.approx(open_ns(run, "ours"), rel=0.1)
    assert study.findings == []


def test_the_phases_inside_it_have_only_what_was_in_both():
    run = PhasedRun()
    for outer, count in ("warm-up", 3), ("steady", 5):
        with run.phase(outer):
            for _ in range(count):
                with run.phase("step"):
                    run.launch("gemm", 100 * MS)
    history = run.history()
    steady, step = Study(history, phase="steady").phases
    assert (step.parent, step.count, step.total_ns) == ("steady", 5, 500 * MS)
    assert steady.kernels[0].launches == step.kernels[0].launches == 5
    assert [(phase.name, phase.count) for phase in Study(history, phase="step").phases] == [
        ("step", 8)
    ]


def test_a_pause_before_a_phase_is_not_in_it():
    def pauses(phase):
        counts = np.concatenate(list(Study(history, phase=phase).timeline.counts_over_time()))
        return int((counts["subject"] == faults.PAUSE.id).sum())

    def as_the_tracer_has_it(trace):
        counts = (
            count._replace(variant=in_step) if count.subject == faults.PAUSE.id else count
            for count in trace.counts
        )
        return replace(trace, counts=tuple(counts))

    first, *others = faults.batches()
    in_step = next(v.id for v in others[0].trace.variants if v.phases == ("train", "step"))
    history = history_of(
        [first, *(replace(b, trace=as_the_tracer_has_it(b.trace)) for b in others)]
    )
    assert (pauses("train"), pauses("step")) == (faults.STEPS - 1, 0)


def test_a_busy_machine_explains_timings_in_a_phase_shorter_than_a_sample():
    run = PhasedRun(CPU)
    while run.now_ns < 4 * SECOND:
        with run.phase("ours"):
            run.launch("gemm", 10 * MS, 10, jitter=0.5)
        run.rest(100 * MS)
    (finding,) = Study(run.history({"pressure.cpu": lambda _: 90}), phase="ours").findings
    assert "the CPU was oversubscribed" in finding.message
