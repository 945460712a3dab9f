"""The table of phases, against the simulation's truth."""

import pytest

from glmon.analysis.study import Study
from glmon.model.clock import SECOND
from glmon.report.columns import cells
from glmon.report.phases import phase_columns, phase_notes, phases_json, shown_phases
from tests.support import faults
from tests.support.phased import PhasedRun
from tests.support.scenes import EPOCH
from tests.support.simulation import MS, Run, Sensor

LEVELS = {"idle": 60, "gemm@heavy": 400, "gemm@light": 200}
QUICK = {"gpu.0.power": Sensor(LEVELS, 20, 25, noise=0.01, burst_ms=20)}
SLOW = {"gpu.0.power": Sensor(LEVELS, noise=0.01)}


def by_name(timeline, *limits):
    return {phase.name: phase for phase in Study(timeline, *limits).phases}


def taking_turns(turn_ms, seconds=8, **options):
    """One kernel in two phases, each idle for a fifth of its time, and a phase with no work."""
    run = PhasedRun(**options)
    while run.now_ns < seconds * SECOND:
        for name in "heavy", "light":
            with run.phase(name):
                run.launch("gemm", turn_ms * MS // 50, 40).rest(turn_ms * MS // 5)
        with run.phase("load"):
            run.rest(turn_ms * MS // 2)
    return run


def true_energy_j(run, name):
    open_s = sum(end - start for each, _, start, end, _ in run.ranges if each == name) / SECOND
    return run.work_j(LEVELS, name) + open_s * (1 if name == "load" else 0.2) * LEVELS["idle"]


def test_nested_phases_take_in_what_is_inside_them():
    warm_up, train, step = phases_json(Study(faults.history()).phases)
    places = [(each["name"], each["parent"], each["depth"]) for each in (warm_up, train, step)]
    assert places == [("warm-up", None, 0), ("train", None, 0), ("step", "train", 1)]
    figures = [(each["count"], each["total_s"]) for each in (warm_up, train, step)]
    assert figures == [(1, 2.7), (1, 16), (32, pytest.approx(9.6))]
    assert [(k["name"], k["launches"], k["total_s"]) for k in step["kernels"]] == [
        ("gemm", 384, pytest.approx(7.68)),
        ("relu", 384, pytest.approx(0.768)),
    ]
    assert train["kernels"] == step["kernels"]
    assert warm_up["device_s"] == pytest.approx(16 * 0.03 + 4 * 0.04)


def test_a_recording_without_phases_has_none():
    assert Study(Run().launch("a", MS, 2000).history()).phases == []


def test_a_name_inside_itself_counts_once():
    run = PhasedRun()
    with run.phase("solve"):
        run.launch("a", 100 * MS)
        with run.phase("level"), run.phase("solve"):
            run.launch("a", 100 * MS, 2)
    solve = by_name(run.history())["solve"]
    assert (solve.count, solve.total_ns, solve.parent) == (2, 300 * MS, None)
    assert [(k.launches, k.total_ns) for k in solve.kernels] == [(3, 300 * MS)]


def test_a_range_that_outlasts_its_namesake_counts_to_its_end():
    run = PhasedRun().launch("a", SECOND)
    run.ranges += [
        ("request", (), 0, 300 * MS, 0),
        ("request", ("request",), 200 * MS, 700 * MS, 0),
        ("worker", (), 0, 400 * MS, 1),
        ("worker", (), 0, 400 * MS, 2),
    ]
    phases = by_name(run.history())
    assert (phases["request"].total_ns, phases["worker"].total_ns) == (700 * MS, 800 * MS)


def test_a_range_that_never_ended_counts_from_its_first_call():
    run = PhasedRun()
    with run.phase("doomed", open_ns=MS):
        run.launch("a", 100 * MS, delay_ns=0)
    with run.rest(SECOND).phase("doomed", ends=False):
        run.rest(SECOND).launch("a", MS, 49, delay_ns=0)
    (phase,) = phases = Study(run.history()).phases
    assert (phase.count, phase.unended, phase.total_ns) == (2, 1, 50 * MS)
    assert phase.kernels[0].launches == 50
    assert "A range of doomed never ended" in phase_notes(phases, phases)[-1]


def test_part_of_a_run_has_only_that_part_of_a_range():
    phases = by_name(faults.history(), EPOCH + 4 * SECOND, EPOCH + 5_100 * MS)
    assert list(phases) == ["train", "step"]
    assert (phases["train"].count, phases["train"].total_ns) == (0, pytest.approx(1.1e9))
    assert (phases["step"].count, phases["step"].total_ns) == (3, pytest.approx(0.7e9))
    assert phases["step"].kernels[0].launches == 12 + 12 + 5


def test_a_flood_of_ranges_has_exact_counts_and_an_estimated_total():
    run = taking_turns(4, 2, ranges_one_in=20)
    heavy = by_name(run.history(timed_one_in=20))["heavy"]
    assert (heavy.count, heavy.kernels[0].launches) == (200, 8000)
    assert heavy.estimated
    assert heavy.total_ns == pytest.approx(0.8e9)


@pytest.mark.parametrize("turn_ms", [20, 100, 2000])
def test_one_kernel_has_its_own_energy_in_each_phase(turn_ms):
    run = taking_turns(turn_ms)
    phases = by_name(run.history(QUICK))
    for name, phase in phases.items():
        if turn_ms > 20 or phase.energy_j:
            assert (
                abs(phase.energy_j.value - true_energy_j(run, name)) <= phase.energy_j.uncertainty
            )
        else:
            assert "cannot tell it from" in phase.why_no_energy


def test_energy_follows_the_commands_and_not_the_ranges():
    run = PhasedRun()
    while run.now_ns < 8 * SECOND:
        start_ns = run.now_ns
        for name in "heavy", "light":
            with run.phase(name, open_ns=MS):
                run.launch("gemm", 10 * MS, int(run.random.integers(10, 30)))
        run.ranges.append(("wait", (), start_ns + MS, run.rest(100 * MS).now_ns, 1))
    phases = by_name(run.history(QUICK))
    for name in "heavy", "light":
        assert phases[name].energy_j.value == pytest.approx(run.work_j(LEVELS, name), rel=0.03)
    # It was open while all the kernels ran, and has only the idle time after them.
    assert phases["wait"].energy_j.value == pytest.approx(phases["wait"].count * 6, rel=0.1)


def test_phases_that_a_slow_sensor_cannot_tell_apart_have_no_energy():
    phases = Study(taking_turns(40, 12).history(SLOW)).phases
    assert [phase["energy_j"] for phase in phases_json(phases)] == [None] * 3
    assert "cannot tell it from" in phase_notes(phases, phases)[1]


def test_the_sensor_overrules_the_fit_where_idle_draw_differs_by_phase():
    run = PhasedRun()
    with run.phase("load"):
        run.rest(20 * SECOND)
    with run.phase("heavy"):
        run.launch("gemm", SECOND, 5)
    with run.phase("sleep"):
        run.rest(20 * SECOND)
    watts = {"gpu.0.power": lambda at_s: 120 if at_s < 20 else 400 if at_s < 25 else 40}
    phases = by_name(run.history(watts))
    assert phases["load"].energy_j.value == pytest.approx(2400, rel=0.02)
    assert phases["sleep"].energy_j.value == pytest.approx(800, rel=0.02)


def test_the_interval_allows_for_idle_draw_that_the_sensor_cannot_give_apart():
    run = PhasedRun().rest(20 * SECOND)
    with run.phase("warm"):
        run.rest(10 * SECOND)
    # Other work runs while the range is open, so the sensor's sum over it is not the phase's.
    run.launch("gemm", SECOND, 5).ranges[0] = ("warm", (), 20 * SECOND, 35 * SECOND, 1)
    watts = {"gpu.0.power": lambda at_s: 70 if at_s < 20 else 90 if at_s < 30 else 400}
    energy = by_name(run.history(watts))["warm"].energy_j
    assert abs(energy.value - 900) <= energy.uncertainty < 250


def test_a_phase_for_each_step_does_not_hide_those_inside_every_step():
    run = PhasedRun()
    for step in range(40):
        with run.phase(f"step {step}"):
            for name in "heavy", "light":
                with run.phase(name):
                    run.launch("gemm", 10 * MS, int(run.random.integers(5, 15)))
    levels = {name: 400 if "heavy" in name else 200 for name in run.ids} | {"idle": 60}
    phases = by_name(run.history({"gpu.0.power": Sensor(levels, burst_ms=20)}))
    for name in "heavy", "light":
        assert phases[name].energy_j.value == pytest.approx(run.work_j(levels, name), rel=0.02)
    known = {name: phase.energy_j for name, phase in phases.items() if phase.energy_j}
    assert all(abs(e.value - run.work_j(levels, n)) <= e.uncertainty for n, e in known.items())
    assert all(phase.why_no_energy for name, phase in phases.items() if name not in known)


def test_without_a_sensor_energy_is_null_with_the_reason():
    (phase, *_) = phases_json(Study(taking_turns(500, 2).history()).phases)
    assert (phase["energy_j"], phase["command_energy_j"]) == (None, None)
    assert "not exposed in this virtual machine" in phase["why_no_energy"]


def test_a_table_keeps_the_longest_phases_and_those_around_them():
    run = PhasedRun()
    with run.phase("epoch"):
        for number in range(40):
            with run.phase(f"batch {number}"):
                run.launch("a", (number + 1) * MS)
    phases = Study(run.history()).phases
    shown = shown_phases(phases)
    names = [row[0] for row in cells(phase_columns(shown), shown)]
    assert names == ["Phase", "epoch", *(f"  batch {number}" for number in range(25, 40))]
    assert phase_notes(phases, shown)[-1] == "--all-kernels also lists 25 shorter phases."
