"""Every kind of bad clock, through the real loader and layer, against the fake driver's truth."""

from itertools import pairwise
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Timing
from glmon.trace.ring import clocks
from glmon.trace.ring.clocks import DeviceClock, Stamps
from tests.support.tracing import run_traced

ALIGNED, ANCHORED, HOST = Timing
LENGTH_NS = 2 * MILLISECOND


@pytest.fixture
def run_on(program, fake, tmp_path):
    """The queue, and each event beside its true start and end."""

    def run(clock, *words):
        variables = fake | {"FAKE_ICD_CLOCK": clock, "FAKE_ICD_TRUTH": tmp_path / "truth"}
        seen = run_traced([program, "launch", *words], variables)
        lines = (tmp_path / "truth").read_text().splitlines()
        truth = [[int(word) + seen.clock.offset_ns for word in line.split()] for line in lines]
        assert seen.launches["spin_0"] == len(truth) == words[0]
        for event in seen.events["spin_0"]:
            assert event.queued_ns <= event.start_ns <= event.end_ns <= seen.clock.now_ns()
        return seen.device_queues[0], list(zip(seen.events["spin_0"], truth, strict=True))

    return run


def errors_ns(pairs):
    return sorted(
        max(abs(event.start_ns - start_ns), abs(event.end_ns - end_ns))
        for event, (start_ns, end_ns) in pairs
    )


@pytest.mark.parametrize(
    ("clock", "timing", "note"),
    [
        ("steady", ALIGNED, ""),
        ("unix_epoch", ALIGNED, ""),
        ("top_bit", ALIGNED, ""),
        ("outside_call", ALIGNED, ""),
        ("sometimes_garbage", ALIGNED, ""),
        ("wraps", ALIGNED, clocks.JUMPS),
        ("steps", ALIGNED, clocks.JUMPS),
        ("from_zero", ANCHORED, clocks.STARTS_AT_ZERO),
        ("microseconds", ANCHORED, "the device's clock counts in units of about 1,000 ns"),
        ("ticks", ANCHORED, "the device's clock counts in units of about 42 ns"),
        ("picoseconds", ANCHORED, "the device's clock counts in units of about 0.001 ns"),
    ],
)
def test_a_usable_clock_gives_the_true_timeline(run_on, clock, timing, note):
    queue, pairs = run_on(clock, 100, 2, LENGTH_NS)
    assert (queue.timing, queue.clock_note) == (timing, note)
    # The rest straddle a jump, or the program lost its CPU as it enqueued them.
    assert errors_ns(pairs)[69] < (150_000 if clock == "outside_call" else 50_000)
    for event, _ in pairs:
        if event.timing != HOST:
            assert event.end_ns - event.start_ns == pytest.approx(LENGTH_NS, rel=0.02)


@pytest.mark.parametrize("clock", ["steady", "wraps", "from_zero", "sometimes_garbage"])
def test_a_flood_of_events_is_placed_as_well(run_on, clock):
    _, pairs = run_on(clock, 10_000, 100, 10_000)
    assert errors_ns(pairs)[8000] < 50_000


@pytest.mark.parametrize("clock", ["fast", "slow"])
def test_drift_is_followed(run_on, clock):
    _, pairs = run_on(clock, 100, 1, 10 * MILLISECOND)
    # One offset for the whole second would be out by up to 400 us.
    assert errors_ns(pairs)[79] < 50_000


@pytest.mark.parametrize(
    ("clock", "note"),
    [
        ("placeholders", clocks.CONSTANT),
        ("frozen", clocks.CONSTANT),
        ("zeros", clocks.NO_STAMPS),
        ("unwritten", clocks.NO_STAMPS),
        ("backwards", clocks.ENDS_BEFORE_START),
        ("zero_start", clocks.IMPOSSIBLE),
    ],
)
def test_a_useless_clock_gives_host_bounds(run_on, clock, note):
    queue, pairs = run_on(clock, 20, 1, LENGTH_NS)
    assert (queue.timing, queue.clock_note) == (HOST, note)
    for event, (start_ns, end_ns) in pairs:
        assert event.timing == HOST
        assert event.start_ns <= start_ns < end_ns <= event.end_ns
    assert all(one.end_ns <= other.start_ns for (one, _), (other, _) in pairwise(pairs))


def test_the_figures_from_an_hd_4000():
    clock = DeviceClock()
    first, second = 5 * SECOND, 5 * SECOND + 20 * MILLISECOND
    placed = clock.place(
        [
            Stamps(first, 0, 11_875_440, 18_972_640, first + 19 * MILLISECOND),
            Stamps(second, 0, 917_520, 7_889_600, second + 8 * MILLISECOND),
        ]
    )
    assert placed == [
        (first + 11_875_440, first + 18_972_640, ANCHORED),
        (second + 917_520, second + 7_889_600, ANCHORED),
    ]
    assert clock.note == "every event starts at zero"


def paced(convert, count=100, period_ns=100 * MILLISECOND):
    """Events that are queued 2 us into their calls, start at 10 us and end at 50 us."""
    return [
        Stamps(at, *(convert(at + later) for later in (2000, 10_000, 50_000)), at + 60_000)
        for at in range(SECOND, SECOND + count * period_ns, period_ns)
    ]


