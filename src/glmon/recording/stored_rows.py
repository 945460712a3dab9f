"""Finding and decoding one host's rows of each level."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, groupby
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from glmon.history import folding, levels, refining, rows
from glmon.history.bursts import BurstBlock, gathered
from glmon.history.levels import FOREVER, Level, Shape
from glmon.history.names import OVERFLOW
from glmon.history.rows import Rows
from glmon.model.clock import SECOND
from glmon.recording import burst_chunks, chunks, documents, schema
from glmon.recording.database import Database
from glmon.recording.tables import DamageError, Row, Table

_MIB = 1 << 20
# Samples are decoded and cached a block of time at once.
_BLOCK_NS = 64 * SECOND
# Small chunks are joined up to this size, since each costs a reader several numpy calls.
_JOIN_BYTES = 256 * 1024
# Chunks are decoded and cached together if their ids are this near: about a minute of one host.
_GROUP_IDS = 256
# What an array and its place in a cache cost, apart from the rows.
_ENTRY_BYTES = 600
_METRIC_BYTES = 40
_NOTHING = np.zeros(0, rows.SPAN)
_OF_LEVEL = "host = ? AND shape = ? AND width_ns = ?"


@dataclass(frozen=True)
class Moment:
    """How much of a file had been written at one time. All but these rows never change."""

    heading: Row
    #: By the name of the table.
    last_ids: dict[str, int]
    unsealed: Sequence[Row]


class _BurstChunk(NamedTuple):
    """`blocks` has one for each metric. Until the chunk has been decoded, they are None."""

    blocks: dict[int, BurstBlock | None]
    nbytes: int


_Cached = TypeVar("_Cached", Rows, _BurstChunk)


class Cache(Generic[_Cached]):
    """Decoded rows, within a budget. Forgets what was used longest ago. Safe from any thread."""

    def __init__(self, budget_bytes: int) -> None:
        self._room = budget_bytes
        self._entries: OrderedDict[Hashable, _Cached] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _Cached | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: Hashable, value: _Cached) -> _Cached:
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        with self._lock:
            if key in self._entries:
                self._room += self._entries.pop(key).nbytes + _ENTRY_BYTES
            self._entries[key] = value
            self._room -= value.nbytes + _ENTRY_BYTES
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1].nbytes + _ENTRY_BYTES
        return value


class Caches:
    """Apart, so that a pass over every event does not push out what each frame draws from."""

    def __init__(self, metrics: int) -> None:
        self.events = Cache[Rows](8 * _MIB)
        # Three minutes of the counters of eight GPUs.
        self.bursts = Cache[_BurstChunk](64 * _MIB)
        self.summaries = Cache[Rows](16 * _MIB)
        # The widest view that is drawn from single samples has a few thousand.
        self.samples = Cache[Rows](min(max(8 * _MIB, 5000 * 8 * metrics), 64 * _MIB))


class StoredRows:
    """As of one moment. `operation_count` is how many ids of operations have names."""

    def __init__(
        self, database: Database, caches: Caches, moment: Moment, host: Row, operation_count: int
    ) -> None:
        self._database, self._caches, self._moment = database, caches, moment
        self._host, self._operation_count = host.id, operation_count
        self._first_ns: int = host.first_ns or 0
        self._not_outlined: dict[Shape, Rows] = {}
        self._next_blocks: dict[int, int | None] = {}

    def chunks(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        start_ns, end_ns = max(start_ns, 0), min(end_ns, FOREVER)
        if level == levels.SAMPLES:
            return self._samples(start_ns, end_ns)
        if level.shape is Shape.REFINEMENTS and self._derived_refinements:
            return iter([self._derived_refinements[level]])
        numbers = self._chunk_ids(level, start_ns, end_ns)
        if level == levels.EVENTS:
            # One at a time, since they may be large and their reader may stop early.
            groups = ((number,) for number in numbers)
            return _joined(self._cached(schema.CHUNKS, level, group) for group in groups)
        found = (self._cached(schema.CHUNKS, level, group) for group in _grouped(numbers))
        if level in schema.FINE_SPANS:
            return _joined(chain(found, self._folded_spans(level, start_ns, end_ns)))
        if level in schema.OUTLINED:
            return _joined(chain(found, self._outlines(level, start_ns, end_ns)))
        return _joined(found)

    def burst_blocks(self, metric: int, start_ns: int, end_ns: int) -> Iterator[BurstBlock]:
        """A chunk is decoded once for all of its metrics, and only when one of them is wanted."""
        cache = self._caches.bursts
        for group in _grouped(self._chunk_ids(levels.BURSTS, start_ns, min(end_ns, FOREVER))):
            found = {number: cache.get(number) for number in group}
            wanted = [n for n, c in found.items() if not c or c.blocks.get(metric, c) is None]
            for row in self._stored(schema.CHUNKS, Shape.BURSTS, wanted) if wanted else ():
                found[row.id] = cache.put(row.id, self._burst_chunk(row, metric))
            yield from filter(None, (chunk.blocks.get(metric) for chunk in found.values() if chunk))

    def _burst_chunk(self, row: Row, metric: int) -> _BurstChunk:
        metrics = burst_chunks.metrics_in(row)
        if metrics and metric not in metrics:
            return _BurstChunk(dict.fromkeys(metrics), _METRIC_BYTES * len(metrics))
        blocks = self._decoded_bursts([row])
        apart = gathered(single for block in blocks for single in block.apart())
        nbytes = sum(block.nbytes for block in blocks) + _ENTRY_BYTES * len(apart) // 2
        return _BurstChunk({single.metrics[0]: single for single in apart}, nbytes)

    def _decoded_bursts(self, stored: Sequence[Row]) -> list[BurstBlock]:
        return list(chain.from_iterable(self._database.each(burst_chunks.unpack, stored)))

    @cached_property
    def last_sample(self) -> Rows:
        clauses = "WHERE host = ? AND +id <= ? ORDER BY end_ns DESC LIMIT 1"
        return self._sample_rows(
            clauses, self._host, self._moment.last_ids[schema.SAMPLE_ROWS.name]
        )

    @cached_property
    def _derived_refinements(self) -> dict[Level, Rows]:
        """For a file that stores none, as format 1 does not. Empty for one that does."""
        stored = f"SELECT 1 FROM chunks WHERE {_OF_LEVEL} AND +id <= ? LIMIT 1"
        last_id = self._moment.last_ids[schema.CHUNKS.name]
        if self._database.integers(stored, self._host, Shape.REFINEMENTS.value, 0, last_id):
            return {}
        # Until its first sample, a file may have an hour of bursts and nothing for them to refine.
        numbers = self._chunk_ids(levels.BURSTS, 0, FOREVER) if len(self.last_sample) else []
        chunk_rows = (self._stored(schema.CHUNKS, Shape.BURSTS, ids) for ids in _grouped(numbers))
        bursts = (block for some in chunk_rows for block in gathered(self._decoded_bursts(some)))
        found = refining.refinements_of(
            bursts, partial(self.chunks, levels.SAMPLES), self._first_ns
        )
        return {level: rows.merge(found, level.width_ns or 1) for level in levels.REFINEMENTS}

    def _chunk_ids(self, level: Level, start_ns: int, end_ns: int, feeds_ns: int = 0) -> list[int]:
        key = (self._host, level.shape.value, level.width_ns)
        return self._database.integers(
            f"SELECT id FROM chunks WHERE {_OF_LEVEL} AND end_ns BETWEEN ? AND ? +"
            f" (SELECT max(end_ns - start_ns) FROM chunks WHERE {_OF_LEVEL})"
            " AND start_ns < ? AND feeds_ns >= ? AND +id <= ? ORDER BY +id",
            *(*key, start_ns, end_ns, *key),
            *(end_ns, feeds_ns, self._moment.last_ids[schema.CHUNKS.name]),
        )

    def _folded_spans(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        for group in _grouped(self._chunk_ids(levels.EVENTS, start_ns, end_ns, level.width_ns)):
            spans = self._caches.summaries.get((level, group))
            if spans is None:
                events = self._read(schema.CHUNKS, Shape.EVENTS, group)
                spans = folding.spans_of(events, level.width_ns) if len(events) else _NOTHING
                self._caches.summaries.put((level, group), spans)
            yield spans

    def _outlines(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        key = (self._host, level.shape.value, level.width_ns)
        for number in self._database.integers(
            f"SELECT id FROM outlines WHERE sealed = 1 AND {_OF_LEVEL}"
            " AND end_ns >= ? AND start_ns < ? AND +id <= ?",
            *(*key, start_ns, end_ns, self._moment.last_ids[schema.OUTLINES.name]),
        ):
            yield self._cached(schema.OUTLINES, level, (number,))
        for row in self._moment.unsealed:
            if row[1:4] == key and row.end_ns >= start_ns and row.start_ns < end_ns:
                yield self._cached(schema.OUTLINES, level, (row.id,), [row])
        if level.shape not in self._not_outlined:
            self._not_outlined[level.shape] = self._read_not_outlined(level.shape)
        yield self._not_outlined[level.shape]

    def _read_not_outlined(self, shape: Shape) -> Rows:
        """Rows as they came may stand in any wider level, since readers merge what they get."""
        heading, last_ids = self._moment.heading, self._moment.last_ids
        newer = "NOT INDEXED WHERE id > ? AND id <= ? AND host = ? AND feeds_ns > 0"
        if shape is Shape.ROLLUPS:
            ids = heading.outlined_sample, last_ids[schema.SAMPLE_ROWS.name]
            return folding.rollups_of(self._sample_rows(newer, *ids, self._host))
        numbers = self._database.integers(
            f"SELECT id FROM chunks {newer} AND shape = ?",
            *(heading.outlined_chunk, last_ids[schema.CHUNKS.name], self._host, shape.value),
        )
        found = (self._cached(schema.CHUNKS, Level(shape), group) for group in _grouped(numbers))
        return rows.join(list(filter(len, found)), _NOTHING.dtype)

    def _cached(
        self, table: Table, level: Level, group: tuple[int, ...], stored: Sequence[Row] = ()
    ) -> Rows:
        cache = self._caches.events if level == levels.EVENTS else self._caches.summaries
        found = cache.get((table, group))
        if found is None:
            found = cache.put((table, group), self._read(table, level.shape, group, stored))
        return found

    def _stored(
        self, table: Table, shape: Shape, group: Sequence[int], stored: Sequence[Row] = ()
    ) -> list[Row]:
        """The chunks with these ids, which may have been fetched already."""
        stored = stored or self._database.rows(table, f"WHERE id IN ({str(list(group))[1:-1]})")
        own = [row for row in stored if (row.host, row.shape) == (self._host, shape.value)]
        if len(own) < len(group):
            self._database.damaged(f"rows of {table.name} are missing")
        return own

    def _read(
        self, table: Table, shape: Shape, group: Sequence[int], stored: Sequence[Row] = ()
    ) -> Rows:
        stored = self._stored(table, shape, group, stored)
        try:
            found = chunks.unpack(stored) if stored else _NOTHING
        except DamageError:
            whole = self._database.each(chunks.unpack, [[row] for row in stored])
            found = rows.join(whole, _NOTHING.dtype)
        if len(found) and "operation" in rows.fields(found):
            found["operation"][found["operation"] >= self._operation_count] = OVERFLOW
        return found

    def _samples(self, start_ns: int, end_ns: int) -> Iterator[Rows]:
        block = self._next_block(start_ns // _BLOCK_NS)
        while block is not None:
            found = self._block(block)
            if len(found):
                yield found
                # A host's samples do not overlap, so none of the later ones starts any earlier.
                if found["end_ns"][-1] > end_ns:
                    return
            block = self._next_block(block + 1)

    def _next_block(self, block: int) -> int | None:
        """The first from this one on in which a sample ends."""
        if block not in self._next_blocks:
            sql = "SELECT min(end_ns) FROM sample_rows WHERE host = ? AND end_ns >= ?"
            ends = self._database.integers(sql, self._host, block * _BLOCK_NS)
            usable = ends and block * _BLOCK_NS <= ends[0] <= FOREVER
            self._next_blocks[block] = ends[0] // _BLOCK_NS if usable else None
        return self._next_blocks[block]

    def _block(self, block: int) -> Rows:
        last_id = self._moment.last_ids[schema.SAMPLE_ROWS.name]
        cache, key = self._caches.samples, (self._host, block)
        for found in map(cache.get, (key, (*key, last_id))):
            if found is not None:
                return found
        found = self._sample_rows(
            "WHERE host = ? AND end_ns >= ? AND end_ns < ? AND +id <= ? ORDER BY end_ns",
            *(self._host, block * _BLOCK_NS, (block + 1) * _BLOCK_NS, last_id),
        )
        whole = (self.last_sample["end_ns"] >= (block + 1) * _BLOCK_NS).any()
        return cache.put(key if whole else (*key, last_id), found)

    def _sample_rows(self, clauses: str, *parameters: int) -> Rows:
        stored = self._database.rows(schema.SAMPLE_ROWS, clauses, *parameters)
        found = self._database.each(documents.samples_of, [stored])
        return found[0] if found else np.zeros(0, rows.sample_layout(0))


def _grouped(numbers: Iterable[int]) -> Iterator[tuple[int, ...]]:
    """The groups inside a range stay the same as its ends move, so the cache serves them again."""
    return (tuple(group) for _, group in groupby(numbers, lambda number: number // _GROUP_IDS))


def _joined(pieces: Iterable[Rows]) -> Iterator[Rows]:
    gathered: list[Rows] = []
    size = 0
    for piece in pieces:
        if len(piece):
            gathered.append(piece)
            size += piece.nbytes
        if size >= _JOIN_BYTES:
            yield rows.join(gathered)
            gathered, size = [], 0
    if gathered:
        yield rows.join(gathered)
