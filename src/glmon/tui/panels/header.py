"""The top line, which says what is shown and when, and under it a replay's overview."""

from __future__ import annotations

import time

import numpy as np

from glmon.model.batch import LinkState, Outcome
from glmon.model.metrics import why_no_counters
from glmon.model.quantities import counted, format_duration
from glmon.model.timeline import Activity, HostState, Timeline, Window
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Cells, Rect
from glmon.tui.draw.raster import COLUMNS_PER_CELL, area_chart
from glmon.tui.draw.text import Line, Span, line_width, shorten, shorten_name
from glmon.tui.draw.times import clock_label, local_time
from glmon.tui.panels.axis import Gutter
from glmon.tui.panels.output import ending, program_name, program_status
from glmon.tui.panels.overlay import Overlay
from glmon.tui.panels.troubles import KEY, draw_troubles, trouble_count
from glmon.tui.state.screen import ScreenState
from glmon.tui.state.viewport import Extent

_ON_BAR = inks.on(inks.BAR)
_LINK_INKS = {
    LinkState.LIVE: inks.GOOD,
    LinkState.CONNECTING: inks.ACCENT,
    LinkState.STALE: inks.WARNING,
    LinkState.DOWN: inks.BAD,
}
#: In fewer columns, a program's ending takes the room of the day, not of the file's name.
_ROOM_FOR_ALL = 110
_LINK_MARKS = {LinkState.LIVE: "●", LinkState.DOWN: "×"}
#: A recording that grows is outlined again when it is this much longer.
_GROWTH = 1.01


def link_status(state: HostState) -> Span:
    link = state.link.state
    return f"{_LINK_MARKS.get(link, '·')} {link.value}", _LINK_INKS[link]


