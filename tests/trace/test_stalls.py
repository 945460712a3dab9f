"""Under --timing auto, totals add up and stalls show, whether or not the sample hit them."""

import os
import signal
import subprocess
import time

import pytest

from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Flag, Kind, Operation
from tests.support.stalls import (
    BY_SLEEPING,
    OUT_OF_ORDER,
    OUT_OF_ORDER_POLLING,
    Mix,
    device_time_ns,
    run_mix,
    seeded_mix,
    shown_ns,
    unexplained_ns,
)
from tests.support.tracing import run_traced
from tests.support.waiting import wait_for

HOUR_NS = 3600 * SECOND


@pytest.fixture
def crowded(cleanup):
    """What the test starts has one CPU, which busy loops want too."""
    allowed = os.sched_getaffinity(0)
    cleanup.callback(os.sched_setaffinity, 0, allowed)
    os.sched_setaffinity(0, [max(allowed)])
    for _ in range(4):
        # Each ends with the test's process, even if that is killed.
        loop = subprocess.Popen(["sh", "-c", "while kill -0 $PPID; do :; done"])
        cleanup.enter_context(loop)
        cleanup.callback(loop.kill)


def truth_ns(mix, stalls):
    return mix.count * mix.length + len(stalls) * (mix.stall - mix.length)


def longest_ns(seen):
    names = [name for name, kind in seen.kinds.items() if kind.on_device]
    return max(event.end_ns - event.start_ns for name in names for event in seen.events[name])


@pytest.mark.parametrize("seed", range(20))
def test_totals_add_up_and_every_stall_shows(program, fake, seed):
    mix = seeded_mix(seed)
    seen, stalls = run_mix(program, fake, mix)
    assert stalls
    assert len(seen.events["spin_0"]) < 0.95 * seen.launches["spin_0"]
    assert device_time_ns(seen) == pytest.approx(truth_ns(mix, stalls), rel=0.05)
    assert [stall for stall in stalls if shown_ns(seen, stall) < 0.75 * mix.stall] == []


@pytest.mark.parametrize("variables", [{}, {"FAKE_ICD_NO_MARKERS": 1}, {"FAKE_ICD_LAZY": 1}])
def test_the_stalls_of_one_kernel_are_that_kernels(program, fake, variables):
    mix = Mix(0, 40_000, 20_000, 100 * MILLISECOND, every=5000)
    seen, stalls = run_mix(program, fake | variables, mix)
    assert seen.total_ns("spin_0") == pytest.approx(truth_ns(mix, stalls), rel=0.02)
    assert [round(shown_ns(seen, stall) / mix.stall, 1) for stall in stalls] == [1.0] * 8


def test_a_stall_among_several_kernels_is_put_on_none_of_them(program, fake):
    mix = Mix(0, 40_000, 20_000, 12 * MILLISECOND, every=2003, kernels=2, batch=50_000)
    seen, stalls = run_mix(program, fake, mix)
    assert seen.counts_of(Kind.UNEXPLAINED)["unexplained: spin_0, spin_1"] > len(stalls) / 2
    assert device_time_ns(seen) == pytest.approx(truth_ns(mix, stalls), rel=0.05)


def test_no_estimate_exceeds_the_time_that_the_queue_had(program, fake):
    for seed in range(3):
        mix = Mix(seed, 15_000, 10_000, 800_000, every=60, at_random=1, batch=15_000)
        seen, stalls = run_mix(program, fake, mix)
        events = [
            event for each in seen.events.values() for event in each if event.flags & Flag.INFERRED
        ]
        events += seen.events["spin_0"]
        had_ns = max(event.end_ns for event in events) - min(event.start_ns for event in events)
        assert 0.88 * truth_ns(mix, stalls) < device_time_ns(seen) <= 1.001 * had_ns


def test_timing_is_closer_after_a_stall(program, fake):
    def timed(every):
        seen, _ = run_mix(program, fake, Mix(0, 40_000, 20_000, 50 * MILLISECOND, every))
        return len(seen.events["spin_0"])

    assert timed(every=5000) > 1.8 * timed(every=0)


