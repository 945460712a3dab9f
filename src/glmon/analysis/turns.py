"""Where untimed launches ran, in a program that launches one kernel many times before the next.

A timeline puts their time at the timed launch that stands for them, which may be in another turn.
They are far likelier to have run in the gaps beside that kernel's timed launches.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glmon.analysis.kernels import Rows
from glmon.analysis.readings import Floats, Integers
from glmon.model.events import Flag
from glmon.model.timeline import Window

#: Kernels take turns if so many of a queue's timed launches are of the same one as the one before.
_REPEATS = 0.6
#: And if the gaps beside each are as long as its untimed launches, to within this share.
_FILLED = 0.25
_MADE_UP = Flag.SUMMARY.value | Flag.INFERRED.value


class Moved(NamedTuple):
    """Time to add to one operation on one queue, as a share of each column. It adds up to 0."""

    queue: int
    operation: int
    busy: Floats


def moved_into_gaps(events: Rows, window: Window) -> Iterator[Moved]:
    for queue in np.unique(events["queue"]).tolist():
        own = events[(events["queue"] == queue) & (events["flags"] & _MADE_UP == 0)]
        own = own[np.argsort(own["start_ns"], kind="stable")]
        operations = own["operation"].astype(np.intp)
        starts, ends = (own[edge] - window.start_ns for edge in ("start_ns", "end_ns"))
        if len(own) < 2 or np.mean(operations[1:] == operations[:-1]) < _REPEATS:
            continue
        others = own["weight"] - 1.0
        untimed_ns = np.bincount(operations, others * (ends - starts))
        # A gap is shared by its two neighbours, unless all of one's launches were timed.
        takes = (untimed_ns > 0)[operations]
        gaps = np.maximum(starts[1:] - ends[:-1], 0) * (own["flags"][1:] & Flag.AFTER_UNTIMED > 0)
        each = gaps / np.maximum(takes[1:].astype(int) + takes[:-1], 1)
        before, after = np.append(0, each), np.append(each, 0)
        for operation in np.flatnonzero(untimed_ns).tolist():
            mine = operations == operation
            room_ns = before[mine].sum() + after[mine].sum()
            if abs(room_ns / untimed_ns[operation] - 1) <= _FILLED:
                density = np.full(mine.sum(), untimed_ns[operation] / room_ns)
                busy = _in_columns(window, (starts - before)[mine], (ends + after)[mine], density)
                busy -= _in_columns(window, starts[mine], ends[mine], density + others[mine])
                yield Moved(queue, operation, busy)


def _in_columns(
    window: Window, starts: Floats | Integers, ends: Floats | Integers, densities: Floats
) -> Floats:
    """Times are from the window's start."""
    edges = np.concatenate((starts, ends)).astype(np.float64)
    order = np.argsort(edges, kind="stable")
    running = np.cumsum(np.concatenate((densities, -densities))[order])
    totals = np.append(0, np.cumsum(running[:-1] * np.diff(edges[order])))
    columns = np.arange(window.columns + 1) * window.column_ns
    busy: Floats = np.diff(np.interp(columns, edges[order], totals)) / window.column_ns
    return busy
