"""A list in a box: sorted, scrolled and answering to the mouse."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from glmon.tui.draw import ink as inks
from glmon.tui.draw import table
from glmon.tui.draw.canvas import Canvas, ListLayout, Rect
from glmon.tui.draw.table import Column, Row
from glmon.tui.draw.text import Line, wrap
from glmon.tui.state.tables import TableState


def draw_listing(
    canvas: Canvas,
    area: Rect,
    state: TableState,
    columns: Sequence[Column[Row]],
    rows: Sequence[Row],
    identity: Callable[[Row], Hashable],
    row_height: int = 1,
) -> list[Line]:
    """Returns the notes for the foot of the box."""
    fitted = table.fit_columns(columns, area.width)
    if by := next((each for each in columns if each.order and each.key == state.sorted_by), None):
        rows = table.sort_rows(rows, by, state.reverse)
    identities = [identity(row) for row in rows]
    if area.height > 1:
        places = table.draw_headings(canvas, area, fitted, state.sorted_by, state.reverse)
        for place, (column, _) in zip(places, fitted, strict=True):
            if column.order:
                canvas.add_spot(place, "heading", column.key)
        area = area.rows(1, area.height - 1)
    if state.filter and not rows:
        draw_message(canvas, area, f"No match for {state.filter}")
    chosen = identities.index(state.chosen) if state.chosen in identities else None
    room = area.height // row_height
    first = table.first_visible(state.first, chosen, len(rows), room)
    last = min(first + room, len(rows))
    sortable = [column.key for column, _ in fitted if column.order]
    canvas.layout.lists[id(state)] = ListLayout(identities, sortable, first)
    for index in range(first, last):
        place = area.rows((index - first) * row_height, row_height)
        table.draw_row(canvas, place, fitted, rows[index])
        canvas.add_spot(place, "row", identities[index])
        if index == chosen:
            canvas.tint(place.inset(-1, 0), inks.SELECTION)
    notes: list[Line] = []
    if state.filter:
        notes.append([("filter ", inks.MUTED), (state.filter, inks.WARNING)])
    if first or last < len(rows):
        notes.append([(f"{first + 1}-{last} of {len(rows):,}", inks.MUTED)])
    return notes


def draw_message(canvas: Canvas, area: Rect, text: str, ink: inks.Ink = inks.MUTED) -> None:
    for y, line in zip(range(area.y, area.bottom), wrap(text, area.width), strict=False):
        canvas.put_line(area.x, y, [(line, ink)], area.width)
