"""The message that carries an agent's data, and the settings that it is sent."""

from __future__ import annotations

from enum import Enum
from typing import Optional

from glmon.model.events import Trace
from glmon.model.frozen import frozen
from glmon.model.metrics import Burst, Metric, Sample
from glmon.model.platform import Platform
from glmon.model.processes import ProcessReport, ProcessWatch


class LinkState(str, Enum):
    CONNECTING = "connecting"
    LIVE = "live"
    STALE = "stale"  # Nothing has come for three intervals.
    DOWN = "down"


@frozen
class Link:
    """How the monitor's connection to a host's agent is doing."""

    state: LinkState
    message: str = ""


@frozen
class Marker:
    time_ns: int
    note: str = ""


@frozen
class Outcome:
    """What became of the program under `glmon run`. With only a name and a pid, it is running."""

    name: str
    pid: Optional[int] = None
    #: One of these two is set once it has ended.
    exit_status: Optional[int] = None
    signal: Optional[int] = None
    #: Why its end will never be known: the link to its host was lost, say.
    loss: str = ""

    @property
    def succeeded(self) -> bool:
        return self.exit_status == 0


@frozen
class Batch:
    """News from one host. A field that is None has not changed.

    Every time in glmon is in nanoseconds on the monitor's `Clock`.
    """

    time_ns: int
    #: Filled in by the source, so that a host cannot speak for another.
    host: str = ""
    platform: Optional[Platform] = None
    interval_ns: Optional[int] = None
    #: The whole catalogue. It applies to this batch's sample.
    catalogue: Optional[tuple[Metric, ...]] = None
    sample: Optional[Sample] = None
    bursts: tuple[Burst, ...] = ()
    processes: Optional[ProcessReport] = None
    trace: Optional[Trace] = None
    #: Samples that the agent gave up because nobody was reading them.
    dropped_samples: int = 0
    link: Optional[Link] = None
    markers: tuple[Marker, ...] = ()
    outcome: Optional[Outcome] = None


@frozen
class Settings:
    """What an agent is to do. Sent first, and again, whole, when any of it changes."""

    #: Added to the agent's boot clock to give the monitor's time.
    clock_offset_ns: int
    interval_ns: int = 1_000_000_000
    #: Listing processes is dear, so it is done only while someone is looking.
    processes: ProcessWatch = ProcessWatch()
    #: Whether to read the counters inside GPUs, which locks other profilers out.
    counters: bool = False
    #: Of a remote agent's link, on which it is to compress what it sends, and pace it.
    round_trip_ns: Optional[int] = None
    #: The rest is read once, at the start.
    sysroot: Optional[str] = None
    #: Where the privileged opener's descriptors are to be had (`--sudo`).
    counters_socket: Optional[str] = None
    #: The agent is to run that opener itself, through `sudo -n`, as it must on a remote host.
    sudo: bool = False
    disabled_providers: tuple[str, ...] = ()
    #: Whether to read traced programs' rings at all.
    trace: bool = True
    #: Follow only the programs started under this tag (`glmon run`), not all of the user's.
    run_tag: Optional[str] = None
    #: An earlier agent has reported what those programs did so far, so take them up from now.
    restarted: bool = False
    #: The name of the monitor's own pipe for `glmon mark`, if it takes marks. An agent that does
    #: not find that pipe is on another machine, or is another user's, and takes them for it there.
    marks_pipe: Optional[str] = None
