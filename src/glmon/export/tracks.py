"""A recording as the tracks of a trace viewer, whichever format carries them."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from typing import Protocol

from glmon.export.selection import (
    STRETCH_NS,
    TIMING_NAMES,
    Recorded,
    Selection,
    has_failed,
    is_inferred,
    is_summary,
    kind_name,
    queue_of,
    work_sizes,
)
from glmon.model.clock import SECOND
from glmon.model.events import Event, Queue
from glmon.model.metrics import Sample

Details = Mapping[str, int | str]


class TraceWriter(Protocol):
    """Each of the first three makes something, and returns the number to call it by."""

    def group(self, name: str) -> int: ...

    def track(self, group: int, name: str) -> int: ...

    def counter(self, group: int, name: str, unit: str) -> int: ...

    def value(self, counter: int, time_ns: int, value: float) -> None: ...

    def instant(self, track: int, time_ns: int, name: str, details: Details) -> None: ...

    def slice(
        self, track: int, start_ns: int, end_ns: int, name: str, category: str, details: Details
    ) -> None: ...


def draw(selection: Selection, writer: TraceWriter) -> None:
    for timeline in selection.timelines:
        group = writer.group(timeline.host)
        counters = _Counters(timeline, writer, group, selection.fine_metrics(timeline))
        for sample in selection.samples(timeline):
            counters.add(sample)
        counters.finish()
        if markers := selection.markers(timeline):
            track = writer.track(group, "markers")
            for marker in markers:
                writer.instant(track, marker.time_ns, marker.note or "marker", {})
        for gap in selection.uncounted(timeline):
            track = writer.track(group, "counts incomplete")
            writer.slice(track, gap.start_ns, gap.end_ns, gap.cause, "gap", {})
        place = f" on {timeline.host}" if len(selection.timelines) > 1 else ""
        queues = _Queues(timeline, writer, place)
        for events in selection.events(timeline):
            for event in events:
                queues.add(event)


class _Counters:
    """A viewer holds a counter's value until the next, so gaps are marked on a track.

    Those of `fine_metrics` follow the readings that a device took between samples.
    """

    def __init__(
        self, timeline: Recorded, writer: TraceWriter, group: int, fine_metrics: Sequence[str]
    ) -> None:
        self._timeline, self._catalogue = timeline, timeline.state().catalogue
        self._fine_metrics = dict.fromkeys(fine_metrics)
        #: Those whose fine metrics have yet to be drawn.
        self._stretch: list[Sample] = []
        self._writer, self._group = writer, group
        self._counters: dict[str, int] = {}
        self._values: dict[str, float] = {}
        self._gaps: int | None = None
        self._previous: Sample | None = None

    def add(self, sample: Sample) -> None:
        if previous := self._previous:
            if sample.start_ns - previous.end_ns > (previous.end_ns - previous.start_ns) // 2:
                self._writer.slice(
                    self._gap_track(), previous.end_ns, sample.start_ns, "no samples", "gap", {}
                )
            for name in sorted(previous.values.keys() - sample.values.keys()):
                self._writer.instant(self._gap_track(), sample.start_ns, f"{name} stops", {})
        # A value is a mean over its interval, so it holds from the start of that.
        for name, value in sample.values.items():
            if name not in self._fine_metrics:
                self._set(name, sample.start_ns, value)
        if self._stretch and sample.end_ns - self._stretch[0].start_ns > STRETCH_NS:
            self._draw_stretch()
        self._stretch.append(sample)
        self._previous = sample

    def finish(self) -> None:
        if self._previous:
            self._draw_stretch()
            for name, value in self._previous.values.items():
                self._set(name, self._previous.end_ns, self._values.get(name, value))

    def _draw_stretch(self) -> None:
        first_ns, last_ns = self._stretch[0].start_ns, self._stretch[-1].end_ns
        for name in self._fine_metrics:
            self._draw_line(name, first_ns, last_ns)
        self._stretch = []

    def _draw_line(self, name: str, start_ns: int, end_ns: int) -> None:
        is_short = end_ns - start_ns <= STRETCH_NS
        line = self._timeline.step_line(name, start_ns, end_ns) if is_short else None
        if line is not None and len(line.values):
            for time_ns, value in zip(line.start_ns.tolist(), line.values.tolist(), strict=True):
                if value != self._values.get(name):
                    self._set(name, time_ns, value)
        elif end_ns - start_ns > SECOND and self._timeline.has_bursts(name, start_ns, end_ns):
            # It is too long, or the recording holds the readings of only a part of it.
            middle_ns = (start_ns + end_ns) // 2
            self._draw_line(name, start_ns, middle_ns)
            self._draw_line(name, middle_ns, end_ns)
        else:
            for sample in self._stretch:
                if name in sample.values and sample.start_ns < end_ns and sample.end_ns > start_ns:
                    self._set(name, max(sample.start_ns, start_ns), sample.values[name])

    def _set(self, name: str, time_ns: int, value: float) -> None:
        if name not in self._counters:
            unit = self._catalogue[name].unit.value if name in self._catalogue else ""
            self._counters[name] = self._writer.counter(self._group, name, unit)
        self._writer.value(self._counters[name], time_ns, value)
        self._values[name] = value

    def _gap_track(self) -> int:
        if self._gaps is None:
            self._gaps = self._writer.track(self._group, "gaps")
        return self._gaps


class _Lanes:
    """A queue's track, and more for commands that overlap, which a viewer would drop or nest."""

    def __init__(self, writer: TraceWriter, group: int, name: str) -> None:
        self._writer, self._group, self._name = writer, group, name
        self.main = writer.track(group, name)
        self._main_free_ns = 0
        #: A heap of when each is next free, and its track.
        self._others: list[tuple[int, int]] = []

    def free_track(self, start_ns: int, end_ns: int) -> int:
        if start_ns >= self._main_free_ns:
            self._main_free_ns = end_ns
            return self.main
        if self._others and self._others[0][0] <= start_ns:
            _, track = heapq.heappop(self._others)
        else:
            name = f"{self._name} (overlap {len(self._others) + 1})"
            track = self._writer.track(self._group, name)
        heapq.heappush(self._others, (end_ns, track))
        return track


