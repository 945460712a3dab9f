"""Frames and rules, with titles set into them."""

from __future__ import annotations

from collections.abc import Sequence

from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.text import Line, line_width

TOP, MIDDLE, BOTTOM = "╭╮", "├┤", "╰╯"
#: What corners, dashes and spaces take from a rule's width.
_TRIM = 6


def rule(
    canvas: Canvas,
    row: Rect,
    corners: str,
    title: Line = (),
    notes: Sequence[Line] = (),
    ink: Ink = inks.BORDER,
) -> None:
    """A line with a title on the left and, on the right, as many of the notes as fit."""
    canvas.put(row.x, row.y, corners[0] + "─" * (row.width - 2) + corners[1], ink)
    x = row.x + 1
    if title and row.width > _TRIM:
        x = canvas.put(x + 1, row.y, " ")
        x = canvas.put(canvas.put_line(x, row.y, title, row.width - _TRIM), row.y, " ")
    room = row.right - x - 5
    shown: list[tuple[str, Ink]] = []
    for note in notes:
        joined = [(" · ", inks.BORDER), *note] if shown else note
        if (width := line_width(joined)) <= room:
            shown += joined
            room -= width
    if shown:
        canvas.put_right(row.right - 2, row.y, [(" ", ink), *shown, (" ", ink)])


def sides(canvas: Canvas, area: Rect, ink: Ink = inks.BORDER) -> None:
    canvas.fill(Rect(area.x, area.y, 1, area.height), "│", ink)
    canvas.fill(Rect(area.right - 1, area.y, 1, area.height), "│", ink)


def frame(
    canvas: Canvas,
    area: Rect,
    title: Line,
    notes: Sequence[Line] = (),
    footnotes: Sequence[Line] = (),
    ink: Ink = inks.BORDER,
) -> Rect:
    """Draws a box, and returns the room for text inside it."""
    sides(canvas, area, ink)
    rule(canvas, area.rows(area.height - 1, 1), BOTTOM, (), footnotes, ink)
    rule(canvas, area.rows(0, 1), TOP, title, notes, ink)
    return area.inset(2, 1)
