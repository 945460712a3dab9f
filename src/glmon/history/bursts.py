"""Bursts as arrays, and the store that live history keeps them in."""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.model.metrics import Burst, bundles_of

Times = NDArray[np.int64]
Values = NDArray[np.floating]

# A metric's readings wait in an open tail until they are worth a chunk.
_CHUNK_READINGS = 4096
_TAIL_PIECES = 32
# What a piece's arrays cost, apart from their contents.
_PIECE_BYTES = 300


class BurstBlock(NamedTuple):
    """Readings of some metrics at the same times, in time order. Never empty, and never changed."""

    #: Their columns in samples.
    metrics: tuple[int, ...]
    times_ns: Times
    #: A row for each metric. Single precision, where that changes none of them.
    values: Values

    @property
    def nbytes(self) -> int:
        return self.times_ns.nbytes + self.values.nbytes

    @property
    def extent(self) -> tuple[int, int]:
        return int(self.times_ns[0]), int(self.times_ns[-1])

    def part(self, which: slice) -> BurstBlock:
        return BurstBlock(self.metrics, self.times_ns[which], self.values[:, which])

    def apart(self) -> Iterator[BurstBlock]:
        """A block for each metric."""
        for row, metric in enumerate(self.metrics):
            yield BurstBlock((metric,), self.times_ns, self.values[row : row + 1])


def blocks_of(bursts: Iterable[Burst], columns: Mapping[str, int]) -> list[BurstBlock]:
    blocks = []
    for bundle in bundles_of(b for b in bursts if b.metric in columns):
        if count := len(bundle[0].times_ns):
            values = np.array([np.fromiter(b.values, np.float64, count) for b in bundle])
            with np.errstate(over="ignore"):
                single = values.astype(np.float32)
            metrics = tuple(columns[burst.metric] for burst in bundle)
            times = np.fromiter(bundle[0].times_ns, np.int64, count)
            blocks.append(in_order(metrics, times, single if (single == values).all() else values))
    return blocks


def in_order(metrics: tuple[int, ...], times_ns: Times, values: Values) -> BurstBlock:
    if (times_ns[1:] < times_ns[:-1]).any():
        order = np.argsort(times_ns, kind="stable")
        times_ns, values = times_ns[order], values[:, order]
    return BurstBlock(metrics, times_ns, values)


def joined(blocks: Sequence[BurstBlock]) -> BurstBlock:
    """They are all of the same metrics."""
    if len(blocks) == 1:
        return blocks[0]
    metrics, times, values = zip(*blocks, strict=True)
    return in_order(metrics[0], np.concatenate(times), np.concatenate(values, axis=1))


def gathered(blocks: Iterable[BurstBlock]) -> list[BurstBlock]:
    """One for each set of metrics."""
    alike = defaultdict(list)
    for block in blocks:
        alike[block.metrics].append(block)
    return list(map(joined, alike.values()))


def stacked(blocks: Iterable[BurstBlock]) -> list[BurstBlock]:
    """One for each set of times."""
    alike = defaultdict(list)
    for block in blocks:
        alike[block.times_ns.tobytes()].append(block)
    return [
        BurstBlock(
            tuple(metric for block in same for metric in block.metrics),
            same[0].times_ns,
            np.concatenate([block.values for block in same]),
        )
        for same in alike.values()
    ]


class _Piece(NamedTuple):
    first_ns: int
    last_ns: int
    block: BurstBlock

    @property
    def nbytes(self) -> int:
        return self.block.nbytes + _PIECE_BYTES


class _Track:
    """One metric's readings."""

    def __init__(self) -> None:
        self.pieces: deque[_Piece] = deque()
        self.nbytes = 0
        #: Nothing after this has been forgotten.
        self.complete_from_ns = 0
        self._tail_pieces = self._tail_readings = 0

    def append(self, piece: _Piece) -> None:
        self.pieces.append(piece)
        self.nbytes += piece.nbytes
        self._tail_pieces += 1
        self._tail_readings += len(piece.block.times_ns)
        is_full = self._tail_readings >= _CHUNK_READINGS
        if is_full or self._tail_pieces >= _TAIL_PIECES:
            tail = [self.pieces.pop() for _ in range(min(self._tail_pieces, len(self.pieces)))]
            block = joined([each.block for each in reversed(tail)])
            # A copy, or one row would keep the other metrics' rows in memory.
            self.pieces.append(_Piece(*block.extent, block._replace(values=block.values.copy())))
            self.nbytes += self.pieces[-1].nbytes - sum(each.nbytes for each in tail)
            self._tail_pieces, self._tail_readings = (0, 0) if is_full else (1, self._tail_readings)

    def forget_oldest(self) -> int:
        """Returns the bytes that it freed."""
        oldest = self.pieces.popleft()
        self.nbytes -= oldest.nbytes
        self.complete_from_ns = max(self.complete_from_ns, oldest.last_ns + 1)
        return oldest.nbytes


class BurstStore:
    """Forgets readings past an age, or past a size those of the metric that has most.

    So a metric that is read seldom is not pushed out by those that are read often. Not
    thread-safe; its blocks are.
    """

    def __init__(self, keep_ns: int, keep_bytes: int) -> None:
        self.nbytes = 0
        self._keep_ns, self._keep_bytes = keep_ns, keep_bytes
        self._tracks: dict[int, _Track] = defaultdict(_Track)

    def append(self, block: BurstBlock) -> None:
        first_ns, last_ns = block.extent
        for single in block.apart():
            track = self._tracks[single.metrics[0]]
            self.nbytes -= track.nbytes
            track.append(_Piece(first_ns, last_ns, single))
            while track.pieces[0].last_ns < last_ns - self._keep_ns:
                track.forget_oldest()
            self.nbytes += track.nbytes
        if self.nbytes > self._keep_bytes:
            self._make_room()

    def blocks(self, metric: int, start_ns: int, end_ns: int) -> list[BurstBlock]:
        pieces = self._tracks[metric].pieces if metric in self._tracks else ()
        return [block for first, last, block in pieces if first < end_ns and last >= start_ns]

    def all_blocks(self) -> list[BurstBlock]:
        return [piece.block for track in self._tracks.values() for piece in track.pieces]

    def complete_from_ns(self, metric: int | None = None) -> int:
        """Nothing of that metric, or of any, has been forgotten from this time on."""
        if metric is None:
            return max((track.complete_from_ns for track in self._tracks.values()), default=0)
        return self._tracks[metric].complete_from_ns if metric in self._tracks else 0

    def _make_room(self) -> None:
        largest = [(-track.nbytes, metric) for metric, track in self._tracks.items()]
        heapq.heapify(largest)
        # Some way under the limit, so that this is seldom done.
        while self.nbytes > self._keep_bytes * 0.95:
            metric = largest[0][1]
            self.nbytes -= self._tracks[metric].forget_oldest()
            heapq.heapreplace(largest, (-self._tracks[metric].nbytes, metric))
