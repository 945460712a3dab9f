"""What traced programs did.

Events stay packed bytes from the ring to the disk: an object for each would cost a hundred times
what folding them with numpy does.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Sequence
from dataclasses import field
from enum import Enum, IntEnum, IntFlag
from typing import NamedTuple, Optional

from glmon.model.calls import Count, Subjects, WholeName
from glmon.model.frozen import frozen
from glmon.model.platform import Gpu, Platform


class Kind(str, Enum):
    KERNEL = "kernel"
    TRANSFER = "transfer"
    OTHER = "other"  # On the device, but neither: OpenGL acquire and release, a command buffer.
    BUILD = "build"  # The host, building a program.
    WAIT = "wait"  # The host, blocked until the device is done.
    #: A queue was busy for longer than its timed commands account for, and more than one of the
    #: untimed ones could be the cause. `Operation.suspects` names them.
    UNEXPLAINED = "unexplained"
    #: A range that the program has named. Its event's `global_x` is how many its thread had open
    #: around it, and its `global_y` numbers that thread from 1; 0 is for a range of all threads.
    PHASE = "phase"

    @property
    def on_device(self) -> bool:
        return self in _DEVICE_WORK


_DEVICE_WORK = frozenset((Kind.KERNEL, Kind.TRANSFER, Kind.OTHER, Kind.UNEXPLAINED))


class Timing(IntEnum):
    """How an event was placed on the host's clock."""

    ALIGNED = 0  # The device's clock was fitted to the host's.
    ANCHORED = 1  # Placed from its own enqueue time.
    HOST = 2  # The driver's stamps were useless, or it ran on the host: these are host bounds.


class Flag(IntFlag):
    FAILED = 1  # It ended with an error. A build keeps its duration; a command has none.
    SUMMARY = 2  # Stands for `weight` shed events, and has their mean duration.
    #: It was not timed: its place and length are what the commands and waits around it left over.
    INFERRED = 4
    #: A global size is past 32 bits. `bytes` holds 21 more bits of each, the lowest for x.
    WIDE = 8
    #: Its queue may have run commands that have no exact event, between the end of the exact event
    #: before and the end of this one. An event is exact if it is aligned, and neither a summary nor
    #: inferred. Before an exact event without this flag, the queue ran only what such events show.
    AFTER_UNTIMED = 16


WIDE_BITS = 21


class Event(NamedTuple):
    """One packed event, spelled out. For tests and small numbers of events only."""

    start_ns: int
    end_ns: int
    #: When the program enqueued it.
    queued_ns: int = 0
    #: Moved by a transfer; 0 for anything else, and where the size is unknown.
    bytes: int = 0
    #: A dimension that was not used is 0. See `Flag.WIDE`.
    global_x: int = 0
    global_y: int = 0
    global_z: int = 0
    #: All 0 where the program left the work-group size to the driver.
    local_x: int = 0
    local_y: int = 0
    local_z: int = 0
    timing: int = Timing.ALIGNED
    flags: int = 0
    operation: int = 0
    variant: int = 0
    queue: int = 0
    #: How many launches it stands for: 1, or more where only some are timed. The sum of
    #: weight x duration is an operation's total time.
    weight: int = 1

    @property
    def moved(self) -> int:
        return 0 if self.flags & Flag.WIDE.value else self.bytes

    @property
    def global_size(self) -> tuple[int, ...]:
        upper = self.bytes - self.moved
        return tuple(
            lower | (upper >> axis * WIDE_BITS) % (1 << WIDE_BITS) << 32
            for axis, lower in enumerate((self.global_x, self.global_y, self.global_z))
        )

    @property
    def has_duration(self) -> bool:
        on_host = self.timing == Timing.HOST.value and self.end_ns > self.start_ns
        return on_host or not self.flags & Flag.FAILED.value


#: The `struct` code of each field of `Event`. No padding; 64 bytes.
EVENT_CODES = "qqqQIIIHHHBBHHII"
EVENT = struct.Struct("<" + EVENT_CODES)
#: The same, as numpy takes it.
EVENT_FIELDS = [(name, "<" + code) for name, code in zip(Event._fields, EVENT_CODES)]

