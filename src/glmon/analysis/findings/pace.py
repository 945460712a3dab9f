"""What lay between one program's commands on one device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glmon.analysis.hardware import Hardware
from glmon.analysis.kernels import Rows
from glmon.analysis.launches import Launches
from glmon.analysis.readings import Floats, amount_within
from glmon.analysis.scope import Scope
from glmon.model.events import Flag, Kind, Timing
from glmon.model.timeline import Readings

_MOST_PROGRAMS = 8


class Pace(NamedTuple):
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
    on_device = scope.on_device(events["operation"])
    placed = (events["timing"] != Timing.HOST.value) | (events["flags"] & Flag.INFERRED.value != 0)
    usable = on_device & placed & (pid_of_event != 0)
    keys = pid_of_event * len(scope.hardware) + devices
    found, counts = np.unique(keys[usable], return_counts=True)
    build_ids = [item.operation.id for item in scope.of_kind(Kind.BUILD)]
    for key in found[np.argsort(-counts)[:_MOST_PROGRAMS]].tolist():
        pid, device = divmod(key, len(scope.hardware))
        commands = launches.where(usable & (keys == key))
        host_calls = events.compress(~on_device & (pid_of_event == pid))
        builds = host_calls[np.isin(host_calls["operation"], build_ids)]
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
