"""The time, kernels and energy of each phase that the programs named."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmon.analysis.attribution import Attribution
from glmon.analysis.costs import Estimate
from glmon.analysis.kernels import Rows, is_part, sums_by_variant
from glmon.analysis.membership import Mask, Membership, phase_names, range_ids, variant_phases
from glmon.analysis.phase_costs import PhaseCosts
from glmon.analysis.phase_time import Cells, PhaseTime
from glmon.analysis.readings import NO_READINGS
from glmon.analysis.scope import Scope, round_column, windows_covering
from glmon.analysis.unended import unended_ranges
from glmon.model.events import EVENT_FIELDS, Kind, Operation
from glmon.model.frozen import frozen
from glmon.model.timeline import Readings, Timeline

#: Only so many phases, the longest, get their energy worked out.
MOST_WITH_ENERGY = 48
_MOST_RANGES_READ = 1_000_000


class PhaseCommand(NamedTuple):
    """One kernel or kind of transfer, as far as it was enqueued in a phase."""

    operation: Operation
    launches: int
    timed: int
    #: None when no launch was timed.
    total_ns: float | None

    @property
    def estimated(self) -> bool:
        return self.timed < self.launches or self.operation.kind is Kind.UNEXPLAINED


@frozen
class Phase:
    """Its figures take in those of the phases inside it."""

    name: str
    #: The innermost phase that all of its ranges were in, and how many there are around it so.
    parent: str | None
    depth: int
    #: Its ranges in the scope, and how many of them were not seen to end.
    count: int
    unended: int
    #: For which its ranges were open in the scope, added up over threads. None if none was timed.
    total_ns: float | None
    #: That comes from a sample of its ranges, or takes in one that did not end.
    estimated: bool
    #: All that it gave the devices to do, the most time first.
    commands: tuple[PhaseCommand, ...]
    #: The devices' whole draw while its commands ran, and while they were idle in its ranges.
    energy_j: Estimate | None = None
    #: The first of those two parts.
    command_energy_j: Estimate | None = None
    modelled: bool = False
    why_no_energy: str = ""
    #: Whether any device's power was measured at all.
    has_sensor: bool = True

    @property
    def kernels(self) -> list[PhaseCommand]:
        return [each for each in self.commands if each.operation.kind is Kind.KERNEL]

    @property
    def device_ns(self) -> float | None:
        """The sum of its commands' times. None if it has some, and none was timed."""
        times_ns = [each.total_ns for each in self.commands if each.total_ns is not None]
        return sum(times_ns) if times_ns or not self.commands else None


def phases_of(
    scope: Scope, attribution: Attribution, within: PhaseTime | None = None
) -> list[Phase]:
    """Each is followed by those inside it. `within` is the phase that the scope is narrowed to."""
    timeline, ids = scope.timeline, range_ids(scope.timeline)
    if not (names := phase_names(timeline)):
        return []
    commands, totals_ns = _commands(scope), _range_times(scope)
    around, unended = _enclosing(timeline), unended_ranges(scope.whole)
    stats = {item.operation.name: item for item in scope.of_kind(Kind.PHASE)}
    found = []
    for name in names:
        item, its = stats.get(name), tuple(commands.get(name, ()))
        starts, ends = np.clip(unended.get(name, NO_READINGS)[:2], scope.start_ns, scope.end_ns)
        still_open = int((ends > starts).sum())
        total_ns = totals_ns[ids.get(name, -1)] + float((ends - starts).sum())
        is_outside = within and name not in (*within.membership.names, *around)
        if is_outside or not (item or its or total_ns):
            continue
        count, estimated = (
            still_open + (item.launches if item else 0),
            bool(item and item.estimated),
        )
        known_ns = total_ns if total_ns or (item and item.timed) else None
        found.append(
            Phase(name, None, 0, count, still_open, known_ns, estimated or still_open > 0, its)
        )
    return list(_nested(_with_energy(found, scope, attribution, within, unended), around))


def _sums(rows: Rows, field: str) -> defaultdict[int, float]:
    """By operation id."""
    return defaultdict(float, enumerate(np.bincount(rows["operation"], rows[field]).tolist()))


def _commands(scope: Scope) -> dict[str, list[PhaseCommand]]:
    timeline = scope.timeline
    sums: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0, 0, 0, 0])
    tables = (
        (timeline.launches(*scope.limits), ("launches",), 0),
        (scope.durations, ("timed", "weight", "total_ns"), 1),
    )
    for rows, fields, first in tables:
        work = rows[scope.on_device(rows["operation"])]
        for operation, number, figures in sums_by_variant(work, *fields):
            for name in variant_phases(timeline, number):
                for at, figure in enumerate(figures, first):
                    sums[name, operation][at] += figure
    # As in `operation_stats`, events say better than tallies what ran in part of a run.
    by_events = is_part(timeline, *scope.limits) and not scope.losses.lost_events
    found = defaultdict(list)
    for (name, operation), (launches, timed, weight, total_ns) in sorted(
        sums.items(), key=lambda item: (-item[1][3], -item[1][0])
    ):
        if by_events and (0 < timed == weight or not launches):
            launches = weight
        counts = int(max(launches, timed)), int(timed)
        total = total_ns if timed else None
        found[name].append(PhaseCommand(timeline.operations[operation], *counts, total))
    return found


