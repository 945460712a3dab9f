from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from glmon.model.events import EVENT, Event, Flag, Tally, Trace
from glmon.trace.ring.shedding import shed
from tests.support.timed_runs import Command, hidden_commands, is_exact


def trace_of(events, **fields):
    return Trace(events=b"".join(EVENT.pack(*event) for event in events), **fields)


def events_of(trace):
    return [Event(*fields) for fields in EVENT.iter_unpack(trace.events)]


def totals(events, value):
    sums = Counter()
    for event in events:
        sums[event.operation, event.queue, event.flags & Flag.FAILED] += event.weight * value(event)
    return sums


any_event = st.builds(
    lambda start, length, **fields: Event(start, start + length, start - 5, **fields),
    st.integers(10**18, 10**18 + 10**10),
    st.integers(0, 10**9),
    operation=st.integers(1, 3),
    queue=st.integers(1, 2),
    flags=st.sampled_from([0, 0, Flag.FAILED, Flag.SUMMARY]),
    weight=st.sampled_from([1, 1, 64, 4096]),
)


@given(st.lists(any_event, min_size=20, max_size=80), st.integers(0, 40))
def test_totals_survive(events, limit):
    before = trace_of(events, tallies=(Tally(1, 1, 99),), shed=7)
    after = shed(before, limit)
    kept = events_of(after)
    launches = totals(events, lambda event: 1)
    assert len(kept) <= max(limit, len(launches) + len({event.queue for event in events}))
    assert (after.tallies, totals(kept, lambda event: 1)) == (before.tallies, launches)
    old, new = (
        totals(each, lambda event: event.end_ns - event.start_ns) for each in (events, kept)
    )
    assert all(abs(new[key] - old[key]) <= launches[key] / 2 for key in launches)
    raw = [sum(not event.flags & Flag.SUMMARY for event in each) for each in (events, kept)]
    assert after.shed - 7 == raw[0] - raw[1]


@given(
    st.lists(st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(1, 99)), min_size=20),
    st.integers(0, 19),
)
def test_no_shed_event_passes_for_idle_time(launches, limit):
    next_trace = [(queue, 1, 5) for queue in (1, 2)]
    events = [
        Event(100 * at, 100 * at + length, operation=operation, queue=queue)
        for at, (queue, operation, length) in enumerate(launches + next_trace)
    ]
    kept = events_of(shed(shed(trace_of(events[:-2]), limit), limit // 2)) + events[-2:]
    matched = {Command(event.queue, *event[:2]): event for event in kept if is_exact(event)}
    assert hidden_commands([Command(event.queue, *event[:2]) for event in events], matched) == []


def test_a_small_trace_is_left_alone():
    trace = trace_of([Event(1, 2)] * 10)
    assert shed(trace, 10) is trace


def test_the_longest_stay_raw_and_summaries_keep_their_place_in_time():
    events = [Event(at * 1000, at * 1000 + 10, operation=1) for at in range(10_000)]
    spike = Event(5_000_500, 5_900_000, global_x=77, operation=1)
    kept = events_of(shed(trace_of([*events, spike]), 40))
    assert spike._replace(flags=Flag.AFTER_UNTIMED) in kept
    tenths = {event.start_ns // 1_000_000 for event in kept if event.flags & Flag.SUMMARY}
    assert tenths == set(range(10))


def test_more_launches_than_a_weight_can_hold():
    heavy = Event(0, 10, flags=Flag.SUMMARY, weight=2**32 - 1)
    assert (
        sum(event.weight for event in events_of(shed(trace_of([heavy] * 3), 1))) == 3 * heavy.weight
    )
