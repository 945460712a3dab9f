"""Which keys the footer shows. The most useful come first, since a narrow one drops the rest."""

from __future__ import annotations

from glmon.tui.panels.footer import Hint
from glmon.tui.state.screen import ScreenState


def footer_hints(session: ScreenState) -> list[Hint]:
    viewport, monitor, table = session.viewport, session.monitor, session.table
    shown = session.arrangement.shown
    running = viewport.playing or (session.live and viewport.following)
    hints: list[Hint] = [("q", "q", "quit"), ("?", "?", "help")]
    hints += _for_the_moment(session)
    hints += [
        (" ", "space", "pause" if running else "resume" if monitor else "play"),
        ("+", "+-", "zoom"),
        ("left", "←→", "time" if viewport.cursor_ns is None else "cursor"),
    ]
    if monitor is None:
        hints += [(">", "<>", "speed"), ("g", "g", "go to"), ("z", "z", "all"), (".", ",.", "step")]
        hints += [("]", "[]", "markers")] * bool(session.timeline.markers())
    elif session.can_probe and session.program is None:
        hints.append(("p", "p", "stop probe" if monitor.probing else "probe"))
    hints.append(("d", "d", "why missing"))
    if session.host is not None:
        hints += [("f", "f", "findings")] * bool(session.tables["kernels"].identities)
        hints += [("6", "6", "processes")] * (session.live and "processes" not in shown)
        hints += [("c", "c", "cursor")] * (viewport.cursor_ns is None)
        hints += [("down", "↑↓", "choose")] * bool(table and table.identities and not table.chosen)
    if monitor:
        hints.append(("r", "r", "stop recording" if monitor.recording_path else "record"))
        hints.append(("m", "m", "mark"))
    if session.host is not None:
        hints += [("?", "1-9", "panels"), ("a", "a", "add chart")]
        hints += [("e", "e", "expand")] * (not session.arrangement.expanded)
    if table and table.identities:
        hints += [("s", "s", "sort"), ("/", "/", "filter")]
    return [*hints, ("t", "t", "theme"), (":", ":", "commands")]


def _for_the_moment(session: ScreenState) -> list[Hint]:
    viewport = session.viewport
    if session.host is None:
        return [("enter", "enter", "open"), ("down", "↑↓", "choose")]
    if viewport.selection:
        return [("escape", "esc", "clear"), ("z", "z", "zoom to selection")]
    if session.chosen_operation and session.table is session.tables["kernels"]:
        return [("escape", "esc", "clear"), ("enter", "enter", "detail"), ("n", "n", "next launch")]
    if viewport.cursor_ns is not None:
        return [("escape", "esc", "clear"), ("shift+right", "shift-←→", "select")]
    if session.arrangement.expanded:
        return [("escape", "esc", "restore"), ("tab", "tab", "next panel")]
    if session.program_running:
        typing: list[Hint] = [("i", "i", "type")] * (session.arrangement.focus == "output")
        return [("ctrl+c", "^C", "interrupt"), *typing]
    return [("escape", "esc", "all hosts")] * (len(session.timelines) > 1)
