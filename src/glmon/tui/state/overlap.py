"""Each operation's figures for a range as the lanes draw it, and not by where its launches start.

A report counts a launch in the range in which it starts, so that ranges add up. Zoomed in, that
would leave out the launch that fills the screen.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import KW_ONLY, replace
from typing import Any, TypeVar, cast

import numpy as np

from glmon.analysis.kernels import OperationStats, Rows, operation_stats, total_ns
from glmon.history import folding, rows
from glmon.history.levels import FOREVER
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Flag, Kind
from glmon.model.frozen import frozen
from glmon.model.timeline import Activity, Timeline, Window

#: In a range so short, with so few events, each is a bar. Those that it was timed in place of lie
#: outside the range for all we know, and would make a total longer than the range itself.
_CLOSE_UP_NS, _CLOSE_UP_EVENTS = 100 * MILLISECOND, 200
#: For a range whose events are no longer kept.
_COLUMNS = 256

Stats = TypeVar("Stats", bound=OperationStats)


@frozen
class OverlapStats(OperationStats):
    """`total_ns` is only the time within the range. The other durations are of whole launches."""

    _: KW_ONLY
    #: When the first of its launches started, if that was before the range.
    since_ns: int | None = None
    #: Whether an edge of the range cuts one of its launches.
    cut: bool = False
    #: Whether the range has untimed launches of it that are left out.
    timed_only: bool = False
    #: Whether it was worked out from averages.
    averaged: bool = False

    @property
    def estimated(self) -> bool:
        return self.averaged or super().estimated


def overlap_stats(
    timeline: Timeline, start_ns: int | None, end_ns: int | None
) -> list[OverlapStats]:
    """An entry for each operation that ran in the range, the largest total first."""
    if start_ns is None:
        return [OverlapStats(**vars(row)) for row in operation_stats(timeline, None, end_ns)]
    _, last_ns = timeline.span() or (0, 0)
    limits = start_ns, max(last_ns if end_ns is None else end_ns, start_ns + 1)
    if timeline.has_events(start_ns, start_ns + 1) and timeline.has_events(
        limits[1] - 1, limits[1]
    ):
        found = _by_events(timeline, start_ns, end_ns)
        _add_running(found, timeline, *limits)
    else:
        found = _by_averages(timeline, *limits)
    listed = sorted(found.values(), key=lambda row: (-(row.total_ns or 0), -row.launches))
    kernels_ns = total_ns(row for row in listed if row.operation.kind is Kind.KERNEL)
    return [
        replace(row, share=row.total_ns / kernels_ns)
        if kernels_ns and row.total_ns is not None and row.operation.kind is Kind.KERNEL
        else replace(row, share=None)
        for row in listed
    ]


def drawn_activity(timeline: Timeline, window: Window) -> Activity:
    """Close up, a timed launch counts only as itself here too."""
    if len(timeline.operations) <= 1:
        ids, shares = np.zeros(0, np.int64), np.zeros((0, window.columns))
        return Activity(ids, ids, shares, shares)
    if _close_up(timeline, window.start_ns, window.end_ns) is None:
        return timeline.activity(window)

    def as_themselves(spans: Rows) -> Rows:
        # A summary's span is as long as all of its work.
        lengths_ns = np.maximum(spans["end_ns"] - spans["start_ns"], 1)
        spans, weights = spans.copy(), np.maximum(spans["busy_ns"] / lengths_ns, 1)
        spans["busy_ns"] /= weights
        spans["starts"] /= weights
        return spans

    return timeline.activity(window, as_themselves)


def _by_events(timeline: Timeline, start_ns: int, end_ns: int | None) -> dict[int, OverlapStats]:
    entering = _crossing(timeline, start_ns)
    leaving = entering[:0] if end_ns is None else _crossing(timeline, end_ns)
    close_up = None if end_ns is None else _close_up(timeline, start_ns, end_ns)
    if close_up is None:
        own = timeline.durations(start_ns, end_ns)
        durations = rows.join([own, folding.durations_of(_single(entering), FOREVER)])
        tallies = _tallies_of_the_untimed(timeline, start_ns, end_ns)
        sampled: set[int] = set()
    else:
        bars = _single(close_up, Flag.SUMMARY)
        durations, tallies = folding.durations_of(bars, FOREVER), np.zeros(0, rows.LAUNCH)
        sampled = set(close_up["operation"][bars["weight"] < close_up["weight"]].tolist())

    outside_ns: dict[int, int] = defaultdict(int)
    since: dict[int, int] = {}
    for operation, began_ns in entering[["operation", "start_ns"]].tolist():
        outside_ns[operation] += start_ns - began_ns
        since[operation] = min(since.get(operation, began_ns), began_ns)
    for operation, ended_ns in leaving[["operation", "end_ns"]].tolist():
        outside_ns[operation] += ended_ns - end_ns

    found = {}
    given = cast("Timeline", _WithRows(timeline, durations, tallies))
    for row in operation_stats(given, start_ns, end_ns):
        number = row.operation.id
        inside = _lasting(row, max(row.total_ns - outside_ns[number], 0)) if row.total_ns else row
        figures = vars(inside)
        found[number] = OverlapStats(
            **figures,
            since_ns=since.get(number),
            cut=outside_ns[number] > 0,
            timed_only=number in sampled,
        )
    return found


def _tallies_of_the_untimed(timeline: Timeline, start_ns: int, end_ns: int | None) -> Rows:
    """A tally says only in which poll a launch was enqueued, so events are better if all have one.

    Up to the present they are all kept, for the launches that are still queued.
    """
    tallies = timeline.launches(start_ns, end_ns)
    if end_ns is None:
        return tallies
    # Whole seconds, which are kept added up.
    around = (start_ns // SECOND - 1) * SECOND, (end_ns // SECOND + 2) * SECOND
    if timeline.losses(*around).lost_events:
        return tallies
    near = timeline.durations(*around)
    sampled = near["operation"][near["weight"] > near["timed"]]
    # np.setdiff1d would load numpy.ma, which takes over a MiB.
    all_timed = near["operation"][~np.isin(near["operation"], sampled)]
    return tallies.compress(~np.isin(tallies["operation"], all_timed))


def _crossing(timeline: Timeline, instant_ns: int) -> Rows:
    events = rows.join(list(timeline.events(instant_ns, instant_ns + 1)), rows.EVENT)
    return folding.with_duration(events.compress(events["start_ns"] < instant_ns))


def _close_up(timeline: Timeline, start_ns: int, end_ns: int) -> Rows | None:
    """The range's events, if they are few and some stand for others."""
    if end_ns - start_ns > _CLOSE_UP_NS or not timeline.has_events(start_ns, end_ns):
        return None
    pieces: list[Rows] = []
    for piece in timeline.events(start_ns, end_ns):
        pieces.append(piece)
        if sum(map(len, pieces)) > _CLOSE_UP_EVENTS:
            return None
    events = rows.join(pieces, rows.EVENT)
    return events if (events["weight"] > 1).any() else None


