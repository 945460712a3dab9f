"""Makes one frame: the whole screen on a canvas, and the text that shows it on a terminal."""

from __future__ import annotations

import time

from glmon.tui.appearance import Appearance
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.panels.axis import Gutter
from glmon.tui.panels.fleet import chart_cells, draw_fleet
from glmon.tui.panels.footer import draw_footer, draw_notice, footer_hints
from glmon.tui.panels.header import draw_header, draw_overview
from glmon.tui.panels.host import draw_host
from glmon.tui.panels.scene import Scene
from glmon.tui.state.screen import ScreenState

_LEAST_WIDTH, _LEAST_HEIGHT = 12, 3
_ROWS_FOR_HEADER, _ROWS_FOR_FOOTER, _ROWS_FOR_OVERVIEW = 6, 9, 12


def next_frame(screen: ScreenState, width: int, height: int) -> Canvas:
    screen.update(chart_cells(width) if screen.host is None else Gutter.for_width(width).cells)
    canvas = draw_frame(screen, width, height)
    screen.remember(canvas.layout)
    return canvas


def draw_frame(screen: ScreenState, width: int, height: int) -> Canvas:
    """Changes no state, and asks nothing of the monitor."""
    canvas, gutter = Canvas(width, height), Gutter.for_width(width)
    scene = Scene(screen, screen.timeline)
    if width < _LEAST_WIDTH or height < _LEAST_HEIGHT:
        _draw_tiny(canvas, scene)
        return canvas

    top, foot = int(height >= _ROWS_FOR_HEADER), int(height >= _ROWS_FOR_FOOTER)
    between = body = Rect(0, top, width, height - top - foot)
    if not screen.live and height >= _ROWS_FOR_OVERVIEW:
        draw_overview(canvas, top, gutter, screen)
        body = body.rows(1, body.height - 1)
    if screen.host is None:
        draw_fleet(canvas, body, screen)
    else:
        draw_host(canvas, body, gutter, scene)
    if top:
        draw_header(canvas, canvas.area.rows(0, 1), screen, scene.state)
    if screen.dialog:
        canvas.layout.spots, canvas.layout.hints = [], screen.dialog.hints
        screen.dialog.draw(canvas, between)
    if (notice := screen.notice) and time.monotonic() < notice.expires:
        draw_notice(canvas, between, notice.text)
    if foot:
        hints = canvas.layout.hints if screen.dialog else footer_hints(screen, canvas.layout)
        draw_footer(canvas, canvas.area.rows(height - 1, 1), hints)
    return canvas


def update_of(canvas: Canvas, rows: list[int], appearance: Appearance) -> str:
    """What makes a terminal show these rows."""
    sequence = appearance.palette.sequence
    placed = zip(rows, canvas.runs(rows), strict=True)
    return appearance.glyphs.spell("".join([f"\x1b[{y + 1}H{sequence(row)}" for y, row in placed]))


def _draw_tiny(canvas: Canvas, scene: Scene) -> None:
    load = scene.state.catalogue.get("cpu.load")
    line = [scene.reading(load), (" CPU", inks.MUTED)] if load else [("glmon", inks.TEXT)]
    canvas.put_line(0, 0, line, canvas.width)
