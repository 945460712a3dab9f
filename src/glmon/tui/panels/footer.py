"""The keys that apply, and news for the user."""

from __future__ import annotations

from collections.abc import Sequence

from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.text import line_width, wrap

#: A key's name as Textual gives it, how it is written, and what it does.
Hint = tuple[str, str, str]

_MOST_NOTICE_ROWS = 6


def draw_footer(canvas: Canvas, row: Rect, hints: Sequence[Hint]) -> None:
    """Hints come in order of need, and those that do not fit are left out."""
    canvas.fill(row, " ", inks.on(inks.BAR))
    x = row.x + 1
    for key, written, label in hints:
        line = [(written, inks.ACCENT | inks.BOLD), (" " + label, inks.MUTED)]
        if x + (width := line_width(line)) >= row.right:
            break
        canvas.put_line(x, row.y, line, width, inks.on(inks.BAR))
        canvas.add_spot(Rect(x, row.y, width, 1), "key", key)
        x += width + 2


def draw_notice(canvas: Canvas, above: Rect, text: str) -> None:
    """Over the foot of the area."""
    lines = [line for part in text.split("\n") for line in wrap(part, above.width - 4)]
    lines = lines[: min(_MOST_NOTICE_ROWS, above.height)]
    area, behind = above.rows(above.height - len(lines), len(lines)), inks.on(inks.SELECTION)
    for spot in canvas.spots_at(area.x, area.y - 1):
        if spot.kind == "lead-in":  # Or the notice would read as the rest of its sentence.
            canvas.fill(spot.area)
    canvas.fill(area, " ", behind)
    canvas.fill(area._replace(width=1), " ", inks.on(inks.WARNING))
    for y, line in enumerate(lines, area.y):
        canvas.put(area.x + 2, y, line, inks.BOLD | behind)
