"""The columns of a table, of which the least needed are dropped to fit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from glmon.model.frozen import frozen
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.text import Line

Row = TypeVar("Row")
GAP = 2


@frozen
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
    while (spare := width + GAP - sum(each.width + GAP for each in kept)) < 0 and len(kept) > 1:
        kept.remove(max(reversed(kept), key=lambda column: column.rank))
    fitted = []
    for column in kept:
        extra = min(spare, max(column.widest - column.width, 0))
        spare -= extra
        fitted.append((column, column.width + extra))
    return fitted


def meter(share: float, width: int, ink: inks.Ink) -> Line:
    filled = min(max(round(share * width), 1 if share > 0 else 0), width)
    return [("━" * filled, ink), ("─" * (width - filled), inks.BORDER)]
