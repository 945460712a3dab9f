"""Moving in time: by steps, or to an instant, a marker, a failed call, a launch or a phase."""

from __future__ import annotations

import numpy as np

from glmon.model.clock import SECOND
from glmon.model.errors import GlmonError
from glmon.model.events import NEVER_NS
from glmon.model.instants import parse_instant
from glmon.model.quantities import format_duration
from glmon.model.timeline import Timeline
from glmon.tui.dialogs.dialog import Prompt
from glmon.tui.draw.times import clock_label
from glmon.tui.state.by_program import part_of
from glmon.tui.state.calls import marks_in
from glmon.tui.state.screen import ScreenState
from glmon.tui.state.viewport import Extent, Viewport

_EXAMPLES = "14:02:10, 90s from the start, or -5m from the end"
_SCROLLS_PER_VIEW = 8
_FIRST_REACH_NS, _REACH_GROWTH = 10_000, 8


def pause_or_resume(screen: ScreenState) -> None:
    viewport = screen.viewport
    if screen.live and not viewport.following:
        viewport.follow()
    elif screen.live or viewport.playing:
        viewport.pause()
    else:
        viewport.play()


def go_sideways(screen: ScreenState, direction: int) -> None:
    if screen.viewport.cursor_ns is None:
        scroll(screen, direction)
    else:
        screen.viewport.move_cursor(direction)


