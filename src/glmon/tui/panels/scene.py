"""What all panels draw from: one host's data for one frame, and the look of their titles."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from glmon.model.batch import LinkState
from glmon.model.events import PHASES_API, Kind, Operation, Queue
from glmon.model.metrics import Metric, Quality
from glmon.model.platform import Platform
from glmon.model.quantities import format_value
from glmon.model.timeline import Activity, HostState, Timeline, Window
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Cells
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.raster import Mask
from glmon.tui.draw.text import Span
from glmon.tui.options import PANEL_KEYS
from glmon.tui.state.calls import CallFacts, FailureMarks
from glmon.tui.state.legend import Legend
from glmon.tui.state.screen import Arrangement, ScreenState

#: A kernel that took less of a cell than this did not cause what the chart shows there.
_NEGLIGIBLE = 0.01
_SET_ASIDE = inks.faded(inks.NEUTRAL, inks.SET_ASIDE)


class Scene:
    """One host in one frame. Each thing is fetched once, and only if a panel asks."""

    def __init__(self, screen: ScreenState, timeline: Timeline) -> None:
        self.screen, self.timeline = screen, timeline
        self.viewport = screen.viewport
        self.glyphs = screen.appearance.glyphs
        self.latest = timeline.state()
        self.calls = screen.inspection.calls(timeline)

    @cached_property
    def state(self) -> HostState:
        """At the cursor, or else at the right edge."""
        instant_ns = self.viewport.cursor_ns or self.viewport.end_ns
        return self.latest if instant_ns is None else self.timeline.state(instant_ns)

    @cached_property
    def state_at_edge(self) -> HostState:
        viewport = self.viewport
        return self.state if viewport.cursor_ns is None else self.timeline.state(viewport.end_ns)

    @cached_property
    def overlay(self) -> Overlay:
        return Overlay(self.timeline, self.viewport.window, self.screen.legend)

    @cached_property
    def facts(self) -> CallFacts:
        return self.calls.facts()

    @cached_property
    def failure_marks(self) -> FailureMarks:
        window = self.viewport.window
        return self.calls.marks("view", window.start_ns, window.end_ns, self.facts)

    @property
    def traced(self) -> bool:
        """Whether any program's work has ever been seen here."""
        return len(self.timeline.operations) > 1

    @property
    def stale(self) -> bool:
        return self.state.link.state in (LinkState.STALE, LinkState.DOWN)

    def reading(
        self, metric: Metric, ink: Ink = inks.TEXT | inks.BOLD, value: float | None = None
    ) -> Span:
        """Measured, estimated, nominal, stale and missing values each look different."""
        # At the cursor, a program's metric may still be that of an earlier program.
        is_its_own = not metric.id.startswith("program.") or (
            self.state.catalogue.get(metric.id) == metric
        )
        value = self.state.values.get(metric.id) if value is None and is_its_own else value
        text = format_value(value, metric.unit)
        if value is None:
            return text, inks.MUTED
        if metric.quality is Quality.ESTIMATED:
            text = "≈" + text
        if self.stale:
            return f"({text})", inks.WARNING
        if metric.quality is Quality.NOMINAL:
            return text + " nominal", inks.MUTED
        return text, ink


class Overlay:
    """Which kernel ran under each cell of the time axis."""

    def __init__(self, timeline: Timeline, window: Window, legend: Legend) -> None:
        if len(timeline.operations) > 1:
            self.activity = timeline.activity(window)
        else:
            ids, shares = np.zeros(0, np.int64), np.zeros((0, window.columns))
            self.activity = Activity(ids, ids, shares, shares)
        # Read after the activity, so that they know of all that is in it.
        self.operations, self.queues = timeline.operations, timeline.queues
        rows = [self.operations[number] for number in self.activity.operations.tolist()]
        #: Phases are no commands, so they are kept apart from all else here.
        self.phases: Activity | None = None
        is_phase = [
            row.kind is Kind.PHASE if row.id else self.queue(queue).api == PHASES_API
            for row, queue in zip(rows, self.activity.queues.tolist(), strict=True)
        ]
        if any(is_phase):
            mask = np.array(is_phase)
            self.phases = Activity(*(field[mask] for field in self.activity))
            self.activity = Activity(*(field[~mask] for field in self.activity))
            rows = [row for row, apart in zip(rows, is_phase, strict=True) if not apart]
        # Id 0 stands for many names, and so has no colour.
        colours = [legend.colour(row) if row.id else inks.NEUTRAL for row in rows]
        #: These three have an element for each row of the activity.
        self.colours: Cells = np.array(colours, np.uint32)
        self.waits: Mask = np.array([row.kind is Kind.WAIT for row in rows], bool)
        self._on_device: Mask = np.array([row.kind.on_device for row in rows], bool)
        self.busy = (self.activity.busy[:, ::2] + self.activity.busy[:, 1::2]) / 2
        self.queue_ids: list[int] = sorted(set(self.activity.queues.tolist()))
        self._inks: dict[int | None, Cells] = {}

    def queue(self, queue_id: int) -> Queue:
        return self.queues.get(queue_id) or self.queues[0]

    def chart_inks(
        self, gpu: int | None, platform: Platform | None, chosen: Operation | None
    ) -> Cells:
        """For a chart of that GPU, or with None for one of the host. One ink for each cell."""
        if gpu not in self._inks:
            rows = ~self.waits
            if gpu is not None:
                mine = [q for q in self.queue_ids if gpu_of(self.queue(q), platform) == gpu]
                rows &= np.isin(self.activity.queues, mine) & self._on_device
            if chosen is None:
                self._inks[gpu] = self._leaders(rows, _NEGLIGIBLE, inks.NEUTRAL)
            else:
                rows &= self.activity.operations == chosen.id
                self._inks[gpu] = self._leaders(rows, 0, _SET_ASIDE)
        return self._inks[gpu]

    def running_in(self, cell: int) -> list[tuple[Operation, float]]:
        """What was on a device in one cell, with its share of that time; the busiest first."""
        shares: dict[int, float] = {}
        if 0 <= cell < self.busy.shape[1]:
            for row in np.flatnonzero((self.busy[:, cell] > 0) & ~self.waits).tolist():
                number = int(self.activity.operations[row])
                shares[number] = shares.get(number, 0) + float(self.busy[row, cell])
        ranked = sorted(shares.items(), key=lambda item: -item[1])
        return [(self.operations[number], share) for number, share in ranked]

    def _leaders(self, rows: Mask, least: float, otherwise: inks.Ink) -> Cells:
        busy = self.busy[rows]
        if not len(busy):
            return np.full(self.busy.shape[1], otherwise, np.uint32)
        leaders = self.colours[rows][busy.argmax(axis=0)]
        return np.where(busy.sum(axis=0) > least, leaders, np.uint32(otherwise))


def gpu_of(queue: Queue, platform: Platform | None) -> int | None:
    gpu = queue.device.gpu_in(platform) if queue.device and platform else None
    return gpu.number if gpu else None


def panel_colour(panel: str) -> Ink:
    return inks.role(panel) if panel in inks.ROLES else inks.ACCENT


def panel_title(arrangement: Arrangement, panel: str, title: str, subtitle: str = "") -> list[Span]:
    """With the key that toggles the panel, and underlined if it has the focus."""
    line = [(PANEL_KEYS[panel] + " ", inks.MUTED)] if panel in PANEL_KEYS else []
    focused = inks.UNDERLINE if arrangement.focus == panel else 0
    line.append((title, panel_colour(panel) | inks.BOLD | focused))
    return [*line, ("  " + subtitle, inks.MUTED)] if subtitle else line
