"""Tables that drop their least needed columns to fit, and keep the chosen row in sight."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.text import Line, shorten

Row = TypeVar("Row")
_GAP = 2


@dataclass(frozen=True)
class Column(Generic[Row]):
    heading: str
    width: int
    #: Given a row and the width that the column got.
    cell: Callable[[Row, int], Line]
    #: Columns with the highest rank are the first to go.
    rank: int = 0
    #: Such a column is set on the left, and takes spare room up to this width.
    widest: int = 0
    #: None for a column that cannot be sorted by. Unknown values are None.
    order: Callable[[Row], float | str | None] | None = None
    #: Draws what is not text.
    paint: Callable[[Canvas, Rect, Row], None] | None = None
    #: For a column that other code names, so that rewording its heading breaks nothing.
    name: str = ""

    @property
    def key(self) -> str:
        return self.name or self.heading


def fit_columns(columns: Sequence[Column[Row]], width: int) -> list[tuple[Column[Row], int]]:
    kept = list(columns)
    while (spare := width + _GAP - sum(each.width + _GAP for each in kept)) < 0 and len(kept) > 1:
        kept.remove(max(reversed(kept), key=lambda column: column.rank))
    fitted = []
    for column in kept:
        extra = min(spare, max(column.widest - column.width, 0))
        spare -= extra
        fitted.append((column, column.width + extra))
    return fitted


def sort_rows(rows: Sequence[Row], column: Column[Row], reverse: bool) -> list[Row]:
    """Names from A and numbers from the largest, unless `reverse`. Unknown values come last."""
    order = column.order
    if order is None:
        return list(rows)
    keyed = [(order(row), row) for row in rows]
    known = [(key, row) for key, row in keyed if key is not None]
    known.sort(key=lambda pair: pair[0], reverse=reverse == bool(column.widest))
    return [row for _, row in known] + [row for key, row in keyed if key is None]


def first_visible(first: int, chosen: int | None, rows: int, room: int) -> int:
    if chosen is not None:
        first = min(max(first, chosen - room + 1), chosen)
    return max(min(first, rows - room), 0)


def draw_headings(
    canvas: Canvas,
    row: Rect,
    columns: Sequence[tuple[Column[Row], int]],
    sorted_by: str = "",
    reverse: bool = False,
) -> list[Rect]:
    """Returns where each heading is."""
    places, x = [], row.x
    for column, width in columns:
        text, ink = column.heading, inks.MUTED
        if column.order and column.key == sorted_by:
            arrow = "▴" if reverse != bool(column.widest) else "▾"
            text, ink = (text + arrow if column.widest else arrow + text), inks.TEXT | inks.BOLD
        if column.widest:
            canvas.put(x, row.y, shorten(text, width), ink)
        else:
            canvas.put_right(x + width, row.y, [(text, ink)])
        places.append(Rect(x, row.y, width, 1))
        x += width + _GAP
    return places


def draw_row(
    canvas: Canvas, place: Rect, columns: Sequence[tuple[Column[Row], int]], row: Row
) -> None:
    x = place.x
    for column, width in columns:
        if column.paint:
            column.paint(canvas, Rect(x, place.y, width, place.height), row)
        elif column.widest:
            canvas.put_line(x, place.y, column.cell(row, width), width)
        else:
            canvas.put_right(x + width, place.y, column.cell(row, width))
        x += width + _GAP


def meter(share: float, width: int, ink: inks.Ink) -> Line:
    filled = min(max(round(share * width), 1 if share > 0 else 0), width)
    return [("━" * filled, ink), ("─" * (width - filled), inks.BORDER)]