def test_an_out_of_order_queue_shows_its_stalls_too(program, fake):
    mix = Mix(0, 30_000, 1000, 60 * MILLISECOND, every=4999, waiting=OUT_OF_ORDER)
    seen, stalls = run_mix(program, fake, mix)
    assert [stall for stall in stalls if shown_ns(seen, stall) < 0.75 * mix.stall] == []
    assert device_time_ns(seen) == pytest.approx(truth_ns(mix, stalls), rel=0.1)


def test_a_wait_that_returns_late_for_want_of_a_cpu_lengthens_no_stall(program, fake, crowded):
    mix = Mix(0, 100_000, 100, 3 * MILLISECOND, every=5000, batch=5000, waiting=OUT_OF_ORDER)
    seen, stalls = run_mix(program, fake, mix)
    # A stall is missed if the program gets to its wait only when it is over.
    assert 0.6 < device_time_ns(seen) / truth_ns(mix, stalls) < 1.05


def test_a_driver_that_spins_on_a_busy_cpu_shortens_no_stall(program, fake, crowded):
    # Its thread is without a CPU for most of each stall, and only the last of that delays it.
    mix = Mix(0, 15_000, 1000, 200 * MILLISECOND, every=5000, waiting=OUT_OF_ORDER)
    seen, stalls = run_mix(program, fake | {"FAKE_ICD_SPINS": 1}, mix)
    assert device_time_ns(seen) == pytest.approx(truth_ns(mix, stalls), rel=0.2)


def test_queues_that_share_a_lane_and_a_cpu_invent_no_time(program, fake, crowded):
    mix = Mix(0, 90_000, 1000, 0, every=0, queues=300, batch=3000)
    seen, _ = run_mix(program, fake, mix)
    assert seen.total_ns("spin_0") == pytest.approx(90 * MILLISECOND, rel=0.05)


def test_a_stop_within_a_stall_does_not_shorten_it(program, fake, watch, start_paused):
    seen = watch()
    process = start_paused([program, "stall_out_of_order", 2 * SECOND], fake, timing="auto")
    wait_for(lambda: seen.poll().running)
    process.send_signal(signal.SIGSTOP)
    time.sleep(0.2)
    process.send_signal(signal.SIGCONT)
    process.communicate()
    assert longest_ns(seen.poll()) == pytest.approx(2 * SECOND, rel=0.05)


def test_an_out_of_order_queue_that_is_never_waited_for_shows_its_stalls(program, fake):
    mix = Mix(0, 30_000, 20_000, 50 * MILLISECOND, every=5003, waiting=OUT_OF_ORDER_POLLING)
    seen, stalls = run_mix(program, fake | {"FAKE_ICD_SERIAL": 1, "FAKE_ICD_NO_MARKERS": 1}, mix)
    assert [stall for stall in stalls if shown_ns(seen, stall) < 0.75 * mix.stall] == []
    assert device_time_ns(seen) == pytest.approx(truth_ns(mix, stalls), rel=0.05)


def test_queues_that_share_a_lane_show_their_stalls(program, fake):
    # Each stall is on the last queue, which has no lane of its own.
    mix = Mix(0, 90_000, 1000, 100 * MILLISECOND, every=15_000, queues=300, batch=3000)
    seen, stalls = run_mix(program, fake, mix)
    assert device_time_ns(seen) == pytest.approx(truth_ns(mix, stalls), rel=0.1)


@pytest.mark.parametrize("queues", [1, 4])
def test_hiccups_between_frequent_waits_add_up(program, fake, queues):
    mix = Mix(0, 150_000, 2000, 900_000, every=501, queues=queues, batch=100)
    seen, stalls = run_mix(program, fake, mix)
    # The hiccups are 47% of it. A busy machine delays waits by as much, which blurs them.
    assert device_time_ns(seen) == pytest.approx(truth_ns(mix, stalls), rel=0.2)


@pytest.mark.parametrize(("length_ns", "count"), [(400_000, 2000), (2 * MILLISECOND, 800)])
def test_a_kernel_that_becomes_slower_has_not_stalled(program, fake, length_ns, count):
    seen = run_traced([program, "slow_down", length_ns, count], fake, timing="auto")
    assert seen.total_ns("spin_0") == pytest.approx(20_000**2 + length_ns * count, rel=0.05)
    assert longest_ns(seen) < length_ns + 15 * MILLISECOND  # A busy machine delays the last wait.