class _Queues:
    def __init__(self, timeline: Recorded, writer: TraceWriter, place: str) -> None:
        self._timeline, self._writer, self._place = timeline, writer, place
        self._operations = timeline.operations
        self._groups: dict[str, int] = {}
        self._lanes: dict[int, _Lanes] = {}

    def add(self, event: Event) -> None:
        operation = self._operations[event.operation]
        lanes = self._lanes.get(event.queue) or self._add_queue(event.queue)
        details = _details(event)
        if is_summary(event):
            details["mean_ns"] = event.end_ns - event.start_ns
            name = f"{operation.name} (summary of {event.weight})"
            self._writer.instant(lanes.main, event.start_ns, name, details)
        elif not event.has_duration:
            self._writer.instant(lanes.main, event.start_ns, f"{operation.name} (failed)", details)
        else:
            track = lanes.free_track(event.start_ns, event.end_ns)
            category = kind_name(operation.kind)
            name = f"{operation.name} (failed)" if has_failed(event) else operation.name
            self._writer.slice(track, event.start_ns, event.end_ns, name, category, details)

    def _add_queue(self, queue_id: int) -> _Lanes:
        queue = queue_of(self._timeline, queue_id)
        program = (f"{queue.program} {queue.pid}" if queue else "other programs") + self._place
        if program not in self._groups:
            self._groups[program] = self._writer.group(program)
        self._lanes[queue_id] = _Lanes(self._writer, self._groups[program], _queue_name(queue))
        return self._lanes[queue_id]


def _queue_name(queue: Queue | None) -> str:
    if queue is None:
        return "other queues"
    if not queue.number:
        return "builds and waits"
    return f"queue {queue.number}" + (f": {queue.device.name}" if queue.device else "")


def _details(event: Event) -> dict[str, int | str]:
    timing = "inferred" if is_inferred(event) else TIMING_NAMES[event.timing]
    details: dict[str, int | str] = {"timing": timing}
    for name, sizes in zip(("global_size", "local_size"), work_sizes(event), strict=True):
        if sizes:
            details[name] = "x".join(map(str, sizes))
    if event.moved:
        details["bytes"] = event.moved
    if 0 < event.queued_ns <= event.start_ns:
        details["queue_delay_ns"] = event.start_ns - event.queued_ns
    if event.weight > 1:
        details["weight"] = event.weight
    return details
