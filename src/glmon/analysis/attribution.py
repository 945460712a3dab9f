"""Energy and memory bandwidth for each kernel. docs/analysis.md gives the method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from glmon.analysis.costs import IDLE, Cost, DeviceCosts, Estimate
from glmon.analysis.hardware import Meter
from glmon.analysis.metering import Metering, meter
from glmon.analysis.occupancy import MAX_OPERATIONS, Occupancy, Roster
from glmon.analysis.scope import Scope
from glmon.model.clock import SECOND
from glmon.model.events import Operation
from glmon.model.quantities import format_duration, listed

REST = "(not told apart)"

#: A figure is given if its uncertainty is within this share of it.
_USEFUL = 0.2
#: Or if it is surely below this share of the highest reading: "next to none" is worth knowing.
_SMALL = 0.25
_FEW_READINGS = 10
#: Levels whose errors are correlated this strongly were measured as one.
_ENTANGLED = 0.5


@dataclass(frozen=True)
class Attribution:
    #: Those on which something ran.
    devices: tuple[DeviceCosts, ...]
    #: Each device's busiest operations, by id. Use `of`.
    costs: Mapping[int, Cost]
    ledgers: Sequence[_Ledger] = ()

    @property
    def energy_j(self) -> float | None:
        """Of all the devices, with their idle time. None unless that of each is known."""
        known = [device.whole.energy_j.value for device in self.devices if device.whole.energy_j]
        return sum(known) if known and len(known) == len(self.devices) else None

    def of(self, operation: Operation) -> Cost:
        """Its own figures, over every device that it ran on."""
        if operation.id in self.costs:
            return self.costs[operation.id]
        if not operation.kind.on_device:
            no_energy = no_bandwidth = "it ran on the host"
        else:
            minor = f"it was not timed, or is not among its device's {MAX_OPERATIONS} busiest"
            wholes = [device.whole for device in self.devices]
            no_energy = _shared([whole.why_no_energy for whole in wholes]) or minor
            no_bandwidth = _shared([whole.why_no_bandwidth for whole in wholes]) or minor
        return Cost(
            operation.name, 0, (operation,), why_no_energy=no_energy, why_no_bandwidth=no_bandwidth
        )

    def together(self, operations: Sequence[Operation], name: str) -> Cost:
        """The figures of several as one row. They can be far surer than those of each."""
        ids = {operation.id for operation in operations}
        parts = [
            ledger.cost(rows, name) for ledger in self.ledgers if (rows := ledger.rows_of(ids))
        ]
        return replace(reduce(_sum, parts) if parts else Cost(name), operations=tuple(operations))


def attribute(scope: Scope, occupancy: Occupancy) -> Attribution:
    devices: list[DeviceCosts] = []
    costs: dict[int, Cost] = {}
    ledgers = []
    for index, roster in enumerate(occupancy.rosters):
        if roster.operations and scope.length_ns:
            ledger = _Ledger(scope, occupancy, index)
            ledgers.append(ledger)
            devices.append(ledger.device_costs())
            for row, operation in enumerate(roster.operations):
                cost = ledger.cost([row])
                costs[operation] = _sum(costs[operation], cost) if operation in costs else cost
    return Attribution(tuple(devices), costs, ledgers)


class _Quantity:
    """Power or bandwidth on one device."""

    def __init__(self, gauge: Meter, metering: Metering | None, names: Sequence[str]) -> None:
        self.metering = metering
        self._missing = gauge.missing or "the sensor gave no reading in this time"
        self._names = names

    def figure(self, rows: list[int]) -> tuple[Estimate | None, str]:
        metering = self.metering
        if metering is None:
            return None, self._missing
        if not metering.times_ns[rows].any():
            return None, "it did not run in this time"
        estimate = metering.mean_over(rows)
        small = sum(estimate) <= _SMALL * metering.readings.values.max()
        if small or estimate.uncertainty <= _USEFUL * estimate.value:
            return estimate, ""
        period, count = format_duration(metering.period_ns), len(metering.readings.values)
        if count < _FEW_READINGS:
            return None, f"too few readings, {count} of {period}; try a shorter --interval"
        if metering.times_ns[rows].sum() < metering.period_ns:
            return None, f"it ran too briefly for readings {period} apart"
        if partners := sorted(self.partners(rows)):
            others = listed([self._names[row] for row in partners])
            return None, f"readings {period} apart cannot tell it from {others}"
        return None, f"readings {period} apart scatter too much"

    def partners(self, rows: list[int]) -> set[int]:
        """The other rows whose levels could make up for an error in these."""
        assert self.metering is not None
        covariance = sum(fit.covariance for fit in self.metering.fits)
        spread = np.sqrt(np.maximum(np.diagonal(covariance), 1e-300))
        trade = -(covariance / np.outer(spread, spread))[rows].min(0)
        trade[rows] = 0
        trade[self.metering.times_ns == 0] = 0
        # Among many that always run together, each pair is only weakly tied.
        least = max(min(_ENTANGLED, trade.max() / 2), 0.02)
        return set(np.flatnonzero(trade >= least).tolist())


class _Ledger:
    def __init__(self, scope: Scope, occupancy: Occupancy, device: int) -> None:
        self._hardware = hardware = scope.hardware[device]
        self._roster: Roster = occupancy.rosters[device]
        self._operations = [scope.timeline.operations[i] for i in self._roster.operations]
        self._names = [*(operation.name for operation in self._operations), "other kernels", "idle"]

        def quantity(gauge: Meter) -> _Quantity:
            metering = meter(scope, occupancy, device, gauge) if gauge.metric_ids else None
            return _Quantity(gauge, metering, self._names)

        self._power, self._bandwidth = quantity(hardware.power), quantity(hardware.bandwidth)
        metering = self._power.metering or self._bandwidth.metering
        self._times_ns = metering.times_ns if metering else np.zeros(len(self._names))

    def cost(self, rows: list[int], name: str = "") -> Cost:
        busy_ns = float(self._times_ns[rows].sum())
        watts, no_energy = self._power.figure(rows)
        bandwidth, no_bandwidth = self._bandwidth.figure(rows)
        energy = watts.scaled(busy_ns / SECOND) if watts else None
        operations = tuple(self._operations[row] for row in rows if row < self._roster.others)
        name = name or " + ".join(self._names[row] for row in rows)
        return Cost(
            name, busy_ns, operations, watts, energy, False, no_energy, bandwidth, no_bandwidth
        )

    def rows_of(self, operation_ids: set[int]) -> list[int]:
        return [row for row, i in enumerate(self._roster.operations) if i in operation_ids]

    def device_costs(self) -> DeviceCosts:
        used = np.flatnonzero(self._times_ns).tolist()
        whole = replace(self.cost(used, self._hardware.device.name), operations=())
        power = self._power.metering
        if power is None:
            rows = [self.cost([r], IDLE if r == self._roster.idle else "") for r in used]
            return DeviceCosts(self._hardware, whole, tuple(rows))
        rows = self._energy_rows(used, power) if whole.energy_j else []
        return DeviceCosts(
            self._hardware, whole, tuple(rows), power.period_ns, power.response.lag_ns
        )

    def _energy_rows(self, used: list[int], power: Metering) -> list[Cost]:
        idle = self._roster.idle
        unclear = {row for row in used if self._power.figure([row])[0] is None}
        groups = [[row] for row in used if row not in unclear]
        rest = [row for row in unclear if power.times_ns[row] < power.period_ns and row != idle]
        unclear -= set(rest)
        while unclear:
            group = {min(unclear)}
            while more := self._power.partners(sorted(group)) & unclear:
                group |= more
            unclear -= group
            if group == {idle} or self._power.figure(sorted(group))[0]:
                groups.append(sorted(group))
            else:
                rest += group

        def row_for(rows: list[int], name: str = "") -> Cost:
            """With its share of the whole, however roughly that is known."""
            cost, watts = self.cost(rows, name), power.mean_over(rows)
            energy = watts.scaled(cost.busy_ns / SECOND)
            return replace(cost, watts=watts, energy_j=energy, why_no_energy="")

        groups.sort(key=lambda rows: -power.levels[rows] @ power.times_ns[rows])
        return [
            *(row_for(rows) for rows in groups if rows != [idle]),
            *([replace(row_for(sorted(rest), REST), operations=())] if rest else []),
            *([row_for([idle], IDLE)] if [idle] in groups else []),
        ]


def _sum(one: Cost, other: Cost) -> Cost:
    """One operation on two devices."""
    busy_ns = one.busy_ns + other.busy_ns

    def mean(first: Estimate | None, second: Estimate | None) -> Estimate | None:
        if first is None or second is None:
            return None
        figures = np.average([first, second], 0, [one.busy_ns, other.busy_ns])
        return Estimate(*figures.tolist())

    watts = mean(one.watts, other.watts)
    return Cost(
        one.name,
        busy_ns,
        one.operations,
        watts,
        watts.scaled(busy_ns / SECOND) if watts else None,
        False,
        one.why_no_energy or other.why_no_energy,
        mean(one.bytes_per_second, other.bytes_per_second),
        one.why_no_bandwidth or other.why_no_bandwidth,
    )


def _shared(reasons: Sequence[str]) -> str:
    return reasons[0] if reasons and all(reasons) else ""
