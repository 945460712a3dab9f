import os
import random
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.agent import uplink
from glmon.agent.uplink import Uplink
from glmon.hosts.ssh.source import ClockMap
from glmon.model.clock import MILLISECOND, SECOND
from glmon.wire import frames
from glmon.wire.messages import Decoder, Encoder, SignalProgram, StartProgram, StreamData
from tests.support.scenes import event, trace_batch


@pytest.fixture
def paced():
    with open(os.devnull, "wb") as nowhere:
        link = Uplink(nowhere.fileno())
        link.pace(50 * MILLISECOND)
        yield link


def fill(link):
    return link.send(StreamData(1, os.urandom(link.wait_for_room())))


def test_bulk_waits_for_a_receipt_and_other_messages_do_not(paced):
    sent = fill(paced) + paced.send(SignalProgram("SIGINT"))
    waiter = threading.Thread(target=paced.wait_for_room)
    waiter.start()
    waiter.join(0.1)
    assert waiter.is_alive()
    paced.note_receipt(sent)
    waiter.join()


@pytest.mark.parametrize("rate", [10_000, 1_000_000, 20_000_000])
def test_the_window_settles_at_what_the_link_carries_in_a_moment(paced, monkeypatch, rate):
    now_ns = sent = 0
    monkeypatch.setattr(uplink, "boot_ns", lambda: now_ns)
    monkeypatch.setattr(paced._encoder, "compress", False)
    for _ in range(25):
        size = fill(paced)
        for part in [size // 8] * 7 + [size - size // 8 * 7]:
            now_ns += max(part * SECOND // rate, 50 * MILLISECOND // 8)
            paced.note_receipt(sent := sent + part)
    assert 0.2 < size / rate < 0.6


def through_the_wire(message, **options):
    reader = frames.FrameReader()
    reader.feed(framed := Encoder(**options).frame(message))
    return Decoder().decode(reader.next_payload()), len(framed)


def test_events_compress_to_a_fraction_and_come_back_whole():
    noise = random.Random(1).randrange
    batch = trace_batch([event(n * 20_000 + noise(5000), 6000 + noise(900)) for n in range(5000)])
    received, size = through_the_wire(batch, compress=True)
    assert (received, size < 8 * 5000) == (batch, True)


@given(st.binary())
def test_a_programs_bytes_travel_untouched(data):
    assert through_the_wire(StartProgram("1", "all", data=data))[0].data == data


def trips(mapping, offset_at, delays_ns, start_ns=0):
    """Yields the error after each round trip, ten seconds apart."""
    for number, (out_ns, back_ns) in enumerate(delays_ns):
        sent_ns = start_ns + number * 10 * SECOND
        remote_ns = sent_ns + out_ns - offset_at(sent_ns)
        mapping.add(sent_ns, remote_ns, sent_ns + out_ns + back_ns, in_use=bool(sent_ns))
        yield mapping.offset_ns - offset_at(sent_ns)


@given(st.integers(-80, 80), st.integers(0, 99))
def test_the_offset_follows_drift_through_congestion(parts_per_million, seed):
    chance = random.Random(seed)
    congested = [(MILLISECOND, chance.choice([1, 1, 500]) * MILLISECOND) for _ in range(400)]
    delays = [(MILLISECOND, MILLISECOND), *congested]
    errors = trips(ClockMap(), lambda now_ns: 10**15 + now_ns * parts_per_million // 10**6, delays)
    assert max(map(abs, errors)) < 15 * MILLISECOND


def test_a_suspend_is_corrected_at_the_next_round_trip():
    mapping, steady = ClockMap(), [(MILLISECOND, MILLISECOND)] * 3
    assert list(trips(mapping, lambda _: 5 * SECOND, steady)) == [0, 0, 0]
    assert list(trips(mapping, lambda _: -900 * SECOND, steady, 30 * SECOND)) == [0, 0, 0]
