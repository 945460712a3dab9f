"""The one widget. It shows a canvas, and sends the terminal only the rows that changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from rich.console import Console
from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from glmon.tui.appearance import Appearance
from glmon.tui.draw.canvas import Canvas
from glmon.tui.draw.text import Span
from glmon.tui.frame import update_of
from glmon.tui.palette import Palette

_BLANK = Strip([], 0)


class _Row(Strip):
    """A strip that states only the changes between its spans' styles.

    Textual needs a strip's segments and caches only to compose it with something else, such as the
    command palette, so they are made when it first asks for them.
    """

    __slots__ = ("_palette", "_spans", "_width")

    def __init__(self, spans: Sequence[Span], width: int, palette: Palette) -> None:
        self._spans, self._width, self._palette = spans, width, palette

    def __getattr__(self, name: str) -> object:
        segments = [Segment(text, self._palette.style(ink)) for text, ink in self._spans]
        super().__init__(segments, self._width)
        return object.__getattribute__(self, name)

    @property
    def cell_length(self) -> int:
        return self._width

    def render(self, console: Console) -> str:
        return self._palette.sequence(self._spans)

    def divide(self, cuts: Iterable[int]) -> Sequence[Strip]:
        cuts = list(cuts)
        return [self] if cuts == [self._width] else super().divide(cuts)


def rows_of(canvas: Canvas, rows: list[int], appearance: Appearance) -> list[Strip]:
    showable = appearance.glyphs.showable
    return [_Row(showable(spans), canvas.width, appearance.palette) for spans in canvas.runs(rows)]


class Surface(Widget, inherit_css=False):
    DEFAULT_CSS = "Surface { width: 100%; height: 100%; }"

    def __init__(self, appearance: Appearance, canvas: Canvas) -> None:
        super().__init__()
        self.canvas = canvas
        self._appearance = appearance
        self._palette = appearance.palette
        self._rows: dict[int, Strip] = {}

    def show(self, canvas: Canvas, write: Callable[[str], None] | None) -> None:
        """`write` goes straight to the terminal, and is given while nothing lies above.

        Textual's way there, through its messages, timer and compositor, would add a third to the
        cost of a frame.
        """
        palette, resized = self._appearance.palette, canvas.area != self.canvas.area
        changed = canvas.changed_rows(self.canvas if palette is self._palette else None)
        self.canvas, self._palette, self._rows = canvas, palette, {}
        if not changed or not canvas.width:
            return
        if write and not resized:
            write(update_of(canvas, changed, self._appearance))
        else:
            self.refresh(*(Region(0, y, canvas.width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual's own version would cache, pad and filter each line: half of a frame's cost.
        if not self._rows and self.canvas.width and self.canvas.height:
            every = list(range(self.canvas.height))
            self._rows = dict(enumerate(rows_of(self.canvas, every, self._appearance)))
        rows = [self._rows.get(y, _BLANK) for y in crop.line_range]
        return [
            row
            if crop.x == 0 and row.cell_length == crop.width
            else row.crop_extend(crop.x, crop.right, None)
            for row in rows
        ]
