"""Call sites, failed calls, device memory and builds."""

from dataclasses import replace

import numpy as np
import pytest

from glmon.analysis.builds import build_numbers
from glmon.analysis.failures import failure_times
from glmon.analysis.scope import Scope
from glmon.model.calls import NO_SITE, Allocation, Count, Frame, Life, Site, Subjects
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Queue, Tally, Variant
from tests.support import faults
from tests.support.faults import MIB, SITES, operation_id
from tests.support.recordings import work
from tests.support.scenes import EPOCH, event, history_of, trace_batch

HISTORY = faults.history()
LIFE = Life(1, 77, "demo", EPOCH)


def between(start_s, end_s):
    return Scope(HISTORY, EPOCH + int(start_s * SECOND), EPOCH + int(end_s * SECOND))


def shares(scope, name):
    return {str(s.site): s.share for s in scope.sites[operation_id(scope.timeline, name)]}


def told(subjects, counts, **fields):
    """The agent's operation 0 is the kernel "a", and its queue 0 that of `LIFE`."""
    news = {"subjects": Subjects.of(subjects), "counts": tuple(counts), **fields}
    return Scope(history_of([trace_batch([event(0, SECOND)], **news)]))


def count(subject_id, number, amount=0, at_ms=0, **fields):
    return Count(subject_id, *[EPOCH + at_ms * MILLISECOND] * 2, number, amount, **fields)


def line(number, *callers):
    return Site(number, Frame("a.c", number, "f"), callers)


def test_sites_have_their_shares_of_the_calls_the_largest_first():
    assert list(shares(Scope(HISTORY), "gemm").items()) == [
        ("train.py:52 in forward", 0.64),
        ("train.py:61 in backward", 0.32),
        ("train.py:40 in warm_up", 0.04),
    ]


def test_a_range_has_its_own_shares_or_else_those_of_all_time():
    assert shares(between(0, 3), "gemm") == {"train.py:40 in warm_up": 1}
    assert shares(between(0, 3), "relu") == {"train.py:53 in forward": 1}


def test_calls_on_one_line_are_one_site_and_those_of_no_site_keep_their_share():
    rare = Site(1, Frame("a.c", 7, "f", "a.out", 0x10), (Frame("a.c", 1, "rare"),))
    usual = Site(2, Frame("a.c", 7, "f", "a.out", 0x20), (Frame("a.c", 2, "usual"),))
    scope = told([rare, usual], [count(1, 10), count(2, 50), count(NO_SITE, 30), count(99, 10)])
    assert scope.sites == {operation_id(scope.timeline, "a"): [(usual, 0.6)]}


def test_what_is_no_site_takes_no_share_whatever_its_operation():
    scope = told([line(1), Allocation(2, "buffer", 1)], [count(1, 5), count(2, 95, MIB)])
    assert shares(scope, "a") == {"a.c:1 in f": 1}


def test_failures_come_in_order_with_the_probing_ones_last():
    found = [(f.failure, f.calls, f.site, f.phases, f.pids) for f in Scope(HISTORY).failures]
    assert found == [
        (faults.BAD_BUILD, 1, SITES["bad build"], ("warm-up",), (4100,)),
        (faults.BAD_LAUNCH, 22, SITES["bad launch"], ("train", "step"), (4100,)),
        (faults.NO_DEVICE, 2, SITES["probe"], (), (4100,)),
        (faults.NO_QUERY, 3, SITES["probe"], (), (4100,)),
    ]


def test_a_range_has_only_its_own_failures():
    (failed,) = between(10, 12).failures
    times_ms = [(time_ns - EPOCH) / MILLISECOND for time_ns in (failed.first_ns, failed.last_ns)]
    assert (failed.failure, failed.calls, times_ms) == (faults.BAD_LAUNCH, 4, [10_005, 11_505])


def test_one_error_in_two_programs_is_one_with_the_details_of_the_first():
    first, second = (replace(faults.BAD_LAUNCH, id=10 + n, site=n) for n in (1, 2))
    scope = told(
        [line(1), line(2), first, second],
        [count(second.id, 5, at_ms=9), count(first.id, 2, at_ms=3, queue=1)],
        queues=(Queue(0, 77, "demo", 0), Queue(1, 78, "other", 0)),
    )
    (failed,) = scope.failures
    assert (failed.calls, failed.site, failed.pids) == (7, line(1), (78, 77))


def test_a_real_failure_does_not_hide_behind_a_probe_with_its_call_and_code():
    real = replace(faults.NO_QUERY, id=5, probing=False)
    scope = told([faults.NO_QUERY, real], [count(faults.NO_QUERY.id, 3), count(5, 1, at_ms=9)])
    assert [(f.failure.probing, f.calls) for f in scope.failures] == [(False, 1), (True, 3)]


