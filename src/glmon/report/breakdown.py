"""Which kernels matter, and the rows that account for all the rest of a device's time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple

from glmon.analysis.costs import IDLE, NEAR_LIMIT, Bound, Cost, DeviceCosts, Estimate
from glmon.analysis.kernels import OperationStats, total_ns
from glmon.analysis.scope import DEVICE_WORK
from glmon.analysis.study import Study
from glmon.model.events import Kind, Operation
from glmon.model.frozen import frozen
from glmon.model.quantities import counted, is_rough

#: A kernel matters with this share of the time.
LARGE_SHARE = 0.01
#: So does one with the first of these, while those before it have less than the second.
_SMALL_SHARE, _COVERED = 0.001, 0.9
_MOST_KERNELS = 20
#: Folding fewer would hide their names to save a line.
_FEWEST_FOLDED = 3
#: A point below this share of both limits is in the plot's lower corner.
_CROWDED = 0.3
_OTHER_WORK = {
    Kind.TRANSFER: "(transfers)",
    Kind.OTHER: "(other commands)",
    Kind.UNEXPLAINED: "(unexplained)",
}
_FIGURES = "bytes_per_second", "read_bytes", "written_bytes", "compute_share"


@frozen
class CostRow:
    """One operation, several as one, a device's idle time, or all of its time."""

    #: Of an operation, its label.
    name: str
    cost: Cost
    #: None where launches mean nothing.
    stats: OperationStats | None = None
    #: Where it is a single one.
    operation: Operation | None = None
    #: What it was measured as a part of, where it lacks figures of its own.
    group: CostRow | None = None

    @property
    def share(self) -> float:
        """Of the kernels' time."""
        return (self.stats and self.stats.share) or 0

    @property
    def is_kernel(self) -> bool:
        return self.operation is not None and self.operation.kind is Kind.KERNEL

    @property
    def bound(self) -> Bound | None:
        return self.cost.verdict.bound if self.cost.verdict else None

    @property
    def has_energy(self) -> bool:
        return _has_energy(self.cost)

    def a_launch(self, total: Estimate | None) -> Estimate | None:
        return total.scaled(1 / self.stats.launches_in_total) if total and self.stats else None


class Point(NamedTuple):
    """A kernel's place in the plot of memory against compute."""

    row: CostRow
    operation: Operation
    memory: Estimate
    compute: Estimate


class PlotScale(NamedTuple):
    """Of both axes. A share's place along one, from 0 to 1, is the share to this power."""

    power: float
    ticks: tuple[float, ...]

    @classmethod
    def for_points(cls, points: Sequence[Point]) -> PlotScale:
        """Untuned programs crowd the lower corner, which a square root spreads out."""
        low = sum(max(point.memory.value, point.compute.value) < _CROWDED for point in points)
        if low > max(len(points) / 2, 3):
            return cls(0.5, (0, 0.02, 0.1, 0.2, 0.4, NEAR_LIMIT, 1))
        return cls(1, (0, 0.2, 0.4, NEAR_LIMIT, 1))


def how_many_matter(shares: Sequence[float]) -> int:
    """Of shares of the time in falling order, how many get a row before the rest are folded."""
    before = accumulate(shares, initial=0.0)
    count = sum(
        share >= (_SMALL_SHARE if covered < _COVERED else LARGE_SHARE)
        for share, covered in zip(shares, before, strict=False)
    )
    count = min(max(count, 1), _MOST_KERNELS)
    return count if len(shares) - count >= _FEWEST_FOLDED else len(shares)


