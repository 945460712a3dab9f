"""What a host can make the monitor keep of calls, phases, builds and markers."""

from dataclasses import replace

import pytest

from glmon.analysis.scope import Scope
from glmon.hosts.ssh import call_limits, guard
from glmon.hosts.ssh.guard import BatchGuard
from glmon.model.batch import Batch, Marker
from glmon.model.calls import Allocation, Count, Failure, Frame, Life, Pause, Site, Subjects
from glmon.model.clock import SECOND
from glmon.model.events import Build, Trace, Variant
from glmon.wire import plain
from glmon.wire.frames import WireError
from tests.remote.test_untrusted_host import StillClock
from tests.support import faults
from tests.support.scenes import EPOCH, history_of

#: The longest that the wire lets through.
LONG = "x" * 2000
WILD_NS = (1 << 62) - 1


def admitted(watch=None, **fields):
    return (watch or BatchGuard(StillClock())).admit(Batch(EPOCH, trace=Trace(**fields))).trace


def test_an_honest_host_loses_nothing():
    clock = StillClock()
    watch = BatchGuard(clock)
    clock.time_ns += faults.SECONDS * SECOND
    batches = faults.batches()
    assert list(map(watch.admit, batches)) == batches


@pytest.mark.parametrize("text", [LONG, "x", ""], ids=len)
@pytest.mark.parametrize(
    ("make", "most_bytes"),
    [
        (lambda t: Site(1, f := Frame(t, 1, t, t), (f,) * 999), 4000),
        (lambda t: Failure(1, t, 1, t, kernel=t, log=(t,) * 999), 19_000),
        (lambda t: Allocation(1, t), 200),
        (lambda t: Pause(1, t, t), 1200),
        (lambda t: Life(1, 1, t, 1, unfinished=t, limits_passed=(t,) * 999), 3000),
    ],
)
def test_each_subject_is_kept_and_is_small(make, most_bytes, text):
    (kept,) = admitted(subjects=Subjects.of([make(text)])).subjects
    assert (type(kept), kept.id) == (type(make(text)), 1)
    assert len(plain.dumps(kept)) < most_bytes


def test_variants_grow_brief_once_they_have_had_their_room(monkeypatch):
    monkeypatch.setattr(call_limits, "MAX_VARIANTS_LENGTH", 100_000)
    watch = BatchGuard(StillClock())
    told = tuple(Variant(n, (LONG,) * 99, Build(f"{n} {LONG}", LONG)) for n in range(99))
    kept = admitted(watch, variants=told).variants
    assert len(plain.dumps(kept[0])) < 7000
    assert len(plain.dumps(kept[-1])) < 700
    assert len({variant.build for variant in kept}) == 99
    assert admitted(watch, variants=told[:1]).variants == kept[:1]


def test_wild_times_and_numbers_are_tamed_and_the_failure_is_still_counted():
    failure, life = (
        Failure(1, "call", -5, "E"),
        Life(2, 1, "a", WILD_NS, -1, -1, -1, -1, -1, 999, 0),
    )
    counts = (Count(1, WILD_NS, -WILD_NS, WILD_NS, WILD_NS),) * 999
    trace = admitted(subjects=Subjects.of([failure, life]), counts=counts)
    (tamed,) = trace.subjects.lives
    assert tamed == Life(2, 1, "a", tamed.start_ns, tamed.start_ns)
    assert tamed.start_ns < EPOCH + 3 * SECOND
    assert all(EPOCH - 601 * SECOND < c.start_ns <= c.end_ns <= EPOCH for c in trace.counts)
    (failed,) = Scope(history_of([Batch(EPOCH, trace=trace)])).failures
    assert failed.calls == 999 * call_limits.MAX_NUMBER


def test_a_program_older_than_the_watch_keeps_its_start():
    subjects = Subjects.of([Life(1, 1, "a", EPOCH - 30 * 86_400 * SECOND)])
    assert admitted(subjects=subjects).subjects == subjects


@pytest.mark.parametrize(
    "flood",
    [
        Batch(EPOCH, trace=Trace(counts=(Count(1, EPOCH, EPOCH, 1),) * 1000)),
        Batch(EPOCH, trace=Trace(subjects=Subjects(pauses=(Pause(1, "a", "b"),) * 1000))),
        Batch(EPOCH, markers=(Marker(EPOCH),)),
    ],
    ids=["counts", "subjects", "markers"],
)
def test_a_flood_is_slowed(flood):
    watch = BatchGuard(StillClock())
    watch.admit(flood)
    assert watch.delay_s(0) >= 0.01


def test_markers_are_short_few_and_in_time():
    watch, batch = BatchGuard(StillClock()), Batch(EPOCH, markers=(Marker(WILD_NS, LONG),))
    assert watch.admit(batch).markers == (Marker(EPOCH, "x" * 200),)
    with pytest.raises(WireError, match="markers"):
        watch.admit(replace(batch, markers=batch.markers * (guard.MAX_MARKERS + 1)))