def test_marks_are_of_real_failures_in_the_range():
    found = failure_times(HISTORY, EPOCH, EPOCH + 9 * SECOND)
    times = [(f.call, (t - EPOCH) // MILLISECOND) for f, rows in found for t in rows["start_ns"]]
    launch = "clEnqueueNDRangeKernel"
    assert sorted(times) == [("clBuildProgram", 940), (launch, 8005), (launch, 8505)]


def test_each_program_holds_what_it_has_not_released():
    scope = Scope(HISTORY)
    assert [held[:6] for held in scope.held_by(faults.TRAINER)] == [
        ("buffer", SITES["weights"], 4, 256 * MIB, False, ("warm-up",)),
        ("buffer", SITES["leak"], 32, 128 * MIB, False, ("train", "step")),
    ]
    assert [held[1:4] for held in scope.held_by(faults.SOLVER)] == [(SITES["grid"], 1, 64 * MIB)]


def test_what_is_held_at_the_end_of_a_range_includes_what_came_before_it():
    assert [held.bytes for held in between(3, 4).held_by(faults.TRAINER)] == [256 * MIB, 8 * MIB]
    assert [held.objects for held in between(3, 4).held_by(faults.SOLVER)] == [2]


def test_what_was_released_is_not_held():
    scope = told([line(1), Allocation(2, "SVM", 1)], [count(2, 3, MIB), count(2, -3, -MIB)])
    assert scope.held_by(LIFE) == []


def test_a_site_is_an_estimate_if_any_of_what_it_holds_was_sampled():
    exact, sampled = Allocation(10, "buffer", 1), Allocation(11, "buffer", 1, estimated=True)
    counts = [count(10, 2, 200), count(11, 64, 6400)]
    for more, expected in ([], (6600, True)), ([count(11, -64, -6400)], (200, False)):
        (held,) = told([line(1), exact, sampled], counts + more).held_by(LIFE)
        assert (held.bytes, held.estimated) == expected


def test_what_has_no_site_is_held_too():
    kinds = [Allocation(10, "buffer"), Allocation(11, "buffer", 1)]
    found = told([line(1), *kinds], [count(10, 50, 5000), count(11, 1, 100)]).held_by(LIFE)
    assert [(each.site, each.bytes, each.estimated) for each in found] == [
        (None, 5000, False),
        (line(1), 100, False),
    ]


def test_builds_of_one_name_are_apart_the_largest_total_first():
    found = Scope(HISTORY).builds[operation_id(HISTORY, "gemm")]
    assert [(b.build, b.launches, b.total_ns, b.mean_ns) for b in found] == [
        (faults.LARGE_TILES, 384, 384 * 20 * MILLISECOND, 20 * MILLISECOND),
        (faults.SMALL_TILES, 16, 16 * 30 * MILLISECOND, 30 * MILLISECOND),
    ]


def test_a_build_is_one_across_phases_and_has_no_times_if_it_was_never_timed():
    variants = (
        Variant(1, ("x",), faults.PLAIN),
        Variant(2, ("y",), faults.PLAIN),
        Variant(3, (), faults.SMALL_TILES),
    )
    events = [event(0, 100, variant=1, weight=4), event(200, 300, variant=2)]
    tallies = Tally(0, 0, 4, variant=1), Tally(0, 0, 1, variant=2), Tally(0, 0, 7, variant=3)
    history = history_of([trace_batch(events, variants=variants, tallies=tallies)])
    assert Scope(history).builds == {
        operation_id(history, "a"): [
            (faults.PLAIN, (1, 2), 5, 2, 700, 140),
            (faults.SMALL_TILES, (3,), 7, 0, None, None),
        ]
    }
    assert build_numbers(history, np.array([0, 1, 2, 3, 900])).tolist() == [0, 1, 1, 2, 0]


def test_in_any_range_a_kernels_builds_add_up_to_it():
    scope, gemm = between(1.5, 4.1), operation_id(HISTORY, "gemm")
    (kernel,) = (item for item in scope.stats if item.operation.id == gemm)
    assert sum(each.launches for each in scope.builds[gemm]) == kernel.launches
    assert sum(each.total_ns for each in scope.builds[gemm]) == pytest.approx(kernel.total_ns)


def test_a_timeline_with_none_of_this_has_none():
    scope = Scope(history_of(work(2)))
    assert (scope.sites, scope.failures, scope.builds, scope.lives) == ({}, [], {}, [])
