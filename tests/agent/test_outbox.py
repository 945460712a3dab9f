import pytest

from glmon.agent import outbox
from glmon.agent.outbox import SampleOutbox, TraceOutbox
from glmon.analysis.kernels import operation_stats
from glmon.model.clock import SECOND
from glmon.model.events import Trace, Uncounted
from glmon.model.metrics import ALWAYS_LISTED
from glmon.wire.bookmarks import Bookmarks, Place
from tests.support.scenes import EPOCH, event, history_of, sample_batch, trace_batch


def emptied(box, *limits):
    box.close()
    return [box.take(*limits) for _ in iter(box.wait, False)]


def test_samples_that_nobody_reads_are_counted_and_their_news_is_kept(monkeypatch):
    monkeypatch.setattr(outbox, "MAX_SAMPLE_VALUES", 20)
    box = SampleOutbox()
    for n in range(100):
        catalogue = ALWAYS_LISTED if n == 50 else None
        box.put(sample_batch(EPOCH + n * SECOND, {"cpu.load": n}, catalogue=catalogue))
    batches = emptied(box)
    assert len(batches) < 15
    assert len(batches) + sum(batch.dropped_samples for batch in batches) == 100
    assert (batches[-1].sample.values, batches[-1].catalogue) == ({"cpu.load": 99}, ALWAYS_LISTED)


def test_a_backlog_sheds_raw_events_and_keeps_the_totals(monkeypatch):
    monkeypatch.setattr(outbox, "MAX_RAW_EVENTS", 2000)
    box = TraceOutbox()
    for second in range(10):
        batch = trace_batch([event(second * SECOND + n * 9000, 1000 + n) for n in range(1000)])
        box.put(batch.time_ns, batch.trace)
    history = history_of(emptied(box))
    (stats,) = operation_stats(history)
    assert stats.launches == 10_000
    assert stats.total_ns == pytest.approx(10 * sum(range(1000, 2000)), rel=1e-3)
    assert sum(map(len, history.events())) < 4000
    assert history.losses().shed_events > 6000


def test_a_large_trace_is_split_with_nothing_said_twice():
    box, batch = TraceOutbox(), trace_batch([event(n * 10, 5) for n in range(100)], lost=4)
    box.put(batch.time_ns, batch.trace)
    pieces = emptied(box, 30)
    history = history_of(pieces)
    (stats,) = operation_stats(history)
    assert (len(pieces), stats.launches, stats.timed) == (4, 100, 100)
    assert history.losses().lost_events == 4


def test_overdue_traces_become_one_summary_unless_an_id_changes_its_meaning():
    box = TraceOutbox()
    for second in range(6):
        events = [event(second * SECOND + n * 9000, 1000) for n in range(500)]
        unnamed = {} if second % 3 == 0 else {"operations": (), "queues": ()}
        batch = trace_batch(events, names=["early" if second < 3 else "late"], lost=1, **unnamed)
        box.put(batch.time_ns, batch.trace)
    batches = emptied(box, 20, EPOCH + 6 * SECOND)
    history = history_of(batches)
    totals = {s.operation.name: (s.launches, s.total_ns) for s in operation_stats(history)}
    assert totals == {"early": (1500, 1_500_000), "late": (1500, 1_500_000)}
    assert (len(batches), history.losses().lost_events) == (2, 6)
    assert sum(map(len, history.events())) <= 40


@pytest.mark.parametrize("overdue_ns", [0, EPOCH + 9 * SECOND])
def test_uncounted_launches_are_told_once_whether_traces_are_split_or_joined(overdue_ns):
    box, gaps = TraceOutbox(), [Uncounted(n, n + 1, f"cause {n}") for n in range(3)]
    for gap in gaps:
        box.put(EPOCH, Trace(events=trace_batch([event(0, 5)] * 50).trace.events, uncounted=(gap,)))
    assert [gap for batch in emptied(box, 30, overdue_ns) for gap in batch.trace.uncounted] == gaps


def test_events_that_a_dead_agent_still_held_are_lost_and_their_bookmark_stands():
    box, kept = TraceOutbox(), Bookmarks()
    batch = trace_batch([event(n * 10, 5) for n in range(100)])
    box.put(batch.time_ns, batch.trace, Place(7, {(b"ring", 0): b"read to 100"}))
    box.take(30)
    for message in box.take_progress():
        kept.expect(message)
    assert (kept.confirm(), kept.end_connection(), kept.take()) == (7, 70, {"ring": b"read to 100"})