class Breakdown:
    """It is worked out at once and keeps no hold on the study, so the screen can draw from it."""

    def __init__(self, study: Study, *, all_kernels: bool = False) -> None:
        self.attribution = study.attribution
        self.devices = self.attribution.devices
        self._stats = {item.operation.id: item for item in study.of_kind(*DEVICE_WORK)}
        self._groups = _groups(self.devices)

        kernels = study.of_kind(Kind.KERNEL)
        self.kernel_count = len(kernels)
        main = _main_ids(kernels, {item.operation for item in study.state.running})
        #: The busiest first.
        self.main = [self.row(item.operation) for item in kernels if item.operation.id in main]
        rest = [item for item in kernels if item.operation.id not in main]
        #: The other kernels as one.
        self.folded = self._fold(rest) if rest and not all_kernels else None
        #: A row for each kernel, or for the main ones and the folded.
        self.kernels = [*self.main, self.folded] if self.folded else self.main
        if all_kernels:
            self.kernels = [self.row(item.operation) for item in kernels]
        #: What else the devices' figures are made of, and each device's whole.
        self.remainder = self._remainder(study)

    def row(self, operation: Operation) -> CostRow:
        cost, stats = self.attribution.of(operation), self._stats.get(operation.id)
        return CostRow(operation.label, cost, stats, operation, self._group_for(cost, [operation]))

    @property
    def large(self) -> list[CostRow]:
        return [row for row in self.main if row.share >= LARGE_SHARE]

    @property
    def wholes(self) -> list[CostRow]:
        return [CostRow(self._named("whole", device), device.whole) for device in self.devices]

    def points(self, also: Operation | None = None) -> list[Point]:
        """Of the main kernels, and of one more, where both of their shares are known."""
        rows = self.main
        if also and all(row.operation != also for row in rows):
            rows = [*rows, self.row(also)]
        return [
            Point(row, row.operation, row.cost.memory_share, row.cost.compute_share)
            for row in rows
            if row.operation and row.cost.memory_share and row.cost.compute_share
        ]

    def groups_of(self, rows: Sequence[CostRow]) -> list[CostRow]:
        return list({row.group.name: row.group for row in rows if row.group}.values())

    def totals(self, rows: Sequence[CostRow]) -> list[CostRow]:
        """The rows that go under those of these kernels."""
        return [*self.groups_of([*rows, *self.remainder]), *self.remainder]

    def _fold(self, rest: Sequence[OperationStats]) -> CostRow:
        name = f"({counted(len(rest), 'other kernel')})"
        launches, timed = sum(s.launches for s in rest), sum(s.timed for s in rest)
        stats = OperationStats(
            Operation(-1, Kind.KERNEL, name),
            launches,
            timed,
            0,
            total_ns=total_ns(rest) if timed else None,
            mean_ns=total_ns(rest) / launches if timed else None,
            max_ns=max(item.max_ns or 0 for item in rest) if timed else None,
            share=sum(item.share or 0 for item in rest) if timed else None,
        )
        return self._together(name, rest, stats)

    def _together(
        self, name: str, items: Sequence[OperationStats], stats: OperationStats | None = None
    ) -> CostRow:
        operations = [item.operation for item in items]
        cost = self.attribution.together(operations, name)
        return CostRow(name, cost, stats, group=self._group_for(cost, operations))

    def _group_for(self, cost: Cost, operations: Sequence[Operation]) -> CostRow | None:
        """Only if they are all in it, and it has a figure that their cost lacks."""
        group, *others = (self._groups.get(operation.id) for operation in operations)
        shared = all(other is group for other in others)
        return group if group and shared and _known(group.cost) - _known(cost) else None

    def _remainder(self, study: Study) -> list[CostRow]:
        if not any(device.rows for device in self.devices):
            return []
        least_ns = LARGE_SHARE * total_ns(self._stats.values())
        rows = []
        for kind, name in _OTHER_WORK.items():
            if total_ns(items := study.of_kind(kind)):
                row = self._together(name, items)
                rows += [row] if total_ns(items) >= least_ns or _known(row.cost) else []
        for device, whole in zip(self.devices, self.wholes, strict=True):
            rows += [CostRow(self._named("idle", device), c) for c in device.rows if c.name == IDLE]
            rows += [whole] if device.rows else []
        return rows

    def _named(self, part: str, device: DeviceCosts) -> str:
        which = device.hardware.prefix or device.whole.name
        return f"({part})" if len(self.devices) == 1 else f"({which} {part})"


def _main_ids(kernels: Sequence[OperationStats], running: Collection[int]) -> set[int]:
    launches = sum(item.launches for item in kernels)

    def share(item: OperationStats) -> float:
        if item.share is not None:
            return item.share
        # Never timed. One that has not ended could be any part of the time.
        unknown = item.operation.id in running or item.launches >= LARGE_SHARE * launches
        return LARGE_SHARE if unknown else 0

    ranked = sorted(kernels, key=share, reverse=True)
    return {item.operation.id for item in ranked[: how_many_matter(list(map(share, ranked)))]}


def _groups(devices: Sequence[DeviceCosts]) -> dict[int, CostRow]:
    """By operation id, the rows of devices that hold several and have a figure. Longest first."""
    rows = [r for device in devices for r in device.rows if len(r.operations) > 1 and _known(r)]
    rows.sort(key=lambda row: -row.busy_ns)
    groups = [CostRow(f"(group {number})", row) for number, row in enumerate(rows, 1)]
    return {each.id: group for group in reversed(groups) for each in group.cost.operations}


def _has_energy(cost: Cost) -> bool:
    """Of any use. A device always draws something, so a bound on it would say nothing."""
    return cost.watts is not None and not is_rough(cost.watts)


def _known(cost: Cost) -> set[str]:
    """The names of the figures that it has."""
    figures = {figure for figure in _FIGURES if getattr(cost, figure)}
    return figures | {"energy_j"} if _has_energy(cost) else figures
