"""What each kernel cost, over all the devices that it ran on. docs/analysis.md gives the method."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from glmon.analysis.costs import Cost, DeviceCosts, Estimate
from glmon.analysis.ledger import Ledger
from glmon.analysis.occupancy import Occupancy
from glmon.analysis.scope import Scope
from glmon.model.events import Operation
from glmon.model.frozen import frozen


@frozen
class Attribution:
    #: Of the devices on which something ran.
    ledgers: Sequence[Ledger]
    #: The operations that were timed, by id. Use `of`.
    costs: Mapping[int, Cost]

    @property
    def devices(self) -> tuple[DeviceCosts, ...]:
        return tuple(ledger.costs for ledger in self.ledgers)

    @property
    def energy_j(self) -> float | None:
        """Of all the devices, with their idle time. None unless that of each is known."""
        known = [device.whole.energy_j.value for device in self.devices if device.whole.energy_j]
        return sum(known) if known and len(known) == len(self.devices) else None

    @property
    def whole(self) -> Cost:
        """Of all the devices, of which there must be one."""
        return over_devices([device.whole for device in self.devices])

    def of(self, operation: Operation) -> Cost:
        """Its own figures, over every device that it ran on."""
        return self.costs.get(operation.id) or self._unmeasured(operation.name, (operation,))

    def together(self, operations: Sequence[Operation], name: str) -> Cost:
        """The figures of several as one row. They can be far surer than those of each."""
        ids = {operation.id for operation in operations}
        parts = [ledger.together(ids, name) for ledger in self.ledgers if ledger.holds_any(ids)]
        if not parts:
            return self._unmeasured(name, tuple(operations))
        return replace(over_devices(parts), operations=tuple(operations))

    def _unmeasured(self, name: str, operations: tuple[Operation, ...]) -> Cost:
        def why(read: Callable[[Cost], str]) -> str:
            if not any(operation.kind.on_device for operation in operations):
                return "it ran on the host"
            reasons = [read(device.whole) for device in self.devices]
            return reasons[0] if reasons and all(reasons) else "it was not timed"

        return Cost(
            name,
            operations=operations,
            why_no_energy=why(lambda whole: whole.why_no_energy),
            why_no_bandwidth=why(lambda whole: whole.why_no_bandwidth),
            why_no_bytes=why(lambda whole: whole.why_no_bytes),
            why_no_verdict=why(lambda _: ""),
        )


def attribute(scope: Scope, occupancy: Occupancy) -> Attribution:
    ledgers = [
        Ledger(scope, occupancy, device)
        for device, roster in enumerate(occupancy.rosters)
        if roster.operations and scope.length_ns
    ]
    return attribution_of(ledgers)


def attribution_of(ledgers: Sequence[Ledger]) -> Attribution:
    parts: dict[int, list[Cost]] = {}
    for ledger in ledgers:
        for operation_id, cost in ledger.operation_costs().items():
            parts.setdefault(operation_id, []).append(cost)
    return Attribution(ledgers, {i: over_devices(costs) for i, costs in parts.items()})


def over_devices(parts: Sequence[Cost]) -> Cost:
    """The same work on several devices. Their errors may well go the same way, so they add up."""
    parts = [cost for cost in parts if cost.busy_ns] or parts[:1]
    main = max(parts, key=lambda cost: cost.busy_ns)
    if len(parts) == 1:
        return main
    times_ns = np.array([cost.busy_ns for cost in parts])

    def total(read: Callable[[Cost], Estimate | None], mean: bool = False) -> Estimate | None:
        estimates = [estimate for cost in parts if (estimate := read(cost))]
        if len(estimates) < len(parts):
            return None
        weights = times_ns / times_ns.sum() if mean else np.ones(len(parts))
        return Estimate(*(weights @ np.array(estimates)).tolist())

    def first(read: Callable[[Cost], str]) -> str:
        return next(filter(None, map(read, parts)), "")

    agreed = len({cost.verdict and cost.verdict.bound for cost in parts}) == 1
    disagreement = "" if agreed else "it is bound differently on each device"
    return replace(
        main,
        busy_ns=float(times_ns.sum()),
        watts=total(lambda cost: cost.watts, mean=True),
        energy_j=total(lambda cost: cost.energy_j),
        modelled=any(cost.modelled for cost in parts),
        why_no_energy=first(lambda cost: cost.why_no_energy),
        bytes_per_second=total(lambda cost: cost.bytes_per_second, mean=True),
        why_no_bandwidth=first(lambda cost: cost.why_no_bandwidth),
        read_bytes=total(lambda cost: cost.read_bytes),
        written_bytes=total(lambda cost: cost.written_bytes),
        why_no_bytes=first(lambda cost: cost.why_no_bytes),
        memory_share=total(lambda cost: cost.memory_share, mean=True),
        compute_share=total(lambda cost: cost.compute_share, mean=True),
        verdict=main.verdict if agreed else None,
        why_no_verdict=first(lambda cost: cost.why_no_verdict) or disagreement,
        counted_in=first(lambda cost: cost.counted_in),
    )
