"""One level's rows in memory, within a budget."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from glmon.history import rows
from glmon.history.levels import FOREVER
from glmon.history.names import OVERFLOW
from glmon.history.rows import Rows

# Rows wait in an open tail until it is worth a chunk. A small one keeps reads cheap, since each
# read joins it; not too small, since each chunk costs a few numpy calls to look at.
_CHUNK_BYTES = 64 * 1024
_CHUNK_ROWS = 16
_TAIL_PIECES = 32
# Programs come and go for weeks, so totals tell apart only the queues that were last at work.
_QUEUES_IN_TOTALS = 1024


class _Chunk(NamedTuple):
    start_ns: int
    end_ns: int
    rows: Rows


class LevelStore:
    """Forgets its oldest rows, past an age or a size. Not thread-safe; its chunks are."""

    def __init__(self, width_ns: int, keep_ns: int, keep_bytes: int) -> None:
        #: Nothing that ended after this has been forgotten.
        self.complete_from_ns = 0
        self._width_ns = width_ns
        self._keep_ns = keep_ns
        self._keep_bytes = keep_bytes
        self._chunks: deque[_Chunk] = deque()
        self._chunk_bytes = 0
        self._tail: list[Rows] = []
        self._new_bytes = 0

    @property
    def nbytes(self) -> int:
        return self._chunk_bytes + sum(piece.nbytes for piece in self._tail)

    def append(self, new_rows: Rows) -> None:
        self._tail.append(new_rows)
        self._new_bytes += new_rows.nbytes
        if len(self._tail) >= _TAIL_PIECES or self._new_bytes >= 4 * _CHUNK_BYTES:
            self._settle()

    def chunks(self, start_ns: int, end_ns: int) -> list[Rows]:
        if len(self._tail) > 1:
            self._settle()
        touching = [c.rows for c in self._chunks if c.start_ns < end_ns and c.end_ns >= start_ns]
        return touching + self._tail

    def _settle(self) -> None:
        tail = rows.join(self._tail)
        if self._width_ns:
            tail = rows.merge(tail, self._width_ns)
        self._tail, self._new_bytes = [tail], 0
        if self._width_ns == FOREVER:
            self._tail = [totals_within(tail, self._keep_bytes)]
        elif tail.nbytes >= _CHUNK_BYTES and len(tail) >= _CHUNK_ROWS:
            self._tail = []
            self._seal(tail)

    def _seal(self, tail: Rows) -> None:
        newest = _Chunk(*rows.extent(tail), tail)
        self._chunks.append(newest)
        self._chunk_bytes += tail.nbytes
        while len(self._chunks) > 1 and (
            self._chunk_bytes > self._keep_bytes
            or self._chunks[0].end_ns < newest.end_ns - self._keep_ns
        ):
            oldest = self._chunks.popleft()
            self._chunk_bytes -= oldest.rows.nbytes
            self.complete_from_ns = max(self.complete_from_ns, oldest.end_ns)


def totals_within(totals: Rows, budget_bytes: int) -> Rows:
    """Totals are never forgotten. When they outgrow their budget they give up detail instead."""
    if "queue" in rows.fields(totals) and len(totals) > _QUEUES_IN_TOTALS:
        totals = _without_old_queues(totals)
    for details in (("queue",), ("local_x", "local_y", "local_z")):
        if totals.nbytes > budget_bytes and details[0] in rows.fields(totals):
            totals = totals.copy()
            for name in details:
                totals[name] = OVERFLOW
            totals = rows.merge(totals, FOREVER)
    if totals.nbytes > budget_bytes and "subject" in rows.fields(totals):
        # Subjects never stop coming, and by now the names of the oldest have been forgotten too.
        totals = totals.take(np.argsort(totals["end_ns"])[-(budget_bytes // totals.itemsize) :])
    return totals


def _without_old_queues(totals: Rows) -> Rows:
    queues, queue_of_row = np.unique(totals["queue"], return_inverse=True)
    if np.count_nonzero(queues != OVERFLOW) <= _QUEUES_IN_TOTALS:
        return totals
    last_ns = np.zeros(len(queues), np.int64)
    np.maximum.at(last_ns, queue_of_row, totals["end_ns"] * (totals["queue"] != OVERFLOW))
    queues[np.argsort(last_ns)[:-_QUEUES_IN_TOTALS]] = OVERFLOW
    totals = totals.copy()
    totals["queue"] = queues[queue_of_row]
    return rows.merge(totals, FOREVER)
