"""Finding and decoding one host's rows of each level, in one file or in those of a rotation."""

from __future__ import annotations

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, chain, groupby
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from glmon.history import folding, levels, refining, rows
from glmon.history.bursts import BurstBlock, gathered
from glmon.history.levels import FOREVER, Level, Shape
from glmon.history.names import OVERFLOW
from glmon.history.rows import Rows
from glmon.model.clock import SECOND
from glmon.recording import burst_chunks, chunks, documents, schema
from glmon.recording.parts import NEVER, FilePart, Reach
from glmon.recording.tables import DamageError, Row, Table

_MIB = 1 << 20
# Samples are decoded and cached a block of time at once.
_BLOCK_NS = 64 * SECOND
# A screen draws single events for no longer than this.
_CLOSE_NS = 30 * SECOND
# Small chunks are joined up to this size, since each costs a reader several numpy calls.
_JOIN_BYTES = 256 * 1024
# Chunks are decoded and cached together if their ids are this near: about a minute of one host.
_GROUP_IDS = 256
# What an array and its place in a cache cost, apart from the rows.
_ENTRY_BYTES = 600
_METRIC_BYTES = 40
_NOTHING = np.zeros(0, rows.SPAN)
# So are the outlines of this many files.
_GROUP_FILES = 32
_OF_LEVEL = "host = ? AND shape = ? AND width_ns = ?"
_IDS = np.dtype([("id", "<i8")])

#: Rows of one table that are decoded together: their ids, for each part by its place.
_Group = Sequence[tuple[int, Sequence[int]]]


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

    def __init__(self, metrics: int, files: int, *, for_screen: bool) -> None:
        self.files = files
        self.events = Cache[Rows](8 * _MIB)
        # As many as live history holds, which a close view may draw again at each key.
        self.close_events = Cache[Rows](40 * _MIB) if for_screen else self.events
        # Three minutes of the counters of eight GPUs.
        self.bursts = Cache[_BurstChunk](64 * _MIB)
        # Ten days of a workstation's widest rollups are 14 MiB.
        self.summaries = Cache[Rows]((16 if files == 1 else 48) * _MIB)
        # The widest view that is drawn from single samples has a few thousand.
        self.samples = Cache[Rows](min(max(8 * _MIB, 5000 * 8 * metrics), 64 * _MIB))


