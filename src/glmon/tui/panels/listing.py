"""A list in a box: sorted, scrolled and answering to the mouse."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from glmon.tui.draw import ink as inks
from glmon.tui.draw import table
from glmon.tui.draw.canvas import Canvas, Rect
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
    state.sortable = [column.heading for column, _ in fitted if column.order]
    if by := next(
        (each for each in columns if each.order and each.heading == state.sorted_by), None
    ):
        rows = table.sort_rows(rows, by, state.reverse)
    state.identities = [identity(row) for row in rows]
    if area.height > 1:
        places = table.draw_headings(canvas, area, fitted, state.sorted_by, state.reverse)
        for place, (column, _) in zip(places, fitted, strict=True):
            if column.order:
                canvas.add_spot(place, "heading", column.heading)
        area = area.rows(1, area.height - 1)
    if state.filter and not rows:
        draw_message(canvas, area, f"No match for {state.filter}")
    chosen = state.chosen_index
    room = area.height // row_height
    state.first = table.first_visible(state.first, chosen, len(rows), room)
    last = min(state.first + room, len(rows))
    for index in range(state.first, last):
        place = area.rows((index - state.first) * row_height, row_height)
        table.draw_row(canvas, place, fitted, rows[index])
        canvas.add_spot(place, "row", state.identities[index])
        if index == chosen:
            canvas.tint(place.inset(-1, 0), inks.SELECTION)
    return position_notes(state, last)


def position_notes(state: TableState, last: int) -> list[Line]:
    notes: list[Line] = []
    if state.filter:
        notes.append([("filter ", inks.MUTED), (state.filter, inks.WARNING)])
    if state.first or last < len(state.identities):
        notes.append([(f"{state.first + 1}-{last} of {len(state.identities):,}", inks.MUTED)])
    return notes


def draw_message(canvas: Canvas, area: Rect, text: str, ink: inks.Ink = inks.MUTED) -> None:
    for y, line in zip(range(area.y, area.bottom), wrap(text, area.width), strict=False):
        canvas.put_line(area.x, y, [(line, ink)], area.width)
