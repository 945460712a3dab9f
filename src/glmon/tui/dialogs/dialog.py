"""The scrolling page that most dialogs are, and the pieces that they share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from glmon.tui.draw import box
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Hint, ListLayout, Rect
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.text import Line, wrap
from glmon.tui.state.screen import Dialog

#: The rows that each key moves by, in any list.
MOVES = {"up": -1, "down": 1, "pageup": -10, "pagedown": 10, "home": -(10**9), "end": 10**9}
CLOSE: Hint = ("escape", "esc", "close")
SCROLL: Hint = ("down", "↑↓", "scroll")


class PageContent(NamedTuple):
    title: str
    lines: Sequence[Line]
    hints: Sequence[Hint] = (CLOSE, SCROLL)
    #: What the digits choose among. `press` finds them in the screen's layout.
    choices: Sequence[object] = ()


class Page(Dialog):
    """Text that scrolls."""

    widest = 100
    #: Besides Escape: usually the key that opened it.
    closed_by: Sequence[str] = ()
    title = ""  # REMOVE-AFTER-MERGE
    hints: Sequence[Hint] = (CLOSE, SCROLL)  # REMOVE-AFTER-MERGE

    def lines(self, width: int) -> Sequence[Line]:  # REMOVE-AFTER-MERGE
        raise NotImplementedError  # REMOVE-AFTER-MERGE

    def content(self, width: int, height: int) -> PageContent:
        """For lines of that width, over an area of that height."""
        lines = self.lines(width)  # REMOVE-AFTER-MERGE
        return PageContent(self.title, lines, self.hints)  # REMOVE-AFTER-MERGE

    def draw(self, canvas: Canvas, area: Rect) -> None:
        width, layout = min(self.widest, area.width), canvas.layout
        title, lines, layout.hints, layout.choices = self.content(width - 4, area.height)
        room = max(min(len(lines), area.height - 2), 0)
        first = max(min(self.table.first, len(lines) - room), 0)
        layout.lists[id(self.table)] = ListLayout((), (), first)
        below = len(lines) - room - first
        more: list[Line] = [[(f"↓ {below} more", inks.ACCENT)]] if below else []
        inside = open_box(canvas, area, width, room + 2, title, more)
        for y, line in enumerate(lines[first : first + room], inside.y):
            canvas.put_line(inside.x, y, line, inside.width)

    def press(self, key: str) -> None:
        if key in ("escape", "q", "enter", *self.closed_by):
            self.close()
        else:
            rows = MOVES.get("pagedown" if key == " " else key, 0)
            self.table.first = max(self.table.first + rows, 0)


def open_box(
    canvas: Canvas, area: Rect, width: int, height: int, title: str, footnotes: Sequence[Line] = ()
) -> Rect:
    """Clears a box in the middle of the area, and returns the room inside it."""
    width, height = min(width, area.width), min(height, area.height)
    x, y = area.x + (area.width - width) // 2, area.y + (area.height - height) // 2
    place = Rect(x, y, width, height)
    canvas.fade(area)
    canvas.fill(place)
    canvas.add_spot(area, "key", "escape")
    canvas.add_spot(place, "dialog")
    return box.frame(canvas, place, [(title, inks.ACCENT | inks.BOLD)], (), footnotes, inks.ACCENT)


def paragraph(
    text: str, width: int, ink: Ink = inks.TEXT, lead: str = "", lead_ink: Ink = inks.MUTED
) -> list[Line]:
    """`lead` goes before the first line, and indents the rest."""
    lines = [line for part in text.split("\n") for line in wrap(part, width - len(lead))]
    return [
        [(" " * len(lead) if index else lead, lead_ink), (line, ink)]
        for index, line in enumerate(lines)
    ]


def heading(text: str, width: int, ink: Ink = inks.ACCENT) -> list[Line]:
    return paragraph(text, width, ink | inks.BOLD)


def key_lines(key: str, meaning: str, width: int, indent: int) -> list[Line]:
    return paragraph(meaning, width, inks.TEXT, key.ljust(indent), inks.ACCENT | inks.BOLD)
