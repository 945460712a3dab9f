"""Moving in time."""

from __future__ import annotations

from glmon.model.clock import SECOND
from glmon.model.errors import GlmonError
from glmon.model.instants import parse_instant
from glmon.model.quantities import format_duration
from glmon.tui.dialogs.prompts import Prompt
from glmon.tui.draw.times import clock_label
from glmon.tui.state.screen import ScreenState
from glmon.tui.state.viewport import Extent

_EXAMPLES = "14:02:10, 90s from the start, or -5m from the end"
_SCROLLS_PER_VIEW = 8


def pause_or_resume(session: ScreenState) -> None:
    viewport = session.viewport
    if session.live and not viewport.following:
        viewport.follow()
    elif session.live or viewport.playing:
        viewport.pause()
    else:
        viewport.play()


def go_sideways(session: ScreenState, direction: int) -> None:
    if session.viewport.cursor_ns is None:
        scroll(session, direction)
    else:
        session.viewport.move_cursor(direction)


def scroll(session: ScreenState, direction: int) -> None:
    viewport = session.viewport
    viewport.scroll(direction * max(viewport.cells // _SCROLLS_PER_VIEW, 1))
    if session.live and direction > 0 and viewport.edge_ns >= viewport.extent.last_ns:
        viewport.follow()


def toggle_cursor(session: ScreenState) -> None:
    viewport = session.viewport
    if viewport.cursor_ns is None:
        viewport.point_at(viewport.time_at(viewport.cells * 3 // 4) + viewport.cell_ns // 2)
    else:
        viewport.cursor_ns = viewport.anchor_ns = None


def zoom_to_fit(session: ScreenState) -> None:
    """To the selection; else to all there is; and from there back to the automatic zoom."""
    viewport = session.viewport
    if selection := viewport.selection:
        viewport.cursor_ns = viewport.anchor_ns = None
        viewport.show_range(*selection)
    elif viewport.whole and session.live:
        viewport.follow()
    else:
        viewport.show_whole()


def go_to_marker(session: ScreenState, direction: int) -> None:
    viewport, markers = session.viewport, session.timeline.markers()
    if viewport.cursor_ns is not None:
        here_ns = viewport.cursor_ns
    else:
        here_ns = viewport.start_ns - 1 if direction > 0 else viewport.time_at(viewport.cells)
    last_ns = viewport.extent.last_ns - 1
    times = [max(min(marker.time_ns, last_ns), viewport.extent.first_ns) for marker in markers]
    ahead = [time_ns for time_ns in times[::direction] if (time_ns - here_ns) * direction > 0]
    if not ahead:
        where = "later" if direction > 0 else "earlier"
        raise GlmonError(f"There is no {where} marker." if markers else "There are no markers.")
    _jump(session, ahead[0])


def ask_for_time(session: ScreenState) -> None:
    def accept(text: str) -> None:
        _jump(session, known_instant(text, session.viewport.extent))

    session.dialog = Prompt(session, "Go to", accept, example=_EXAMPLES)


def known_instant(text: str, extent: Extent) -> int:
    try:
        time_ns = parse_instant(text, extent.first_ns, extent.last_ns)
    except ValueError:
        raise GlmonError(f"That is not a time. Try {_EXAMPLES}.") from None
    if not extent.first_ns - SECOND < time_ns <= extent.last_ns:
        length = format_duration(extent.last_ns - extent.first_ns)
        raise GlmonError(f"There is only {length}, from {clock_label(extent.first_ns)}.")
    return time_ns


def _jump(session: ScreenState, time_ns: int) -> None:
    session.viewport.centre_on(time_ns)
    session.viewport.point_at(time_ns)
