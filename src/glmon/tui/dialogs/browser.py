"""A dialog with a list to choose from, and under it all that is known of the chosen row."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic

from glmon.model.errors import GlmonError
from glmon.tui.dialogs.dialog import CLOSE, MOVES, open_box, paragraph
from glmon.tui.draw import box
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Hint, ListLayout, Rect
from glmon.tui.draw.table import Column, Row
from glmon.tui.draw.text import Line, shorten_name, width_of
from glmon.tui.panels.listing import draw_listing
from glmon.tui.state.screen import Dialog, ScreenState

CHOOSE: Hint = ("down", "↑↓", "choose")
_READ_ON: Hint = (" ", "space", "read on")
_WIDEST = 140
#: The box has room for this many, so that it holds still as the choice moves.
_USUAL_LINES = 14
_MEASURED_ROWS = 100


class Browser(Dialog, Generic[Row]):
    #: Besides Escape: the key that opened it.
    closed_by = ""

    def __init__(self, screen: ScreenState) -> None:
        super().__init__(screen)
        #: How far the lines under the list are scrolled.
        self._scrolled = 0

    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def rows(self) -> Sequence[Row] | None:
        """None until they are ready."""

    @abstractmethod
    def why_empty(self) -> str: ...

    @abstractmethod
    def identity(self, row: Row) -> Hashable: ...

    @abstractmethod
    def columns(self, rows: Sequence[Row]) -> Sequence[Column[Row]]: ...

    @abstractmethod
    def lines(self, row: Row, width: int) -> Iterable[Line]: ...

    @abstractmethod
    def act(self, row: Row, key: str) -> None:
        """On any key that the list itself has no use for."""

    def key_to(self, rows: Sequence[Row]) -> Line:
        """What the list's marks mean."""
        return ()

    def update(self) -> None:
        """A row is always chosen, if there is one."""
        if rows := self.rows():
            self.table.identities = [self.identity(row) for row in rows]
            if self.table.chosen_index is None:
                self.table.chosen = self.table.identities[0]

    def draw(self, canvas: Canvas, area: Rect) -> None:
        rows, width = self.rows(), min(_WIDEST, area.width)
        if not rows:
            message = paragraph("Analysing…" if rows is None else self.why_empty(), width - 4)
            inside = open_box(canvas, area, width, len(message) + 2, self.title())
            _put_lines(canvas, inside, message)
            canvas.layout.hints = [CLOSE]
            return
        chosen = next((row for row in rows if self.identity(row) == self.table.chosen), rows[0])
        lines, canvas.layout.choices = list(self.lines(chosen, width - 4)), rows
        listed = 1 + min(len(rows), max(area.height // 4, area.height - _USUAL_LINES - 12, 1))
        height = min(listed + max(len(lines), _USUAL_LINES) + 3, area.height)
        room = max(height - listed - 3, 0)
        last = max(len(lines) - room, 0)
        first = min(self._scrolled, last)
        canvas.layout.lists[id(self)] = ListLayout(range(room), (), last)
        more: list[Line] = [[(f"↓ {last - first} more", inks.ACCENT)]] if first < last else []
        inside = open_box(canvas, area, width, height, self.title(), more)
        place = inside.rows(0, min(listed, inside.height))
        notes = draw_listing(canvas, place, self.table, self.columns(rows), rows, self.identity)
        if room:
            rule = Rect(inside.x - 2, place.bottom, width, 1)
            box.rule(canvas, rule, box.MIDDLE, self.key_to(rows), notes, inks.ACCENT)
            _put_lines(canvas, inside.rows(listed + 1, room), lines[first:])
        canvas.layout.hints = [*self.hints, *([_READ_ON] if last else ())]

    def press(self, key: str) -> None:
        drawn = self.screen.layout.lists.get(id(self))
        if key in ("escape", "q", self.closed_by):
            self.close()
        elif drawn and drawn.first and key in (" ", "pagedown", "pageup"):
            at, page = min(self._scrolled, drawn.first), max(len(drawn.identities) - 1, 1)
            ahead = 0 if key == " " and at == drawn.first else at + page
            self._scrolled = max(at - page, 0) if key == "pageup" else ahead
        elif key in MOVES:
            self.table.move(MOVES[key])
            self._scrolled = 0
        elif chosen := [
            row for row in self.screen.layout.choices if self.identity(row) == self.table.chosen
        ]:
            try:
                self.act(chosen[0], key)
            except GlmonError as error:
                self.screen.notify(str(error), brief=True)

    def click(self, row: object) -> None:
        if row == self.table.chosen:
            self.press("enter")
        elif isinstance(row, Hashable):
            self.table.chosen, self._scrolled = row, 0


def text_column(
    heading: str,
    rows: Sequence[Row],
    text: Callable[[Row], str],
    rank: int,
    *,
    least: int = 0,
    ink: Callable[[Row], inks.Ink] = lambda _: inks.TEXT,
) -> Column[Row]:
    """As wide as its texts. With `least` it is set on the left, and may be cut down to that."""
    longest = max(len(heading), *(width_of(text(row)) for row in rows[:_MEASURED_ROWS]))

    def cell(row: Row, width: int) -> Line:
        return [(shorten_name(text(row), width), ink(row))]

    if least:
        return Column(heading, min(least, longest), cell, rank, widest=longest)
    return Column(heading, longest + (len(rows) > _MEASURED_ROWS) * 2, cell, rank)


def _put_lines(canvas: Canvas, area: Rect, lines: Sequence[Line]) -> None:
    for y, line in zip(range(area.y, area.bottom), lines, strict=False):
        canvas.put_line(area.x, y, line, area.width)
