"""The fine readings of a GPU's counters for which all that it ran is known, and what that was."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from glmon.analysis.kernels import Rows
from glmon.analysis.occupancy import MAX_OPERATIONS, Occupancy
from glmon.analysis.readings import Floats, Integers, burst_readings, lengths_ns, period_ns
from glmon.analysis.scope import Scope
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Flag, Timing
from glmon.model.frozen import frozen
from glmon.model.timeline import MOST_BELIEVED, Readings, Window, chosen

_LENGTH_NS = SECOND
_MOST_EXCERPTS = 40
#: A shorter scope borrows from the time around it.
_SHORTEST_NS = 4 * SECOND
#: Events this far outside an excerpt tell whether its queues were idle at its edges.
_MARGIN_NS = 200 * MILLISECOND
_LATEST_EVENT_NS = SECOND
#: Readings further apart than this are no finer than those of power.
_LONGEST_PERIOD_NS = 10 * MILLISECOND
#: Past this many events an excerpt is cut short: they are then far too brief to tell apart.
_MOST_EVENTS = 20_000
#: A briefer command is no landmark: it says little, and may not be there every time.
_LANDMARK_NS = 20_000
_LANDMARKS = 2
_OPERATION_IDS = 1 << 16
_MADE_UP = Flag.SUMMARY.value | Flag.INFERRED.value


@frozen
class CounterExcerpt:
    """Times are nanoseconds from an origin of its own, so that floats hold them exactly."""

    starts: Floats
    ends: Floats
    #: Metrics by readings.
    values: Floats
    #: Of the events, each of which is at its true place.
    event_starts: Floats
    event_ends: Floats
    #: Each event's row in the device's roster. What ran only around the scope has rows past those.
    rows: Integers
    #: Its operation's id, since many share the last row.
    operations: Integers
    #: How many work-items it had, or how many bytes it was to transfer.
    sizes: Floats
    #: Its place in the program: a number for the operation and size of each of the last landmarks
    #: before it, the latest first. Landmarks by events.
    landmarks: Floats


def counter_excerpts(
    scope: Scope, occupancy: Occupancy, device: int, metric_ids: Sequence[str]
) -> list[CounterExcerpt]:
    """All of a short scope, and of a long one, seconds that are spread over its work."""
    reader = _ExcerptReader(scope, occupancy, device, metric_ids)
    margin_ns = max(_SHORTEST_NS - scope.length_ns, 0) // 2
    first = max(scope.start_ns - margin_ns, scope.first_ns)
    last = min(scope.end_ns + margin_ns, scope.last_ns)
    if last - first <= _MOST_EXCERPTS * _LENGTH_NS:
        if margin_ns:
            reader.add_rows_for(scope.timeline.durations(first, last))
        starts = range(first, last, _LENGTH_NS)
        found = [reader.read(start, min(start + _LENGTH_NS, last)) for start in starts]
        return list(filter(None, found))
    return reader.spread_over(scope.window(1024))


class _ExcerptReader:
    def __init__(
        self, scope: Scope, occupancy: Occupancy, device: int, metric_ids: Sequence[str]
    ) -> None:
        self._scope, self._occupancy = scope, occupancy
        self._device, self._metric_ids = device, metric_ids
        roster = occupancy.rosters[device]
        self._row_of = np.full(max(scope.timeline.operations) + 1, roster.others)
        self._row_of[roster.operations] = range(roster.others)
        self._with_rows = np.union1d(scope.durations["operation"], roster.operations)

    def add_rows_for(self, durations: Rows) -> None:
        """A moment holds only part of a step, and its kernels share readings with the rest."""
        strangers = self._of_device(durations)
        strangers = strangers[~np.isin(strangers["operation"], self._with_rows)]
        times_ns = np.bincount(strangers["operation"], strangers["total_ns"])
        ids = np.argsort(-times_ns, kind="stable")[: np.count_nonzero(times_ns)]
        others = self._occupancy.rosters[self._device].others
        room = max(MAX_OPERATIONS - others, 1)
        self._row_of[ids] = others + 1 + np.minimum(np.arange(len(ids)), room)
        self._with_rows = np.union1d(self._with_rows, ids)

    def spread_over(self, window: Window) -> list[CounterExcerpt]:
        timeline, leader = self._scope.timeline, self._metric_ids[0]
        work = np.maximum(1 - self._occupancy.shares(self._device, window)[-1], 0)
        work *= ~np.isnan(timeline.series([leader], window)[leader].mean)
        starts = self._places(window, work)
        # Live history keeps only the latest fine readings, and a full recording only the first.
        kept = [len(timeline.bursts(leader, s, s + _LENGTH_NS)[0]) > 0 for s in starts]
        if 0 < sum(kept) < len(kept) / 2:
            bounds = [window.start_ns, *starts, window.end_ns]
            first, last = np.flatnonzero(kept)[[0, -1]]
            edges = window.start_ns + np.arange(window.columns) * window.column_ns
            work *= (edges + window.column_ns > bounds[first]) & (edges <= bounds[last + 2])
            starts = self._places(window, work)
        return list(filter(None, (self.read(start, start + _LENGTH_NS) for start in starts)))

    def _places(self, window: Window, work: Floats) -> list[int]:
        """The starts of excerpts with equal work between them, from its first to its last."""
        if not work.any():
            return []
        done = np.append(0, np.cumsum(work))
        wanted = np.linspace(1e-4, 1 - 1e-4, _MOST_EXCERPTS) * done[-1]
        times = np.interp(wanted, done, np.arange(len(done)) * float(window.column_ns))
        slots = {(window.start_ns + int(time)) // _LENGTH_NS for time in times}
        return [slot * _LENGTH_NS for slot in sorted(slots)]

    def read(self, start_ns: int, end_ns: int) -> CounterExcerpt | None:
        events = self._events(start_ns - _MARGIN_NS, end_ns + _MARGIN_NS)
        # A recorder that falls behind gives events up, and marks only when it did so.
        losses = self._scope.timeline.losses(start_ns, end_ns + _LATEST_EVENT_NS)
        if not len(events) or losses.shed_events:
            return None
        most = int(events["start_ns"].searchsorted(start_ns)) + _MOST_EVENTS
        if len(events) > most:
            events, end_ns = events[:most], min(end_ns, int(events["start_ns"][most]))
        readings = self._fine_readings(start_ns, end_ns)
        readings = chosen(readings, ~_touching(*readings[:2], *self._unknown(events)))
        if not len(readings.values):
            return None
        values = np.array([self._values_at(i, readings.end_ns) for i in self._metric_ids])
        whole = (np.abs(values) < MOST_BELIEVED).all(0)
        times = readings.start_ns[whole], readings.end_ns[whole]
        events = events[_is_exact(events)]
        (seen,) = _touching(events["start_ns"], events["end_ns"], *times).nonzero()
        if not len(seen):
            return None
        events, landmarks = events[seen], _landmarks(events)[:, seen]
        starts, ends, event_starts, event_ends = (
            (column - start_ns).astype(np.float64)
            for column in (*times, events["start_ns"], events["end_ns"])
        )
        rows = self._row_of[np.minimum(events["operation"], len(self._row_of) - 1)]
        traits = rows, events["operation"].astype(np.int64), _sizes(events), landmarks
        return CounterExcerpt(starts, ends, values[:, whole], event_starts, event_ends, *traits)

    def _of_device(self, rows: Rows) -> Rows:
        is_here = self._scope.hardware_index(rows["queue"]) == self._device
        ours: Rows = rows[self._scope.on_device(rows["operation"]) & is_here]
        return ours

    def _events(self, start_ns: int, end_ns: int) -> Rows:
        parts = list(map(self._of_device, self._scope.timeline.events(start_ns, end_ns)))
        if not parts:
            return np.zeros(0, np.void)
        events = np.concatenate(parts)
        return events[np.argsort(events["start_ns"], kind="stable")]

    def _fine_readings(self, start_ns: int, end_ns: int) -> Readings:
        timeline, leader = self._scope.timeline, self._metric_ids[0]
        readings = burst_readings(timeline, leader, start_ns - _LONGEST_PERIOD_NS, end_ns)
        readings = chosen(readings, readings.end_ns >= start_ns)
        if not len(readings.values):
            return readings
        # A longer one follows a loss, or is one step of a mean over more time still.
        longest_ns = min(1.5 * period_ns(readings), _LONGEST_PERIOD_NS)
        return chosen(readings, lengths_ns(readings) <= longest_ns)

    def _values_at(self, metric_id: str, times_ns: Integers) -> Floats:
        """NaN where it has no reading."""
        first, last = int(times_ns[0]), int(times_ns[-1])
        times, values = self._scope.timeline.bursts(metric_id, first, last + 1)
        places = times.searchsorted(times_ns)
        found = np.append(times, 0)[places] == times_ns
        return np.where(found, np.append(values, 0)[places], np.nan)

    def _unknown(self, events: Rows) -> tuple[Integers, Integers]:
        """The starts and ends of the times for which it is not known what ran."""
        scope = self._scope
        # The latest events may be still to come, and some may not have ended.
        running = scope.timeline.state().running
        queues = np.array([item.queue for item in running], np.int64)
        ours = scope.hardware_index(queues) == self._device
        since = [item.since_ns for item, is_ours in zip(running, ours, strict=True) if is_ours]
        last_ns = int(events["end_ns"].max())
        starts, ends = [np.array([min([last_ns, *since])])], [np.array([scope.last_ns])]
        exact = _is_exact(events)
        for queue in np.unique(events["queue"]):
            mine = events["queue"] == queue
            own, made_up = events[mine & exact], events[mine & ~exact]
            flagged = own["flags"] & Flag.AFTER_UNTIMED.value > 0
            # On a queue that is out of order, what was left out may have run beside the next event.
            lefts = np.append(0, np.maximum.accumulate(own["end_ns"]))
            starts += [np.minimum(lefts[:-1], own["start_ns"])[flagged], made_up["start_ns"]]
            ends += [own["end_ns"][flagged], made_up["end_ns"]]
            if flagged.any() or len(made_up):
                starts.append(lefts[-1:])
                ends.append(np.array([scope.last_ns]))
        # What has no row would only add to the errors.
        strangers = events[~np.isin(events["operation"], self._with_rows)]
        starts.append(strangers["start_ns"])
        ends.append(strangers["end_ns"])
        return np.concatenate(starts), np.concatenate(ends)


def _sizes(events: Rows) -> Floats:
    items = np.prod([np.maximum(events[f"global_{axis}"], 1.0) for axis in "xyz"], 0)
    sizes: Floats = np.maximum(items, events["bytes"])
    return sizes


def _landmarks(events: Rows) -> Floats:
    (marks,) = (events["end_ns"] - events["start_ns"] >= _LANDMARK_NS).nonzero()
    kinds = np.append(_sizes(events[marks]) * _OPERATION_IDS + events["operation"][marks], 0)
    passed = marks.searchsorted(np.arange(len(events)))
    return np.array([kinds[np.maximum(passed - n, -1)] for n in range(1, _LANDMARKS + 1)])


def _is_exact(events: Rows) -> NDArray[np.bool_]:
    aligned = events["timing"] == Timing.ALIGNED.value
    exact: NDArray[np.bool_] = aligned & (events["flags"] & _MADE_UP == 0)
    return exact


def _touching(
    starts: Integers, ends: Integers, other_starts: Integers, other_ends: Integers
) -> NDArray[np.bool_]:
    """Whether each of the first ranges overlaps any of the others."""
    begun = np.sort(other_starts).searchsorted(ends)
    over = np.sort(np.maximum(other_starts, other_ends)).searchsorted(starts, "right")
    return begun > over
