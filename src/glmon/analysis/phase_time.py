"""When a phase was under way: while one of its ranges was open, or one of its commands ran.

Its commands may run long after their range has ended, and other work may run inside its ranges.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.analysis.kernels import Rows
from glmon.analysis.membership import Mask, Membership, phase_sets
from glmon.analysis.occupancy import moving_mean
from glmon.analysis.readings import Floats, Integers, amount_within
from glmon.analysis.scope import DEVICE_WORK, Scope, round_column, windows_covering
from glmon.analysis.unended import unended_ranges
from glmon.model.calls import Pause
from glmon.model.events import EVENT_FIELDS, Kind
from glmon.model.timeline import Readings, Timeline

_MOST_EVENTS = 300_000
_COLUMNS = 2048
#: Where one launch in many is timed, work is evened out over this many timed ones on each side.
_LUMPS_TO_EVEN_OUT = 16
#: A column counts as filled, or as free, to within this share.
_NEARLY = 0.02
_WHO = np.dtype([("operation", "<u2"), ("variant", "<u2"), ("queue", "<u4")])


class Cells:
    """A scope cut at the ends of every command and range, or else into even columns."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._sets = phase_sets(scope.timeline)
        events = self._every_event()
        #: Whether each cell is wholly in or out of each command and range.
        self.exact = events is not None
        #: How many columns sampled work is uneven over.
        self.reach = 0
        if events is None:
            self._read_columns()
        else:
            self._cut_at(events)
        self.lengths_ns = np.diff(self.edges_ns).astype(np.float64)
        self._free: dict[int, Floats] = {}
        queues = self.rows["queue"]
        #: For each of `rows`, where its device is in the scope's `hardware`; -1 for a range.
        self.devices = np.where(
            scope.on_device(self.rows["operation"]), scope.hardware_index(queues), -1
        )

    def cover(self, chosen: Mask) -> Floats:
        """The share of each cell in which any of these rows was under way.

        Sampled work may take it past 1, by as much as it leaves other cells short.
        """
        if not self.exact:
            total: Floats = self._busy[chosen].sum(0)
            return total if self.reach else np.minimum(total, 1)
        size = len(self.edges_ns)
        steps = np.bincount(self._firsts[chosen], minlength=size)
        steps -= np.bincount(self._lasts[chosen], minlength=size)
        return (np.cumsum(steps)[:-1] > 0).astype(np.float64)

    def free(self, device: int) -> Floats:
        """The share of each cell in which it ran nothing."""
        if device not in self._free:
            self._free[device] = 1 - self.cover(self.devices == device)
        return self._free[device]

    def _is_wanted(self, rows: Rows) -> Mask:
        return self.scope.is_of_kind(rows["operation"], Kind.PHASE, *DEVICE_WORK)

    def _every_event(self) -> Rows | None:
        """None if they are too many, or some were not timed, or are not kept."""
        scope = self.scope
        totals = scope.timeline.durations(scope.start_ns, scope.end_ns)
        wanted = totals.compress(self._is_wanted(totals))
        if totals["timed"].sum() > _MOST_EVENTS or (wanted["weight"] > wanted["timed"]).any():
            return None
        chunks = scope.timeline.events(scope.start_ns, scope.end_ns)
        parts = (chunk.compress(self._is_wanted(chunk)) for chunk in chunks)
        events = np.concatenate([np.zeros(0, EVENT_FIELDS), *parts])
        kept = np.count_nonzero(events["start_ns"] >= scope.start_ns)
        return events if kept >= wanted["timed"].sum() else None

    def _cut_at(self, events: Rows) -> None:
        limits = self.scope.start_ns, self.scope.end_ns
        starts, ends = (np.clip(events[edge], *limits) for edge in ("start_ns", "end_ns"))
        self.edges_ns: Integers = np.unique(np.concatenate((limits, starts, ends)))
        self._firsts, self._lasts = self.edges_ns.searchsorted(np.array((starts, ends)))
        #: Each has an `operation`, a `variant` and a `queue`.
        self.rows = events

    def _read_columns(self) -> None:
        scope = self.scope
        column_ns = round_column(scope.extent_ns / _COLUMNS)
        windows = windows_covering(scope.start_ns, scope.end_ns, column_ns)
        edges = [w.start_ns + np.arange(w.columns) * w.column_ns for w in windows]
        self.edges_ns = np.concatenate([*edges, [scope.end_ns]]).astype(np.int64)
        # Rows that no phase tells apart are one, so that even thousands of kernels are few rows.
        groups: dict[tuple[int, int], int] = {(0, 0): 0}
        busy: dict[tuple[int, int, int], Floats] = {}

        def grouped(spans: Rows) -> Rows:
            spans = spans.compress(self._is_wanted(spans))
            is_range = scope.is_of_kind(spans["operation"], Kind.PHASE)
            keys = spans["operation"].astype(np.int64) * is_range << 16
            keys |= self._sets.take(spans["variant"], mode="clip")
            found, key_of_span = np.unique(keys, return_inverse=True)
            numbers = [groups.setdefault(divmod(k, 1 << 16), len(groups)) for k in found.tolist()]
            spans["operation"] = np.array(numbers, np.int64)[key_of_span]
            return spans

        first = 0
        for window in windows:
            activity = scope.timeline.activity(window, grouped)
            keys = list(groups)
            for queue, group, shares in zip(*activity[:3], strict=True):
                row = busy.setdefault((*keys[group], queue), np.zeros(len(self.edges_ns) - 1))
                row[first : first + window.columns] = shares
            first += window.columns
        self.rows = np.array(list(busy), _WHO)
        self._busy = np.array(list(busy.values())).reshape(len(busy), first)
        totals = scope.durations.compress(self._is_wanted(scope.durations))
        sampled = totals[totals["weight"] > totals["timed"]]
        if sampled_ns := sampled["total_ns"].sum():
            lump_ns = sampled["total_ns"] @ (sampled["total_ns"] / sampled["timed"]) / sampled_ns
            self.reach = int(np.ceil(_LUMPS_TO_EVEN_OUT * lump_ns / column_ns))