def _single(events: Rows, unless: int = 0) -> Rows:
    """Each standing for itself alone, but for those with that flag."""
    single = events.copy()
    single["weight"][events["flags"] & int(unless) == 0] = 1
    return single


def _add_running(
    found: dict[int, OverlapStats], timeline: Timeline, start_ns: int, end_ns: int
) -> None:
    """A command that has not ended has no event, but its bar is drawn."""
    _, last_ns = timeline.span() or (0, 0)
    end_ns = min(end_ns, last_ns)
    running = [item for item in timeline.state().running if max(item.since_ns, start_ns) < end_ns]
    if not running:
        return
    # A timeline of one program has the state of all, and the activity of its own queues.
    queues = timeline.activity(Window(end_ns - 1, 1, 1)).queues.tolist()
    for item in running:
        operation = timeline.operations[item.operation]
        if item.queue in queues:
            row = found.get(operation.id) or OverlapStats(operation, 0, 0, 0)
            row = _lasting(row, (row.total_ns or 0) + end_ns - max(item.since_ns, start_ns))
            found[operation.id] = replace(row, launches=max(row.launches, row.timed + 1))


def _by_averages(timeline: Timeline, start_ns: int, end_ns: int) -> dict[int, OverlapStats]:
    """Where single launches are forgotten, their histograms may cover far more than the range."""
    columns = min(_COLUMNS, end_ns - start_ns)
    window = Window(start_ns, (end_ns - start_ns) // columns, columns)
    activity = timeline.activity(window)
    busy_ns = np.bincount(activity.operations, activity.busy.sum(axis=1)) * window.column_ns
    starts = np.bincount(activity.operations, activity.starts.sum(axis=1))
    known = {row.operation.id: row for row in operation_stats(timeline, start_ns, end_ns)}
    if any(number not in known for number in np.flatnonzero(busy_ns).tolist()):
        known = {row.operation.id: row for row in operation_stats(timeline)} | known
    found = {}
    for number in np.flatnonzero(busy_ns).tolist():
        row = known.get(number) or OperationStats(timeline.operations[number], 0, 0, 0)
        by_mean = busy_ns[number] / row.mean_ns if row.mean_ns else starts[number]
        launches = max(round(by_mean), 1)
        timed = round(launches * row.timed / max(row.launches, 1))
        figures = replace(_lasting(row, float(busy_ns[number])), launches=launches, timed=timed)
        found[number] = OverlapStats(**vars(figures), averaged=True)
    return found


def _lasting(row: Stats, time_ns: float) -> Stats:
    """With that total, and its bytes in proportion, so that a transfer keeps its rate."""
    size = round(row.bytes * time_ns / row.total_ns) if row.total_ns else 0
    return replace(row, total_ns=time_ns, bytes=size)


class _WithRows:
    def __init__(self, timeline: Timeline, durations: Rows, tallies: Rows) -> None:
        self._timeline, self._durations, self._tallies = timeline, durations, tallies

    def __getattr__(self, name: str) -> Any:
        return getattr(self._timeline, name)

    def durations(self, *_: int | None) -> Rows:
        return self._durations

    def launches(self, *_: int | None) -> Rows:
        return self._tallies
