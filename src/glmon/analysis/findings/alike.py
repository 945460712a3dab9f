"""A kernel's launches, sorted into those that can fairly be compared."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmon.analysis.findings.finding import Clues
from glmon.analysis.hardware import Hardware
from glmon.analysis.launches import Launches, work_items
from glmon.analysis.scope import Scope
from glmon.model.events import Operation, Timing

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
    sizes, size_of_event = np.unique(work_items(events), return_inverse=True)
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


def why_unmeasured(scope: Scope, metric_id: str) -> str:
    """Empty if the metric has readings that could show something."""
    if len(scope.readings(metric_id).values):
        return ""
    metric = scope.state.catalogue.get(metric_id)
    if metric and metric.unavailable:
        return metric.unavailable.summary
    return "only a nominal value" if metric_id in scope.summaries else "not measured"
