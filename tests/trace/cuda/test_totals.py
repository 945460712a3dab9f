"""Total times against what the simulated GPU really ran."""

from itertools import pairwise

import pytest

from glmon.model.clock import MILLISECOND
from glmon.model.events import Flag, Timing
from tests.support.cuda_fakes import assert_counts_are_true, assert_times_are_true
from tests.support.stalls import device_time_ns
from tests.support.waiting import wait_for


def measured(seen, name):
    return [event for event in seen.events[name] if not event.flags & Flag.INFERRED]


def test_timing_all_of_a_flood_is_exact(cuda):
    seen = cuda.run("flood 2000", live=True)
    assert_counts_are_true(seen)
    assert_times_are_true(seen)
    assert (len(seen.events["tiny"]), seen.lost) == (12_000, 0)


def test_a_sample_of_a_flood_adds_up_for_each_kernel(cuda):
    seen = cuda.run("flood 6000", timing="auto", live=True)
    assert_counts_are_true(seen)
    assert_times_are_true(seen, 0.15)
    assert len(measured(seen, "tiny")) < 0.7 * seen.launches["tiny"]
    assert len(measured(seen, "rare")) == seen.launches["rare"]
    assert {event.global_x for event in measured(seen, "sized")} == {32 << n for n in range(5)}


@pytest.mark.parametrize("batch", [1, 500])
def test_untimed_launches_of_a_graph_do_not_stretch_the_timed_ones(cuda, batch):
    seen = cuda.run(f"graph_flood 5000 {batch}", timing="auto", live=True)
    assert_counts_are_true(seen)
    assert_times_are_true(seen, 0.15)
    assert len(measured(seen, "last")) < 0.7 * 5000
    for name, truth in seen.truth.items():
        lengths_ns = {event.end_ns - event.start_ns for event in measured(seen, name)}
        assert lengths_ns == {truth.total_ns // truth.count}, name


def test_many_graphs_do_not_stretch_each_others_kernels(cuda):
    seen = cuda.run("many_graphs 8", timing="auto", live=True)
    assert_counts_are_true(seen)
    assert {event.end_ns - event.start_ns for event in measured(seen, "node")} == {100}


def test_stalls_show_though_they_were_not_timed(cuda):
    stall_ns = 80 * MILLISECOND
    seen = cuda.run(f"stall 30000 12003 {stall_ns}", timing="auto", live=True)
    assert_counts_are_true(seen)
    assert device_time_ns(seen) == pytest.approx(seen.truth["spin"].total_ns, rel=0.15)
    assert sum(e.end_ns - e.start_ns > 0.6 * stall_ns for e in seen.events["spin"]) == 2
    assert len(measured(seen, "spin")) < 0.9 * 30_000


@pytest.mark.parametrize("pause_ms", [100, 190, 200, 300])
def test_a_stall_counts_in_full_if_the_program_goes_on_with_no_wait(cuda, pause_ms):
    stall_ns = 200 * MILLISECOND
    scenario = f"unawaited_stalls {stall_ns} {pause_ms * MILLISECOND}"
    seen = cuda.run(scenario, timing="auto", live=True)
    assert_counts_are_true(seen)
    assert device_time_ns(seen) == pytest.approx(seen.truth["spin"].total_ns, rel=0.1)
    assert len(measured(seen, "spin")) < 0.9 * seen.launches["spin"]


def test_the_legacy_stream_is_not_charged_for_another_streams_kernel(cuda):
    seen = cuda.run(f"beside_legacy {100 * MILLISECOND}", timing="auto", live=True)
    assert_counts_are_true(seen)
    assert seen.total_ns("slow") == seen.truth["slow"].total_ns
    assert seen.total_ns("spin") == pytest.approx(seen.truth["spin"].total_ns, rel=0.5)


def test_lost_records_cost_no_count_and_hold_up_no_others(cuda):
    seen = cuda.run("flood 500", {"FAKE_CUPTI_DROP_EVERY": 7}, live=True)
    assert_counts_are_true(seen)
    launches = sum(truth.count for truth in seen.truth.values())
    events = [event for name in seen.truth for event in measured(seen, name)]
    assert not any(event.flags & Flag.FAILED for event in events)
    assert (len(events), seen.lost) == (launches - launches // 7, launches // 7)
    assert_times_are_true(seen, 0.3)


def test_a_launch_that_gets_no_times_holds_up_no_later_ones(cuda, watch, start_paused):
    seen = watch()
    process = start_paused(cuda.command("two_rounds"), cuda.variables | {"FAKE_CUPTI_STUCK_AT": 4})
    wait_for(lambda: len(measured(seen.poll(), "early")) == 9)
    assert process.communicate() == ("", "")
    assert (len(measured(seen.poll(), "late")), seen.lost) == (10, 1)


def test_nor_does_it_take_them_along_at_the_exit(cuda):
    seen = cuda.run("launch 10", {"FAKE_CUPTI_STUCK_AT": 4})
    assert (len(measured(seen, "spin")), seen.lost) == (9, 1)
    assert_times_are_true(seen)


@pytest.mark.parametrize("destroys", [0, 1])
def test_a_long_kernel_that_holds_up_records_keeps_its_time(cuda, destroys):
    seen = cuda.run(f"beside_long {450 * MILLISECOND} {destroys}", {"FAKE_CUPTI_IN_ORDER": 1})
    assert (len(measured(seen, "long")), len(measured(seen, "quick")), seen.lost) == (2, 5, 0)
    assert_times_are_true(seen)


@pytest.mark.parametrize("step_ms", [-5000, 3_600_000])
def test_a_step_of_the_wall_clock_moves_no_kernel(cuda, step_ms):
    step = {"FAKE_CUPTI_STEP_MS": step_ms, "FAKE_CUPTI_STEP_AFTER_MS": 90}
    seen = cuda.run(f"launch 200 {MILLISECOND}", step, live=True)
    assert_times_are_true(seen)
    events = sorted(seen.events["spin"], key=lambda event: event.queued_ns)
    assert {event.timing for event in events} == {Timing.ALIGNED}
    assert all(a.start_ns < b.start_ns for a, b in pairwise(events))
    assert {queue.clock_note for queue in seen.queues.values()} == {""}
