"""Batches waiting to be sent, bounded however slowly the monitor reads."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from glmon.model.batch import Batch
from glmon.model.events import EVENT, Trace
from glmon.trace.shedding import shed

MAX_SAMPLE_VALUES = 100_000
MAX_RAW_EVENTS = 250_000
MAX_TRACES = 2000
_EVENTS_AFTER_SHEDDING = 64
_EVENTS_PER_BATCH = 65_536


class Outbox:
    """Under overload raw events give way to summaries, then samples to a count of them."""

    def __init__(self) -> None:
        self._batches: deque[Batch] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._values = 0
        self._events = 0
        self._traces = 0

    @property
    def takes_traces(self) -> bool:
        """When it does not, leave events in their rings, whose counters stay exact."""
        return self._traces < MAX_TRACES and self._events < 2 * MAX_RAW_EVENTS

    def put_sample(self, batch: Batch) -> None:
        with self._changed:
            if self._values > MAX_SAMPLE_VALUES:
                batch = self._in_place_of_last_sample(batch)
            self._append(batch)

    def put_trace(self, time_ns: int, trace: Trace) -> None:
        if self._events > MAX_RAW_EVENTS:
            trace = shed(trace, _EVENTS_AFTER_SHEDDING)
        with self._changed:
            for piece in _pieces(trace):
                self._append(Batch(time_ns, trace=piece))

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def take(self) -> Batch | None:
        """Waits for a batch. None once it is closed and empty."""
        with self._changed:
            while not self._batches:
                if self._closed:
                    return None
                self._changed.wait()
            batch = self._batches.popleft()
            self._count(batch, -1)
            return batch

    def _append(self, batch: Batch) -> None:
        self._batches.append(batch)
        self._count(batch, 1)
        self._changed.notify()

    def _count(self, batch: Batch, sign: int) -> None:
        if batch.sample:
            self._values += sign * (1 + len(batch.sample.values) + 8 * len(batch.processes or ()))
        if batch.trace:
            self._events += sign * (len(batch.trace.events) // EVENT.size)
            self._traces += sign

    def _in_place_of_last_sample(self, batch: Batch) -> Batch:
        index = max(index for index, waiting in enumerate(self._batches) if waiting.sample)
        dropped = self._batches[index]
        del self._batches[index]
        self._count(dropped, -1)
        return replace(
            batch,
            platform=batch.platform or dropped.platform,
            catalogue=batch.catalogue or dropped.catalogue,
            interval_ns=batch.interval_ns or dropped.interval_ns,
            dropped_samples=dropped.dropped_samples + 1,
        )


def _pieces(trace: Trace) -> Iterator[Trace]:
    """Traces that each fit in a frame. The first carries all that must be said only once."""
    size = _EVENTS_PER_BATCH * EVENT.size
    yield replace(trace, events=trace.events[:size])
    for start in range(size, len(trace.events), size):
        events = trace.events[start : start + size]
        yield Trace(
            events=events, running=trace.running, programs=trace.programs, notice=trace.notice
        )