def draw_header(canvas: Canvas, row: Rect, screen: ScreenState, state: HostState) -> None:
    canvas.fill(row, " ", _ON_BAR)
    x = canvas.put(row.x, row.y, " glmon ", inks.badge(inks.ACCENT) | inks.BOLD) + 1
    facts, status = _facts(screen, state, row.width), _status(screen, state, row.width)
    shown = screen.timelines if screen.host is None else [screen.timeline]
    troubles = trouble_count((screen.inspection.calls(each).facts() for each in shown), row.width)
    if troubles:
        status.insert(1, troubles)
    room = row.width - x - min(line_width(facts[0]), row.width // 4) - 2
    right = row.right - 1
    for part in status:
        if (room := room - line_width(part) - 2) >= 0:
            right = canvas.put_right(right, row.y, part, _ON_BAR) - 2
            if part is troubles:
                canvas.add_spot(Rect(right + 2, row.y, line_width(part), 1), "key", KEY)
    x = canvas.put_line(x, row.y, facts[0], right - x, _ON_BAR)
    for fact in facts[1:]:
        if x + 2 + line_width(fact) > right:
            break
        x = canvas.put_line(x + 2, row.y, fact, right - x, _ON_BAR)


def _facts(screen: ScreenState, state: HostState, width: int) -> list[Line]:
    """In order of need: being a guest explains more of the screen than the CPU's name does."""
    facts: list[Line] = []
    if screen.host is None:
        links = [each.state(screen.viewport.end_ns).link.state for each in screen.timelines]
        facts.append([(counted(len(links), "host"), inks.TEXT | inks.BOLD)])
        facts += [
            [(f"{links.count(k)} {k.value}", ink)] for k, ink in _LINK_INKS.items() if k in links
        ]
    else:
        facts.append([(screen.timeline.host, inks.TEXT | inks.BOLD)])
        if state.link.state is not LinkState.LIVE and state.link.message:
            facts.append([(shorten(state.link.message, width // 3), _LINK_INKS[state.link.state])])
    if screen.title:
        facts.append([(shorten_name(screen.title, 40), inks.TEXT)])
    if screen.host is not None and (platform := state.platform):
        hypervisor = platform.hypervisor
        guest = hypervisor and ("guest" if hypervisor == "unknown" else f"{hypervisor} guest")
        if platform.limits:
            limits = shorten(platform.limits.describe(), width // 2 - 7)
            facts.append([("limit ", inks.MUTED), (limits, inks.TEXT)])
        facts += [
            [(text, inks.MUTED)] for text in (guest, platform.container, platform.cpu) if text
        ]
    return facts


def _status(screen: ScreenState, state: HostState, width: int) -> list[Line]:
    """From the right, and in order of need."""
    viewport, monitor = screen.viewport, screen.monitor
    parts: list[Line] = [[_motion(screen, state)], [(clock_label(viewport.edge_ns), inks.TEXT)]]
    if monitor is None:
        # Wherever the view is: whoever opens a run that crashed should not have to seek its end.
        if screen.host is not None and (outcome := (latest := screen.timeline.state()).outcome):
            how = ending(outcome.exit_status, outcome.signal)
            if latest.growing and outcome == Outcome(outcome.name, outcome.pid):
                how = "running", inks.GOOD
            parts.append([(shorten_name(outcome.name, 20) + " ", inks.TEXT), how])
            if width < _ROOM_FOR_ALL:
                return parts
        day = time.strftime("%Y-%m-%d", local_time(viewport.edge_ns))
        done_ns = min(viewport.edge_ns, viewport.extent.last_ns) - viewport.extent.first_ns
        whole_ns = viewport.extent.last_ns - viewport.extent.first_ns
        parts.append([(f"{format_duration(done_ns)} of {format_duration(whole_ns)}", inks.MUTED)])
        return [*parts, [(day, inks.MUTED)]]
    if monitor.recording_path:
        parts.insert(1, [(" REC ", inks.badge(inks.BAD) | inks.BOLD)])
    if program := screen.program:
        name = shorten_name(program_name(program), 20)
        parts.append([(name + " ", inks.TEXT), program_status(screen, program)])
    if monitor.reads_counters:
        failed = why_no_counters(state.catalogue.values())
        parts.append([("no counters", inks.WARNING) if failed else ("counters on", inks.ACCENT)])
    if monitor.probing:
        parts.append([("probe on", inks.ACCENT)])
    interval = format_duration(state.interval_ns).replace(".00", "")
    return [*parts, [(f"every {interval}", inks.MUTED)]]


def _motion(screen: ScreenState, state: HostState) -> Span:
    viewport = screen.viewport
    if viewport.playing:
        return f"▶ {viewport.speed:g}×", inks.GOOD | inks.BOLD
    if not screen.live:
        speed = f" {viewport.speed:g}×" if viewport.speed != 1 else ""
        return f"■ {'end' if viewport.following else 'paused'}{speed}", inks.WARNING | inks.BOLD
    if not viewport.following:
        return "■ paused", inks.WARNING | inks.BOLD
    text, ink = link_status(state) if screen.host is not None else ("● live", inks.GOOD)
    return text, ink | inks.BOLD


def draw_overview(canvas: Canvas, y: int, gutter: Gutter, screen: ScreenState) -> None:
    """The whole recording in one row, with the part in view picked out."""
    timeline, viewport, area = screen.timeline, screen.viewport, gutter.plot(y, 1)
    extent = viewport.extent
    length = round(np.log(max(extent.last_ns - extent.first_ns, 1)) / np.log(_GROWTH))
    window, glyphs, activity = screen.memo.get(
        "overview",
        (timeline.host, area.width, extent.first_ns, length),
        lambda: _outline(screen, timeline, extent, area.width),
    )

    def cell_of(time_ns: int) -> int:
        cell = (time_ns - window.start_ns) // (window.column_ns * COLUMNS_PER_CELL)
        return min(max(cell, 0), area.width - 1)

    colours = screen.memo.get(
        "overview colours",
        (timeline.host, window, screen.legend.version),
        lambda: Overlay(timeline, activity, screen.legend).chart_inks(None, None, None),
    )
    first, last = cell_of(viewport.start_ns), cell_of(viewport.time_at(viewport.cells) - 1)
    ink = colours | np.uint32(inks.faded(0, inks.SET_ASIDE))
    ink[first : last + 1] = colours[first : last + 1]
    canvas.blit(area.x, y, glyphs, ink[None, :])
    for cell in {cell_of(marker.time_ns) for marker in timeline.markers()}:
        canvas.put(area.x + cell, y, "◆", inks.WARNING)
    calls = screen.inspection.calls(timeline)
    if (facts := calls.facts()).failed or facts.crashes:
        marks = calls.marks("overview", window.start_ns, window.end_ns, facts)
        cell_ns = window.column_ns * COLUMNS_PER_CELL
        draw_troubles(canvas, area, window.start_ns, cell_ns, marks, facts)
    canvas.tint(Rect(area.x + first, y, last - first + 1, 1), inks.SELECTION)
    canvas.put(area.x + first - 1, y, "[", inks.ACCENT | inks.BOLD)
    canvas.put(area.x + last + 1, y, "]", inks.ACCENT | inks.BOLD)
    canvas.put_line(gutter.label_x, y, [("Whole recording", inks.MUTED)], gutter.text_width)
    canvas.add_spot(area, "overview", window)


def _outline(
    screen: ScreenState, timeline: Timeline, extent: Extent, cells: int
) -> tuple[Window, Cells, Activity]:
    """The busiest of the CPU and the GPUs, and the kernels that ran."""
    columns = cells * COLUMNS_PER_CELL
    column_ns = (extent.last_ns - extent.first_ns) // columns + 1
    window = Window(extent.first_ns, column_ns, columns, COLUMNS_PER_CELL)
    platform = timeline.state().platform
    ids = ["cpu.load", *(f"gpu.{gpu.number}.busy" for gpu in (platform.gpus if platform else ()))]
    level = np.fmax.reduce([each.mean for each in timeline.series(ids, window).values()]) / 100
    return window, area_chart(level, level, 1, screen.appearance.glyphs), timeline.activity(window)
