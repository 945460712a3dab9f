"""A host's recent past, in memory."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from glmon.history import folding, levels
from glmon.history.bursts import BurstBlock, BurstStore
from glmon.history.digest import REMEMBERED, Digest, Digester, StateChange, widened
from glmon.history.level_store import LevelStore
from glmon.history.leveled import LeveledTimeline
from glmon.history.levels import FOREVER, Level, Shape
from glmon.history.names import OVERFLOW
from glmon.history.rows import Rows
from glmon.model.batch import Batch, Marker
from glmon.model.calls import Subject
from glmon.model.clock import SECOND
from glmon.model.events import Operation, Queue, Running, Variant
from glmon.model.timeline import HostState

_HOUR = 3600 * SECOND
_MIB = 1 << 20
#: By width; finer levels are kept for an hour.
_KEEP_NS = {10 * SECOND: 6 * _HOUR, 100 * SECOND: 24 * _HOUR}
#: For each level of that shape; other shapes get `_KEEP_BYTES_OTHERWISE`. Samples and rollups come
#: near theirs only with a thousand metrics, as on a server with 256 CPUs.
_KEEP_BYTES = {
    Shape.EVENTS: 32 * _MIB,
    Shape.SAMPLES: 48 * _MIB,
    Shape.ROLLUPS: 40 * _MIB,
    Shape.REFINEMENTS: 16 * _MIB,
}
_KEEP_BYTES_OTHERWISE = 4 * _MIB
#: Nine minutes of one GPU's counters beside an hour of its power readings; a minute for eight GPUs.
_KEEP_BURST_BYTES = 48 * _MIB
_MAX_MARKERS = 10_000
#: For each field whose earlier values are kept.
_MAX_CHANGES = 256


class Backlog(NamedTuple):
    """All that a history holds, for a recording that starts late."""

    metrics: tuple[str, ...]
    operations: tuple[Operation, ...]
    queues: tuple[Queue, ...]
    changes: Sequence[StateChange]
    markers: Sequence[Marker]
    span: tuple[int, int] | None
    running: tuple[Running, ...]
    rows: Mapping[Level, Sequence[Rows]]
    #: Each level has forgotten what came before this.
    complete_from_ns: Mapping[Level, int]
    bursts: Sequence[BurstBlock] = ()
    variants: tuple[Variant, ...] = ()
    subjects: tuple[Subject, ...] = ()


class History(LeveledTimeline):
    """An hour in full and a day in outline, less where a level's size limit is reached first.

    `share` scales those size limits, for a monitor that watches many hosts.
    """

    def __init__(self, host: str, share: float = 1.0) -> None:
        self._host = host
        self._digester = Digester()
        self._lock = threading.Lock()
        self._tables = {
            level: LevelStore(
                level.width_ns,
                _KEEP_NS.get(level.width_ns, _HOUR),
                int(share * _KEEP_BYTES.get(level.shape, _KEEP_BYTES_OTHERWISE)),
            )
            for level in levels.ALL
        }
        self._burst_store = BurstStore(_HOUR, int(share * _KEEP_BURST_BYTES))
        self._span: tuple[int, int] | None = None
        self._state = HostState()
        self._changes: dict[str, deque[StateChange]] = {
            name: deque(maxlen=_MAX_CHANGES) for name in REMEMBERED
        }
        self._markers: tuple[Marker, ...] = ()

    def add(self, batch: Batch) -> Digest:
        """Call it from one thread at a time. Returns the rows, which a recorder can use too."""
        digest = self._digester.digest(batch)
        with self._lock:
            for level, new_rows in digest.rows.items():
                self._tables[level].append(new_rows)
            for block in digest.bursts:
                self._burst_store.append(block)
            if batch.sample:
                rollups = folding.rollups_of(digest.rows[levels.SAMPLES])
                for level in levels.ROLLUPS:
                    self._tables[level].append(rollups)
            self._span = widened(self._span, digest.span)
            self._update_state(digest)
            if batch.markers:
                markers = sorted([*self._markers, *batch.markers], key=lambda m: m.time_ns)
                self._markers = tuple(markers[-_MAX_MARKERS:])
        return digest

    @property
    def host(self) -> str:
        return self._host

    @property
    def metric_columns(self) -> Mapping[str, int]:
        return self._digester.names.metrics

    @property
    def operations(self) -> Mapping[int, Operation]:
        return self._digester.names.operations

    @property
    def queues(self) -> Mapping[int, Queue]:
        return self._digester.names.queues

    @property
    def variants(self) -> Mapping[int, Variant]:
        return self._digester.names.variants

    @property
    def subjects(self) -> Mapping[int, Subject]:
        return self._digester.subjects.by_id

    @property
    def nbytes(self) -> int:
        with self._lock:
            return self._burst_store.nbytes + sum(table.nbytes for table in self._tables.values())

    def markers(self) -> Sequence[Marker]:
        return self._markers

    def span(self) -> tuple[int, int] | None:
        if self._span is None:
            return None
        first, last = self._span
        return max(first, self._tables[levels.ROLLUPS[-2]].complete_from_ns), last

    def latest_state(self) -> HostState:
        return self._state

    def remembered(self, at_ns: int) -> Mapping[str, Any]:
        with self._lock:
            return {
                name: next((c for c in reversed(log) if c.time_ns <= at_ns), log[0]).value
                for name, log in self._changes.items()
                if log
            }

    def chunks(self, level: Level, start_ns: int, end_ns: int) -> Iterable[Rows]:
        with self._lock:
            return self._tables[level].chunks(start_ns, end_ns)

    def holds(self, level: Level, start_ns: int, end_ns: int) -> bool:
        return max(start_ns, 0) >= self._tables[level].complete_from_ns

    def burst_blocks(self, metric: int, start_ns: int, end_ns: int) -> Iterable[BurstBlock]:
        with self._lock:
            return self._burst_store.blocks(metric, start_ns, end_ns)

    def holds_bursts(self, metric: int, start_ns: int, end_ns: int) -> bool:
        return max(start_ns, 0) >= self._burst_store.complete_from_ns(metric)

    def backlog(self) -> Backlog:
        """Costs no copying. Call it between one `add` and the next."""
        with self._lock:
            return Backlog(
                tuple(self.metric_columns),
                tuple(item for item in self.operations.values() if item.id != OVERFLOW),
                tuple(item for item in self.queues.values() if item.id != OVERFLOW),
                [change for log in self._changes.values() for change in log],
                self._markers,
                self.span(),
                self._state.running,
                {level: table.chunks(0, FOREVER) for level, table in self._tables.items()},
                {level: table.complete_from_ns for level, table in self._tables.items()}
                | {levels.BURSTS: self._burst_store.complete_from_ns()},
                self._burst_store.all_blocks(),
                tuple(item for item in self.variants.values() if item.id != OVERFLOW),
                tuple(self.subjects.values()),
            )

    def _update_state(self, digest: Digest) -> None:
        batch = digest.batch
        news: dict[str, Any] = {}
        for change in digest.changes:
            self._changes[change.field].append(change)
            news[change.field] = change.value
        if batch.processes is not None:
            news.update(processes=batch.processes)
        if batch.sample:
            news.update(values=batch.sample.values, sampled_ns=batch.sample.end_ns)
        if digest.running is not None:
            news.update(running=digest.running)
        self._state = replace(self._state, **news)
