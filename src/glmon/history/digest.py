"""Turns each batch into rows with lasting ids, once, for live history and a recording alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.history import folding, levels, rows
from glmon.history.bursts import BurstBlock, blocks_of
from glmon.history.levels import Level
from glmon.history.names import KnownSubjects, Names
from glmon.history.refining import Refiner
from glmon.history.rows import Rows
from glmon.model.batch import Batch, LinkState
from glmon.model.calls import Count, Subject
from glmon.model.clock import SECOND
from glmon.model.events import Operation, Queue, Running, Tally, Timing, Trace, Uncounted, Variant
from glmon.model.metrics import Sample

Ids = NDArray[np.integer[Any]]

# An event outside these bounds of its batch has a broken clock behind it. Drawn, it would stretch
# the timeline until nothing else showed, so it counts as lost.
_OLDEST_EVENT_NS = 30 * 86_400 * SECOND
_LATEST_EVENT_NS = 60 * SECOND

#: The fields of `HostState` whose earlier values are kept.
REMEMBERED = (
    *("platform", "interval_ns", "catalogue", "link"),
    *("programs", "trace_notice", "uncounted", "abandoned", "outcome"),
)
#: Past this many causes of uncounted launches, the last stands for all later ones too.
_MAX_CAUSES = 16


class StateChange(NamedTuple):
    """A new value for one of `REMEMBERED`. A field's first value holds before its time too."""

    time_ns: int
    field: str
    value: Any


@dataclass
class Digest:
    batch: Batch
    #: The first and last instants that it tells of.
    span: tuple[int, int]
    changes: list[StateChange] = field(default_factory=list)
    #: New metric columns, in order, then new or changed names. The rows below may use them.
    metrics: tuple[str, ...] = ()
    operations: tuple[Operation, ...] = ()
    queues: tuple[Queue, ...] = ()
    variants: tuple[Variant, ...] = ()
    subjects: tuple[Subject, ...] = ()
    #: Not yet merged to each level's width, and shared between levels: never change them.
    #: Rollups are left to whoever wants them, since a recorder folds a hundred samples at once.
    rows: dict[Level, Rows] = field(default_factory=dict)
    bursts: Sequence[BurstBlock] = ()
    #: The first and last times of bursts that a recorder has given up.
    unkept_bursts: tuple[int, int] | None = None
    #: With lasting ids. None is no news.
    running: tuple[Running, ...] | None = None

    def put(self, ladder: Sequence[Level], new_rows: Rows) -> None:
        if len(new_rows):
            self.rows.update(dict.fromkeys(ladder, new_rows))


def widened(span: tuple[int, int] | None, other: tuple[int, int]) -> tuple[int, int]:
    return other if span is None else (min(span[0], other[0]), max(span[1], other[1]))


