"""How each device's time divides among its operations, column by column."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from glmon.analysis.kernels import Rows
from glmon.analysis.readings import Floats
from glmon.analysis.scope import COLUMN_WIDTHS_NS, Scope, round_column, windows_covering
from glmon.analysis.turns import Moved, moved_into_gaps
from glmon.model.timeline import Window

#: A device's busiest operations get a row each, and the others share one.
MAX_OPERATIONS = 32
_LUMPS_TO_EVEN_OUT = 8
#: Even then, they overfill a busy queue by up to this share.
_BY_CHANCE = 0.25
_KEPT = 0.99


class Roster(NamedTuple):
    """The rows of one device's shares: these operations, then all the others, then idle time."""

    operations: list[int]
    #: Where one launch in many is timed, the work that each stands for; otherwise 0.
    lumps_ns: list[float]

    @property
    def others(self) -> int:
        return len(self.operations)

    @property
    def idle(self) -> int:
        return len(self.operations) + 1


class Occupancy:
    def __init__(self, scope: Scope, always: Collection[int] = ()) -> None:
        """The operations in `always` get a row each, however little of a device they held."""
        # A study keeps its occupancy. In a cycle, both would outlive their use by many megabytes.
        self._scope: Scope = weakref.proxy(scope)
        self._known: dict[Window, list[Floats]] = {}
        #: One for each of the scope's `hardware`.
        self.rosters = self._choose_rosters(list(always))

    def shares(self, device: int, window: Window) -> Floats:
        """Each column adds up to 1: commands that overlap split its time between them."""
        if window not in self._known:
            self._known[window] = self._read(window)
        return self._known[window][device]

    def times_ns(self, device: int, column_ns: int) -> Floats:
        """How long each row held the device in the scope, to its exact ends."""
        times = np.zeros(self.rosters[device].idle + 1)
        for window in self._covering(column_ns):
            times += self.shares(device, window).sum(1) * window.column_ns
        # Less than a nanosecond is rounding.
        return np.where(times >= 1, times, 0)

    def spanned_ns(self, device: int) -> Floats:
        """How long each row's commands lasted in the scope, overlapping or not. Idle time is 0."""
        times = np.zeros(self.rosters[device].idle + 1)
        for window in self._covering(round_column(self._scope.length_ns / 256)):
            times += self._busy(window)[0][device].sum(1) * window.column_ns
        return times

    def _covering(self, column_ns: int) -> list[Window]:
        return windows_covering(self._scope.start_ns, self._scope.end_ns, column_ns)

    def _choose_rosters(self, always: list[int]) -> list[Roster]:
        scope = self._scope
        operations, queues = scope.durations["operation"], scope.durations["queue"]
        times_ns = scope.durations["total_ns"]
        # What began before the scope, or has not ended, is in no histogram of it.
        for at_ns in (scope.start_ns, scope.end_ns - 1) if scope.length_ns else ():
            edge = scope.timeline.activity(Window(at_ns, 1, 1))
            operations = np.concatenate((operations, edge.operations))
            queues = np.concatenate((queues, edge.queues))
            times_ns = np.concatenate((times_ns, edge.busy[:, 0] * scope.length_ns / 100))
        devices = np.where(scope.on_device(operations), scope.hardware_index(queues), -1)
        sampled = scope.durations[scope.durations["weight"] > scope.durations["timed"]]
        rosters = []
        for device in range(len(scope.hardware)):
            mine = devices == device
            totals = np.bincount(operations[mine].astype(np.intp), times_ns[mine])
            busiest = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
            first = np.argsort(~np.isin(busiest, always), kind="stable")
            chosen = busiest[first][:MAX_OPERATIONS].tolist()
            rosters.append(Roster(chosen, [_lump_ns(sampled, operation) for operation in chosen]))
        return rosters

    def _busy(self, window: Window) -> tuple[list[Floats], list[set[int]]]:
        """For each device, its rows' busy time as a share of each column, and its busy queues."""
        scope = self._scope
        tables = [np.zeros((roster.idle + 1, window.columns)) for roster in self.rosters]
        rows = [{op: row for row, op in enumerate(r.operations)} for r in self.rosters]
        queues: list[set[int]] = [set() for _ in self.rosters]
        for columns, activity in scope.activities(window):
            devices = scope.hardware_index(activity.queues)
            for pair in np.flatnonzero(scope.on_device(activity.operations)):
                device = devices[pair]
                row = rows[device].get(int(activity.operations[pair]), self.rosters[device].others)
                tables[device][row, columns] += activity.busy[pair]
                queues[device].add(int(activity.queues[pair]))
        for queue, operation, busy in self._moved(window, sum(table.sum() for table in tables)):
            (device,) = scope.hardware_index(np.array([queue]))
            tables[device][rows[device].get(operation, self.rosters[device].others)] += busy
        return tables, queues

    def _read(self, window: Window) -> list[Floats]:
        tables, queues = self._busy(window)
        for table, roster, used in zip(tables, self.rosters, queues, strict=True):
            # Lumps overfill some columns and starve their neighbours. That is no overlap, and
            # to cut it off would lose time.
            reach = round(_LUMPS_TO_EVEN_OUT * max(roster.lumps_ns, default=0) / window.column_ns)
            load = moving_mean(table.sum(0), reach)
            chance = _BY_CHANCE if any(roster.lumps_ns) and len(used) == 1 else 0
            table /= np.where(load > 1 + chance, load, 1)
            table[-1] = 1 - table.sum(0)
        return tables

    def _moved(self, window: Window, busy_columns: float) -> Iterable[Moved]:
        """Only columns that are filled from single events show where an untimed launch was put."""
        scope, is_sampled = self._scope, any(any(roster.lumps_ns) for roster in self.rosters)
        if not is_sampled or window.columns == 1 or window.column_ns >= COLUMN_WIDTHS_NS[0]:
            return ()
        chunks = scope.timeline.events(window.start_ns, window.end_ns)
        if not (parts := [chunk[scope.on_device(chunk["operation"])] for chunk in chunks]):
            return ()
        events = np.concatenate(parts)
        kept_ns = (events["end_ns"] - events["start_ns"]) @ events["weight"]
        all_kept = kept_ns >= _KEPT * busy_columns * window.column_ns
        return moved_into_gaps(events, window) if all_kept else ()


def _lump_ns(sampled: Rows, operation: int) -> float:
    mine = sampled[sampled["operation"] == operation]
    return float(mine["total_ns"].sum() / max(mine["timed"].sum(), 1))


def moving_mean(values: Floats, reach: int) -> Floats:
    if not reach:
        return values
    places = np.arange(len(values))
    left, right = np.maximum(places - reach, 0), np.minimum(places + reach + 1, len(values))
    totals = np.append(0, np.cumsum(values))
    means: Floats = (totals[right] - totals[left]) / (right - left)
    return means
