"""What one frame knows of one host. Each thing is fetched once, and only if a panel asks."""

from __future__ import annotations

from functools import cached_property

from glmon.model.batch import LinkState
from glmon.model.metrics import Metric, Quality
from glmon.model.quantities import format_value
from glmon.model.timeline import HostState, Timeline
from glmon.tui.draw import ink as inks
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.text import Span
from glmon.tui.panels.overlay import Overlay
from glmon.tui.state.screen import ScreenState


class Scene:
    def __init__(self, session: ScreenState, timeline: Timeline) -> None:
        self.session, self.timeline = session, timeline
        self.viewport = session.viewport
        self.glyphs = session.appearance.glyphs
        self.latest = timeline.state()

    @cached_property
    def state(self) -> HostState:
        """At the cursor, or else at the right edge."""
        instant_ns = self.viewport.cursor_ns or self.viewport.end_ns
        return self.latest if instant_ns is None else self.timeline.state(instant_ns)

    @cached_property
    def overlay(self) -> Overlay:
        return Overlay(self.timeline, self.viewport.window, self.session.legend)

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
        value = self.state.values.get(metric.id) if value is None else value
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
