"""What a metric is, and why one may be missing."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum
from typing import Annotated, Optional

from glmon.model.clock import MILLISECOND
from glmon.model.frozen import frozen
from glmon.model.text import capitalised


class Unit(str, Enum):
    PERCENT = "percent"
    HERTZ = "hertz"
    WATTS = "watts"
    BYTES = "bytes"
    BYTES_PER_SECOND = "bytes_per_second"
    CELSIUS = "celsius"
    EVENTS_PER_SECOND = "events_per_second"
    RATIO = "ratio"
    RPM = "rpm"


class Quality(str, Enum):
    MEASURED = "measured"
    ESTIMATED = "estimated"  # A bound or a proxy, such as time awake for busy.
    NOMINAL = "nominal"  # A constant.


class Reason(str, Enum):
    HARDWARE = "hardware"
    FIRMWARE = "firmware"
    VIRTUAL = "virtual"
    DRIVER = "driver"
    PERMISSION = "permission"
    DEPENDENCY = "dependency"
    ASLEEP = "asleep"
    UNSUPPORTED = "unsupported"
    FAILED = "failed"


@frozen
class Unavailable:
    """Why a metric has no value. It is sent, recorded and replayed like any sample."""

    reason: Reason
    #: A few words that can follow the metric's label: "not exposed in this virtual machine".
    summary: str
    evidence: tuple[str, ...] = ()
    #: Given only where following it would bring the metric back.
    remedy: Optional[str] = None
    #: Whole sentences, where the summary is not enough.
    detail: str = ""
    #: Its provider has not finished discovering, so the catalogue is about to change.
    starting: bool = False
    #: The remedy is to run glmon with `--sudo`.
    needs_sudo: bool = False
    #: Nothing is in the way but that `--counters` was not given.
    needs_counters: bool = False

    @property
    def explanation(self) -> str:
        return self.detail or f"{capitalised(self.summary)}."


@frozen
class Metric:
    """One entry of a host's catalogue."""

    #: Dotted and stable: `cpu.3.load`, `gpu.0.power`.
    id: str
    unit: Unit
    #: For people, and complete without the id: "GPU 0 power".
    label: str
    quality: Quality = Quality.MEASURED
    #: The interface that it is read from: "/proc/stat", "NVML".
    source: str = ""
    #: Full scale where the hardware has one: installed memory, a power limit, peak bandwidth.
    maximum: Optional[float] = None
    #: What a reader must know to take the number rightly: "includes the CPU".
    note: str = ""
    unavailable: Optional[Unavailable] = None


#: Starts the id of a metric of a single CPU. A large machine has too many of those to list.
ONE_CPU = re.compile(r"^cpu\.[0-9]+\.")

#: Every catalogue holds these, with a value or with a reason.
ALWAYS_LISTED = (
    Metric("cpu.load", Unit.PERCENT, "CPU load", maximum=100),
    Metric("cpu.frequency", Unit.HERTZ, "CPU frequency"),
    Metric("cpu.cache_misses", Unit.EVENTS_PER_SECOND, "Cache misses"),
    Metric("memory.used", Unit.BYTES, "Memory used"),
    Metric("memory.read", Unit.BYTES_PER_SECOND, "Memory read"),
    Metric("memory.write", Unit.BYTES_PER_SECOND, "Memory write"),
    Metric("power.package.0", Unit.WATTS, "Package 0 power"),
    Metric("gpu.0.busy", Unit.PERCENT, "GPU 0 busy", maximum=100),
    Metric("gpu.0.frequency", Unit.HERTZ, "GPU 0 frequency"),
    Metric("gpu.0.power", Unit.WATTS, "GPU 0 power"),
    Metric("gpu.0.memory_used", Unit.BYTES, "GPU 0 memory used"),
    Metric("gpu.0.memory_bandwidth", Unit.BYTES_PER_SECOND, "GPU 0 memory bandwidth"),
    Metric("gpu.0.memory_read", Unit.BYTES_PER_SECOND, "GPU 0 memory read"),
    Metric("gpu.0.memory_write", Unit.BYTES_PER_SECOND, "GPU 0 memory write"),
    Metric("gpu.0.eu_active", Unit.PERCENT, "GPU 0 execution units", maximum=100),
)


@frozen
class Sample:
    """Every value read at the end of one interval. Rates are means over that interval."""

    start_ns: int
    end_ns: int
    #: Finite numbers only. A metric with no value is left out.
    values: dict[str, float]


@frozen
class Burst:
    """Readings of one metric that its device took between two samples."""

    metric: str
    times_ns: tuple[int, ...]
    values: tuple[float, ...]


#: A reading of a burst holds back to the one before it. After a longer silence than this, it tells
#: only of its own instant.
LONGEST_STEP_NS = 250 * MILLISECOND
#: Leaves room to add or subtract two times in 64 bits.
LATEST_READING_NS = (1 << 62) - 1


def bundles_of(bursts: Iterable[Burst]) -> list[list[Burst]]:
    """Neighbours that have the same times go together. A time or value with no pair is left out."""
    bundles: list[list[Burst]] = []
    for burst in bursts:
        count = min(len(burst.times_ns), len(burst.values))
        paired = Burst(burst.metric, tuple(burst.times_ns[:count]), tuple(burst.values[:count]))
        if bundles and bundles[-1][0].times_ns == paired.times_ns:
            bundles[-1].append(paired)
        else:
            bundles.append([paired])
    return bundles


@frozen
class GpuUse:
    """What one process has of one GPU. What its driver does not tell is None."""

    #: The GPU's number; None for one that is not among the host's.
    gpu: Optional[int]
    #: Of the engine that it uses most.
    percent: Optional[float] = None
    memory_bytes: Optional[int] = None
    encoder_percent: Optional[float] = None
    decoder_percent: Optional[float] = None
    #: In place of those two, where the same engines do both.
    video_percent: Optional[float] = None


@frozen
class Process:
    """One row of the process list. What could not be read is None."""

    pid: int
    name: Annotated[str, 100]
    user: Annotated[str, 100] = ""
    command: Annotated[str, 300] = ""
    #: Of one CPU, so it can pass 100.
    cpu_percent: Optional[float] = None
    memory_bytes: Optional[int] = None
    #: Over several GPUs, use is that of the busiest and memory is the sum.
    gpu_percent: Optional[float] = None
    gpu_memory_bytes: Optional[int] = None
    #: When it started, in its system's own unit. With the pid, it tells it from every other.
    started: Optional[int] = None
    parent: Optional[int] = None
    #: "running", "sleeping", "stopped", "zombie" and so on.
    state: Annotated[str, 20] = ""
    threads: Optional[int] = None
    gpus: tuple[GpuUse, ...] = ()
    #: A driver gave its pid as it is outside this container, where it may be another process's.
    foreign: bool = False


def why_no_counters(catalogue: Iterable[Metric]) -> Unavailable | None:
    """If they have failed on every GPU, a reason: one with a remedy, where there is one."""
    reasons = [m.unavailable for m in catalogue if re.fullmatch(r"gpu\.\d+\.memory_read", m.id)]
    failures = [why for why in reasons if why and not (why.starting or why.needs_counters)]
    if len(failures) < len(reasons):
        return None
    return min(failures, key=lambda why: why.remedy is None, default=None)
