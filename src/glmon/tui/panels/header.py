"""The top line: which host this is, when, and what is going on."""

from __future__ import annotations

import time

from glmon.model.batch import LinkState, Outcome
from glmon.model.endings import signal_name
from glmon.model.quantities import counted, format_duration
from glmon.model.timeline import HostState
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.text import Line, Span, line_width, shorten, shorten_name
from glmon.tui.draw.times import clock_label, local_time
from glmon.tui.panels.output import program_name, program_status
from glmon.tui.state.screen import ScreenState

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


def link_status(state: HostState) -> Span:
    link = state.link.state
    return f"{_LINK_MARKS.get(link, '·')} {link.value}", _LINK_INKS[link]


def draw_header(canvas: Canvas, row: Rect, session: ScreenState, state: HostState) -> None:
    canvas.fill(row, " ", _ON_BAR)
    x = canvas.put(row.x, row.y, " glmon ", inks.badge(inks.ACCENT) | inks.BOLD) + 1
    facts, status = _facts(session, state, row.width), _status(session, state, row.width)
    room = row.width - x - min(line_width(facts[0]), row.width // 4) - 2
    right = row.right - 1
    for part in status:
        if (room := room - line_width(part) - 2) >= 0:
            right = canvas.put_right(right, row.y, part, _ON_BAR) - 2
    x = canvas.put_line(x, row.y, facts[0], right - x, _ON_BAR)
    for fact in facts[1:]:
        if x + 2 + line_width(fact) > right:
            break
        x = canvas.put_line(x + 2, row.y, fact, right - x, _ON_BAR)


def _facts(session: ScreenState, state: HostState, width: int) -> list[Line]:
    """In order of need: being a guest explains more of the screen than the CPU's name does."""
    facts: list[Line] = []
    if session.host is None:
        links = [
            timeline.state(session.viewport.end_ns).link.state for timeline in session.timelines
        ]
        facts.append([(counted(len(links), "host"), inks.TEXT | inks.BOLD)])
        facts += [
            [(f"{links.count(k)} {k.value}", ink)] for k, ink in _LINK_INKS.items() if k in links
        ]
    else:
        facts.append([(session.timeline.host, inks.TEXT | inks.BOLD)])
        if state.link.state is not LinkState.LIVE and state.link.message:
            facts.append([(shorten(state.link.message, width // 3), _LINK_INKS[state.link.state])])
    if session.title:
        facts.append([(shorten_name(session.title, 40), inks.TEXT)])
    if session.host is not None and (platform := state.platform):
        guest = platform.hypervisor and f"{platform.hypervisor} guest".replace("unknown ", "")
        if platform.limits:
            limits = shorten(platform.limits.describe(), width // 2 - 7)
            facts.append([("limit ", inks.MUTED), (limits, inks.TEXT)])
        facts += [
            [(text, inks.MUTED)] for text in (guest, platform.container, platform.cpu) if text
        ]
    return facts


def _status(session: ScreenState, state: HostState, width: int) -> list[Line]:
    """From the right, and in order of need."""
    viewport, monitor = session.viewport, session.monitor
    parts: list[Line] = [[_motion(session, state)], [(clock_label(viewport.edge_ns), inks.TEXT)]]
    if monitor is None:
        # Wherever the view is: whoever opens a run that crashed should not have to seek its end.
        if session.host is not None and (outcome := session.timeline.state().outcome):
            parts.append([(shorten_name(outcome.name, 20) + " ", inks.TEXT), _ending(outcome)])
            if width < _ROOM_FOR_ALL:
                return parts
        day = time.strftime("%Y-%m-%d", local_time(viewport.edge_ns))
        done_ns = min(viewport.edge_ns, viewport.extent.last_ns) - viewport.extent.first_ns
        whole_ns = viewport.extent.last_ns - viewport.extent.first_ns
        parts.append([(f"{format_duration(done_ns)} of {format_duration(whole_ns)}", inks.MUTED)])
        return [*parts, [(day, inks.MUTED)]]
    if monitor.recording_path:
        parts.insert(1, [(" REC ", inks.badge(inks.BAD) | inks.BOLD)])
    if program := session.program:
        text, ink = program_status(program)
        parts.append([(shorten_name(program_name(program), 20) + " ", inks.TEXT), (text, ink)])
    if monitor.probing:
        parts.append([("probe on", inks.ACCENT)])
    return [
        *parts,
        [("every " + format_duration(state.interval_ns).replace(".00", ""), inks.MUTED)],
    ]


def _ending(outcome: Outcome) -> Span:
    if outcome.succeeded:
        return "finished", inks.ACCENT
    if outcome.signal is not None:
        return f"ended by {signal_name(outcome.signal)}", inks.BAD
    if outcome.exit_status is not None:
        return f"exited with {outcome.exit_status}", inks.BAD
    return "not seen to end", inks.WARNING


def _motion(session: ScreenState, state: HostState) -> Span:
    viewport = session.viewport
    if viewport.playing:
        return f"▶ {viewport.speed:g}×", inks.GOOD | inks.BOLD
    if not session.live:
        speed = f" {viewport.speed:g}×" if viewport.speed != 1 else ""
        return f"■ {'end' if viewport.following else 'paused'}{speed}", inks.WARNING | inks.BOLD
    if not viewport.following:
        return "■ paused", inks.WARNING | inks.BOLD
    text, ink = link_status(state) if session.host is not None else ("● live", inks.GOOD)
    return text, ink | inks.BOLD