class Digester:
    """Follows one host."""

    def __init__(self) -> None:
        self.names = Names()
        self.subjects = KnownSubjects()
        self._refiner: Refiner | None = None
        self._previous_ns: int | None = None
        self._remembered: dict[str, Any] = {}

    def digest(self, batch: Batch) -> Digest:
        digest = Digest(batch, (batch.time_ns, batch.time_ns), self._changes(batch))
        if batch.sample or batch.bursts:
            sampled = batch.sample.values if batch.sample else ()
            digest.metrics = self.names.add_metrics([*sampled, *(b.metric for b in batch.bursts)])
        if batch.sample:
            digest.put([levels.SAMPLES], self._sample(batch.sample))
            digest.span = widened(digest.span, (batch.sample.start_ns, batch.sample.end_ns))
        digest.bursts = blocks_of(batch.bursts, self.names.metrics)
        self._refiner = self._refiner or Refiner(batch.time_ns)
        refinements = self._refiner.add(digest.rows.get(levels.SAMPLES), digest.bursts)
        digest.put(levels.REFINEMENTS, refinements)
        lost, shed = 0, 0
        if batch.trace:
            lost = batch.trace.lost + self._add_trace(digest, batch.trace)
            shed = batch.trace.shed
        elif batch.link and batch.link.state is not LinkState.LIVE:
            # Nobody knows what runs there now, and a bar must not grow on a guess.
            digest.running = ()
        if lost or shed or batch.dropped_samples:
            loss = (batch.time_ns, batch.time_ns, lost, shed, batch.dropped_samples)
            digest.put(levels.LOSSES, np.array([loss], rows.LOSS))
        if batch.sample or batch.trace:
            self._previous_ns = batch.time_ns
        return digest

    def _changes(self, batch: Batch) -> list[StateChange]:
        told = [
            StateChange(batch.time_ns, name, value)
            for name in ("platform", "interval_ns", "link", "outcome")
            if (value := getattr(batch, name)) is not None
        ]
        if batch.catalogue is not None:
            # Entries that did not change stay the same objects, so old catalogues cost little.
            old = self._remembered.get("catalogue", {})
            catalogue = {m.id: old[m.id] if old.get(m.id) == m else m for m in batch.catalogue}
            told.append(StateChange(batch.time_ns, "catalogue", catalogue))
        if batch.trace:
            if "programs" not in self._remembered:
                told += [StateChange(0, "programs", ()), StateChange(0, "trace_notice", "")]
            told.append(StateChange(batch.time_ns, "programs", batch.trace.programs))
            told.append(StateChange(batch.time_ns, "trace_notice", batch.trace.notice))
            if batch.trace.uncounted:
                known = self._remembered.get("uncounted", ())
                merged = _merged_by_cause([*known, *batch.trace.uncounted])
                told.append(StateChange(batch.time_ns, "uncounted", merged))
            if batch.trace.abandoned > 0:
                if "abandoned" not in self._remembered:
                    told.append(StateChange(0, "abandoned", 0))
                count = self._remembered.get("abandoned", 0) + batch.trace.abandoned
                told.append(StateChange(batch.time_ns, "abandoned", count))
        changes = []
        for change in told:
            if self._remembered.get(change.field) != change.value:
                self._remembered[change.field] = change.value
                changes.append(change)
        return changes

    def _sample(self, sample: Sample) -> Rows:
        values = [sample.values.get(name, math.nan) for name in self.names.metrics]
        return np.array([(sample.start_ns, sample.end_ns, values)], rows.sample_layout(len(values)))

    def _add_trace(self, digest: Digest, trace: Trace) -> int:
        """Returns how many of its events were unusable."""
        now_ns = digest.batch.time_ns
        digest.operations = self.names.bind_operations(trace.operations)
        digest.queues = self.names.bind_queues(trace.queues)
        digest.variants = self.names.bind_variants(trace.variants)
        digest.subjects = self.subjects.add(trace.subjects)
        if trace.counts:
            digest.put(levels.COUNTS, self._counts(trace.counts, now_ns))
        if trace.tallies:
            digest.put(levels.LAUNCHES, self._launches(trace.tallies, now_ns))
        digest.running = ()
        if trace.running:
            operations, queues, since = np.array(trace.running, np.int64).T
            lasting = (
                self.names.lasting_operations(operations).tolist(),
                self.names.lasting_queues(queues).tolist(),
                np.clip(since, max(now_ns - _OLDEST_EVENT_NS, 0), now_ns).tolist(),
            )
            digest.running = tuple(map(Running, *lasting))
        if not trace.events:
            return 0
        received = np.frombuffer(trace.events, rows.EVENT, len(trace.events) // rows.EVENT.itemsize)
        events = received.compress(_plausible(received, now_ns))
        self._name(events, *(events[name] for name in rows.WHO))
        digest.put([levels.EVENTS], events)
        digest.put(levels.SPANS, folding.spans_of(events, levels.SPANS[0].width_ns))
        durations = folding.durations_of(events, levels.DURATIONS[0].width_ns)
        digest.put(levels.DURATIONS, durations)
        if len(durations):
            digest.span = widened(digest.span, rows.extent(durations))
        return len(received) - len(events)

    def _launches(self, tallies: Sequence[Tally], now_ns: int) -> Rows:
        operations, queues, counts, sizes, variants = np.array(tallies, np.int64).T
        launches = np.empty(len(tallies), rows.LAUNCH)
        launches["start_ns"] = min(self._previous_ns or now_ns, now_ns)
        launches["end_ns"] = now_ns
        self._name(launches, operations, variants, queues)
        launches["launches"], launches["bytes"] = counts, sizes
        return launches

    def _counts(self, counts: Sequence[Count], now_ns: int) -> Rows:
        told = dict(zip(Count._fields, np.array(counts, np.int64).T, strict=True))
        found = np.empty(len(counts), rows.COUNT)
        self._name(found, *(told[name] for name in rows.WHO))
        found["end_ns"] = np.clip(told["end_ns"], max(now_ns - _OLDEST_EVENT_NS, 0), now_ns)
        found["start_ns"] = np.clip(
            told["start_ns"], max(now_ns - _OLDEST_EVENT_NS, 0), found["end_ns"]
        )
        found["subject"] = np.maximum(told["subject"], 0)
        found["number"], found["amount"] = told["number"], told["amount"]
        return found

    def _name(self, named: Rows, operations: Ids, variants: Ids, queues: Ids) -> None:
        """Gives the rows the lasting ids for these of the agent's."""
        named["operation"] = self.names.lasting_operations(operations)
        named["variant"] = self.names.lasting_variants(variants)
        named["queue"] = self.names.lasting_queues(queues)


def _merged_by_cause(gaps: Sequence[Uncounted]) -> tuple[Uncounted, ...]:
    merged: dict[str, Uncounted] = {}
    for gap in gaps:
        has_room = gap.cause in merged or len(merged) < _MAX_CAUSES
        known = merged.get(gap.cause, gap) if has_room else next(reversed(merged.values()))
        limits = widened((known.start_ns, known.end_ns), (gap.start_ns, gap.end_ns))
        merged[known.cause] = Uncounted(*limits, known.cause)
    return tuple(merged.values())


def _plausible(events: Rows, now_ns: int) -> NDArray[np.bool_]:
    starts, ends = events["start_ns"], events["end_ns"]
    in_time = (starts >= max(now_ns - _OLDEST_EVENT_NS, 0)) & (ends <= now_ns + _LATEST_EVENT_NS)
    well_formed = (
        (starts <= ends) & (events["weight"] > 0) & (events["timing"] <= Timing.HOST.value)
    )
    mask: NDArray[np.bool_] = in_time & well_formed
    return mask
