"""The process list."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter

from glmon.model.metrics import Process, Unit
from glmon.model.quantities import format_value
from glmon.tui.draw import box
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.table import Column
from glmon.tui.draw.text import Line
from glmon.tui.panels.listing import draw_listing, draw_message
from glmon.tui.panels.scene import Scene, panel_title


def draw_processes(canvas: Canvas, area: Rect, scene: Scene) -> None:
    screen, processes = scene.screen, scene.latest.processes
    state, inside = screen.tables["processes"], area.inset(2, 1)
    canvas.add_spot(area, "panel", "processes")
    notes: list[Line] = []
    footnotes: list[Line] = []
    if not processes:
        waiting = "Scanning…" if processes is None else "This host cannot list its processes."
        draw_message(canvas, inside, waiting if screen.live else "Recordings keep no processes.")
    else:
        traced = {program.pid for program in scene.latest.programs}
        rows = list(processes)
        if state.filter:
            rows = [p for p in rows if state.matches(p.name, p.user, p.command, str(p.pid))]
        has_gpu = any(row.gpu_percent is not None or row.gpu_memory_bytes for row in processes)
        columns = _columns(traced, has_gpu)
        footnotes = draw_listing(canvas, inside, state, columns, rows, attrgetter("pid"))
        if traced:
            notes.append([("◆", inks.ACCENT), (" traced", inks.MUTED)])
    # Earlier lists are not kept, so this panel does not go back in time with the rest.
    now = "" if scene.viewport.following or not screen.live else "now"
    title = panel_title(screen.arrangement, "processes", "Processes", now)
    box.frame(canvas, area, title, notes, footnotes)


def _columns(traced: set[int], has_gpu: bool) -> list[Column[Process]]:
    def name(row: Process, _: int) -> Line:
        if row.pid in traced:
            return [("◆ " + row.name, inks.ACCENT | inks.BOLD)]
        return [(row.name, inks.TEXT)]

    def quiet(read: Callable[[Process], object]) -> Callable[[Process, int], Line]:
        return lambda row, _: [(str(read(row)), inks.MUTED)]

    pid, user = attrgetter("pid"), attrgetter("user")
    gpu = [
        _figure("GPU", "gpu_percent", Unit.PERCENT, 2),
        _figure("GPU mem", "gpu_memory_bytes", Unit.BYTES, 5),
    ]
    return [
        Column("pid", 7, quiet(pid), 4, order=pid),
        Column("name", 14, name, widest=20, order=lambda row: row.name.lower()),
        Column("user", 8, quiet(user), 6, widest=10, order=user),
        _figure("CPU", "cpu_percent", Unit.PERCENT, 1),
        _figure("memory", "memory_bytes", Unit.BYTES, 3),
        *(gpu if has_gpu else ()),
        Column("command", 12, quiet(attrgetter("command")), 7, widest=1000),
    ]


def _figure(heading: str, field: str, unit: Unit, rank: int) -> Column[Process]:
    read = attrgetter(field)

    def cell(row: Process, _: int) -> Line:
        return [(format_value(read(row), unit), inks.TEXT if read(row) else inks.NEUTRAL)]

    return Column(heading, 6 if unit is Unit.PERCENT else 8, cell, rank, order=read, name=field)
