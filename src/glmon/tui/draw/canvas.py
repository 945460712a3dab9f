"""What drawing makes: a grid of cells, and a `Layout` that says what was put where."""

from __future__ import annotations

import codecs
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.cells import get_character_cell_size

from glmon.model.text import printable
from glmon.tui.draw import ink as inks
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.text import Line, Span, is_plain, line_width, shorten

Cells = NDArray[np.uint32]
SpotKind = Literal["key", "panel", "heading", "row", "time", "overview", "dialog", "lead-in"]
#: A key's name as Textual gives it, how it is written, and what it does.
Hint = tuple[str, str, str]

SPACE = ord(" ")
_CELL = np.dtype("<u4")
# Naming the encoding in each call would look it up each time.
_to_bytes, _to_text = codecs.utf_32_le_encode, codecs.utf_32_le_decode
_SHOWN_BY_SPACE = inks.BACKGROUND | inks.UNDERLINE
# A wide or combined character is stored as a private-use code that stands for it, and the second
# cell of a wide one as 0. Such a code in the text itself is not plain, so it gets a stand-in too.
_FIRST_STAND_IN = 0xF0000
_MOST_MARKS = 4


class Rect(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    def holds(self, x: int, y: int) -> bool:
        return self.x <= x < self.right and self.y <= y < self.bottom

    def inset(self, columns: int, rows: int) -> Rect:
        width, height = max(self.width - 2 * columns, 0), max(self.height - 2 * rows, 0)
        return Rect(self.x + columns, self.y + rows, width, height)

    def rows(self, offset: int, height: int) -> Rect:
        return Rect(self.x, self.y + offset, self.width, height)


class Spot(NamedTuple):
    """A place that answers to the mouse: "key" and "q", or "row" and its identity."""

    area: Rect
    kind: SpotKind
    subject: object = None


class ListLayout(NamedTuple):
    #: Of all its rows, in the order shown.
    identities: Sequence[Hashable]
    #: The keys of the columns that can be sorted by.
    sortable: Sequence[str]
    #: The index of the top row.
    first: int


@dataclass
class Layout:
    """Drawing changes no state. It reports here, and keys and the mouse act on the last report."""

    spots: list[Spot] = field(default_factory=list)
    #: Those that are showing, from the top.
    panels: list[str] = field(default_factory=list)
    #: The ids of the metrics that have a chart, and the scales that the next frame should keep.
    charted: set[str] = field(default_factory=set)
    scales: dict[str, float] = field(default_factory=dict)
    #: Whether there is a lane of phases.
    has_phases: bool = False
    #: By the `id` of the list's `TableState`.
    lists: dict[int, ListLayout] = field(default_factory=dict)
    #: Where the program's output is, and how many lines it is scrolled back.
    output: Rect | None = None
    output_back: int = 0
    #: Of the dialog that is open: its keys, and what they choose among.
    hints: Sequence[Hint] = ()
    choices: Sequence[Any] = ()

    def spots_at(self, x: int, y: int) -> list[Spot]:
        """Topmost first."""
        return [spot for spot in reversed(self.spots) if spot.area.holds(x, y)]


class Canvas:
    """Clips whatever is drawn, and spells out whatever a terminal would obey."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self.area = Rect(0, 0, width, height)
        self.layout = Layout()
        # Text goes in through the bytes, which is several times quicker than through numpy.
        self._glyph_bytes = bytearray(_to_bytes(" ")[0] * (width * height))
        self._ink_bytes = bytearray(4 * width * height)
        self.glyphs: Cells = np.frombuffer(self._glyph_bytes, _CELL).reshape(height, width)
        self.inks: Cells = np.frombuffer(self._ink_bytes, _CELL).reshape(height, width)
        self._stand_ins: dict[str, str] = {}
        self._unusual_rows: set[int] = set()

    def put(self, x: int, y: int, text: str, ink: Ink = inks.TEXT) -> int:
        """Writes text, and returns the column after it."""
        if (cells := _encode(((text, ink),), 0)) is None:
            glyphs = _to_bytes("".join(self._as_cells(text)))[0]
            cells = glyphs, ink.to_bytes(4, "little") * (len(glyphs) // 4)
            self._unusual_rows.add(y)
        return self._write(x, y, *cells)

    def put_line(self, x: int, y: int, line: Line, width: int, behind: Ink = 0) -> int:
        """Writes spans in at most `width` cells. Those with no background get `behind`."""
        if (cells := _encode(tuple(line), behind)) and len(cells[0]) <= 4 * width:
            return self._write(x, y, *cells)
        limit = x + width
        for text, ink in line:
            x = self.put(
                x, y, shorten(text, limit - x), ink if ink & inks.BACKGROUND else ink | behind
            )
        return x

    def put_right(self, right: int, y: int, line: Line, behind: Ink = 0) -> int:
        """Writes spans that end before the column `right`, and returns their first column."""
        if cells := _encode(tuple(line), behind):
            x = right - len(cells[0]) // 4
            self._write(x, y, *cells)
        else:
            x = right - line_width(line)
            self.put_line(x, y, line, right - x, behind)
        return x

    def blit(self, x: int, y: int, glyphs: Cells, ink: Cells) -> None:
        """Copies a block of one-cell glyphs. `ink` has the same shape, or is one column."""
        height, width = max(self.height - y, 0), max(self.width - x, 0)
        place = slice(y, y + glyphs.shape[0]), slice(x, x + glyphs.shape[1])
        self.glyphs[place] = glyphs[:height, :width]
        self.inks[place] = ink[:height, :width]

    def fill(self, area: Rect, glyph: str = " ", ink: Ink = inks.TEXT) -> None:
        place = _slice(area)
        self.glyphs[place] = ord(glyph)
        self.inks[place] = ink

    def tint(self, area: Rect, colour: Ink) -> None:
        """Gives a background to the cells that have none."""
        cells = self.inks[_slice(area)]
        cells[cells & inks.BACKGROUND == 0] |= inks.on(colour)

    def fade(self, area: Rect) -> None:
        """Pushes all that is there into the background."""
        cells = self.inks[_slice(area)]
        coloured = cells & inks.BACKGROUND != 0
        cells[:] = cells & inks.INDEX_MASK | inks.faded(0, inks.SET_ASIDE + 1)
        cells[coloured] = inks.faded(inks.TEXT, inks.SET_ASIDE) | inks.on(inks.BAR)

    def add_spot(self, area: Rect, kind: SpotKind, subject: object = None) -> None:
        self.layout.spots.append(Spot(area, kind, subject))

    def changed_rows(self, before: Canvas | None) -> list[int]:
        if before is None or before.area != self.area:
            return list(range(self.height))
        differs = ((self.glyphs != before.glyphs) | (self.inks != before.inks)).any(axis=1)
        rows = set(differs.nonzero()[0].tolist())
        # The same stand-in may stand for another character in the other canvas.
        rows.update(y for y in self._unusual_rows if self.row_text(y) != before.row_text(y))
        return sorted(y for y in rows if 0 <= y < self.height)

    def runs(self, rows: list[int]) -> list[list[Span]]:
        """Each of the rows as few spans as can show it: what a frame costs follows their number."""
        ink, glyphs = self.inks.take(rows, 0).ravel(), self.glyphs.take(rows, 0).ravel()
        # A space shows no foreground, so it can join the span before it.
        counts = glyphs != SPACE
        counts[1:] |= (ink[1:] ^ ink[:-1]) & _SHOWN_BY_SPACE != 0
        counts[:: self.width] = True
        places = counts.nonzero()[0]
        shown = ink[places]
        firsts = places.searchsorted(range(0, len(ink), self.width))
        begins = np.empty(len(places), bool)
        np.not_equal(shown[1:], shown[:-1], out=begins[1:])
        begins[firsts] = True
        chosen = begins.nonzero()[0]
        starts = places[chosen].tolist()
        cuts = zip(starts, [*starts[1:], len(ink)], strict=True)
        if self._unusual_rows:
            cells = [cell for y in rows for cell in self._row_cells(y)]
            texts = ["".join(cells[start:end]) for start, end in cuts]
        else:
            text = _to_text(glyphs.data)[0]
            texts = [text[start:end] for start, end in cuts]
        spans = list(zip(texts, shown[chosen].tolist(), strict=True))
        bounds = [*chosen.searchsorted(firsts).tolist(), len(spans)]
        return [spans[first:last] for first, last in pairwise(bounds)]

    def row_text(self, y: int) -> str:
        return "".join(self._row_cells(y))

    def text(self) -> str:
        return "\n".join(self.row_text(y).rstrip() for y in range(self.height))

    def _write(self, x: int, y: int, glyphs: bytes, ink: bytes) -> int:
        end = x + len(glyphs) // 4
        if x < 0 or end > self.width:
            inside = slice(4 * max(-x, 0), 4 * max(self.width - x, 0))
            x, glyphs, ink = max(x, 0), glyphs[inside], ink[inside]
        if glyphs and 0 <= y < self.height:
            first = 4 * (y * self.width + x)
            last = first + len(glyphs)
            self._glyph_bytes[first:last] = glyphs
            self._ink_bytes[first:last] = ink
        return end

    def _row_cells(self, y: int) -> str | list[str]:
        row = _to_text(self.glyphs[y].data)[0]
        if y not in self._unusual_rows:
            return row
        meanings = {code: text for text, code in self._stand_ins.items()}
        cells: list[str] = []
        half = False
        for x, code in enumerate(row):
            text = meanings.get(code, code)
            wide = get_character_cell_size(text[0]) == 2
            # Half of a wide character may have been clipped or drawn over.
            if code == "\0":
                text = "" if half else " "
            elif wide and row[x + 1 : x + 2] != "\0":
                text, wide = " ", False
            half = wide
            cells.append(text)
        return cells

    def _as_cells(self, text: str) -> Iterator[str]:
        clusters: list[str] = []
        for character in printable(text, limit=100_000):
            if get_character_cell_size(character):
                clusters.append(character)
            # Joiners and variation selectors are left out: terminals disagree on their width.
            elif clusters and _is_mark(character) and len(clusters[-1]) <= _MOST_MARKS:
                clusters[-1] += character
        for cluster in clusters:
            if is_plain(cluster):
                yield cluster
                continue
            yield self._stand_ins.setdefault(cluster, chr(_FIRST_STAND_IN + len(self._stand_ins)))
            if get_character_cell_size(cluster[0]) == 2:
                yield "\0"


@lru_cache(maxsize=1024)
def _encode(line: tuple[Span, ...], behind: Ink) -> tuple[bytes, bytes] | None:
    """The glyphs and inks of a line, if it is plain. Most lines are the same in the next frame."""
    whole, ink_bytes = "", b""
    for text, ink in line:
        whole += text
        shown = ink if ink & inks.BACKGROUND else ink | behind
        ink_bytes += shown.to_bytes(4, "little") * len(text)
    return (_to_bytes(whole)[0], ink_bytes) if is_plain(whole) else None


def _is_mark(character: str) -> bool:
    name = unicodedata.name(character, "")
    return unicodedata.category(character) in ("Mn", "Mc") and "VARIATION" not in name


def _slice(area: Rect) -> tuple[slice, slice]:
    x, y, width, height = area
    return slice(max(y, 0), max(y + height, 0)), slice(max(x, 0), max(x + width, 0))