def scroll(screen: ScreenState, direction: int) -> None:
    viewport = screen.viewport
    viewport.scroll(direction * max(viewport.cells // _SCROLLS_PER_VIEW, 1))
    if screen.live and direction > 0 and viewport.edge_ns >= viewport.extent.last_ns:
        viewport.follow()


def toggle_cursor(screen: ScreenState) -> None:
    viewport = screen.viewport
    if viewport.cursor_ns is None:
        viewport.point_at(viewport.time_at(viewport.cells * 3 // 4) + viewport.cell_ns // 2)
    else:
        viewport.cursor_ns = viewport.anchor_ns = None


def zoom_to_fit(screen: ScreenState) -> None:
    """To the selection; else to all there is; and from there back to the automatic zoom."""
    viewport = screen.viewport
    if selection := viewport.selection:
        viewport.cursor_ns = viewport.anchor_ns = None
        viewport.show_range(*selection)
    elif viewport.whole and screen.live:
        viewport.follow()
    else:
        viewport.show_whole()


def go_to_marker(screen: ScreenState, direction: int) -> None:
    viewport, markers = screen.viewport, screen.timeline.markers()
    here_ns, last_ns = _search_from(viewport, direction), viewport.extent.last_ns - 1
    times = [max(min(marker.time_ns, last_ns), viewport.extent.first_ns) for marker in markers]
    ahead = [time_ns for time_ns in times[::direction] if (time_ns - here_ns) * direction > 0]
    if not ahead:
        where = "later" if direction > 0 else "earlier"
        raise GlmonError(f"There is no {where} marker." if markers else "There are no markers.")
    jump(screen, ahead[0])


def go_to_failure(screen: ScreenState) -> None:
    """The next failed call or crash past the cursor's cell, and after the last the first."""
    viewport, timeline = screen.viewport, screen.timeline
    facts = screen.inspection.calls(timeline).facts()
    times = [life.end_ns or life.start_ns for life in facts.crashes]
    times += [each.first_ns for each in facts.failures if not each.failure.probing]
    if not times:
        raise GlmonError("No call is known to have failed.")
    from_ns = viewport.start_ns
    if viewport.cursor_ns is not None:
        from_ns = viewport.time_at(viewport.cell_at(viewport.cursor_ns) + 1)
        # The cursor cannot pass the end, where a crash often is.
        from_ns = NEVER_NS if viewport.cursor_ns >= viewport.extent.last_ns - 1 else from_ns
    marked = marks_in(timeline, from_ns, None).times_ns
    ahead = [t for t in (*times, *marked[marked >= from_ns][:1].tolist()) if t >= from_ns]
    jump(screen, min(ahead or times))


def ask_for_time(screen: ScreenState) -> None:
    def accept(text: str) -> None:
        jump(screen, known_instant(text, screen.viewport.extent))

    screen.dialog = Prompt(screen, "Go to", accept, example=_EXAMPLES)


def known_instant(text: str, extent: Extent) -> int:
    try:
        time_ns = parse_instant(text, extent.first_ns, extent.last_ns)
    except ValueError:
        raise GlmonError(f"That is not a time. Try {_EXAMPLES}.") from None
    if not extent.first_ns - SECOND < time_ns <= extent.last_ns:
        length = format_duration(extent.last_ns - extent.first_ns)
        raise GlmonError(f"There is only {length}, from {clock_label(extent.first_ns)}.")
    return time_ns


def _search_from(viewport: Viewport, direction: int) -> int:
    """The cursor, or else the edge from which the search crosses the whole view."""
    edge_ns = viewport.start_ns - 1 if direction > 0 else viewport.time_at(viewport.cells)
    return viewport.cursor_ns or edge_ns


def jump(screen: ScreenState, time_ns: int) -> None:
    screen.viewport.centre_on(time_ns)
    screen.viewport.point_at(time_ns)


def go_to_launch(screen: ScreenState, direction: int) -> None:
    viewport, operation = screen.viewport, screen.chosen_operation
    if operation is None:
        raise GlmonError("Choose a kernel in the table first, with the up and down arrows.")
    timeline = part_of(screen.timeline, screen.chosen_program)
    launch = _nearest(timeline, operation.id, _search_from(viewport, direction), direction)
    if launch is None:
        where = "later" if direction > 0 else "earlier"
        raise GlmonError(f"No {where} launch of {operation.name} is kept in full detail.")
    _zoom_to(viewport, *launch)


def go_to_phase(screen: ScreenState, name: str, operation: int) -> None:
    """Its next range after the cursor, or else its first. One that is still open counts too."""
    viewport, timeline = screen.viewport, screen.timeline
    first_ns, last_ns = timeline.span() or (0, 0)
    for from_ns in filter(None, (viewport.cursor_ns, first_ns - 1)):
        if found := _nearest(timeline, operation, from_ns, 1):
            _zoom_to(viewport, *found)
            return
    opened = [item.since_ns for item in timeline.state().running if item.operation == operation]
    if not opened:
        raise GlmonError(f"No range of {name} is kept in full detail.")
    _zoom_to(viewport, min(opened), last_ns)


def _zoom_to(viewport: Viewport, start_ns: int, end_ns: int) -> None:
    margin_ns = max(end_ns - start_ns, 1) // 2
    viewport.show_range(start_ns - margin_ns, end_ns + margin_ns)
    viewport.point_at((start_ns + end_ns) // 2)


def _nearest(
    timeline: Timeline, operation: int, from_ns: int, direction: int
) -> tuple[int, int] | None:
    """The start and end of the first launch whose middle lies that way from an instant."""
    first_ns, last_ns = timeline.span() or (0, 0)
    near_ns, reach_ns = from_ns, _FIRST_REACH_NS
    # Outwards from the instant, so that a near launch does not cost a pass over all events.
    while near_ns <= last_ns if direction > 0 else near_ns >= first_ns:
        far_ns = near_ns + direction * reach_ns
        found = []
        for chunk in timeline.events(min(near_ns, far_ns), max(near_ns, far_ns) + 1):
            mine = chunk[chunk["operation"] == operation]
            away = ((mine["start_ns"] + mine["end_ns"]) // 2 - from_ns) * direction
            if len(ahead := np.flatnonzero(away > 0)):
                index = ahead[away[ahead].argmin()]
                found.append(
                    (int(away[index]), int(mine["start_ns"][index]), int(mine["end_ns"][index]))
                )
        if found:
            return min(found)[1:]
        near_ns, reach_ns = far_ns, reach_ns * _REACH_GROWTH
    return None
