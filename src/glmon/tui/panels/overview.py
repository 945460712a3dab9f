"""The whole recording in one row, with the part in view picked out."""

from __future__ import annotations

import numpy as np

from glmon.model.timeline import Timeline, Window
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Cells, Rect
from glmon.tui.draw.raster import COLUMNS_PER_CELL, area_chart
from glmon.tui.panels.gutter import Gutter
from glmon.tui.panels.overlay import Overlay
from glmon.tui.state.screen import ScreenState
from glmon.tui.state.viewport import Extent

#: A recording that grows is outlined again when it is this much longer.
_GROWTH = 1.01


def draw_overview(canvas: Canvas, y: int, gutter: Gutter, session: ScreenState) -> None:
    timeline, viewport, area = session.timeline, session.viewport, gutter.plot(y, 1)
    extent = viewport.extent
    length = round(np.log(max(extent.last_ns - extent.first_ns, 1)) / np.log(_GROWTH))
    window, glyphs, colours = session.memo.get(
        "overview",
        (timeline.host, area.width, extent.first_ns, length),
        lambda: _outline(session, timeline, extent, area.width),
    )

    def cell_of(time_ns: int) -> int:
        cell = (time_ns - window.start_ns) // (window.column_ns * COLUMNS_PER_CELL)
        return min(max(cell, 0), area.width - 1)

    first, last = cell_of(viewport.start_ns), cell_of(viewport.time_at(viewport.cells) - 1)
    ink = colours | np.uint32(inks.faded(0, inks.SET_ASIDE))
    ink[first : last + 1] = colours[first : last + 1]
    canvas.blit(area.x, y, glyphs, ink[None, :])
    for cell in {cell_of(marker.time_ns) for marker in timeline.markers()}:
        canvas.put(area.x + cell, y, "◆", inks.WARNING)
    canvas.tint(Rect(area.x + first, y, last - first + 1, 1), inks.SELECTION)
    canvas.put(area.x + first - 1, y, "[", inks.ACCENT | inks.BOLD)
    canvas.put(area.x + last + 1, y, "]", inks.ACCENT | inks.BOLD)
    canvas.put_line(gutter.label_x, y, [("Whole recording", inks.MUTED)], gutter.text_width)
    canvas.add_spot(area, "overview", window)


def _outline(
    session: ScreenState, timeline: Timeline, extent: Extent, cells: int
) -> tuple[Window, Cells, Cells]:
    """The busiest of the CPU and the GPUs, in the kernels' colours."""
    columns = cells * COLUMNS_PER_CELL
    window = Window(extent.first_ns, (extent.last_ns - extent.first_ns) // columns + 1, columns)
    platform = timeline.state().platform
    ids = ["cpu.load", *(f"gpu.{gpu.number}.busy" for gpu in (platform.gpus if platform else ()))]
    level = np.fmax.reduce([each.mean for each in timeline.series(ids, window).values()]) / 100
    colours = Overlay(timeline, window, session.legend).chart_inks(None, None, None)
    return window, area_chart(level, level, 1, session.appearance.glyphs), colours