def _range_times(scope: Scope) -> defaultdict[int, float]:
    """By operation id, within the scope. What is inside a range of its own name adds nothing."""
    timeline = scope.timeline
    ids = range_ids(timeline)
    repeats = [
        ids[name] << 16 | variant.id
        for variant in timeline.variants.values()
        for name in variant.phases
        if name in ids
    ]

    def is_repeat(rows: Rows) -> Mask:
        return np.isin(rows["operation"].astype(np.int64) << 16 | rows["variant"], repeats)

    def outermost(rows: Rows) -> Rows:
        ended = scope.is_of_kind(rows["operation"], Kind.PHASE)
        for item in timeline.state().running:
            ended &= (rows["operation"] != item.operation) | (rows["start_ns"] != item.since_ns)
        return rows.compress(ended & ~is_repeat(rows))

    totals_ns: defaultdict[int, float] = defaultdict(float)
    if is_part(timeline, *scope.limits):
        column_ns = round_column(scope.extent_ns / 64)
        for window in windows_covering(scope.start_ns, scope.end_ns, column_ns):
            activity = timeline.activity(window, outermost)
            for operation, busy in zip(activity.operations.tolist(), activity.busy, strict=True):
                totals_ns[operation] += float(busy.sum()) * window.column_ns
    else:
        totals_ns = _sums(outermost(scope.durations), "total_ns")
    repeated = np.unique(scope.durations["operation"][is_repeat(scope.durations)])
    totals_ns.update(_open_times(scope, repeated.tolist()))
    return totals_ns


def _open_times(scope: Scope, operations: Sequence[int]) -> dict[int, float]:
    """From single ranges, where all are kept: one may outlast the namesake in which it began."""
    timed, weights = _sums(scope.durations, "timed"), _sums(scope.durations, "weight")
    wanted = [i for i in operations if timed[i] == weights[i]]
    if not wanted or sum(timed[i] for i in wanted) > _MOST_RANGES_READ:
        return {}
    chunks = scope.timeline.events(scope.start_ns, scope.end_ns + 1)
    parts = (chunk.compress(np.isin(chunk["operation"], wanted)) for chunk in chunks)
    ranges = np.concatenate([np.zeros(0, EVENT_FIELDS), *parts])
    kept = np.bincount(ranges["operation"], minlength=max(wanted) + 1)
    keys = [ranges[name] for name in ("global_y", "queue", "operation")]
    order = np.lexsort((ranges["start_ns"], *keys))
    changes = np.flatnonzero(np.diff(np.array(keys, np.int64)[:, order]).any(0)) + 1
    totals_ns: defaultdict[int, float] = defaultdict(float)
    for thread in np.split(ranges[order], changes) if len(ranges) else ():
        starts = np.clip(thread["start_ns"], scope.start_ns, scope.end_ns)
        reach = np.maximum.accumulate(np.clip(thread["end_ns"], scope.start_ns, scope.end_ns))
        open_ns = (reach - np.maximum(starts, np.append(0, reach[:-1]))).sum()
        totals_ns[int(thread["operation"][0])] += float(open_ns)
    return {i: total_ns for i, total_ns in totals_ns.items() if kept[i] >= timed[i]}


def _with_energy(
    phases: list[Phase],
    scope: Scope,
    attribution: Attribution,
    within: PhaseTime | None,
    unended: Mapping[str, Readings],
) -> list[Phase]:
    wholes = [device.whole for device in attribution.devices]
    if not any(device.period_ns for device in attribution.devices):
        why = wholes[0].why_no_energy if wholes else "no command was timed on a device"
        return [replace(phase, why_no_energy=why, has_sensor=False) for phase in phases]
    cells = within.cells if within else Cells(scope)
    timeline, outer = cells.scope.timeline, within.membership.names if within else ()
    costs: PhaseCosts | None = None
    lengths = Counter({p.name: max(p.total_ns or 0, p.device_ns or 0) for p in phases})
    longest = dict(lengths.most_common(MOST_WITH_ENERGY))
    found = []
    for phase in phases:
        if phase.name not in longest:
            why = f"it is not among the {MOST_WITH_ENERGY} longest phases"
            found.append(replace(phase, why_no_energy=why))
            continue
        if phase.name in outer:
            # The report around it gives these figures too.
            operations = [each.operation for each in phase.commands]
            whole, work = attribution.whole, attribution.together(operations, "")
        else:
            costs = costs or PhaseCosts(cells)
            whole, work = costs.of(
                PhaseTime(cells, Membership(timeline, phase.name, *outer), unended.get(phase.name))
            )
        found.append(
            replace(
                phase,
                energy_j=whole.energy_j,
                command_energy_j=work.energy_j if phase.commands else Estimate(0, 0),
                modelled=whole.modelled,
                why_no_energy="" if whole.energy_j else whole.why_no_energy,
            )
        )
    return found


def _enclosing(timeline: Timeline) -> dict[str, tuple[str, ...]]:
    """For each phase, the others that were open whenever one of its ranges began."""
    names = {i: name for name, i in range_ids(timeline).items()}
    found: dict[str, tuple[str, ...]] = {}
    launches = timeline.launches()
    begun = launches[np.isin(launches["operation"], list(names))]
    for operation, number, _ in sums_by_variant(begun, "bytes"):
        name, around = names[operation], variant_phases(timeline, number)
        found[name] = tuple(n for n in found.get(name, around) if n in around and n != name)
    return found


def _nested(phases: list[Phase], around: dict[str, tuple[str, ...]]) -> Iterator[Phase]:
    listed = {phase.name for phase in phases}
    children: dict[str | None, list[Phase]] = defaultdict(list)
    for phase in phases:
        # Fewer are around a parent, so that not even a damaged file can make a circle.
        outer = around.get(phase.name, ())
        fit = (n for n in outer[::-1] if n in listed and len(around.get(n, ())) < len(outer))
        parent = next(fit, None)
        children[parent].append(replace(phase, parent=parent))
    pending = children[None][::-1]
    while pending:
        yield (phase := pending.pop())
        pending += [replace(each, depth=phase.depth + 1) for each in children[phase.name][::-1]]