#: Ids of operations, variants and queues in a `Trace` are below this.
MAX_ID = 1 << 16
#: The most that an event's `weight` can hold.
MAX_EVENT_WEIGHT = (1 << 32) - 1

PHASES_API, CUDA = "nvtx", "cuda"

_UNEXPLAINED = "unexplained: "
# For the size of the cache, NVIDIA's and AMD's drivers give that of the first level.
_FIRST_LEVEL_ONLY = re.compile(r"NVIDIA|GeForce|Quadro|Tesla|AMD|Radeon|gfx\d")


def unexplained_name(suspects: Sequence[str]) -> str:
    """C++ names have commas of their own, but never a semicolon."""
    if any(", " in name for name in suspects):
        return f"{_UNEXPLAINED}{'; '.join(suspects)};"
    return _UNEXPLAINED + ", ".join(suspects)


@frozen
class Operation:
    """A kernel by its name, or a kind of transfer: "read buffer"."""

    id: int
    kind: Kind
    #: Of a C++ kernel, all of it, demangled.
    name: WholeName
    #: The interface that it came through, as its tracer names it: "opencl". "" where unknown.
    api: str = ""
    #: Given by the timeline, where `name` will not do. It is neither sent nor recorded.
    short_name: str = field(default="", compare=False)

    @classmethod
    def unexplained(cls, number: int, suspects: Iterable[str], api: str = "") -> Operation:
        return cls(number, Kind.UNEXPLAINED, unexplained_name(sorted(suspects)), api)

    @property
    def label(self) -> str:
        """What people are shown. No two kernels of a timeline have the same."""
        return self.short_name or self.name

    @property
    def suspects(self) -> list[str]:
        """The operations to which unexplained time could belong."""
        return self._listed(self.name)

    @property
    def suspect_labels(self) -> list[str]:
        return self._listed(self.label)

    def _listed(self, name: str) -> list[str]:
        listed = name.removeprefix(_UNEXPLAINED) if self.kind is Kind.UNEXPLAINED else ""
        if listed.endswith(";"):
            return listed[:-1].split("; ")
        return listed.split(", ") if listed else []

    @property
    def copies_its_bytes(self) -> bool:
        """A map or a prefetch may copy all that it covers, some or none, so it has no rate."""
        return self.kind is Kind.TRANSFER and not self.name.startswith(("map ", "prefetch"))


@frozen
class Build:
    """One kernel as one build made it. What the driver does not tell is None."""

    #: Of the program's source or binary, and its options. The source itself is never kept.
    digest: str
    options: str = ""
    #: For a work-group, at the first launch; and for a work-item.
    local_memory_bytes: Optional[int] = None
    private_memory_bytes: Optional[int] = None
    registers: Optional[int] = None
    spill_bytes: Optional[int] = None
    #: Work-groups should be a multiple of the first, and can be no larger than the second.
    work_group_multiple: Optional[int] = None
    largest_work_group: Optional[int] = None


@frozen
class Variant:
    """What sets some of an operation's launches apart from the rest. Id 0 is that nothing does."""

    id: int
    #: The names of the ranges that they were enqueued in, the outermost first, each once.
    phases: tuple[str, ...] = ()
    build: Optional[Build] = None


