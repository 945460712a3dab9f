"""What a provider is. Plugins build on this module too."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, Union

from glmon.model.frozen import frozen
from glmon.model.metrics import Burst, Metric, Process, Unavailable, Unit

if TYPE_CHECKING:
    from glmon.model.processes import ProcessDetail, ProcessId
    from glmon.providers.gpu.inventory import Card
    from glmon.providers.machine import Machine

#: A value, the reason for having none, or None for a passing gap such as a rate's first reading.
Reading = Union[float, Unavailable, None]
Readings = Mapping[str, Reading]


class Checked(str, Enum):
    """The best evidence that a provider is right, as the metric reference words it."""

    HARDWARE = "on a running machine"
    CAPTURED = "on files captured from real machines"
    SYNTHETIC = "on synthetic files and counters only"
    WINE = "under Wine, never on Windows"
    STAND_IN = "on mock libraries under Wine, never on Windows"
    UNTESTED = "never on the systems that it is for"


@frozen
class Spec:
    """A family of metrics, from which both the catalogue and the metric reference are made."""

    #: With `{}` for each part that varies: "cpu.{}.load".
    id: str
    unit: Unit
    label: str
    #: A sentence for the reference.
    meaning: str

    def id_of(self, *parts: object) -> str:
        return self.id.format(*parts)

    def metric(self, *parts: object, **fields: Any) -> Metric:
        """One of the family. `fields` are those of `Metric`: `maximum`, `unavailable`, ..."""
        maximum = 100 if self.unit is Unit.PERCENT else None
        plain = Metric(self.id_of(*parts), self.unit, self.label.format(*parts), maximum=maximum)
        return replace(plain, **fields)

    def covers(self, metric_id: str) -> bool:
        return (
            re.fullmatch("[^.]+".join(map(re.escape, self.id.split("{}"))), metric_id) is not None
        )


class Provider:
    """Reads one system interface: discovers once, then samples cheaply.

    An instance lives from one discovery to the next, and is never called from two threads at once.
    It may raise or block: that costs only its own metrics, and it is replaced by a new one later.
    It is replaced after a suspend too, so no rate ever spans one.
    """

    #: Stable: users give it to switch the provider off.
    name: ClassVar[str]
    #: The interface that it reads, for metrics that name none of their own.
    source: ClassVar[str] = ""
    specs: ClassVar[tuple[Spec, ...]] = ()
    checked: ClassVar[Checked] = Checked.SYNTHETIC
    #: The parts of it that have been checked on no more than synthetic files or a stand-in library.
    synthetic_only: ClassVar[str] = ""
    #: Folders under the root. It is replaced when their entries, the CPUs or the GPUs change.
    watches: ClassVar[tuple[str, ...]] = ()
    #: Known to block or to be costly, so it runs on a thread of its own from the start, and its
    #: readings come one sample late.
    slow: ClassVar[bool] = False
    #: It is read at most this often, and its last readings stand in between.
    period_ns: ClassVar[int] = 0

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        #: Set it to be discovered anew after this sample.
        self.outdated = False
        #: Set it to have `keep_up` called this often, where samples are further apart.
        self.keep_up_ns = 0
        #: Set it where the device tells of a moment only this long afterwards. See `late_readings`.
        self.lag_ns = 0

    @classmethod
    def load(cls) -> type[Provider]:
        """The class to run. A plugin's stand-in imports the real one here."""
        return cls

    def discover(self) -> Iterable[Metric]:
        """The metrics on offer. One that is `unavailable` here stays so for this instance."""
        return ()

    def sample(self) -> Readings:
        """Readings by metric id. Called straight after `discover` too, for the rates' baselines."""
        return {}

    def keep_up(self) -> None:
        """Reads what cannot wait for the next sample: a counter that wraps, a buffer that fills."""

    def late_readings(self, sampled_ns: int) -> Readings:
        """The rest of the sample that was taken at `sampled_ns`.

        Called `lag_ns` after `sample`, or straight after it where the interval has no such room.
        """
        return {}

    def bursts(self) -> Iterable[Burst]:
        """What the device itself recorded since the last call. Called after each `sample`."""
        return ()

    def processes(self) -> Iterable[Process]:
        """Rows, merged by pid into the process list. Called after `sample` while that is shown."""
        return ()

    def close(self) -> None:
        """Releases what would not be released by being dropped, as files and counters are."""


class ProcessTable(Provider):
    """A system's own list of processes. Only the agent's lister makes one, and calls only these."""

    def boot(self) -> str:
        """Differs from that of any other boot in which a `ProcessId` could come again."""
        raise NotImplementedError

    def scan(self, pids: Collection[int] | None) -> Sequence[Process]:
        """Those processes, or all, through `checked_process`. Shares are since the last scan.

        A row that is the same object as at the last scan is not sent again.
        """
        raise NotImplementedError

    def detail(self, wanted: ProcessId) -> ProcessDetail:
        raise NotImplementedError


class GpuProcessSource(Provider):
    """Knows who uses a GPU. The lister has an instance of its own, and calls only this."""

    def processes_on(self, cards: Sequence[Card]) -> Iterable[Process]:
        """A row from `process_on_gpu` for each process on each of those that are its own."""
        raise NotImplementedError
