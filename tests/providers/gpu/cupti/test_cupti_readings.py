"""Stamps and counts, with clocks that the test sets."""

import math
from types import SimpleNamespace

import pytest

from glmon.model.clock import MILLISECOND, SECOND
from glmon.providers.gpu.counters.cupti import readings
from glmon.providers.gpu.counters.cupti.readings import ClockJumpError, ReadingMaker, scales_for
from glmon.providers.gpu.counters.cupti.selection import WANTED, ChosenCounter
from glmon.providers.gpu.counters.cupti.session import SamplingError

BOOTED = 1_700_000_000 * SECOND
BEGAN = 100 * SECOND
READ, EU = ChosenCounter(WANTED[0], "dram__bytes_read.sum"), ChosenCounter(WANTED[2], "sm.avg")
SCALES = scales_for([READ, EU], [1.0], 1280)


@pytest.fixture
def clocks(monkeypatch):
    now = SimpleNamespace(boot=BEGAN, booted=BOOTED, suspended=0)
    now.time_ns = lambda: now.boot + now.booted
    now.monotonic_ns = lambda: now.boot - now.suspended
    monkeypatch.setattr(readings, "time", now)
    monkeypatch.setattr(readings, "boot_ns", lambda: now.boot)
    return now


def sample(start_ms, end_ms, counts=(3e6, 1e6, 2e6), booted=BOOTED):
    start_ns, end_ns = (booted + BEGAN + round(ms * MILLISECOND) for ms in (start_ms, end_ms))
    return start_ns, end_ns, list(counts)


def maker_for(clocks, period_ns=MILLISECOND, scales=SCALES):
    """Returns a function of a time and the samples decoded then, whose first has been dropped."""
    maker = ReadingMaker(period_ns, -BOOTED)

    def make(at_ms, *samples):
        clocks.boot = BEGAN + at_ms * MILLISECOND
        return maker.make(list(samples), clocks.boot, scales)

    assert make(0) == []
    assert make(1, sample(-10, 1)) == []
    return make


def spans(made):
    return [tuple((ns - BEGAN) / MILLISECOND for ns in reading[:2]) for reading in made]


def test_counts_become_rates_and_shares_on_the_boot_clock(clocks):
    made = maker_for(clocks)(4, sample(1, 2), sample(2, 4))
    assert spans(made) == [(1, 2), (2, 4)]
    assert [reading.values for reading in made] == [[3e9, 50], [1.5e9, 50]]


def test_a_share_of_the_memorys_peak_gives_the_bytes_that_an_h100_counted(clocks):
    share = ChosenCounter(WANTED[0], "dram__read_throughput.avg.pct_of_peak_sustained_elapsed")
    make = maker_for(clocks, scales=scales_for([share], [], 1280))
    (reading,) = make(2, sample(1, 2, (0.0018480279556228924, 2619008, 1979675)))
    assert reading.values == pytest.approx([61952 * 1000])


@pytest.mark.parametrize("peak", [0.0, math.nan])
def test_no_share_is_made_from_an_unknown_peak(peak):
    with pytest.raises(SamplingError, match="peak rates"):
        scales_for([EU], [peak], 1280)


def test_rounding_is_clamped_and_nonsense_is_left_out(clocks):
    counts = [(0, 2.002e6, 2e6), (0, 4e6, 2e6), (math.nan, 0, 2e6), (0, 0, 0)]
    made = maker_for(clocks)(5, *(sample(i, i + 1, row) for i, row in enumerate(counts, 1)))
    assert spans(made) == [(1, 2), (4, 5)]
    assert [reading.values for reading in made] == [[0, 100], [0, 0]]


def test_readings_join_across_decodings_and_a_loss_stays_a_gap(clocks):
    make = maker_for(clocks)
    made = make(2, sample(1, 2)) + make(9, sample(1.999, 3), sample(8, 9))
    assert spans(made) == [(1, 2), (2, 3), (8, 9)]


def test_stale_stamps_are_repaired_even_across_decodings(clocks):
    make = maker_for(clocks)
    made = make(3, sample(1, 2), sample(-5000, -5000, (7e6, 0, 1)))
    made += make(5, sample(-5000, -5000), sample(4, 5))
    assert spans(made) == [(1, 2), (2, 3), (3, 4), (4, 5)]
    assert made[1].values == [7e9, 0]


@pytest.mark.parametrize(("period_ns", "next_ms"), [(MILLISECOND, 4), (None, 3)])
def test_stale_samples_that_cannot_be_placed_are_a_gap(clocks, period_ns, next_ms):
    samples = sample(1, 2), sample(0, 0), sample(next_ms, next_ms + 1)
    assert spans(maker_for(clocks, period_ns)(5, *samples)) == [(1, 2), (next_ms, next_ms + 1)]


@pytest.mark.parametrize("bad", [(-900, 3), (0, 1), (3, 2.5), (7000, 7001), (2, 4000)])
def test_an_impossible_stamp_costs_only_its_sample(clocks, bad):
    made = maker_for(clocks)(5000, sample(1, 2), sample(*bad), sample(4999, 5000))
    assert spans(made) == [(1, 2), (4999, 5000)]


@pytest.mark.parametrize("clock", ["booted", "suspended"])
def test_a_set_clock_or_a_suspend_ends_the_session(clocks, clock):
    make = maker_for(clocks)
    setattr(clocks, clock, getattr(clocks, clock) + 20 * MILLISECOND)
    with pytest.raises(ClockJumpError):
        make(30, sample(1, 2))


@pytest.mark.parametrize("step_ns", [-3600 * SECOND, 30 * MILLISECOND])
@pytest.mark.parametrize("follows", [True, False])
def test_after_the_clock_was_set_stamps_are_right_whether_they_follow_it(clocks, step_ns, follows):
    clocks.booted += step_ns
    stamped = sample(1, 2, booted=clocks.booted if follows else BOOTED)
    assert spans(maker_for(clocks)(3, stamped)) == [(1, 2)]
