"""The questions that the screen puts to the view of a run. Each gives None until answered."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

from glmon.analysis.kernels import OperationStats, operation_stats, timed_one_in, total_ns
from glmon.model.clock import SECOND
from glmon.model.quantities import format_duration
from glmon.model.timeline import Losses, Timeline
from glmon.tui.state.background import Background, Listener, Result
from glmon.tui.state.viewport import Viewport

if TYPE_CHECKING:
    from glmon.analysis.detail import Detail
    from glmon.analysis.findings import Finding
    from glmon.report.breakdown import Breakdown
    from glmon.report.view import RunView


class Stretch(NamedTuple):
    """The time that a question is about."""

    name: str
    start_ns: int | None = None
    end_ns: int | None = None
    #: For one that moves with time, its width: an answer from a moment ago will do for it.
    sliding_ns: int | None = None


ALL_TIME = Stretch("all time")
#: How long after a stretch ends its events, and its last readings, may still come in.
_LATEST_EVENT_NS, _SENSORS_LAG_NS = 30 * SECOND, 5 * SECOND


class Ranking(NamedTuple):
    stretch: Stretch
    #: Of what ran on a device.
    stats: list[OperationStats]
    losses: Losses
    #: How many launches each timed one stands for, on average.
    timing_one_in: int


class Inspection:
    def __init__(self, viewport: Viewport, listener: Listener) -> None:
        self._viewport = viewport
        #: Whether questions are about all there is, and not only what is in view.
        self.all_time = False
        self._rankings: Background[Ranking] = Background(listener, rest=10)
        self._details: Background[Detail | None] = Background(listener, rest=10, least_rest_s=1)
        self._costs: Background[Breakdown] = Background(listener, rest=40, least_rest_s=2)
        self._findings: Background[list[Finding]] = Background(listener, rest=80, least_rest_s=5)
        #: The last answer for each host, which says what columns to keep while the next is awaited.
        self.last_costs: dict[str, Breakdown] = {}
        self._last_rankings: dict[str, Ranking] = {}
        # Views are made again only while the last ranking's work changes, and shortly after,
        # so that a monitor whose programs have ended goes back to costing nothing.
        self._work: Hashable = None
        self._work_changed_ns = 0
        self._version: Hashable = None

    def ranking(self, timeline: Timeline) -> Ranking | None:
        """Says which stretch it is of, so the last one can stand until the next is ready."""
        stretch, selected = self._stretch(), self._viewport.selection is not None
        _, last_ns = timeline.span() or (0, 0)
        question = timeline.host, stretch.sliding_ns or stretch
        version = stretch, min(last_ns, (stretch.end_ns or last_ns) + _LATEST_EVENT_NS)
        found = self._rankings.ask(question, version, lambda: _rank(timeline, stretch, selected))
        if found:
            work = timeline.host, found.stretch, total_ns(found.stats)
            if work != self._work:
                self._work, self._work_changed_ns = work, last_ns
            self._version = work, min(last_ns, self._work_changed_ns + _SENSORS_LAG_NS)
            self._last_rankings[timeline.host] = found
        return self._last_rankings.get(timeline.host)

    def costs(self, timeline: Timeline, stretch: Stretch) -> Breakdown | None:
        found = self._ask(self._costs, timeline, stretch, None, lambda view: view.breakdown)
        if found is not None:
            self.last_costs[timeline.host] = found
        return found

    def findings(self, timeline: Timeline, stretch: Stretch) -> list[Finding] | None:
        return self._ask(self._findings, timeline, stretch, None, lambda view: view.findings)

    def detail(self, timeline: Timeline, stretch: Stretch, operation: int) -> Detail | None:
        return self._ask(
            self._details, timeline, stretch, operation, lambda view: view.detail(operation)
        )

    def _ask(
        self,
        background: Background[Result],
        timeline: Timeline,
        stretch: Stretch,
        subject: int | None,
        read: Callable[[RunView], Result],
    ) -> Result | None:
        def compute() -> Result:
            # Not loaded until there is a kernel to study, which keeps it out of the first frame.
            from glmon.report.view import RunView

            return read(RunView(timeline, stretch.start_ns, stretch.end_ns))

        question = timeline.host, stretch.sliding_ns or stretch, subject
        return background.ask(question, self._version, compute)

    def _stretch(self) -> Stretch:
        viewport = self._viewport
        if selection := viewport.selection:
            return Stretch(f"selected {format_duration(selection[1] - selection[0])}", *selection)
        if self.all_time or viewport.whole:
            return ALL_TIME
        end_ns = None if viewport.following else viewport.time_at(viewport.cells)
        moving = viewport.following or viewport.playing
        return Stretch("in view", viewport.start_ns, end_ns, viewport.width_ns if moving else None)


def _rank(timeline: Timeline, stretch: Stretch, selected: bool) -> Ranking:
    found = operation_stats(timeline, stretch.start_ns, stretch.end_ns)
    stats = [row for row in found if row.operation.kind.on_device]
    if not stats and not selected and stretch != ALL_TIME:
        return _rank(timeline, ALL_TIME, selected)
    shed = timeline.losses(stretch.start_ns, stretch.end_ns).shed_events
    return Ranking(stretch, stats, timeline.losses(), timed_one_in(stats, shed))
