"""What a kernel, or a group of them, cost its device."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from glmon.analysis.hardware import Hardware
from glmon.model.events import Operation
from glmon.model.frozen import frozen

IDLE = "(idle)"
REST = "(not told apart)"
#: A kernel is bound by memory or by compute from this share of that limit on. Real memory gives
#: 80% to 90% of its rated bandwidth at best, and real code seldom more of its units' rate.
NEAR_LIMIT = 0.7


class Estimate(NamedTuple):
    value: float
    #: Half the width of a 95% interval. The sensor's own calibration is not in it.
    uncertainty: float

    def scaled(self, factor: float) -> Estimate:
        return Estimate(self.value * factor, self.uncertainty * factor)


class Bound(str, Enum):
    MEMORY = "memory"
    COMPUTE = "compute"
    NEITHER = "neither"


class Cause(str, Enum):
    """What holds back a kernel that is near neither limit, as far as the counters show it."""

    UNFILLED = "too few work-groups"
    L1 = "L1 cache"
    L2 = "L2 cache"


class Verdict(NamedTuple):
    bound: Bound
    #: Whole sentences, each with a figure that the verdict rests on.
    evidence: tuple[str, ...]
    cause: Cause | None = None


@frozen
class Cost:
    """A figure is None where it cannot be had, and the matching `why_no_...` says why."""

    name: str
    #: How long it held the device. Commands that overlap split the time.
    busy_ns: float = 0
    #: One; several that were measured together; or none, for idle time and the whole.
    operations: tuple[Operation, ...] = ()

    #: The device's whole draw meanwhile, its idle draw included.
    watts: Estimate | None = None
    energy_j: Estimate | None = None
    #: Those two are a share, by its counters, of what was measured for a group of kernels.
    modelled: bool = False
    why_no_energy: str = ""

    #: Reads and writes together, while it ran.
    bytes_per_second: Estimate | None = None
    why_no_bandwidth: str = ""
    #: From and to the device's memory, over all of its launches.
    read_bytes: Estimate | None = None
    written_bytes: Estimate | None = None
    why_no_bytes: str = ""

    #: From 0 to 1: of the memory's peak bandwidth, and of the peak rate of `compute_unit`.
    memory_share: Estimate | None = None
    compute_share: Estimate | None = None
    #: The kind of unit that it kept busiest: "instruction issue", "tensor cores".
    compute_unit: str = ""
    #: Only for a single operation.
    verdict: Verdict | None = None
    why_no_verdict: str = ""

    #: For one that has no figures of its own, the name of the device's row that it counts in.
    counted_in: str = ""


@frozen
class DeviceCosts:
    hardware: Hardware
    whole: Cost
    #: The most energy first, and idle time last. Each operation is in one, so their energies add up
    #: to the whole. Empty where nothing was measured.
    rows: tuple[Cost, ...] = ()
    #: The power sensor: the time between its readings, and how late it was found to be.
    period_ns: float | None = None
    lag_ns: float | None = None
    #: The time between the readings of its counters, where they were used.
    counters_period_ns: float | None = None