def test_a_driver_that_waits_for_a_flush_has_not_stalled(program, fake):
    mix = Mix(0, 200_000, 1000, 0, every=0, batch=20_000, waiting=BY_SLEEPING)
    seen, _ = run_mix(program, fake | {"FAKE_ICD_LAZY": 1}, mix)
    assert device_time_ns(seen) == pytest.approx(200 * MILLISECOND, rel=0.05)


def test_a_stall_that_ends_at_a_flush_is_still_one(program, fake):
    # Each batch starts with a stall, and the program's next call comes as that ends.
    seen = run_traced([program, "stall_until_flush", 15 * MILLISECOND], fake, timing="auto")
    assert device_time_ns(seen) == pytest.approx(10 * 15 * MILLISECOND + 45_000 * 1000, rel=0.1)


def test_waiting_for_the_host_or_a_user_event_is_no_kernels_time(program, pocl):
    seen = run_traced([program, "held_back"], pocl, timing="auto")
    assert seen.launches["spin_0"] > len(seen.events["spin_0"])
    inferred = [event for event in seen.events["spin_0"] if event.flags & Flag.INFERRED]
    assert [event for event in inferred if event.end_ns - event.start_ns > 25 * MILLISECOND] == []


def test_a_stopped_program_has_not_stalled(program, fake, watch, start_paused):
    seen = watch()
    process = start_paused([program, "launch_and_finish", 2500], fake, timing="auto")
    for _ in range(5):
        time.sleep(0.1)
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        process.send_signal(signal.SIGCONT)
    process.communicate()
    assert longest_ns(seen.poll()) < 100 * MILLISECOND


@pytest.mark.parametrize("clock", ["placeholders", "ticks", "from_zero"])
def test_a_sample_on_an_unsound_clock_adds_up(program, fake, clock):
    mix = Mix(0, 40_000, 20_000, 0, every=0)
    seen, _ = run_mix(program, fake | {"FAKE_ICD_CLOCK": clock}, mix)
    had_ns = seen.events["finish"][-1].end_ns - seen.events["finish"][0].start_ns
    assert 0.75 * 800 * MILLISECOND < device_time_ns(seen) < 1.2 * had_ns
    assert unexplained_ns(seen) < 40 * MILLISECOND


@pytest.mark.parametrize(
    ("more", "ending", "markers"), [(0, 0, True), (0, 1, True), (0, 0, False), (5000, 1, False)]
)
def test_a_hung_launch_shows_though_it_was_not_timed(
    program, fake, watch, start_paused, more, ending, markers
):
    seen = watch()
    variables = fake | {"FAKE_ICD_NO_MARKERS": None if markers else 1}
    process = start_paused([program, "hang", 2, HOUR_NS, more, ending], variables, timing="auto")
    ((name, _),) = wait_for(lambda: seen.poll().running)
    assert "spin_1" in (name, *Operation(0, seen.kinds[name], name).suspects)
    process.kill()
    process.wait()
    assert "spin_1 on queue 1" in seen.poll().notice.partition("the oldest")[2]


def test_the_oldest_unfinished_command_is_named_after_a_crash(program, fake):
    command = [program, "hang", 2, HOUR_NS, 10, 2]
    seen = run_traced(command, fake, timing="auto", status=-signal.SIGSEGV)
    assert "21 commands unfinished (the oldest not seen to end: spin_1 on queue 1)" in seen.notice


@pytest.mark.parametrize(("count", "batch"), [(400_000, 100_000), (150_000, 150_000)])
def test_lost_events_do_not_shrink_a_total(program, fake, count, batch):
    # The first laps the ring, and the second has more pending than the layer keeps.
    length_ns = 2000 if batch < count else 12_000
    seen = run_traced([program, "launch", count, batch, length_ns], fake)
    assert seen.lost or batch == count
    assert seen.total_ns("spin_0") == pytest.approx(count * length_ns, rel=0.002)
