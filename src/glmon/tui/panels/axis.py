"""The time axis, and the marks that cross every chart: markers, the selection and the cursor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmon.model.clock import SECOND
from glmon.model.quantities import format_duration
from glmon.tui.draw import box
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import SPACE, Canvas, Rect
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.text import shorten
from glmon.tui.draw.times import clock_label, local_time, step_at_least, step_at_most, tick_label
from glmon.tui.panels.scene import Scene
from glmon.tui.state.viewport import Viewport

_SCALE_WIDTH = 8
_LABEL_WIDTHS = ((110, 24), (64, 22), (40, 14))
_CELLS_PER_TICK = 16
_LONGEST_NOTE = 28


class Gutter(NamedTuple):
    """Where the labels end and the time axis begins. Every chart and lane shares it."""

    label_x: int
    label_width: int
    #: 0 where the scale is written over the chart's oldest corner.
    scale_width: int
    plot_x: int
    cells: int

    @classmethod
    def for_width(cls, width: int) -> Gutter:
        label_width = next((wide for least, wide in _LABEL_WIDTHS if width >= least), 0)
        scale_width = _SCALE_WIDTH if width >= _LABEL_WIDTHS[0][0] else 0
        plot_x = 2 + label_width + (scale_width or 1) + 1 if label_width else 1
        return cls(2, label_width, scale_width, plot_x, max(width - plot_x - 1, 1))

    @property
    def text_width(self) -> int:
        """For a row that has no scale."""
        return max(self.plot_x - 2 - self.label_x, 0)

    def plot(self, y: int, rows: int) -> Rect:
        return Rect(self.plot_x, y, self.cells, rows)


def draw_axis(canvas: Canvas, row: Rect, gutter: Gutter, viewport: Viewport) -> None:
    """The bottom of the charts' frame."""
    width = [(format_duration(viewport.width_ns), inks.TEXT), (" in view", inks.MUTED)]
    box.rule(canvas, row, box.BOTTOM, width if gutter.label_width > 15 else ())
    # It takes two labels to show a scale.
    step_ns = min(
        step_at_least(viewport.cell_ns * _CELLS_PER_TICK), step_at_most(viewport.width_ns / 2)
    )
    # Ticks fall on round times of the local clock, whatever its offset.
    offset_ns = local_time(viewport.start_ns).tm_gmtoff * SECOND
    first_ns = viewport.start_ns + -(viewport.start_ns + offset_ns) % step_ns
    cursor, taken = "", range(0)
    if viewport.cursor_ns is not None and 0 <= viewport.cell_at(viewport.cursor_ns) < gutter.cells:
        cursor = f" {clock_label(viewport.cursor_ns, viewport.cell_ns)} "
        x = gutter.plot_x + viewport.cell_at(viewport.cursor_ns) - len(cursor) // 2
        x = max(min(x, row.right - 1 - len(cursor)), 0)
        taken = range(x, x + len(cursor))
    free_x, labels = gutter.plot_x, 0
    for time_ns in range(first_ns, viewport.start_ns + viewport.width_ns, step_ns):
        x = gutter.plot_x + viewport.cell_at(time_ns)
        if x < free_x:
            continue
        canvas.put(x, row.y, "┴", inks.BORDER)
        start, label = x + 1, tick_label(time_ns, step_ns) + " "
        if start + len(label) >= row.right and labels < 2:
            start, label = x - len(label), " " + label[:-1]
        end = start + len(label)
        if free_x <= start and end < row.right and (end <= taken.start or start > taken.stop):
            free_x, labels = canvas.put(start, row.y, label, inks.MUTED), labels + 1
    canvas.put(taken.start, row.y, cursor, inks.badge(inks.ACCENT))


def draw_marks(canvas: Canvas, plots: Sequence[Rect], scene: Scene) -> None:
    """`plots` are the areas that lie on the time axis, from the top."""
    viewport = scene.viewport
    if not plots:
        return
    start_ns, end_ns = viewport.start_ns, viewport.time_at(viewport.cells)
    in_view = {
        viewport.cell_at(marker.time_ns): marker.note
        for marker in scene.timeline.markers()
        if start_ns <= marker.time_ns < end_ns
    }
    for cell, note in in_view.items():
        _draw_line(canvas, plots, cell, inks.WARNING, inks.faded(inks.WARNING, 6))
        label = shorten(f"◆ {note} " if note else "◆", min(_LONGEST_NOTE, viewport.cells - cell))
        canvas.put(plots[0].x + cell, plots[0].y, label, inks.WARNING)
    if selection := viewport.selection:
        first, last = (min(max(viewport.cell_at(end), 0), viewport.cells) for end in selection)
        for plot in plots:
            canvas.tint(Rect(plot.x + first, plot.y, last - first, plot.height), inks.SELECTION)
    if viewport.cursor_ns is not None and start_ns <= viewport.cursor_ns < end_ns:
        cell = viewport.cell_at(viewport.cursor_ns)
        _draw_line(canvas, plots, cell, inks.ACCENT, inks.faded(inks.ACCENT, 5))


def _draw_line(canvas: Canvas, plots: Sequence[Rect], cell: int, colour: Ink, glow: Ink) -> None:
    """A line through empty cells, and a glow behind the data."""
    for plot in plots:
        column = slice(plot.y, plot.bottom), plot.x + cell
        glyphs, ink = canvas.glyphs[column], canvas.inks[column]
        behind = ink & inks.BACKGROUND
        bare = (behind == 0) | (behind == inks.on(inks.SELECTION))
        blank = glyphs == SPACE
        ink[bare & ~blank] = ink[bare & ~blank] & inks.INDEX_MASK | inks.on(glow)
        ink[blank] = behind[blank] | np.where(bare[blank], colour, inks.ON_COLOUR)
        glyphs[blank] = ord("│")