@frozen
class Device:
    name: str
    is_cpu: bool = False
    #: Spelled as in `Gpu`.
    bus_address: Optional[str] = None
    uuid: Optional[str] = None
    compute_units: Optional[int] = None
    #: As its driver gives it. Show what `memories` makes of it.
    cache_bytes: Optional[int] = None
    local_memory_bytes: Optional[int] = None

    def memories(self, platform: Optional[Platform], api: str = "") -> dict[str, int]:
        """The sizes of its cache and its local memory, by what to call them, where known."""
        if api == CUDA:
            told = {"L2 cache": self.cache_bytes, "shared memory": self.local_memory_bytes}
            return {name: size for name, size in told.items() if size}
        gpu = self.gpu_in(platform) if platform else None
        name, size = "cache", self.cache_bytes
        if gpu and gpu.cache_bytes:
            size = gpu.cache_bytes
        elif not self.is_cpu and (
            _FIRST_LEVEL_ONLY.match(self.name) or (gpu and gpu.driver in ("nvidia", "amdgpu"))
        ):
            name = "first-level cache"
        sizes = {name: size, "local memory": self.local_memory_bytes}
        return {name: size for name, size in sizes.items() if size}

    def gpu_in(self, platform: Platform) -> Optional[Gpu]:
        if self.is_cpu:
            return None
        for gpu in platform.gpus:
            if self.uuid and self.uuid == gpu.uuid:
                return gpu
        for gpu in platform.gpus:
            if self.bus_address and self.bus_address == gpu.bus_address:
                return gpu
        # Old drivers give no identity, but can still only mean the one GPU that there is.
        if len(platform.gpus) == 1:
            (gpu,) = platform.gpus
            if not (self.uuid and gpu.uuid) and not (self.bus_address and gpu.bus_address):
                return gpu
        return None


@frozen
class Queue:
    """A command queue, or with number 0 and no device, a program's builds and waits.

    A program's phases have a queue of that second sort to themselves, whose `api` is `PHASES_API`.
    """

    id: int
    pid: int
    program: str
    #: Counts a program's queues from 1, in the order that it made them.
    number: int
    device: Optional[Device] = None
    timing: Timing = Timing.ALIGNED
    #: What was found wrong with the device's clock: "every event starts at zero".
    clock_note: str = ""
    #: As in `Operation`. Each API numbers a program's queues for itself.
    api: str = ""


class Tally(NamedTuple):
    """The exact number of launches since the last `Trace`, timed or not, kept or not."""

    operation: int
    queue: int
    launches: int
    bytes: int = 0
    variant: int = 0


class Running(NamedTuple):
    """A command that has not ended yet."""

    operation: int
    queue: int
    since_ns: int


@frozen
class Program:
    """A process that has loaded the tracer."""

    pid: int
    name: str
    #: About one launch in this many is being timed now.
    timing_one_in: int = 1


#: The `end_ns` of a gap that lasts for as long as the host is watched.
NEVER_NS = (1 << 62) - 1


@frozen
class Uncounted:
    """A time from which launches are missing, or may be, from the counts."""

    start_ns: int
    end_ns: int
    #: Follows "Counts are incomplete: ", with no full stop. Those with one cause are merged.
    cause: str


@frozen
class Unrecorded(Uncounted):
    """A time between a recording's files. Nothing is known of it, not even that it was idle."""


@frozen
class Damaged(Uncounted):
    """The time of a damaged file. What is left of it is right, but any launch may be missing."""


@frozen
class Trace:
    """What the traced programs did since the last `Trace`."""

    #: Each binds its id from here on, for this trace's events too. An id may be bound again:
    #: to change a queue's details, to reuse an ended queue's id, or by an agent that restarted.
    operations: tuple[Operation, ...] = ()
    queues: tuple[Queue, ...] = ()
    #: `EVENT` records, in any order, some perhaps from long ago.
    events: bytes = b""
    tallies: tuple[Tally, ...] = ()
    #: All of them, not a change: a trace with none says that nothing is running, or alive.
    running: tuple[Running, ...] = ()
    programs: tuple[Program, ...] = ()
    #: Timed events that never reached the reader. Their launches are still in `tallies`.
    lost: int = 0
    #: Events replaced by summaries because the link or the monitor fell behind.
    shed: int = 0
    #: Why no kernel has been seen, or why some cannot be; it holds until the next trace.
    notice: str = ""
    #: What has come to light since the last trace.
    uncounted: tuple[Uncounted, ...] = ()
    #: Commands that programs which have ended since then were not seen to finish.
    abandoned: int = 0
    #: These bind their ids as operations do.
    variants: tuple[Variant, ...] = ()
    subjects: Subjects = Subjects()
    counts: tuple[Count, ...] = ()
