"""Bursts on their way out of the agent, when the monitor or the link falls behind."""

import os
from collections import deque
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.agent import burst_queue, uplink
from glmon.agent.burst_queue import BurstQueue
from glmon.agent.outbox import SampleOutbox
from glmon.agent.uplink import Uplink
from glmon.model.batch import Batch
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.metrics import LONGEST_STEP_NS, Burst
from glmon.wire import frames
from glmon.wire.bursts import MAX_BURSTS
from glmon.wire.messages import Decoder, Encoder, StreamData
from tests.agent.test_outbox import emptied
from tests.support.fine_readings import (
    counter_batch,
    counter_batches,
    figures_of,
    integral,
    readings_in,
    true_figures,
)
from tests.support.scenes import EPOCH, history_of


def filled(batches):
    box = SampleOutbox()
    for batch in batches:
        box.put(batch)
    return box


def test_bursts_go_with_their_sample_while_the_monitor_keeps_up():
    batch = counter_batch(EPOCH, EPOCH + SECOND)
    assert emptied(filled([batch])) == [batch]


def test_those_of_a_long_interval_go_in_frames_that_the_monitor_accepts(monkeypatch):
    monkeypatch.setattr(burst_queue, "MAX_WAITING_READINGS", 20_000)
    many = tuple(Burst(f"plugin.{n}", (EPOCH,), (1.0,)) for n in range(2 * MAX_BURSTS))
    batch = counter_batch(EPOCH, EPOCH + 30 * SECOND)
    batch = replace(batch, bursts=batch.bursts + many)
    encoder, decoder, reader = Encoder(), Decoder(), frames.FrameReader()
    reader.feed(b"".join(map(encoder.frame, emptied(filled([batch])))))
    received = list(map(decoder.decode, iter(reader.next_payload, None)))
    assert received[0].sample == batch.sample
    for metric in "gpu.0.l1_active", "gpu.0.power", many[-1].metric:
        np.testing.assert_array_equal(readings_in(received, metric), readings_in([batch], metric))


def test_a_stalled_monitor_gets_every_sample_first_and_then_longer_means(monkeypatch):
    monkeypatch.setattr(burst_queue, "MAX_WAITING_READINGS", 20_000)
    sent = list(counter_batches(20))
    received = emptied(filled(sent))
    assert [batch.sample for batch in received] == [batch.sample for batch in sent]
    assert not any(batch.bursts for batch in received[:-1])
    times, values = readings_in(received)
    assert len(times) < 3000
    assert integral(times, values) == pytest.approx(integral(*readings_in(sent)), rel=1e-7)
    assert figures_of(history_of(received))[1] == pytest.approx(true_figures(sent)[1], rel=1e-3)


def test_past_the_longest_means_the_oldest_are_dropped_and_no_sample_is(monkeypatch):
    monkeypatch.setattr(burst_queue, "MAX_WAITING_READINGS", 2000)
    sent = list(counter_batches(30))
    received = emptied(filled(sent))
    assert [batch.sample for batch in received] == [batch.sample for batch in sent]
    times, _ = readings_in(received)
    assert EPOCH + 10 * SECOND < times[0] < times[-1] == EPOCH + 30 * SECOND
    assert figures_of(history_of(received))[1] == pytest.approx(true_figures(sent)[1], rel=0.01)


@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 2, 90, 250, 251, 900]), st.integers(0, 99))),
    st.integers(0, 20),
)
def test_thinning_neither_bridges_a_gap_nor_opens_one(steps, most):
    def held(times, values):
        lengths = np.diff(times)
        follows = lengths <= LONGEST_STEP_NS
        return lengths[follows].sum(), lengths[follows] @ values[1:][follows]

    times = np.cumsum([0, *(step * MILLISECOND for step, _ in steps)])
    values = np.array([1.0, *(value for _, value in steps)])
    queue = BurstQueue()
    queue.put([Burst("a", tuple(times.tolist()), tuple(values.tolist()))])
    queue.thin(most)
    (left,) = queue.take(1 << 16)
    assert held(np.array(left.times_ns), np.array(left.values)) == pytest.approx(
        held(times, values)
    )


class SimulatedLink:
    """A real uplink and outbox, on a link and a clock that move only when the sender waits."""

    STEP_NS = 10 * MILLISECOND

    def __init__(self, monkeypatch, descriptor, bytes_per_second, batches, events):
        self.now_ns, self.arrived, self.event_bytes = EPOCH, [], 0
        self._rate, self._due, self._events = bytes_per_second, deque(batches), events
        self._on_the_way, self._carried = deque(), 0
        self._box, self._link = SampleOutbox(), Uplink(descriptor)
        self._link.pace(2 * self.STEP_NS)
        send, wait_for_sample = self._link.send, self._box.wait_for_sample

        def noting(message, **options):
            size = send(message, **options)
            self._on_the_way.append((self._link._sent, message))
            return size

        def wait(_timeout_s=None):
            self._step()
            while not self._box._has_news() and (self._due or self._on_the_way):
                self._step()
            return self._box._has_news()

        def would_block():
            raise BlockingIOError

        monkeypatch.setattr(uplink, "boot_ns", lambda: self.now_ns)
        self._link.send, self._link._receipt.wait, self._box.wait = noting, would_block, wait
        self._box.wait_for_sample = lambda _: wait_for_sample(0)
        self._link.send_samples(self._box)

    def _step(self):
        self.now_ns += self.STEP_NS
        self._carried = min(self._carried + self._rate * self.STEP_NS // SECOND, self._link._sent)
        self._link.note_receipt(self._carried)
        while self._on_the_way and self._on_the_way[0][0] <= self._carried:
            self.arrived.append((self.now_ns, self._on_the_way.popleft()[1]))
        while self._due and self._due[0].time_ns <= self.now_ns:
            self._box.put(self._due.popleft())
        if self._events and self._due:
            with suppress(BlockingIOError):
                data = os.urandom(self._link.wait_for_room())
                self.event_bytes += self._link.send(StreamData(1, data))

    def batches(self):
        return [(at_ns, message) for at_ns, message in self.arrived if isinstance(message, Batch)]


@pytest.mark.parametrize(
    ("rate", "events", "whole"),
    [
        (1_000_000, True, True),
        (100_000, False, True),
        (16_000, False, False),
        (16_000, True, False),
    ],
)
def test_a_link_carries_what_it_can_with_samples_on_time(monkeypatch, rate, events, whole):
    sent = list(counter_batches(15, gpus=4))
    with open(os.devnull, "wb") as nowhere:
        link = SimulatedLink(monkeypatch, nowhere.fileno(), rate, sent, events)
    delays_ns = [at_ns - batch.time_ns for at_ns, batch in link.batches() if batch.sample]
    assert len(delays_ns) == 15
    assert max(delays_ns) < 0.75 * SECOND
    assert link.now_ns < EPOCH + 25 * SECOND
    assert link.event_bytes >= events * 15 * rate / 4
    for metric in "gpu.0.memory_read", "gpu.3.l1_active":
        taken, truth = (
            readings_in([b for _, b in link.batches()], metric),
            readings_in(sent, metric),
        )
        assert (len(taken[0]) == len(truth[0])) == whole
        assert integral(*taken) == pytest.approx(integral(*truth), rel=1e-7)
