"""What a screen may ask about a host's processes, and what it is told. None of it is recorded."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum
from typing import Annotated, NamedTuple, Optional

from glmon.model.frozen import frozen
from glmon.model.metrics import GpuUse, Process

LONGEST_COMMAND = 100_000
#: Those that a user may send, and what each usually does. Their numbers differ between systems.
SIGNALS = {
    "SIGTERM": "ask it to end",
    "SIGKILL": "end it at once, with no chance to save",
    "SIGINT": "interrupt it, as Ctrl-C would",
    "SIGHUP": "hang up; a service may reload",
    "SIGQUIT": "end it with a core dump",
    "SIGSTOP": "freeze it",
    "SIGCONT": "let it go on",
    "SIGUSR1": "its own meaning, or else end it",
    "SIGUSR2": "its own meaning, or else end it",
}
#: Windows has no signals. All that it can do to any process is to end it at once.
WINDOWS_SIGNALS = ("SIGKILL",)


class ProcessId(NamedTuple):
    """A pid is given out again once its process has ended, so it alone names no process."""

    pid: int
    started: Optional[int]

    @classmethod
    def of(cls, process: Process) -> ProcessId:
        return cls(process.pid, process.started)


@frozen
class ProcessWatch:
    """What a screen shows. Nothing else is read."""

    everything: bool = False
    #: The processes of each GPU, while that GPU is in use.
    on_gpus: bool = False
    detail: Optional[ProcessId] = None


@frozen
class ProcessDetail:
    """More than its row says of one process. What could not be read is None."""

    id: ProcessId
    has_ended: bool = False
    #: Quoted as for a shell.
    command: Annotated[str, LONGEST_COMMAND] = ""
    executable: Optional[str] = None
    folder: Optional[str] = None
    cgroup: Optional[str] = None
    start_ns: Optional[int] = None
    cpu_ns: Optional[int] = None
    nice: Optional[int] = None
    peak_memory_bytes: Optional[int] = None
    shared_bytes: Optional[int] = None
    virtual_bytes: Optional[int] = None
    swapped_bytes: Optional[int] = None
    open_files: Optional[int] = None
    #: From and to storage, since it started, and then a second.
    read_bytes: Optional[int] = None
    written_bytes: Optional[int] = None
    read_rate: Optional[float] = None
    write_rate: Optional[float] = None


@frozen
class ProcessReport:
    """The answer to a `ProcessWatch`. It replaces the last one whole."""

    #: None unless it was asked for.
    everything: Optional[tuple[Process, ...]] = None
    #: A row for each pair of a process and a GPU that is in use, with that GPU alone in `gpus`.
    on_gpus: tuple[Process, ...] = ()
    #: The GPUs that are at work for no process that can be seen.
    unattributed: tuple[int, ...] = ()
    detail: Optional[ProcessDetail] = None
    #: Why rows or figures are missing.
    problem: str = ""
    #: Pids and start times begin again at each boot. None for saved files, which take no signals.
    boot: Optional[str] = None
    agent_pid: Optional[int] = None
    #: Those of `SIGNALS` that its host has.
    signals: tuple[str, ...] = tuple(SIGNALS)


@frozen
class SignalRequest:
    process: ProcessId
    #: That of the report which listed the process.
    boot: str
    #: One of `SIGNALS`.
    name: str


class SignalResult(str, Enum):
    SENT = "sent"
    #: The process is stopped, and will act on the signal only once it goes on.
    HELD = "held"
    GONE = "gone"
    #: It has ended, and its parent has yet to collect it.
    ZOMBIE = "zombie"
    DENIED = "denied"
    #: It is the monitor or the agent.
    OWN = "own"
    UNSUPPORTED = "unsupported"
    #: The agent was lost before it answered.
    UNKNOWN = "unknown"


def process_on_gpu(pid: int, name: str, use: GpuUse, *, foreign: bool = False) -> Process:
    """A GPU provider's row."""
    return Process(
        pid,
        name,
        gpu_percent=use.percent,
        gpu_memory_bytes=use.memory_bytes,
        gpus=(use,),
        foreign=foreign,
    )


def merge_processes(lists: Iterable[Iterable[Process]]) -> tuple[Process, ...]:
    """One row a pid. Over several GPUs, use is that of the busiest and memory is the sum."""
    rows: dict[tuple[int, bool], Process] = {}
    for processes in lists:
        for new in processes:
            old = rows.get(key := (new.pid, new.foreign))
            rows[key] = new if old is None else _merged(old, new)
    return tuple(rows.values())


def _merged(old: Process, new: Process) -> Process:
    uses = [p.gpu_percent for p in (old, new) if p.gpu_percent is not None]
    sizes = [p.gpu_memory_bytes for p in (old, new) if p.gpu_memory_bytes is not None]
    lacking = {name: value for name, value in vars(new).items() if vars(old)[name] in (None, "")}
    gpus = old.gpus + new.gpus
    # The GPU whose driver does not tell may be the busiest.
    is_known = all(use.percent is not None for use in gpus)
    return replace(
        replace(old, **lacking),
        gpu_percent=max(uses, default=None) if is_known else None,
        gpu_memory_bytes=sum(sizes) if sizes else None,
        gpus=gpus,
    )
