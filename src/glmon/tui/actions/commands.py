"""Actions on the lists, the panels and the monitor."""

from __future__ import annotations

from glmon.model.controls import Monitor
from glmon.model.errors import GlmonError
from glmon.tui.actions.pages import open_detail
from glmon.tui.dialogs.prompts import Leaving, Prompt, Typing
from glmon.tui.state.screen import ScreenState


def leave(session: ScreenState) -> None:
    if session.program and session.program_running:
        session.dialog = Leaving(session, session.program)
    else:
        session.quit()


def interrupt(session: ScreenState) -> None:
    if session.program and session.program_running:
        session.program.interrupt()
    else:
        session.quit()


def back_out(session: ScreenState) -> None:
    """Undoes one thing, the most recent kind first."""
    viewport, table = session.viewport, session.table
    if viewport.anchor_ns is not None:
        viewport.anchor_ns = None
    elif table and table.chosen is not None and session.host is not None:
        table.chosen = None
    elif table and table.filter:
        table.filter = ""
    elif viewport.cursor_ns is not None:
        viewport.cursor_ns = None
    elif session.arrangement.expanded:
        session.arrangement.expanded = False
    elif len(session.timelines) > 1:
        session.open_host(None)


def move_in_list(session: ScreenState, rows: int) -> None:
    if table := session.table:
        table.move(rows)
    else:
        session.output_back = max(session.output_back - rows, 0)


def open_row(session: ScreenState) -> None:
    table = session.table
    if table is None:
        type_to_program(session)
        return
    table.move(0)
    if session.host is None and isinstance(table.chosen, int):
        session.open_host(table.chosen)
    elif table is session.tables["kernels"] and session.chosen_operation:
        open_detail(session)


def step_host(session: ScreenState, step: int) -> None:
    session.open_host(((session.host or 0) + step) % len(session.timelines))


def sort_list(session: ScreenState, reverse: bool) -> None:
    if table := session.table:
        if reverse:
            table.sort_by(table.sorted_by)
        else:
            table.sort_by_next()


def filter_list(session: ScreenState) -> None:
    if table := session.table:

        def accept(text: str) -> None:
            table.filter, table.first = text, 0

        session.dialog = Prompt(session, "Filter", accept, text=table.filter, as_typed=True)


def toggle_scope(session: ScreenState) -> None:
    session.inspection.all_time = not session.inspection.all_time


def toggle_panel(session: ScreenState, panel: str) -> None:
    if panel == "output" and session.program is None:
        raise GlmonError("There is an output panel only under glmon run.")
    session.arrangement.toggle(panel)


def toggle_expanded(session: ScreenState) -> None:
    session.arrangement.expanded = not session.arrangement.expanded


def use_theme(session: ScreenState, name: str) -> None:
    session.appearance.use_theme(name)


def next_theme(session: ScreenState) -> None:
    session.appearance.next_theme()
    session.notify(f"Theme: {session.appearance.palette.theme.name}", brief=True)


def type_to_program(session: ScreenState) -> None:
    if session.program and session.program_running:
        session.arrangement.asked["output"], session.arrangement.focus = True, "output"
        session.output_back = 0
        session.dialog = Typing(session, session.program)


def mark(session: ScreenState) -> None:
    """The marker goes where the cursor is, or at the instant of the key, however long the note."""
    monitor, viewport = monitor_of(session), session.viewport
    time_ns = viewport.cursor_ns or viewport.end_ns or monitor.now_ns()
    session.dialog = Prompt(
        session,
        "Marker",
        lambda note: monitor.mark(time_ns, note.strip()),
        example="a note, if any",
    )


def monitor_of(session: ScreenState) -> Monitor:
    if session.monitor is None:
        raise GlmonError("That needs the live screen; this is a replay.")
    return session.monitor
