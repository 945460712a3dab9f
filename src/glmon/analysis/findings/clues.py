"""What a finding is, and the facts about a run that the rules which make findings share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmon.analysis.attribution import Attribution
from glmon.analysis.hardware import Hardware
from glmon.analysis.kernels import OperationStats, Rows
from glmon.analysis.launches import Launches, work_items
from glmon.analysis.occupancy import Occupancy
from glmon.analysis.readings import Floats, amount_within
from glmon.analysis.scope import HOST_CALLS, Scope
from glmon.model.calls import Site
from glmon.model.events import Flag, Kind, Operation, Timing
from glmon.model.timeline import Readings

_MOST_KERNELS = 8
_LEAST_SHARE = 0.05
_MOST_PROGRAMS = 8
CACHE_MISSES = "cpu.cache_misses"
#: Global sizes this close are one problem, padded to different work-group sizes.
_PADDING = 1.1


@dataclass(frozen=True)
class Finding:
    #: Stable, for scripts: "device_waited". Several findings may share one.
    id: str
    #: One or two plain sentences.
    message: str
    #: Never empty. Each is a short sentence of figures.
    evidence: tuple[str, ...]
    start_ns: int
    end_ns: int
    #: About how much time is at stake, by which findings are ranked.
    stake_ns: float
    operation: Operation | None = None
    #: The one place in the program that it is about. Where several are, the evidence names them.
    site: Site | None = None
    #: The named ranges that it all but wholly lies in, the outermost first.
    phases: tuple[str, ...] = ()


class Clues(NamedTuple):
    scope: Scope
    occupancy: Occupancy
    attribution: Attribution
    launches: Launches
    paces: list[Pace]

    def main_kernels(self) -> list[OperationStats]:
        """Those that take enough of the time to be worth a reader's attention."""
        # Id 0 is many kernels under one name.
        return [
            item
            for item in self.scope.of_kind(Kind.KERNEL)[:_MOST_KERNELS]
            if item.operation.id and (item.share or 0) >= _LEAST_SHARE
        ]


def extent(rows: Rows) -> tuple[int, int]:
    return int(rows["start_ns"].min()), int(rows["end_ns"].max())


class Pace(NamedTuple):
    """One program's commands on one device, and the gaps between them."""

    program: str
    hardware: Hardware
    commands: Launches
    #: The program's builds and waits.
    host_calls: Rows
    #: Before each command, the time since those before it had all ended; 0 at a run's start.
    gaps_ns: Floats
    #: The part of each gap before the command was enqueued, less any program builds.
    unfed_ns: Floats
    #: From first start to last end, over the runs.
    span_ns: float

    @property
    def untimed_ns(self) -> Floats:
        """Work that each command stands for, and that lies unseen in the gaps."""
        untimed: Floats = self.commands.durations_ns * (self.commands.events["weight"] - 1)
        return untimed


def paces_of(scope: Scope, launches: Launches) -> Iterator[Pace]:
    """For the programs with the most events. Host-side bounds hide gaps, so those are left out."""
    events, queues = launches.events, scope.timeline.queues
    ids, queue_of_event = np.unique(events["queue"], return_inverse=True)
    pids = np.array([queues[i].pid if i in queues else 0 for i in ids.tolist()], np.int64)
    pid_of_event = pids[queue_of_event]
    devices = scope.hardware_index(ids)[queue_of_event]
    on_host = scope.is_of_kind(events["operation"], *HOST_CALLS)
    placed = (events["timing"] != Timing.HOST.value) | (events["flags"] & Flag.INFERRED.value != 0)
    usable = scope.on_device(events["operation"]) & placed & (pid_of_event != 0)
    keys = pid_of_event * len(scope.hardware) + devices
    found, counts = np.unique(keys[usable], return_counts=True)
    for key in found[np.argsort(-counts)[:_MOST_PROGRAMS]].tolist():
        pid, device = divmod(key, len(scope.hardware))
        commands = launches.where(usable & (keys == key))
        host_calls = events.compress(on_host & (pid_of_event == pid))
        builds = host_calls[scope.is_of_kind(host_calls["operation"], Kind.BUILD)]
        program = queues[int(commands.events["queue"][0])].program
        yield Pace(program, scope.hardware[device], commands, host_calls, *_gaps(commands, builds))


def _gaps(commands: Launches, builds: Rows) -> tuple[Floats, Floats, float]:
    starts, ends, queued = (commands.events[name] for name in ("start_ns", "end_ns", "queued_ns"))
    reach = np.maximum.accumulate(ends)
    first_of_run = np.diff(commands.runs, prepend=-1) != 0
    free_from = np.minimum(np.where(first_of_run, starts, np.roll(reach, 1)), starts)
    # An inferred event has no enqueue time. It was fed no later than it started.
    fed_at = np.clip(np.where(queued, queued, starts), free_from, starts)
    building = Readings(builds["start_ns"], builds["end_ns"], np.ones(len(builds)))
    unfed = fed_at - free_from - amount_within(building, free_from, fed_at)
    span_ns = (reach[np.roll(first_of_run, -1)] - starts[first_of_run]).sum()
    return (starts - free_from).astype(np.float64), np.maximum(unfed, 0), float(span_ns)


class Alike(NamedTuple):
    """Launches of one kernel on one device, over about the same number of work-items."""

    operation: Operation
    hardware: Hardware
    launches: Launches
    #: Says which launches these are, where the kernel has others.
    qualifier: str


def alike_launches(clues: Clues, operation: Operation) -> Alike | None:
    """The set that took the most time. A larger problem taking longer is no finding."""
    launches = clues.launches.of(operation.id)
    launches = launches.where(launches.events["timing"] != Timing.HOST.value)
    events = launches.events
    if not len(events):
        return None
    sizes, size_of_event = np.unique(work_items(events), return_inverse=True)
    firsts = [0]
    while (largest_alike := sizes[firsts[-1]] * _PADDING) < sizes[-1]:
        firsts.append(int(np.searchsorted(sizes, largest_alike, "right")))
    devices = clues.scope.hardware_index(events["queue"])
    sets = devices * len(firsts) + np.searchsorted(firsts, size_of_event, "right") - 1
    chosen = sets == np.bincount(sets, launches.durations_ns * events["weight"]).argmax()
    items = sizes[size_of_event[chosen]].min()
    qualifier = "" if len(firsts) == 1 else f" over {items:,.0f} work-items"
    hardware = clues.scope.hardware[devices[chosen][0]]
    return Alike(operation, hardware, launches.where(chosen), qualifier)


def why_unmeasured(scope: Scope, metric_id: str) -> str:
    """Empty if the metric has readings that could show something."""
    if len(scope.readings(metric_id).values):
        return ""
    metric = scope.state.catalogue.get(metric_id)
    if metric and metric.unavailable:
        return metric.unavailable.summary
    return "only a nominal value" if metric_id in scope.summaries else "not measured"
