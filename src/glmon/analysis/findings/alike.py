"""A kernel's launches, sorted into those that can fairly be compared."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.analysis.findings.finding import Clues
from glmon.analysis.hardware import Hardware
from glmon.analysis.kernels import Rows
from glmon.analysis.launches import Launches
from glmon.analysis.readings import Floats
from glmon.analysis.scope import Scope
from glmon.model.events import Operation, Timing
from glmon.model.timeline import Readings

CACHE_MISSES = "cpu.cache_misses"
#: Global sizes this close are one problem, padded to different work-group sizes.
_PADDING = 1.1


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
    sizes, size_of_event = np.unique(_work_items(events), return_inverse=True)
    firsts = [0]
    while (following := int(np.searchsorted(sizes, sizes[firsts[-1]] * _PADDING, "right"))) < len(
        sizes
    ):
        firsts.append(following)
    devices = clues.scope.hardware_index(events["queue"])
    sets = devices * len(firsts) + np.searchsorted(firsts, size_of_event, "right") - 1
    chosen = sets == np.bincount(sets, launches.durations_ns * events["weight"]).argmax()
    items = sizes[size_of_event[chosen]].min()
    qualifier = "" if len(firsts) == 1 else f" over {items:,.0f} work-items"
    hardware = clues.scope.hardware[devices[chosen][0]]
    return Alike(operation, hardware, launches.where(chosen), qualifier)


def reading_of(launches: Launches, readings: Readings) -> NDArray[np.intp]:
    """The index of the reading in which each launch's middle lies, or -1."""
    if not len(readings.values):
        return np.full(len(launches.events), -1)
    middles = launches.events["start_ns"] + (launches.durations_ns // 2).astype(np.int64)
    found = np.minimum(np.searchsorted(readings.end_ns, middles), len(readings.values) - 1)
    return np.where(
        (readings.start_ns[found] <= middles) & (middles <= readings.end_ns[found]), found, -1
    )


def why_unmeasured(scope: Scope, metric_id: str) -> str:
    """Empty if the metric has readings that could show something."""
    if len(scope.readings(metric_id).values):
        return ""
    metric = scope.state.catalogue.get(metric_id)
    if metric and metric.unavailable:
        return metric.unavailable.summary
    return "only a nominal value" if metric_id in scope.summaries else "not measured"


def _work_items(events: Rows) -> Floats:
    dimensions = [np.maximum(events[name], 1) for name in ("global_x", "global_y", "global_z")]
    items: Floats = np.prod(dimensions, 0, dtype=np.float64)
    return items
