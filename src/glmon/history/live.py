"""A host's recent past, in memory."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from glmon.history import levels
from glmon.history.digest import Digest, Digester
from glmon.history.leveled import LeveledTimeline
from glmon.history.levels import FOREVER, Level, Shape
from glmon.history.rows import Rows
from glmon.history.table import Table
from glmon.model.batch import Batch, LinkState, Marker
from glmon.model.clock import SECOND
from glmon.model.events import Operation, Queue
from glmon.model.timeline import HostState

_HOUR = 3600 * SECOND
_MIB = 1 << 20
#: By width; finer levels are kept for an hour.
_KEEP_NS = {10 * SECOND: 6 * _HOUR, 100 * SECOND: 24 * _HOUR}
#: For each level of that shape; other shapes get `_KEEP_BYTES_OTHERWISE`. Samples and rollups come
#: near theirs only with a thousand metrics, as on a server with 256 CPUs.
_KEEP_BYTES = {Shape.EVENTS: 32 * _MIB, Shape.SAMPLES: 48 * _MIB, Shape.ROLLUPS: 40 * _MIB}
_KEEP_BYTES_OTHERWISE = 4 * _MIB
_MAX_MARKERS = 10_000
#: The fields of `HostState` whose earlier values are kept, and how many of each.
_REMEMBERED = ("platform", "interval_ns", "catalogue", "link", "programs", "trace_notice")
_MAX_CHANGES = 256


class History(LeveledTimeline):
    """An hour in full and a day in outline, less where a level's size limit is reached first.

    `share` scales those size limits, for a monitor that watches many hosts.
    """

    def __init__(self, host: str, share: float = 1.0) -> None:
        self._host = host
        self._digester = Digester()
        self._lock = threading.Lock()
        self._tables = {
            level: Table(
                level.width_ns,
                _KEEP_NS.get(level.width_ns, _HOUR),
                int(share * _KEEP_BYTES.get(level.shape, _KEEP_BYTES_OTHERWISE)),
            )
            for level in levels.ALL
        }
        self._span: tuple[int, int] | None = None
        self._state = HostState()
        self._changes: dict[str, deque[tuple[int, Any]]] = {
            name: deque(maxlen=_MAX_CHANGES) for name in _REMEMBERED
        }
        self._markers: tuple[Marker, ...] = ()

    def add(self, batch: Batch) -> Digest:
        """Call it from one thread at a time. Returns the rows, which a recorder can use too."""
        digest = self._digester.digest(batch)
        with self._lock:
            for level, new_rows in digest.rows.items():
                self._tables[level].append(new_rows)
            self._extend_span(digest)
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
    def nbytes(self) -> int:
        with self._lock:
            return sum(table.nbytes for table in self._tables.values())

    def markers(self) -> Sequence[Marker]:
        return self._markers

    def span(self) -> tuple[int, int] | None:
        if self._span is None:
            return None
        first, last = self._span
        return max(first, self._tables[levels.ROLLUPS[-2]].complete_from_ns), last

    def state(self, at_ns: int | None = None) -> HostState:
        latest = self._state
        if at_ns is None or self._span is None or at_ns >= self._span[1]:
            return latest
        with self._lock:
            earlier = {
                name: next((value for time, value in reversed(log) if time <= at_ns), log[0][1])
                for name, log in self._changes.items()
                if log
            }
        if latest.sampled_ns is not None and at_ns >= latest.sampled_ns:
            return replace(latest, **earlier)
        values, sampled_ns = self.values_at(at_ns)
        return HostState(values=values, sampled_ns=sampled_ns, **earlier)

    def chunks(self, level: Level, start_ns: int, end_ns: int) -> Iterable[Rows]:
        with self._lock:
            return self._tables[level].chunks(start_ns, end_ns)

    def holds(self, level: Level, start_ns: int, end_ns: int) -> bool:
        return max(start_ns, 0) >= self._tables[level].complete_from_ns

    def _extend_span(self, digest: Digest) -> None:
        first, last = self._span or (FOREVER, 0)
        first, last = min(first, digest.batch.time_ns), max(last, digest.batch.time_ns)
        if sample := digest.batch.sample:
            first, last = min(first, sample.start_ns), max(last, sample.end_ns)
        if (durations := digest.rows.get(levels.DURATIONS[0])) is not None:
            first = min(first, int(durations["start_ns"].min()))
            last = max(last, int(durations["end_ns"].max()))
        self._span = first, last

    def _update_state(self, digest: Digest) -> None:
        batch = digest.batch
        news: dict[str, Any] = {
            name: value
            for name in ("platform", "interval_ns", "link", "processes")
            if (value := getattr(batch, name)) is not None
        }
        if batch.catalogue is not None:
            # Entries that did not change stay the same objects, so old catalogues cost little.
            old = self._state.catalogue
            news["catalogue"] = {
                m.id: old[m.id] if old.get(m.id) == m else m for m in batch.catalogue
            }
        if batch.sample:
            news.update(values=batch.sample.values, sampled_ns=batch.sample.end_ns)
        if trace := batch.trace:
            news.update(programs=trace.programs, running=digest.running, trace_notice=trace.notice)
        elif batch.link and batch.link.state is not LinkState.LIVE:
            # Nobody knows what runs there now, and a bar must not grow on a guess.
            news.update(running=())
        for name, log in self._changes.items():
            if name in news and not (log and log[-1][1] == news[name]):
                if not log and name in ("programs", "trace_notice"):
                    log.append((0, getattr(self._state, name)))
                log.append((batch.time_ns, news[name]))
        self._state = replace(self._state, **news)
