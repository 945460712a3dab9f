import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.analysis.kernels import operation_stats
from glmon.history import columns, names
from glmon.model.batch import Batch, Link, LinkState
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Flag, Kind, Operation, Queue, Running
from glmon.model.timeline import Window
from tests.support.scenes import EPOCH, event, history_of, trace_batch

events = st.lists(
    st.builds(
        event,
        st.integers(0, 250 * SECOND),
        st.integers(0, MILLISECOND) | st.integers(0, 30 * SECOND),
        operation=st.integers(0, 2),
        queue=st.integers(0, 1),
    ),
    min_size=1,
    max_size=40,
)


def busy_by_name(history, window):
    activity = history.activity(window)
    result = {}
    for operation, busy in zip(activity.operations, activity.busy, strict=True):
        name = history.operations[operation].name
        result[name] = result.get(name, 0) + busy
    return result


def test_a_kernel_fills_the_columns_that_it_ran_in():
    history = history_of([trace_batch([event(1500, 2250)])])
    busy = busy_by_name(history, Window(EPOCH, 1000, 5))
    np.testing.assert_allclose(busy["a"], [0, 0.5, 1, 0.75, 0])


def test_a_kernel_that_began_before_the_window_shows_in_it():
    history = history_of([trace_batch([event(0, 3600 * SECOND)])])
    for column_ns in (1000, 20 * MILLISECOND, SECOND):
        window = Window(EPOCH + 1800 * SECOND, column_ns, 3)
        np.testing.assert_allclose(busy_by_name(history, window)["a"], 1)
        assert not history.activity(window).starts.any()


