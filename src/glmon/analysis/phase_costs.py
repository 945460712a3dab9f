"""What phases cost. A kernel may draw more in one phase than in another, so each is fitted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from glmon.analysis.attribution import Attribution, attribute, attribution_of, over_devices
from glmon.analysis.costs import Cost
from glmon.analysis.kernels import Rows
from glmon.analysis.ledger import Ledger, PhaseShare
from glmon.analysis.membership import Mask, phase_sets
from glmon.analysis.narrowing import rewritten
from glmon.analysis.occupancy import MAX_OPERATIONS, Occupancy
from glmon.analysis.phase_metrics import PowerSensor
from glmon.analysis.phase_time import PhaseTime
from glmon.analysis.readings import Integers
from glmon.analysis.scope import Scope
from glmon.model.events import Kind, Operation
from glmon.model.timeline import Timeline

#: Beside one phase, the rest of the work has so many rows of a fit, apart for so many phases.
_FOREIGN_ROWS, _FOREIGN_PHASES = 8, 3


class _Split:
    """A scope whose commands have other operations, by the group that each one is in.

    Of each group, its busiest operations stay apart and the rest become one. Group -1 is untouched.
    """

    def __init__(
        self,
        scope: Scope,
        group_of: Callable[[Rows], Integers],
        places: dict[int, str],
        most_rows: int,
    ) -> None:
        """`places` has a few words for each group that there can be: "in warm-up"."""
        self._plain, self._group_of = scope, group_of
        work = scope.durations.compress(self._is_moved(scope.durations))
        pairs, pair_of_row = np.unique(self._pairs(work), return_inverse=True)
        busiest = pairs[np.argsort(-np.bincount(pair_of_row, work["total_ns"]), kind="stable")]
        if len(pairs) > most_rows:
            busiest = busiest[: max(most_rows - len(np.unique(pairs >> 16)), 0)]
        # Operation 0 stands for many, so its pair does for the rest of its group.
        self._kept = np.union1d(busiest, [group << 16 for group in places]).astype(np.int64)
        known = scope.timeline.operations
        self._first_id = max(known) + 1
        #: By each new operation's id.
        self.groups: dict[int, int] = {}
        added = {}
        for number, pair in enumerate(self._kept.tolist(), self._first_id):
            self.groups[number], original = divmod(pair, 1 << 16)
            name = f"{known[original].name if original else 'work'} {places[pair >> 16]}"
            added[number] = Operation(number, Kind.OTHER, name)
        timeline = rewritten(scope.timeline, self._moved, {**known, **added})
        self.scope = Scope(timeline, scope.start_ns, scope.end_ns)

    def _is_moved(self, rows: Rows) -> Mask:
        return self._plain.on_device(rows["operation"]) & (self._group_of(rows) >= 0)

    def _pairs(self, rows: Rows) -> Integers:
        pairs: Integers = self._group_of(rows) << 16 | rows["operation"]
        return pairs

    def _moved(self, rows: Rows) -> Rows:
        pairs = self._pairs(rows)
        pairs = np.where(np.isin(pairs, self._kept), pairs, pairs >> 16 << 16)
        ids = self._first_id + self._kept.searchsorted(pairs)
        moved = rows.copy()
        moved["operation"] = np.where(self._is_moved(rows), ids, rows["operation"])
        return moved


def attribute_phase(time: PhaseTime) -> Attribution:
    """The costs of one phase's operations, and of each device's idle time in it."""
    timeline, work = time.scope.timeline, time.scope.durations
    work = work[time.scope.on_device(work["operation"]) & ~time.membership.of(work)]
    sets = phase_sets(timeline)
    times_ns = np.bincount(sets.take(work["variant"], mode="clip"), work["total_ns"])
    apart = np.argsort(-times_ns, kind="stable")[:_FOREIGN_PHASES].tolist()
    rest = len(sets)
    groups = np.where(np.isin(sets, apart), sets, rest)
    split = _Split(
        time.scope,
        lambda rows: np.where(
            time.membership.of(rows), -1, groups.take(rows["variant"], mode="clip")
        ),
        {group: _place(timeline, group) for group in apart} | {rest: "in other phases"},
        _FOREIGN_ROWS,
    )
    scope, occupancy = split.scope, Occupancy(split.scope, always=split.groups)
    used = [i for i, roster in enumerate(occupancy.rosters) if roster.operations]
    return attribution_of(
        [
            Ledger(scope, occupancy, i, _share(time, i, PowerSensor(scope, i)), split.groups)
            for i in time.devices or used
            if time.length_ns
        ]
    )


class PhaseCosts:
    """One fit that serves every phase of a scope."""

    def __init__(self, scope: Scope) -> None:
        variants, sets = scope.timeline.variants, phase_sets(scope.timeline)
        places = {group: _place(scope.timeline, group) for group in np.unique(sets).tolist()}
        split = _Split(
            scope, lambda rows: sets.take(rows["variant"], mode="clip"), places, MAX_OPERATIONS
        )
        self._phases = {i: set(variants[group].phases) for i, group in split.groups.items()}
        self._ledgers = {
            scope.hardware.index(ledger.costs.hardware): ledger
            for ledger in attribute(split.scope, Occupancy(split.scope)).ledgers
        }
        self._sensors = {device: PowerSensor(scope, device) for device in self._ledgers}

    def of(self, time: PhaseTime) -> tuple[Cost, Cost]:
        """With the idle time, and its commands alone."""
        ids = {i for i, phases in self._phases.items() if phases.issuperset(time.membership.names)}
        ledgers = {i: self._ledgers[i] for i in time.devices if i in self._ledgers}
        work = [ledger.together(ids, "") for ledger in ledgers.values()]
        wholes = [
            ledger.together(ids, "", _share(time, i, self._sensors[i]))
            for i, ledger in (ledgers or self._ledgers).items()
        ]
        if not work:
            wholes = [cost for cost in wholes if cost.energy_j] or wholes
        none = Cost("", why_no_energy="none of its commands was timed")
        whole, commands = (over_devices(parts) if parts else none for parts in (wholes, work))
        return replace(whole, operations=()), replace(commands, operations=())


def _place(timeline: Timeline, variant_id: int) -> str:
    variant = timeline.variants.get(variant_id)
    return f"in {variant.phases[-1]}" if variant and variant.phases else "in no phase"


def _share(time: PhaseTime, device: int, sensor: PowerSensor) -> PhaseShare:
    spent = time.on(device)
    return PhaseShare(spent.idle_ns, spent.idle_doubt_ns, lambda lag: sensor.energy_j(time, lag))