@pytest.mark.parametrize("ppm", [100, -100])
def test_drift_is_named_and_never_adds_up(ppm):
    clock = DeviceClock()
    for event in paced(lambda ns: ns + ns * ppm // 10**6):
        (placed,) = clock.place([event])
        assert abs(placed.start_ns - (event.enqueued_ns + 10_000)) <= 2100
    assert (clock.timing, clock.note) == (ALIGNED, clocks.DRIFTS)


def test_a_slow_enqueue_call_is_placed_by_its_neighbours_and_misleads_nothing():
    events = paced(lambda ns: ns + 777, period_ns=2 * MILLISECOND)
    compiling = events[0]._replace(enqueued_ns=events[0].enqueued_ns - SECOND // 2)
    clock = DeviceClock()
    placed = clock.place([compiling, *events[1:]])
    assert abs(placed[0].start_ns - (events[0].enqueued_ns + 10_000)) < MILLISECOND // 2
    assert median(each.end_ns - each.start_ns for each in placed) == 40_000
    assert (clock.timing, clock.note) == (ALIGNED, "")


def test_garbage_ends_on_the_events_that_show_the_rate_do_not_change_the_units():
    # Only the first event of each burst lies far enough from the last to show the rate.
    clock = DeviceClock()
    for burst in range(10):
        events = paced(lambda ns, burst=burst: ns + 777 + burst, count=10, period_ns=70_000)
        events = [Stamps(*(stamp + burst * SECOND for stamp in event)) for event in events]
        placed = clock.place([events[0]._replace(end=2**64 // 3), *events[1:]])
        assert [each.timing for each in placed] == [HOST] + [ALIGNED] * 9
    assert (clock.timing, clock.note) == (ALIGNED, "")


def test_commands_that_were_queued_before_a_wrap_follow_one_another_after_it():
    period = 80 << 32  # Beignet's.
    base = period - 15 * MILLISECOND
    events = [
        Stamps(
            SECOND + index,
            base + index,
            (base + 100 + index * 10 * MILLISECOND) % period,
            (base + 100 + (index + 1) * 10 * MILLISECOND) % period,
            SECOND + (index + 1) * 10 * MILLISECOND + 200,
        )
        for index in range(5)
    ]
    for index, placed in enumerate(DeviceClock().place(events)):
        assert placed.start_ns == pytest.approx(SECOND + index * 10 * MILLISECOND, abs=1000)
        assert placed.end_ns - placed.start_ns == pytest.approx(10 * MILLISECOND, abs=1000)


def backlog(convert, count=3000, depth=100):
    """Commands of 10 ms with no queued stamp, of which `depth` wait. Also their true starts."""
    starts = [SECOND + 10_000 + index * 10 * MILLISECOND for index in range(count)]
    return starts, [
        Stamps(
            SECOND + index if index < depth else starts[index - depth],
            clocks.NO_STAMP,
            convert(start_ns),
            convert(start_ns + 10 * MILLISECOND),
            start_ns + 10 * MILLISECOND + (30_000 if index % 50 == 49 else 40 * MILLISECOND),
        )
        for index, start_ns in enumerate(starts)
    ]


@pytest.mark.parametrize(
    ("convert", "within_ns"),
    [
        (lambda ns: ns, 0),
        (lambda ns: ns + 1_800_000_000 * SECOND, 10_000),
        (lambda ns: ns + 777 * SECOND + ns * 5 // 10**6, 40_000),
        (lambda ns: ns + 777 * SECOND - ns * 5 // 10**6, 200_000),
    ],
    ids=["the host's", "another epoch", "fast", "slow"],
)
def test_a_clock_with_no_queued_stamp_stays_true_through_a_long_backlog(convert, within_ns):
    starts, events = backlog(convert)
    clock = DeviceClock()
    placed = [each for at in range(0, len(events), 10) for each in clock.place(events[at:][:10])]
    assert {each.timing for each in placed} == {ALIGNED}
    assert max(abs(p.start_ns - s) for p, s in zip(placed, starts, strict=True)) <= within_ns


def test_one_offset_is_fitted_to_a_flood_with_no_queued_stamp():
    _, events = backlog(lambda ns: ns + 777 * SECOND)
    clock = DeviceClock()
    clock.place(events[:1000])
    assert clock.fit(events[1000::256]) == pytest.approx(-777 * SECOND, abs=10_000)


any_stamp = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 10**7) | st.just(clocks.NO_STAMP)
host_time = st.integers(0, 10**10)


@given(st.lists(st.tuples(host_time, any_stamp, any_stamp, any_stamp, host_time), min_size=1))
def test_any_stamps_at_all_are_placed_within_their_host_bounds(rows):
    events = [Stamps(at, queued, start, end, at + span) for at, queued, start, end, span in rows]
    for event, placed in zip(events, DeviceClock().place(events), strict=True):
        assert event.enqueued_ns <= placed.start_ns <= placed.end_ns <= event.seen_ns
