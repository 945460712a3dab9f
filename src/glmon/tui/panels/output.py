"""The output of the program under `glmon run`."""

from __future__ import annotations

import os
import signal

from glmon.model.controls import RunningProgram
from glmon.tui.draw import box
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.text import Line, Span, fold, shorten_name
from glmon.tui.panels.scene import panel_title
from glmon.tui.state.screen import ScreenState

_SIGNALLED = 128


def program_name(program: RunningProgram) -> str:
    return os.path.basename(program.command[0])


def program_status(program: RunningProgram) -> Span:
    status = program.exit_status
    if status is None:
        return "running", inks.GOOD
    if status - _SIGNALLED in set(signal.Signals):
        return f"ended by {signal.Signals(status - _SIGNALLED).name}", inks.BAD
    return (f"exited with {status}", inks.BAD) if status else ("finished", inks.ACCENT)


def draw_output(canvas: Canvas, area: Rect, screen: ScreenState, program: RunningProgram) -> None:
    inside, lines = area.inset(2, 1), program.lines()
    back = max(min(screen.output_back, len(lines) - 1), 0)
    canvas.layout.output, canvas.layout.output_back = inside, back
    last = len(lines) - back
    latest = (lines[index] for index in range(max(last - inside.height, 0), last))
    rows = [row for line in latest for row in fold(line, inside.width)]
    for y, row in enumerate(rows[max(len(rows) - inside.height, 0) :], inside.y):
        canvas.put(inside.x, y, row)
    footnotes: list[Line] = [[(f"{back:,} newer", inks.WARNING)]] if back else []
    if path := program.log_path:
        home = os.path.expanduser("~/")
        shown = "~/" + path.removeprefix(home) if path.startswith(home) else path
        footnotes.append([(shorten_name(shown, area.width - 24), inks.NEUTRAL)])
    title = panel_title(screen.arrangement, "output", "Output", program_name(program))
    box.frame(canvas, area, title, [[program_status(program)]], footnotes)
    canvas.add_spot(area, "panel", "output")
