import math
import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.model.clock import SECOND
from glmon.model.metrics import LATEST_READING_NS, Burst, Metric, Unit
from glmon.providers.checks import checked_burst
from glmon.wire import bursts, frames
from glmon.wire.messages import Decoder, Encoder
from tests.support.fine_readings import counter_batch
from tests.support.scenes import EPOCH

FINITE = st.floats(allow_nan=False, allow_infinity=False)


def test_a_second_of_counters_is_two_bytes_a_reading_and_comes_back_whole():
    batch, reader = counter_batch(EPOCH, EPOCH + SECOND), frames.FrameReader()
    reader.feed(framed := Encoder(compress=True).frame(batch))
    assert Decoder().decode(reader.next_payload()) == batch
    assert len(framed) < 2.3 * sum(len(burst.values) for burst in batch.bursts)


@given(st.lists(st.lists(st.tuples(st.integers(0, LATEST_READING_NS), FINITE), max_size=3)))
def test_any_readings_come_back_exactly(lists):
    sent = tuple(
        Burst(str(n), tuple(t for t, _ in pairs), tuple(v for _, v in pairs))
        for n, pairs in enumerate(lists)
    )
    assert bursts.unpack(bursts.pack(sent)) == sent


def test_what_is_not_finite_is_left_out():
    packed = bursts.pack([Burst("a", (1, 2, 3), (math.nan, 5.0, math.inf))])
    assert bursts.unpack(packed) == (Burst("a", (2,), (5.0,)),)


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ([Burst("a", (-1,), (1.0,))], "impossible times"),
        ([Burst("a", (1 << 62,), (1.0,))], "impossible times"),
        ([Burst("a", (1,) * 40_000, (0.0,) * 40_000)] * 2, "too many readings"),
        ([Burst("a", (), ())] * (bursts.MAX_BURSTS + 1), "too many readings"),
    ],
)
def test_a_flood_or_a_wild_time_is_refused(sent, cause):
    with pytest.raises(frames.WireError, match=cause):
        bursts.unpack(bursts.pack(sent))


@given(st.integers(0, 90), st.binary(min_size=1, max_size=4), st.integers(0, 91))
def test_damage_is_refused_or_gives_sound_readings(at, noise, length):
    packed = bursts.pack([Burst(name, (5, 9, 12), (1.0, 2.5, 0.1)) for name in "ab"])
    with suppress(frames.WireError, struct.error):
        for burst in bursts.unpack((packed[:at] + noise + packed[at + len(noise) :])[:length]):
            assert len(burst.times_ns) == len(burst.values)
            assert all(map(math.isfinite, burst.values))
            assert all(0 <= time_ns <= LATEST_READING_NS for time_ns in burst.times_ns)


@pytest.mark.parametrize(
    ("time_ns", "value"),
    [(2, math.nan), (2, math.inf), (2, 101.0), (2, -1.0), (-2, 1.0), (1 << 70, 1.0)],
)
def test_a_plugins_bad_reading_is_left_out_before_it_is_packed(time_ns, value):
    metric = Metric("a", Unit.PERCENT, "A", maximum=100)
    checked = checked_burst(Burst("a", [1, time_ns, 3.0], [4, value, 6.0]), metric)
    assert bursts.unpack(bursts.pack([checked])) == (Burst("a", (1, 3), (4.0, 6.0)),)
    checked = checked_burst(Burst("a", (1, time_ns, 3), (4.0, value, 6.0)), metric)
    assert checked == Burst("a", (1, 3), (4.0, 6.0))
