"""Finding and decoding one host's rows of each level."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np

from glmon.history import folding, levels, rows
from glmon.history.levels import FOREVER, Level, Shape
from glmon.history.names import OVERFLOW
from glmon.history.rows import Rows
from glmon.model.clock import SECOND
from glmon.recording import chunks, documents, schema
from glmon.recording.cache import Cache
from glmon.recording.database import Database
from glmon.recording.schema import DamageError, Row, Table

_MIB = 1 << 20
# Samples are decoded and cached a block of time at once.
_BLOCK_NS = 64 * SECOND
# Small chunks are joined up to this size, since each costs a reader several numpy calls.
_JOIN_BYTES = 256 * 1024
_CHUNKS_A_QUERY = 32
_OF_LEVEL = "host = ? AND shape = ? AND width_ns = ?"


@dataclass(frozen=True)
class Moment:
    """How much of a file had been written at one time. All but these rows never change."""

    heading: Row
    last_ids: dict[Table, int]
    unsealed: Sequence[Row]


@dataclass(frozen=True)
class Caches:
    """Apart, so that a pass over every event does not push out what each frame draws from."""

    events: Cache = field(default_factory=lambda: Cache(16 * _MIB))
    samples: Cache = field(default_factory=lambda: Cache(40 * _MIB))
    summaries: Cache = field(default_factory=lambda: Cache(32 * _MIB))


class StoredRows:
    """As of one moment. `operation_count` is how many ids of operations have names."""

    def __init__(
        self, database: Database, caches: Caches, moment: Moment, host: int, operation_count: int
    ) -> None:
        self._database, self._caches, self._moment = database, caches, moment
        self._host, self._operation_count = host, operation_count
        self._not_outlined: dict[Shape, Rows] = {}
        self._next_blocks: dict[int, int | None] = {}

    def chunks(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        start_ns, end_ns = max(start_ns, 0), min(end_ns, FOREVER)
        if level == levels.SAMPLES:
            return self._samples(start_ns, end_ns)
        found = self._decoded(schema.CHUNKS, level, self._chunk_ids(level, start_ns, end_ns))
        if level in schema.FINE_SPANS:
            found = chain(found, self._folded_spans(level, start_ns, end_ns))
        elif level in schema.OUTLINED:
            found = chain(found, self._outlines(level, start_ns, end_ns))
        return _joined(found)

    @cached_property
    def last_sample(self) -> Rows:
        clauses = "WHERE host = ? AND +id <= ? ORDER BY end_ns DESC LIMIT 1"
        return self._sample_rows(clauses, self._host, self._moment.last_ids[schema.SAMPLE_ROWS])

    def _chunk_ids(self, level: Level, start_ns: int, end_ns: int, feeds_ns: int = 0) -> list[int]:
        key = (self._host, level.shape.value, level.width_ns)
        return self._database.integers(
            f"SELECT id FROM chunks WHERE {_OF_LEVEL} AND end_ns BETWEEN ? AND ? +"
            f" (SELECT max(end_ns - start_ns) FROM chunks WHERE {_OF_LEVEL})"
            " AND start_ns < ? AND feeds_ns >= ? AND +id <= ? ORDER BY +id",
            *(*key, start_ns, end_ns, *key),
            *(end_ns, feeds_ns, self._moment.last_ids[schema.CHUNKS]),
        )

    def _folded_spans(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        for number in self._chunk_ids(levels.EVENTS, start_ns, end_ns, level.width_ns):
            spans = self._caches.summaries.get((level, number))
            if spans is None:
                events = list(self._decoded(schema.CHUNKS, levels.EVENTS, [number]))
                finest = folding.spans_of(rows.join(events, rows.EVENT), levels.SPANS[0].width_ns)
                spans = rows.merge(finest, level.width_ns)
                self._caches.summaries.put((level, number), spans)
            yield spans

    def _outlines(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        key = (self._host, level.shape.value, level.width_ns)
        sealed = self._database.integers(
            f"SELECT id FROM outlines WHERE sealed = 1 AND {_OF_LEVEL}"
            " AND end_ns >= ? AND start_ns < ? AND +id <= ?",
            *(*key, start_ns, end_ns, self._moment.last_ids[schema.OUTLINES]),
        )
        yield from self._decoded(schema.OUTLINES, level, sealed)
        for row in self._moment.unsealed:
            if row[1:4] == key and row.end_ns >= start_ns and row.start_ns < end_ns:
                cached = self._caches.summaries.get((schema.OUTLINES, row.id))
                yield from (
                    self._decode(schema.OUTLINES, level, [row]) if cached is None else [cached]
                )
        if level.shape not in self._not_outlined:
            self._not_outlined[level.shape] = self._read_not_outlined(level.shape)
        yield self._not_outlined[level.shape]

    def _read_not_outlined(self, shape: Shape) -> Rows:
        """Rows as they came may stand in any wider level, since readers merge what they get."""
        heading, last_ids = self._moment.heading, self._moment.last_ids
        newer = "NOT INDEXED WHERE id > ? AND id <= ? AND host = ? AND feeds_ns > 0"
        if shape is Shape.ROLLUPS:
            ids = heading.outlined_sample, last_ids[schema.SAMPLE_ROWS]
            return folding.rollups_of(self._sample_rows(newer, *ids, self._host))
        numbers = self._database.integers(
            f"SELECT id FROM chunks {newer} AND shape = ?",
            *(heading.outlined_chunk, last_ids[schema.CHUNKS], self._host, shape.value),
        )
        return rows.join(list(self._decoded(schema.CHUNKS, Level(shape), numbers)), rows.SPAN)

    def _decoded(self, table: Table, level: Level, numbers: Sequence[int]) -> Iterator[Rows]:
        cache = self._cache_for(level)
        # Events may be large, and a reader of them may stop early.
        step = 1 if level == levels.EVENTS else _CHUNKS_A_QUERY
        for at in range(0, len(numbers), step):
            cached = {number: cache.get((table, number)) for number in numbers[at : at + step]}
            yield from (found for found in cached.values() if found is not None)
            if missing := [number for number, found in cached.items() if found is None]:
                stored = self._database.rows(table, f"WHERE id IN ({str(missing)[1:-1]})")
                if len(stored) < len(missing):
                    self._database.damaged(f"rows of {table.name} are missing")
                yield from self._decode(table, level, stored)

    def _decode(self, table: Table, level: Level, stored: Sequence[Row]) -> list[Rows]:
        def read(row: Row) -> Rows:
            if (row.host, row.shape) != (self._host, level.shape.value):
                raise DamageError(f"an index of {table.name} is wrong")
            found = chunks.unpack(row)
            if "operation" in rows.fields(found):
                found["operation"][found["operation"] >= self._operation_count] = OVERFLOW
            return self._cache_for(level).put((table, row.id), found)

        return self._database.each(read, stored)

    def _cache_for(self, level: Level) -> Cache:
        raw = level in (levels.EVENTS, levels.BURSTS)
        return self._caches.events if raw else self._caches.summaries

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
        last_id = self._moment.last_ids[schema.SAMPLE_ROWS]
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
