"""From a stream's readings to samples and bursts, judged by what history makes of them."""

import random
import struct
from itertools import pairwise

import pytest

from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.metrics import LONGEST_STEP_NS, Reason, Unavailable
from glmon.providers.gpu import families
from glmon.providers.gpu.counters.intervals import IntervalCutter
from glmon.providers.gpu.counters.stream import CounterReading

START = 1000 * SECOND
READ, WRITE, BOTH, EU = (
    spec.metric(0)
    for spec in (
        families.MEMORY_READ,
        families.MEMORY_WRITE,
        families.MEMORY_BANDWIDTH,
        families.EU_ACTIVE,
    )
)


def at(milliseconds):
    return START + round(milliseconds * MILLISECOND)


def cutter_with(*spans, metrics=(READ,)):
    cutter = IntervalCutter(0, metrics)
    cutter.add([CounterReading(at(a), at(b), values) for a, b, *values in spans])
    return cutter


def steps(*parts):
    """The start, end and value of each time that a reading holds for."""
    readings = [pair for part in parts for pair in zip(part.times_ns, part.values[0], strict=True)]
    return [(a, b, value) for (a, _), (b, value) in pairwise(readings) if b - a <= LONGEST_STEP_NS]


def test_a_reading_across_an_edge_is_split_and_sent_once():
    cutter = cutter_with((0, 8, 10), (8, 12, 60), (12, 20, 0))
    first, second = cutter.cut(at(0), at(10)), cutter.cut(at(10), at(20))
    assert (first.means, second.means) == ([20], [12])
    assert steps(first, second) == [(at(0), at(8), 10), (at(8), at(12), 60), (at(12), at(20), 0)]


@pytest.mark.parametrize("lost_ms", [20, 240, 250, 400])
def test_lost_time_is_a_gap_in_the_sample_and_under_no_reading(lost_ms):
    after = [(ms, ms + 10, 8) for ms in range(100 + lost_ms, 1000, 10)]
    counted = cutter_with((0, 100, 4), *after).cut(at(0), at(1000))
    assert counted.means == []
    first, second, *_, last = steps(counted)
    assert (first, last[1]) == ((at(0), at(100), 4), at(1000))
    assert at(100 + lost_ms) <= second[0] <= at(max(100 + lost_ms, 360))


def test_one_lost_reading_leaves_the_mean_of_the_rest():
    assert cutter_with((0, 500, 4), (502, 1002, 4)).cut(at(0), at(1000)).means == [4]


def test_a_suspend_is_lost_time():
    counted = cutter_with((0, 10, 4), (10, 3_600_000, 1)).cut(at(0), at(3_600_000))
    assert (counted.means, steps(counted)) == ([], [(at(0), at(10), 4)])


def test_only_a_recent_idle_reading_stands_in_and_never_as_a_fine_reading():
    idle, busy = (cutter_with((0, 10, 4, percent), metrics=(READ, EU)) for percent in (0, 50))
    assert [idle.can_stand_in(at(ms)) for ms in (60, 5000)] == [True, False]
    assert not busy.can_stand_in(at(60))
    assert not cutter_with((0, 10, 0)).can_stand_in(at(60))
    counted = idle.cut(at(0), at(60), stand_in=True)
    assert (counted.means, steps(counted)) == ([4, 0], [(at(0), at(10), 4)])


def test_bandwidth_is_the_sum_only_where_the_stream_lacks_it():
    lacking = families.EU_ACTIVE.metric(0, unavailable=Unavailable(Reason.HARDWARE, "none"))
    counted = cutter_with((0, 10, 1, 2), metrics=(lacking, WRITE, READ)).cut(at(0), at(10))
    assert counted.metric_ids == (WRITE.id, READ.id, BOTH.id)
    assert (counted.means, list(counted.values[2])) == ([1, 2, 3], [3, 3])
    own = cutter_with((0, 10, 1, 2, 7), metrics=(READ, WRITE, BOTH))
    assert own.cut(at(0), at(10)).means == [1, 2, 7]


@pytest.mark.parametrize("interval_ms", [50, 1000, 20_000])
def test_samples_and_bursts_both_add_up_to_what_was_counted(interval_ms):
    dice, spans, now = random.Random(interval_ms), [], 0
    while now < 20_000:
        end = min(20_000, now + (dice.uniform(200, 1200) if dice.random() < 1e-3 else 1.5))
        spans.append((now, now := end, dice.uniform(0, 3e12)))
    truth = sum((at(b) - at(a)) * value for a, b, value in spans)
    cutter = cutter_with(*spans)
    edges = range(0, 20_001, interval_ms)
    parts = [cutter.cut(at(a), at(b)) for a, b in pairwise(edges)]
    by_samples = sum(part.means[0] for part in parts) * interval_ms * MILLISECOND
    assert by_samples == pytest.approx(truth, rel=1e-9)
    line = steps(*parts)
    assert sum(b - a for a, b, _ in line) == 20 * SECOND
    assert sum((b - a) * value for a, b, value in line) == pytest.approx(truth, rel=2**-12)
    # Cutting the bits off, not rounding, would lose 17 times this.
    rounded = sum(value for a, b, value in line if b - a < 2 * MILLISECOND)
    assert rounded == pytest.approx(sum(v for a, b, v in spans if b - a < 2), rel=1e-5)
    assert all(struct.unpack("<Q", struct.pack("<d", v))[0] % 2**41 == 0 for _, _, v in line)


def test_what_nobody_asks_for_is_not_kept_for_ever():
    counted = cutter_with(*((ms, ms + 1, 1) for ms in range(20_000))).cut(at(0), at(20_000))
    assert (counted.means, len(steps(counted))) == ([], 1 << 14)
