"""What every dialog provides, and the scrolling page that most of them are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from glmon.tui.draw import box
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.text import Line, wrap
from glmon.tui.panels.footer import Hint
from glmon.tui.state.screen import ScreenState

#: The rows that each key moves by, in any list.
MOVES = {"up": -1, "down": 1, "pageup": -10, "pagedown": 10, "home": -(10**9), "end": 10**9}
CLOSE: Hint = ("escape", "esc", "close")
SCROLL: Hint = ("down", "↑↓", "scroll")


class Dialog(ABC):
    hints: Sequence[Hint] = (CLOSE,)
    takes_text = False

    def __init__(self, session: ScreenState) -> None:
        self.session = session

    @abstractmethod
    def draw(self, canvas: Canvas, area: Rect) -> None:
        """Somewhere in `area`."""

    @abstractmethod
    def press(self, key: str) -> None:
        """`key` is a printable character, or else Textual's name for a key."""

    def click(self, row: object) -> None:  # noqa: B027 - most have no rows to click
        """On a "row" spot that it drew."""

    def close(self) -> None:
        self.session.dialog = None


class Page(Dialog):
    """Text that scrolls."""

    title = ""
    widest = 100
    #: Besides Escape: usually the key that opened it.
    closed_by: Sequence[str] = ()
    hints: Sequence[Hint] = (CLOSE, SCROLL)
    _first = 0

    @abstractmethod
    def lines(self, width: int) -> Sequence[Line]: ...

    def draw(self, canvas: Canvas, area: Rect) -> None:
        width = min(self.widest, area.width)
        lines = self.lines(width - 4)
        room = max(min(len(lines), area.height - 2), 0)
        self._first = max(min(self._first, len(lines) - room), 0)
        below = len(lines) - room - self._first
        more: list[Line] = [[(f"↓ {below} more", inks.ACCENT)]] if below else []
        inside = open_box(canvas, area, width, room + 2, self.title, more)
        for y, line in enumerate(lines[self._first : self._first + room], inside.y):
            canvas.put_line(inside.x, y, line, inside.width)

    def press(self, key: str) -> None:
        if key in ("escape", "q", "enter", *self.closed_by):
            self.close()
        else:
            self._first = max(self._first + MOVES.get("pagedown" if key == " " else key, 0), 0)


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
