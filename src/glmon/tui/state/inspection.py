"""The questions that the screen puts to `analysis`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmon.analysis.kernels import OperationStats, operation_stats
from glmon.model.quantities import format_duration
from glmon.model.timeline import Losses, Timeline
from glmon.tui.state.background import Background
from glmon.tui.state.viewport import Viewport

ALL_TIME = "all time"
_REACH_GROWTH = 8


class Scope(NamedTuple):
    """The stretch of time that a question is about."""

    name: str
    start_ns: int | None = None
    end_ns: int | None = None


class Ranking(NamedTuple):
    scope: str
    #: Of what ran on a device.
    stats: list[OperationStats]
    total_ns: float
    losses: Losses


class Inspection:
    def __init__(self, wake: Callable[[], None]) -> None:
        #: Whether questions are about all there is, and not only what is in view.
        self.all_time = False
        self._rankings: Background[Ranking] = Background(wake)

    def scope(self, viewport: Viewport) -> Scope:
        if selection := viewport.selection:
            return Scope(f"selected {format_duration(selection[1] - selection[0])}", *selection)
        if self.all_time or viewport.whole:
            return Scope(ALL_TIME)
        end_ns = None if viewport.following else viewport.time_at(viewport.cells)
        return Scope("in view", viewport.start_ns, end_ns)

    def ranking(self, timeline: Timeline, viewport: Viewport) -> Ranking | None:
        scope, selected = self.scope(viewport), viewport.selection is not None
        version = scope, timeline.span()
        return self._rankings.ask(timeline.host, version, lambda: _rank(timeline, scope, selected))

    def find_launch(
        self, timeline: Timeline, operation: int, from_ns: int, direction: int
    ) -> tuple[int, int] | None:
        """The start and end of the nearest launch whose middle lies that way from an instant."""
        first_ns, last_ns = timeline.span() or (0, 0)
        reach_ns = 1000 * _REACH_GROWTH
        # Outwards from the instant, so that a near launch does not cost a pass over all events.
        while True:
            low_ns, high_ns = sorted((from_ns, from_ns + direction * reach_ns))
            found = []
            for chunk in timeline.events(low_ns, high_ns + 1):
                mine = chunk[chunk["operation"] == operation]
                away = ((mine["start_ns"] + mine["end_ns"]) // 2 - from_ns) * direction
                if len(ahead := np.flatnonzero(away > 0)):
                    nearest = ahead[away[ahead].argmin()]
                    start_ns, end_ns = mine["start_ns"][nearest], mine["end_ns"][nearest]
                    found.append((int(away[nearest]), int(start_ns), int(end_ns)))
            if found:
                return min(found)[1:]
            if high_ns >= last_ns if direction > 0 else low_ns <= first_ns:
                return None
            reach_ns *= _REACH_GROWTH


def _rank(timeline: Timeline, scope: Scope, selected: bool) -> Ranking:
    found = operation_stats(timeline, scope.start_ns, scope.end_ns)
    stats = [row for row in found if row.operation.kind.on_device]
    if not stats and not selected and scope.name != ALL_TIME:
        return _rank(timeline, Scope(ALL_TIME), selected)
    total_ns = sum(row.total_ns or 0 for row in stats)
    return Ranking(scope.name, stats, total_ns, timeline.losses())