class DeviceTime(NamedTuple):
    """How one device spent a phase's time."""

    own_ns: float
    #: On the work of other phases, or of none.
    foreign_ns: float
    idle_ns: float
    #: By how much less idle time there may have been, where cells are not exact.
    idle_doubt_ns: float


class PhaseTime:
    def __init__(self, cells: Cells, membership: Membership, unended: Readings | None) -> None:
        """`unended` has its ranges that have no event."""
        self.cells, self.scope, self._own = cells, cells.scope, membership.of(cells.rows)
        self.membership, edges_ns = membership, cells.edges_ns
        ranges = cells.cover(membership.ranges(cells.rows))
        if unended is not None:
            for start_ns, end_ns in zip(*unended[:2], strict=True):
                ranges += np.diff(edges_ns.clip(int(start_ns), int(end_ns))) / cells.lengths_ns
        work = cells.cover(self._own & (cells.devices >= 0))
        beyond = np.maximum(moving_mean(work - ranges, cells.reach), 0) * (work + ranges > 0)
        #: The share of each cell for which it was under way.
        self.shares: Floats = np.minimum(ranges + beyond, 1)
        self._spent: dict[int, DeviceTime] = {}
        self._clear: dict[int | None, Readings] = {}

    @cached_property
    def length_ns(self) -> int:
        return round(float(self.shares @ self.cells.lengths_ns))

    @cached_property
    def devices(self) -> list[int]:
        """Those that ran its commands, by their places in the scope's `hardware`."""
        return [i for i in np.unique(self.cells.devices[self._own]).tolist() if i >= 0]

    def on(self, device: int) -> DeviceTime:
        if device not in self._spent:
            self._spent[device] = self._divided(device)
        return self._spent[device]

    def _divided(self, device: int) -> DeviceTime:
        cells, lengths_ns = self.cells, self.cells.lengths_ns
        own_ns = float(cells.cover((cells.devices == device) & self._own) @ lengths_ns)
        free = cells.free(device)
        spare_ns = max(self.length_ns - own_ns, 0)
        # Within a column, the device is taken to have been idle in the phase as far as it can be.
        idle_ns = float(np.clip(free @ (lengths_ns * (self.shares > 0)), 0, spare_ns))
        least = np.maximum(moving_mean(free, cells.reach) + self.shares - 1, 0)
        doubt_ns = max(idle_ns - float(least @ lengths_ns), 0)
        return DeviceTime(own_ns, spare_ns - idle_ns, idle_ns, doubt_ns)

    def share_of(self, start_ns: Integers, end_ns: Integers, alone_on: int | None = None) -> Floats:
        """How much of each stretch is in the phase, with no other work on that device."""
        if alone_on not in self._clear:
            shares = self.shares
            if alone_on is not None:
                shares = np.minimum(shares, np.maximum(1 - self._foreign([alone_on]), 0))
            self._clear[alone_on] = _merged(self.cells.edges_ns, shares)
        end_ns = np.maximum(end_ns, start_ns + 1)
        return amount_within(self._clear[alone_on], start_ns, end_ns) / (end_ns - start_ns)

    def kept(self, rows: Rows) -> Rows:
        """Its own. A pause has the phase of the call after it, and may lie before that began."""
        rows = self.membership.kept(rows)
        if "subject" not in (rows.dtype.names or ()):
            return rows
        subjects = self.scope.timeline.subjects.values()
        is_pause = np.isin(rows["subject"], [s.id for s in subjects if isinstance(s, Pause)])
        is_outside = self.share_of(rows["start_ns"], rows["end_ns"]) < 1 - _NEARLY
        return rows.compress(~(is_pause & is_outside))

    def turns(self, times_ns: Integers) -> NDArray[np.intp]:
        """Numbers instants in time order. Two share one if all between is the phase's alone."""
        if not len(self.shares):
            return np.arange(len(times_ns))
        broken = (self.shares < 1 - _NEARLY) | (self._foreign(self.devices) > _NEARLY)
        cell = np.clip(self.cells.edges_ns.searchsorted(times_ns, "right") - 1, 0, len(broken) - 1)
        # In a broken cell, anything may have happened between any two instants.
        breaks = np.cumsum(broken, dtype=np.intp)[cell] - broken[cell]
        numbers: NDArray[np.intp] = breaks + 2 * np.cumsum(broken[cell]) - broken[cell]
        return numbers

    def _foreign(self, devices: list[int]) -> Floats:
        return self.cells.cover(np.isin(self.cells.devices, devices) & ~self._own)


def phase_time(
    timeline: Timeline, name: str, start_ns: int | None, end_ns: int | None
) -> PhaseTime:
    """Its scope runs from the phase's first instant within those limits to its last."""
    membership, unended = Membership(timeline, name), unended_ranges(timeline).get(name)
    own = membership.kept(timeline.durations())
    times_ns = np.concatenate((own["start_ns"], own["end_ns"], *(unended or ())[:2])).tolist()
    first_ns, last_ns = min(times_ns, default=0), max(times_ns, default=0)
    scope = Scope(timeline, max(first_ns, start_ns or 0), min(last_ns, end_ns or last_ns))
    return PhaseTime(Cells(scope), membership, unended)


def _merged(edges_ns: Integers, shares: Floats) -> Readings:
    """Neighbours with the same share as one."""
    firsts = np.flatnonzero(np.diff(shares, prepend=np.nan))
    starts = edges_ns[firsts]
    return Readings(starts, np.append(starts, edges_ns[-1])[1:], shares[firsts])
