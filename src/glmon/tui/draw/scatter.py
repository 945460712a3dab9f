"""A plot of labelled points on two axes of shares, as lines of text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby, product
from typing import NamedTuple

from glmon.tui.draw import ink as inks
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.text import Line, Span, is_plain, shorten_name

#: The cells left of the plot, and the rows under it.
SCALE_WIDTH, AXIS_ROWS = 6, 2
#: Where a point may go if its cell is taken, the nearest first. A row is as far as two columns.
_NUDGES = sorted(product(range(-4, 5), range(-2, 3)), key=lambda d: d[0] ** 2 + 5 * d[1] ** 2)
_BLANK: Span = " ", inks.TEXT


class Dot(NamedTuple):
    #: From 0 to 1, each with half the width of its interval.
    x: tuple[float, float]
    y: tuple[float, float]
    letter: str
    label: str
    ink: Ink
    picked: bool = False


class Scatter:
    """Earlier dots have the first claim on their cells, and on room for their labels."""

    def __init__(self, width: int, height: int, threshold: float, power: float) -> None:
        """Of the plot alone. A line crosses each axis at `threshold`.

        A share's place along an axis is the share to that power.
        """
        self._power = power
        self._width, self._height = max(width, 2), max(height, 2)
        self._cells = [[_BLANK] * self._width for _ in range(self._height)]
        self._taken: set[tuple[int, int]] = set()
        self._threshold = threshold
        self._line_x, self._line_y = self._column(threshold), self._row(threshold)
        for y, row in enumerate(self._cells):
            row[self._line_x] = "·", inks.MUTED
            if y == self._line_y:
                row[::2] = [("·", inks.MUTED)] * len(row[::2])

    def plot(self, dots: Sequence[Dot]) -> None:
        placed = []
        for dot in sorted(dots, key=lambda dot: not dot.picked):
            x, y = self._column(dot.x[0]), self._row(dot.y[0])
            badge = dot.letter, inks.badge(dot.ink) | inks.BOLD
            spans = [("[", inks.BOLD), badge, ("]", inks.BOLD)] if dot.picked else [badge]
            for dx, dy in _NUDGES:
                # Moving over a line would change what the dot says.
                crosses = (x + dx - self._line_x) * (x - self._line_x) < 0
                crosses |= (y + dy - self._line_y) * (y - self._line_y) < 0
                if not crosses and self._write(left := x + dx - dot.picked, y + dy, spans):
                    placed.append((dot, left, left + len(spans), y + dy))
                    break
        for dot in dots:
            self._error_bars(dot)
        for dot, left, right, y in placed:
            self._label(dot, left, right, y)

    def caption(self, text: str, x: float, y: float) -> None:
        """Names a region, if there is still room around that place."""
        left = min(max(self._column(x) - len(text) // 2, 0), self._width - len(text))
        if not left <= self._line_x < left + len(text):
            self._write(left, self._row(y), [(text, inks.MUTED)])

    def lines(self, shares: Sequence[float]) -> list[Line]:
        """With scales that mark these shares, as far as they have room."""
        shares = sorted(shares, key=lambda share: share not in (self._threshold, 0))
        ticks = {self._row(share): f"{share:.0%}" for share in reversed(shares)}
        lines: list[Line] = [
            [
                (ticks.get(y, "").rjust(SCALE_WIDTH - 2) + " ", inks.MUTED),
                ("┤" if y in ticks else "│", inks.BORDER),
                *(("".join(c[0] for c in run), ink) for ink, run in groupby(row, lambda c: c[1])),
            ]
            for y, row in enumerate(self._cells)
        ]
        axis, labels = ["─"] * self._width, [" "] * self._width
        for share in shares:
            text, x = f"{share:.0%}", self._column(share)
            left = max(min(x - 1, self._width - len(text)), 0)
            if not "".join(labels[max(left - 1, 0) : left + len(text) + 1]).strip():
                axis[x], labels[left : left + len(text)] = "┬", text
        return [
            *lines,
            [("└".rjust(SCALE_WIDTH) + "".join(axis), inks.BORDER)],
            [(" " * SCALE_WIDTH + "".join(labels), inks.MUTED)],
        ]

    def _error_bars(self, dot: Dot) -> None:
        """Only as far as they cover whole cells, so that a sure figure has none."""

        def reach(share: tuple[float, float], cells: int) -> list[int]:
            value, uncertainty = share
            ends = (self._place(value + way * uncertainty) for way in (-1, 1))
            return [int(abs(end - self._place(value)) * (cells - 1)) for end in ends]

        x, y = self._column(dot.x[0]), self._row(dot.y[0])
        (left, right), (down, up) = reach(dot.x, self._width), reach(dot.y, self._height)
        for column in range(x - left, x + right + 1):
            self._write(column, y, [("─", dot.ink)])
        for row in range(y - up, y + down + 1):
            self._write(x, row, [("│", dot.ink)])

    def _label(self, dot: Dot, left: int, right: int, y: int) -> None:
        if not is_plain(text := shorten_name(dot.label, max(self._width * 2 // 5, 12))):
            return
        while (right, y) in self._taken and self._cells[y][right] == ("─", dot.ink):
            right += 1
        while (left - 1, y) in self._taken and self._cells[y][left - 1] == ("─", dot.ink):
            left -= 1
        # The two spaces at its far end keep it from reading as the label of another dot.
        if not self._write(
            right, y, [(f" {text}  "[: max(self._width - right, len(text) + 1)], dot.ink)]
        ):
            spaced = f"  {text} "[-max(left, len(text) + 1) :]
            self._write(left - len(spaced), y, [(spaced, dot.ink)])

    def _write(self, x: int, y: int, spans: Sequence[Span]) -> bool:
        """Only if all of its cells are inside and free."""
        cells = [(character, ink) for text, ink in spans for character in text]
        places = {(column, y) for column in range(x, x + len(cells))}
        inside = 0 <= x <= self._width - len(cells) and 0 <= y < self._height
        if not inside or places & self._taken:
            return False
        self._cells[y][x : x + len(cells)] = cells
        self._taken |= places
        return True

    def _place(self, share: float) -> float:
        return math.pow(min(max(share, 0), 1), self._power)

    def _column(self, share: float) -> int:
        return round(self._place(share) * (self._width - 1))

    def _row(self, share: float) -> int:
        return round((1 - self._place(share)) * (self._height - 1))