@given(events, st.sampled_from([7 * MILLISECOND, 250 * MILLISECOND, SECOND, 100 * SECOND]))
def test_every_zoom_accounts_for_all_the_time_and_every_launch(events, column_ns):
    history = history_of(trace_batch([item], EPOCH + 300 * SECOND) for item in events)
    activity = history.activity(Window(EPOCH, column_ns, 300 * SECOND // column_ns))
    total_ns = sum(item.end_ns - item.start_ns for item in events)
    assert activity.busy.sum() * column_ns == pytest.approx(total_ns, rel=1e-6, abs=1)
    assert activity.starts.sum() == len(events)


@given(events, st.randoms())
def test_the_order_of_arrival_does_not_matter(events, random):
    late = random.sample(events, len(events))
    now_ns = EPOCH + 300 * SECOND
    window = Window(EPOCH + 20 * SECOND, 10 * SECOND, 20)
    at_once = busy_by_name(history_of([trace_batch(events, now_ns)]), window)
    one_by_one = busy_by_name(history_of(trace_batch([item], now_ns) for item in late), window)
    for name in at_once | one_by_one:
        np.testing.assert_allclose(at_once.get(name, 0), one_by_one.get(name, 0), atol=1e-9)


@given(events, st.integers(0, 250 * SECOND), st.integers(1, 250 * SECOND))
def test_durations_of_any_range_are_those_that_started_in_it(events, offset_ns, length_ns):
    history = history_of([trace_batch(events, EPOCH + 600 * SECOND)])
    start_ns = EPOCH + offset_ns
    inside = [item for item in events if start_ns <= item.start_ns < start_ns + length_ns]
    durations = history.durations(start_ns, start_ns + length_ns)
    assert durations["timed"].sum() == len(inside)
    assert durations["total_ns"].sum() == sum(item.end_ns - item.start_ns for item in inside)


def test_a_running_kernel_reaches_to_now_until_the_link_fails():
    running = (Running(1, 0, EPOCH + SECOND),)
    history = history_of([trace_batch([event(0, 5)], EPOCH + 3 * SECOND, running=running)])
    window = Window(EPOCH, SECOND, 5)
    np.testing.assert_allclose(busy_by_name(history, window)["b"], [0, 1, 1, 0, 0])
    history.add(Batch(EPOCH + 5 * SECOND, link=Link(LinkState.STALE)))
    assert "b" not in busy_by_name(history, window)


def test_a_restarted_agents_ids_do_not_rename_earlier_kernels():
    history = history_of(
        [trace_batch([event(0, 10)], names=["old"]), trace_batch([event(20, 30)], names=["new"])]
    )
    totals = {stats.operation.name: stats.total_ns for stats in operation_stats(history)}
    assert totals == {"old": 10, "new": 30}


def test_impossible_events_count_as_lost():
    broken = [event(5, -1), event(-400 * 86_400 * SECOND, 1), event(0, 3600 * SECOND)]
    history = history_of([trace_batch([event(0, 1), *broken], EPOCH + SECOND, lost=2, shed=7)])
    assert history.losses() == (5, 7, 0)
    assert history.span() == (EPOCH, EPOCH + SECOND)


def test_a_failed_command_is_counted_but_not_timed():
    history = history_of([trace_batch([event(0, 10), event(20, 999, flags=Flag.FAILED)])])
    (stats,) = operation_stats(history)
    assert (stats.launches, stats.timed, stats.total_ns) == (2, 1, 10)


def test_totals_and_outlines_outlive_raw_events():
    history = history_of([], share=0.01)
    for second in range(40):
        burst = [event(second * SECOND + n * MILLISECOND, MILLISECOND // 2) for n in range(1000)]
        history.add(trace_batch(burst))
    assert sum(map(len, history.events())) < 10_000
    (stats,) = operation_stats(history)
    assert (stats.launches, stats.timed, stats.total_ns) == (40_000, 40_000, 20 * SECOND)
    early = busy_by_name(history, Window(EPOCH + 2 * MILLISECOND, MILLISECOND, 4))
    np.testing.assert_allclose(early["a"], 0.5, rtol=0.1)


def test_names_past_the_limit_share_one_entry(monkeypatch):
    monkeypatch.setattr(names, "MAX_KERNEL_NAMES", 700)
    count = 1000
    launches = [event(n * 10, 5, operation=n) for n in range(count)]
    history = history_of([trace_batch(launches, names=[f"k{n}" for n in range(count)])])
    stats = operation_stats(history)
    assert (len(stats), stats[0].operation.name, stats[0].launches) == (701, "(other kernels)", 300)
    activity = history.activity(Window(EPOCH, 1000, 10))
    assert len(activity.operations) <= columns.MAX_PAIRS + 1
    np.testing.assert_allclose(activity.busy.sum(0), 0.5)


def test_the_oldest_queues_lose_their_lanes_but_not_their_work(monkeypatch):
    monkeypatch.setattr(names, "MAX_QUEUES", 3)
    history = history_of(
        trace_batch([event(pid * 10, 10)], queues=(Queue(0, pid, "short", 1),)) for pid in range(9)
    )
    assert sorted(queue.pid for queue in history.queues.values() if queue.id) == [6, 7, 8]
    activity = history.activity(Window(EPOCH, 10, 9))
    assert set(activity.queues) == set(history.queues)
    np.testing.assert_allclose(activity.busy.sum(0), 1)


def test_totals_stay_exact_and_stop_growing_as_programs_come_and_go(monkeypatch):
    monkeypatch.setattr("glmon.history.level_store._QUEUES_IN_TOTALS", 10)
    history = history_of(
        trace_batch(
            [event(n * SECOND, 5, queue=0), event(n * SECOND, 5, queue=1)],
            queues=(Queue(0, 1, "lasting", 1), Queue(1, 100 + n, "brief", 1)),
        )
        for n in range(100)
    )
    pids = {history.queues[queue].pid for queue in history.durations()["queue"].tolist()}
    assert pids == {0, 1, *range(191, 200)}
    assert [(item.launches, item.total_ns) for item in operation_stats(history)] == [(200, 1000)]


def test_one_name_under_two_apis_is_two_operations_that_can_be_told_apart():
    operations = [
        Operation(n, Kind.KERNEL, "saxpy", api) for n, api in enumerate(("opencl", "cuda"))
    ]
    queues = tuple(Queue(n, 7, "demo", 1, api=item.api) for n, item in enumerate(operations))
    events = [event(0, 5, operation=0, queue=0), event(9, 7, operation=1, queue=1)]
    batch = trace_batch(events, operations=tuple(operations), queues=queues)
    history = history_of([batch, batch])
    named = [(item.name, item.api) for item in history.operations.values() if item.id]
    assert named == [("saxpy", "opencl"), ("saxpy (cuda)", "cuda")]
    assert [queue.api for queue in history.queues.values() if queue.id] == ["opencl", "cuda"]
