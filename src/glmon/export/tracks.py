"""A recording as the tracks of a trace viewer, whichever format carries them."""

from __future__ import annotations

from collections.abc import Sequence

from glmon.export.program_tracks import ProgramTracks
from glmon.export.selection import STRETCH_NS, Recorded, Selection
from glmon.export.writer import TraceWriter
from glmon.model.clock import SECOND
from glmon.model.metrics import Sample


def draw(selection: Selection, writer: TraceWriter) -> None:
    for timeline in selection.timelines:
        group = writer.group(timeline.host)
        counters = _Counters(timeline, writer, group, selection.fine_metrics(timeline))
        for sample in selection.samples_around(timeline):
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
        if selection.has_events:
            programs = ProgramTracks(selection.study(timeline), writer, place)
            for events in selection.events(timeline):
                for event in events:
                    programs.add(event)
            programs.finish()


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
