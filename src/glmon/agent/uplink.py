"""The agent's end of the link to its monitor, and the threads whose failure is the agent's."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from glmon.agent.outbox import SampleOutbox
from glmon.model.clock import MILLISECOND, boot_ns
from glmon.wire import frames
from glmon.wire.messages import RECEIPT_BYTES, Encoder

_LEAST_WINDOW_BYTES = 2 * RECEIPT_BYTES
#: About how long a sample may wait behind events or a program's output.
_QUEUEING_NS = 250 * MILLISECOND
#: How often bursts that the link had no room for ask again.
_RETRY_S = 0.02
#: Of a reading on the link, until that has been measured. A lull in which they compress to
#: nothing must not let too many go at once after it, so it is never taken to be under the second.
_READING_BYTES, _LEAST_READING_BYTES = 3.0, 1.5


class Uplink:
    """Any thread may send. Those that send in bulk first wait for room.

    ssh and TCP will take megabytes however slow the link is, and a sample would wait behind them
    all. So bulk in flight is held to what the monitor has lately said that it received.
    Bursts have a window of their own, half as large, so that neither they nor events starve.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._encoder = Encoder()
        self._writing = threading.Lock()
        self._receipt = threading.Condition()
        self._round_trip_ns: int | None = None
        self._sent = self._received = 0
        #: When each recent receipt came, and the total received before it.
        self._receipts: deque[tuple[int, int]] = deque()
        #: For each message with bursts that is in flight: the total sent by its end, and its size.
        self._bursts_in_flight: deque[tuple[int, int]] = deque()
        frames.write_all(descriptor, frames.GREETING)

    def pace(self, round_trip_ns: int | None) -> None:
        """None for a link that needs neither pacing nor compression."""
        with self._receipt:
            self._round_trip_ns = round_trip_ns
            self._encoder.compress = round_trip_ns is not None
            self._receipt.notify_all()

    def send(self, message: object, *, has_bursts: bool = False) -> int:
        """Returns its size on the link."""
        with self._writing:
            data = self._encoder.frame(message)
            with self._receipt:
                self._sent += len(data)
                if has_bursts and self._round_trip_ns is not None:
                    self._bursts_in_flight.append((self._sent, len(data)))
            frames.write_all(self._descriptor, data)
        return len(data)

    def send_samples(self, outbox: SampleOutbox) -> None:
        """Until it is closed and empty. Samples go at once, and bursts as there is room."""
        reading_bytes = _READING_BYTES
        while outbox.wait():
            room = self._room_for_bursts()
            if room or outbox.wait_for_sample(_RETRY_S):
                batch = outbox.take(int(room / reading_bytes))
                size = self.send(batch, has_bursts=bool(batch.bursts))
                if batch.bursts and not batch.sample:
                    readings = sum(len(burst.values) for burst in batch.bursts)
                    reading_bytes = max(size / readings, _LEAST_READING_BYTES)

    def note_receipt(self, total_bytes: int) -> None:
        with self._receipt:
            self._receipts.append((boot_ns(), self._received))
            self._received = total_bytes
            self._forget_old_receipts()
            while self._bursts_in_flight and self._bursts_in_flight[0][0] <= total_bytes:
                self._bursts_in_flight.popleft()
            self._receipt.notify_all()

    def wait_for_room(self) -> int:
        """How many bytes of bulk may be sent now."""
        with self._receipt:
            while self._round_trip_ns is not None:
                in_flight = self._sent - self._received - self._burst_bytes_in_flight()
                room = max(self._received_lately(), _LEAST_WINDOW_BYTES) - in_flight
                if room >= RECEIPT_BYTES:
                    return room
                self._receipt.wait()
        return sys.maxsize

    def _room_for_bursts(self) -> int:
        with self._receipt:
            if self._round_trip_ns is None:
                return sys.maxsize
            window = max(self._received_lately() // 2, _LEAST_WINDOW_BYTES)
            room = window - self._burst_bytes_in_flight()
        return room if room >= RECEIPT_BYTES else 0

    def _burst_bytes_in_flight(self) -> int:
        return sum(min(size, end - self._received) for end, size in self._bursts_in_flight)

    def _received_lately(self) -> int:
        self._forget_old_receipts()
        return self._received - self._receipts[0][1] if self._receipts else 0

    def _forget_old_receipts(self) -> None:
        # With two round trips' worth in flight, the window doubles in each until the link is full.
        oldest_ns = boot_ns() - 2 * (self._round_trip_ns or 0) - _QUEUEING_NS
        while self._receipts and self._receipts[0][0] < oldest_ns:
            self._receipts.popleft()


@contextmanager
def exiting_on_error() -> Iterator[None]:
    try:
        yield
    except (BrokenPipeError, ConnectionResetError):
        os._exit(0)
    except BaseException:  # noqa: BLE001 - the monitor shows this, and starts a new agent
        import traceback

        traceback.print_exc()
        os._exit(1)


def start_thread(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=exiting_on_error()(work), args=arguments, daemon=True)
    thread.start()
    return thread
