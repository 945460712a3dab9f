"""The keys that apply, and news for the user."""

from __future__ import annotations

from collections.abc import Sequence

from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Hint, Layout, Rect
from glmon.tui.draw.text import line_width, wrap
from glmon.tui.state.screen import ScreenState
from glmon.tui.state.tables import TableState

_MOST_NOTICE_ROWS = 6


def draw_footer(canvas: Canvas, row: Rect, hints: Sequence[Hint]) -> None:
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
    for spot in canvas.layout.spots_at(area.x, area.y - 1):
        if spot.kind == "lead-in":  # Or the notice would read as the rest of its sentence.
            canvas.fill(spot.area)
    canvas.fill(area, " ", behind)
    canvas.fill(area._replace(width=1), " ", inks.on(inks.WARNING))
    for y, line in enumerate(lines, area.y):
        canvas.put(area.x + 2, y, line, inks.BOLD | behind)


def footer_hints(screen: ScreenState, layout: Layout) -> list[Hint]:
    """The most useful come first, since a narrow footer drops the rest."""

    def has_rows(table: TableState | None) -> bool:
        return table is not None and bool(layout.lists.get(id(table), table).identities)

    viewport, monitor, table = screen.viewport, screen.monitor, screen.table
    running = viewport.playing or (screen.live and viewport.following)
    hints: list[Hint] = [
        ("q", "q", "quit"),
        ("?", "?", "help"),
        *_hints_of_mode(screen),
        (" ", "space", "pause" if running else "resume" if monitor else "play"),
        ("+", "+-", "zoom"),
        ("left", "←→", "time" if viewport.cursor_ns is None else "cursor"),
    ]
    if monitor is None:
        hints += [(">", "<>", "speed"), ("g", "g", "go to"), ("z", "z", "all"), (".", ",.", "step")]
        if screen.timeline.markers():
            hints.append(("]", "[]", "markers"))
    elif screen.can_probe and screen.program is None:
        hints.append(("p", "p", "stop probe" if monitor.probing else "probe"))
    hints.append(("d", "d", "why missing"))
    if screen.host is not None:
        if has_rows(screen.tables["kernels"]):
            hints.append(("f", "f", "findings"))
        if screen.live and "processes" not in layout.panels:
            hints.append(("6", "6", "processes"))
        if viewport.cursor_ns is None:
            hints.append(("c", "c", "cursor"))
        if table and has_rows(table) and not table.chosen:
            hints.append(("down", "↑↓", "choose"))
    if monitor:
        hints.append(("r", "r", "stop recording" if monitor.recording_path else "record"))
        hints.append(("m", "m", "mark"))
    if screen.host is not None:
        hints += [("?", "1-9", "panels"), ("a", "a", "add chart")]
        if not screen.arrangement.expanded:
            hints.append(("e", "e", "expand"))
    if has_rows(table):
        hints += [("s", "s", "sort"), ("/", "/", "filter")]
    return [*hints, ("t", "t", "theme"), (":", ":", "commands")]


def _hints_of_mode(screen: ScreenState) -> list[Hint]:
    viewport = screen.viewport
    if screen.host is None:
        return [("enter", "enter", "open"), ("down", "↑↓", "choose")]
    if viewport.selection:
        return [("escape", "esc", "clear"), ("z", "z", "zoom to selection")]
    if screen.chosen_operation and screen.table is screen.tables["kernels"]:
        return [("escape", "esc", "clear"), ("enter", "enter", "detail"), ("n", "n", "next launch")]
    if viewport.cursor_ns is not None:
        return [("escape", "esc", "clear"), ("shift+right", "shift-←→", "select")]
    if screen.arrangement.expanded:
        return [("escape", "esc", "restore"), ("tab", "tab", "next panel")]
    if screen.program_running:
        typing = [("i", "i", "type")] if screen.arrangement.focus == "output" else []
        return [("ctrl+c", "^C", "interrupt"), *typing]
    return [("escape", "esc", "all hosts")] if len(screen.timelines) > 1 else []