class StoredRows:
    """As of one moment, and as if the parts were one file. They are of one recorder, in order.

    `operation_count` is how many ids of operations have names. `unbroken` is the times for which
    no file is missing.
    """

    def __init__(
        self,
        parts: Sequence[FilePart],
        caches: Caches,
        operation_count: int,
        unbroken: Sequence[Reach],
    ) -> None:
        self._parts, self._caches, self._operation_count = parts, caches, operation_count
        self._unbroken = unbroken
        #: Asking one file for rows costs no more than finding out whether it has any.
        self._is_alone = len(parts) == caches.files == 1
        #: What each one's ids would start from, in one file.
        self._first_ids = [0, *accumulate(part.last_id(schema.CHUNKS) for part in parts)]
        self._reaches: dict[Level, NDArray[np.int64]] = {}
        self._not_outlined: dict[Shape, Rows] = {}
        self._next_blocks: dict[int, int | None] = {}

    def chunks(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        start_ns, end_ns = max(start_ns, 0), min(end_ns, FOREVER)
        if level == levels.SAMPLES:
            return self._samples(start_ns, end_ns)
        if level.shape is Shape.REFINEMENTS and self._derived_refinements:
            return iter([self._derived_refinements[level]])
        if level == levels.EVENTS:
            # One at a time, since they may be large and their reader may stop early.
            singles = (((at, (n,)),) for at, n in self._chunk_ids(level, start_ns, end_ns))
            caches = self._caches
            cache = caches.close_events if end_ns - start_ns <= _CLOSE_NS else caches.events
            return _joined(self._cached(schema.CHUNKS, level, one, cache) for one in singles)
        found = self._decoded(level, start_ns, end_ns)
        if level.shape is Shape.REFINEMENTS and len(self._parts) > 1:
            found = chain(found, self._late_refinements(level, start_ns, end_ns))
        if level in schema.FINE_SPANS:
            return _joined(chain(found, self._folded_spans(level, start_ns, end_ns)))
        if level in schema.OUTLINED:
            return _joined(chain(found, self._outlines(level, start_ns, end_ns)))
        return _joined(found)

    def burst_blocks(self, metric: int, start_ns: int, end_ns: int) -> Iterator[BurstBlock]:
        """A chunk is decoded once for all of its metrics, and only when one of them is wanted."""
        cache = self._caches.bursts
        groups = self._grouped(self._chunk_ids(levels.BURSTS, start_ns, min(end_ns, FOREVER)))
        for at, ids in chain.from_iterable(groups):
            part = self._parts[at]
            found = {number: cache.get((part.file.serial, number)) for number in ids}
            wanted = [n for n, c in found.items() if not c or c.blocks.get(metric, c) is None]
            for row in _stored(part, schema.CHUNKS, Shape.BURSTS, wanted) if wanted else ():
                decoded = _burst_chunk(part, row, metric)
                found[row.id] = cache.put((part.file.serial, row.id), decoded)
            yield from filter(None, (chunk.blocks.get(metric) for chunk in found.values() if chunk))

    @cached_property
    def last_sample(self) -> Rows:
        clauses = "WHERE host = ? AND +id <= ? ORDER BY end_ns DESC LIMIT 1"
        for part in reversed(self._parts):
            key = part.number, part.last_id(schema.SAMPLE_ROWS)
            if stored := part.database.rows(schema.SAMPLE_ROWS, clauses, *key):
                return _samples_of([(part, stored)])
        return _samples_of([])

    @cached_property
    def _derived_refinements(self) -> dict[Level, Rows]:
        """For files that store none, as format 1 does not. Empty for those that do."""
        stored = f"SELECT 1 FROM chunks WHERE {_OF_LEVEL} AND +id <= ? LIMIT 1"
        for at in self._reaching(levels.REFINEMENTS[0], 0, FOREVER):
            part = self._parts[at]
            key = part.number, Shape.REFINEMENTS.value, 0, part.last_id(schema.CHUNKS)
            if part.database.integers(stored, *key):
                return {}
        # Until its first sample, a file may have an hour of bursts and nothing for them to refine.
        numbers = self._chunk_ids(levels.BURSTS, 0, FOREVER) if len(self.last_sample) else ()
        bursts = (block for group in self._grouped(numbers) for block in self._bursts(group))
        first_ns = self._unbroken[0][0] if self._unbroken else 0
        found = refining.refinements_of(bursts, partial(self.chunks, levels.SAMPLES), first_ns)
        return {level: rows.merge(found, level.width_ns or 1) for level in levels.REFINEMENTS}

    def _bursts(self, group: _Group) -> list[BurstBlock]:
        parts = ((self._parts[at], ids) for at, ids in group)
        return gathered(
            block
            for part, ids in parts
            for block in _decoded_bursts(part, _stored(part, schema.CHUNKS, Shape.BURSTS, ids))
        )

    def _late_refinements(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        """Without those whose sample is in a file that is missing."""
        width_ns, late = level.width_ns or 1, schema.LATE_REFINEMENTS
        # Its reader takes a wide level's buckets whole.
        limits = start_ns // width_ns * width_ns, min(-(-end_ns // width_ns) * width_ns, FOREVER)
        edges = np.array(self._unbroken, np.int64).ravel()
        for found in filter(len, self._decoded(late, *limits)):
            yield found.compress(edges.searchsorted(found["start_ns"], "right") % 2 == 1)

    def _reaching(self, level: Level, start_ns: int, end_ns: int) -> list[int]:
        """The places of the parts whose samples or chunks may touch the range."""
        if self._is_alone:
            return [0]
        if level not in self._reaches:
            self._reaches[level] = np.array([part.reach(level) for part in self._parts]).T
        firsts, lasts = self._reaches[level]
        found: list[int] = np.flatnonzero((firsts < end_ns) & (lasts >= start_ns)).tolist()
        return found

    def _chunk_ids(
        self, level: Level, start_ns: int, end_ns: int, feeds_ns: int = 0
    ) -> Iterator[tuple[int, int]]:
        """Each with the place of its part."""
        for at in self._reaching(level, start_ns, end_ns):
            part = self._parts[at]
            first_ns, last_ns = NEVER if self._is_alone else self._reaches[level][:, at].tolist()
            if start_ns <= first_ns <= last_ns < end_ns:
                # Or each frame of a wide view would ask every file again.
                key = part.file.serial, part.number, part.last_id(schema.CHUNKS), level, feeds_ns
                if (known := self._caches.summaries.get(key)) is None:
                    ids = np.array(part.chunk_ids(level, feeds_ns), np.int64)
                    known = self._caches.summaries.put(key, ids.view(_IDS))
                numbers = known["id"].tolist()
            else:
                numbers = _ids_in(part, level, start_ns, end_ns, feeds_ns)
            yield from ((at, number) for number in numbers)

    def _grouped(self, numbers: Iterable[tuple[int, int]]) -> Iterator[_Group]:
        """The groups inside a range stay the same as its ends move, so the cache serves again."""
        first_ids = self._first_ids
        for _, near in groupby(numbers, lambda n: (first_ids[n[0]] + n[1]) // _GROUP_IDS):
            yield [(at, [n for _, n in its]) for at, its in groupby(near, itemgetter(0))]

    def _decoded(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        groups = self._grouped(self._chunk_ids(level, start_ns, end_ns))
        return (self._cached(schema.CHUNKS, level, group) for group in groups)

    def _folded_spans(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        numbers = self._chunk_ids(levels.EVENTS, start_ns, end_ns, level.width_ns)
        for group in self._grouped(numbers):
            key = level, self._key(group)
            if (spans := self._caches.summaries.get(key)) is None:
                events = self._read(schema.CHUNKS, Shape.EVENTS, group)
                spans = folding.spans_of(events, level.width_ns) if len(events) else _NOTHING
                self._caches.summaries.put(key, spans)
            yield spans

    def _outlines(self, level: Level, start_ns: int, end_ns: int) -> Iterator[Rows]:
        small: dict[int, list[tuple[int, Sequence[int]]]] = defaultdict(list)
        for at, part in enumerate(self._parts):
            for place in part.moment.outlines_of(part.number, level):
                if place.end_ns < start_ns or place.start_ns >= end_ns:
                    continue
                if place.sealed or len(self._parts) == 1 or part.moment.unsealed:
                    yield self._cached(schema.OUTLINES, level, [(at, [place.id])])
                else:
                    small[at // _GROUP_FILES].append((at, [place.id]))
        for group in small.values():
            yield self._cached(schema.OUTLINES, level, group)
        if level.shape not in self._not_outlined:
            self._not_outlined[level.shape] = self._read_not_outlined(level.shape)
        yield self._not_outlined[level.shape]

    def _read_not_outlined(self, shape: Shape) -> Rows:
        """Rows as they came may stand in any wider level, since readers merge what they get."""
        newer = "NOT INDEXED WHERE id > ? AND id <= ? AND host = ? AND feeds_ns > 0"
        samples, numbers = [], []
        for at, part in enumerate(self._parts):
            heading = part.moment.heading
            if part.is_all_outlined:
                continue
            if shape is Shape.ROLLUPS:
                key = heading.outlined_sample, part.last_id(schema.SAMPLE_ROWS), part.number
                samples.append((part, part.database.rows(schema.SAMPLE_ROWS, newer, *key)))
            else:
                key = heading.outlined_chunk, part.last_id(schema.CHUNKS), part.number
                sql = f"SELECT id FROM chunks {newer} AND shape = ?"
                numbers += [(at, n) for n in part.database.integers(sql, *key, shape.value)]
        if shape is Shape.ROLLUPS:
            return folding.rollups_of(_samples_of(samples))
        found = (self._cached(schema.CHUNKS, Level(shape), g) for g in self._grouped(numbers))
        return rows.join(list(filter(len, found)), _NOTHING.dtype)

    def _key(self, group: _Group) -> Hashable:
        return tuple((self._parts[at].file.serial, *ids) for at, ids in group)

    def _cached(
        self, table: Table, level: Level, group: _Group, cache: Cache[Rows] | None = None
    ) -> Rows:
        cache = cache or self._caches.summaries
        key = table, self._key(group)
        if (found := cache.get(key)) is None:
            found = self._read(table, level.shape, group)
            if table is schema.OUTLINES and len(group) > 1:
                found = rows.merge(found, level.width_ns)
            cache.put(key, found)
        return found

    def _read(self, table: Table, shape: Shape, group: _Group) -> Rows:
        parts = ((self._parts[at], ids) for at, ids in group)
        stored = [(part, row) for part, ids in parts for row in _stored(part, table, shape, ids)]
        try:
            # Rollups are unpacked together only while they have as many metrics.
            alike = groupby((row for _, row in stored), lambda row: row.record_bytes)
            whole = [chunks.unpack(list(some)) for _, some in alike]
        except DamageError:
            each = (part.database.each(chunks.unpack, [[row]]) for part, row in stored)
            whole = list(chain.from_iterable(each))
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
            sql, from_ns = "SELECT min(end_ns) FROM sample_rows WHERE", block * _BLOCK_NS
            parts = (self._parts[at] for at in self._reaching(levels.SAMPLES, from_ns, FOREVER))
            ends = (
                end_ns
                for part in parts
                for end_ns in part.database.integers(
                    f"{sql} host = ? AND end_ns >= ?", part.number, from_ns
                )
                if from_ns <= end_ns <= FOREVER
            )
            self._next_blocks[block] = next((end_ns // _BLOCK_NS for end_ns in ends), None)
        return self._next_blocks[block]

    def _block(self, block: int) -> Rows:
        limits = block * _BLOCK_NS, (block + 1) * _BLOCK_NS
        parts = [self._parts[at] for at in self._reaching(levels.SAMPLES, *limits)]
        cache, key = self._caches.samples, (block, *((p.file.serial, p.number) for p in parts))
        so_far = (*key, *(part.last_id(schema.SAMPLE_ROWS) for part in parts))
        for found in map(cache.get, (key, so_far)):
            if found is not None:
                return found
        clauses = "WHERE host = ? AND end_ns >= ? AND end_ns < ? AND +id <= ? ORDER BY end_ns"
        stored = []
        for part in parts:
            parameters = part.number, *limits, part.last_id(schema.SAMPLE_ROWS)
            stored.append((part, part.database.rows(schema.SAMPLE_ROWS, clauses, *parameters)))
        whole = (self.last_sample["end_ns"] >= limits[1]).any()
        return cache.put(key if whole else so_far, _samples_of(stored))


def _ids_in(part: FilePart, level: Level, start_ns: int, end_ns: int, feeds_ns: int) -> list[int]:
    key = (part.number, level.shape.value, level.width_ns)
    return part.database.integers(
        f"SELECT id FROM chunks WHERE {_OF_LEVEL} AND end_ns BETWEEN ? AND ? +"
        f" (SELECT max(end_ns - start_ns) FROM chunks WHERE {_OF_LEVEL})"
        " AND start_ns < ? AND feeds_ns >= ? AND +id <= ? ORDER BY +id",
        *(*key, start_ns, end_ns, *key),
        *(end_ns, feeds_ns, part.last_id(schema.CHUNKS)),
    )


def _stored(part: FilePart, table: Table, shape: Shape, ids: Sequence[int]) -> list[Row]:
    """The chunks or outlines with these ids."""
    if table is schema.OUTLINES and ids[0] in part.moment.unsealed:
        stored = [part.moment.unsealed[number] for number in ids]
    else:
        stored = part.database.rows(table, f"WHERE id IN ({', '.join('?' * len(ids))})", *ids)
    own = [row for row in stored if (row.host, row.shape) == (part.number, shape.value)]
    if len(own) < len(ids):
        part.database.damaged(f"rows of {table.name} are missing")
    return own


def _samples_of(stored: Sequence[tuple[FilePart, Sequence[Row]]]) -> Rows:
    try:
        return documents.samples_of([row for _, its in stored for row in its])
    except DamageError:
        each = (part.database.each(documents.samples_of, [its]) for part, its in stored)
        return rows.join(list(chain.from_iterable(each)), rows.sample_layout(0))


def _burst_chunk(part: FilePart, row: Row, metric: int) -> _BurstChunk:
    metrics = burst_chunks.metrics_in(row)
    if metrics and metric not in metrics:
        return _BurstChunk(dict.fromkeys(metrics), _METRIC_BYTES * len(metrics))
    blocks = _decoded_bursts(part, [row])
    apart = gathered(single for block in blocks for single in block.apart())
    nbytes = sum(block.nbytes for block in blocks) + _ENTRY_BYTES * len(apart) // 2
    return _BurstChunk({single.metrics[0]: single for single in apart}, nbytes)


def _decoded_bursts(part: FilePart, stored: Sequence[Row]) -> list[BurstBlock]:
    return list(chain.from_iterable(part.database.each(burst_chunks.unpack, stored)))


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
