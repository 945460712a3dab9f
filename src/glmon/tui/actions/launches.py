"""Stepping from one launch of a kernel to the next."""

from __future__ import annotations

import numpy as np

from glmon.model.errors import GlmonError
from glmon.model.timeline import Timeline
from glmon.tui.state.screen import ScreenState

_FIRST_REACH_NS, _REACH_GROWTH = 10_000, 8


def go_to_launch(session: ScreenState, direction: int) -> None:
    viewport, operation = session.viewport, session.chosen_operation
    if operation is None:
        raise GlmonError("Choose a kernel in the table first, with the up and down arrows.")
    edge_ns = viewport.start_ns - 1 if direction > 0 else viewport.time_at(viewport.cells)
    launch = _nearest(session.timeline, operation.id, viewport.cursor_ns or edge_ns, direction)
    if launch is None:
        where = "later" if direction > 0 else "earlier"
        raise GlmonError(f"No {where} launch of {operation.name} is kept in full detail.")
    start_ns, end_ns = launch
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
