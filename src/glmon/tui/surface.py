"""The one widget. It shows a canvas, and sends the terminal only the rows that changed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from glmon.tui.appearance import Appearance
from glmon.tui.draw.canvas import Canvas
from glmon.tui.draw.ink import Ink
from glmon.tui.palette import Palette


class _Row(Strip):
    """A strip that states only the changes between its spans' styles."""

    __slots__ = ("_sequence",)

    def __init__(self, spans: Sequence[tuple[str, Ink]], width: int, palette: Palette) -> None:
        super().__init__([Segment(text, palette.style(ink)) for text, ink in spans], width)
        parts: list[str] = []
        before = None
        for text, ink in spans:
            parts += palette.change(before, ink), text
            before = ink
        self._sequence = "".join(parts) + "\x1b[0m"

    def render(self, console: Console) -> str:
        return self._sequence

    def divide(self, cuts: Iterable[int]) -> Sequence[Strip]:
        cuts = list(cuts)
        # Strip would cache itself here, a cycle that only the garbage collector can free.
        return [self] if cuts == [self.cell_length] else super().divide(cuts)


def rows_of(canvas: Canvas, rows: list[int], appearance: Appearance) -> list[Strip]:
    showable = appearance.glyphs.showable
    return [
        _Row([(showable(text), ink) for text, ink in spans], canvas.width, appearance.palette)
        for spans in canvas.runs(rows)
    ]


class Surface(Widget):
    DEFAULT_CSS = "Surface { width: 100%; height: 100%; }"

    def __init__(self, appearance: Appearance) -> None:
        super().__init__()
        self.canvas = Canvas(0, 0)
        self._appearance = appearance
        self._palette: Palette | None = None
        self._rows: dict[int, Strip] = {}

    def show(self, canvas: Canvas) -> None:
        palette = self._appearance.palette
        changed = canvas.changed_rows(self.canvas if palette is self._palette else None)
        self.canvas, self._palette = canvas, palette
        if not changed or not canvas.width:
            return
        self._rows.update(zip(changed, rows_of(canvas, changed, self._appearance), strict=True))
        self.refresh(*(Region(0, y, canvas.width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual's own version would cache, pad and filter each line: half of a frame's cost.
        rows = [self._rows.get(y) or Strip.blank(crop.right) for y in crop.line_range]
        return [
            row
            if crop.x == 0 and row.cell_length == crop.width
            else row.crop_extend(crop.x, crop.right, None)
            for row in rows
        ]
