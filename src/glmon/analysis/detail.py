"""One kernel up close."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmon.analysis.kernels import OperationStats, Rows, quantiles
from glmon.analysis.launches import Launches, read_launches, weighted_quantiles
from glmon.analysis.readings import Floats, Integers
from glmon.analysis.scope import Scope
from glmon.model.events import Device, Kind
from glmon.model.timeline import BINS_PER_OCTAVE, Series, Window

Size = tuple[int, ...]

#: A kernel keeps this many work-group sizes: those with the most time.
_MOST_SIZES = 64
_SHARES = (0.05, 0.5, 0.95)


class WorkSize(NamedTuple):
    """A kernel's timings with one work-group size."""

    #: Empty where the program left it to the driver.
    local: Size
    #: An estimate where only some were timed.
    launches: int
    timed: int
    total_ns: float
    mean_ns: float
    p5_ns: float
    p50_ns: float
    p95_ns: float
    max_ns: float
    #: Its median over that of the kernel's fastest size. None if that took no time.
    relative: float | None = None

    @property
    def label(self) -> str:
        return size_label(self.local)


class Histogram(NamedTuple):
    #: One more than there are bins. Each bin is an eighth of an octave.
    edges_ns: Floats
    launches: Floats


class Delay(NamedTuple):
    """From being enqueued to starting. The quantiles are None when no raw event is left."""

    mean_ns: float
    p50_ns: float | None
    p95_ns: float | None


@dataclass(frozen=True)
class Detail:
    stats: OperationStats
    device: Device
    histogram: Histogram
    delay: Delay | None
    #: The fewest work-items first. Empty for what is not a kernel.
    work_sizes: list[WorkSize]
    launches: Launches

    def over_time(self, columns: int) -> tuple[Window, Series]:
        """Durations in nanoseconds, from the first launch to the last. NaN where none started."""
        events, durations = self.launches.events, self.launches.durations_ns
        first_ns, last_ns = events["start_ns"][[0, -1]].tolist() if len(events) else (0, 0)
        window = Window(first_ns, (last_ns - first_ns) // columns + 1, columns)
        places = (events["start_ns"] - first_ns) // window.column_ns
        minimum, maximum = np.full((2, columns), np.nan)
        np.fmin.at(minimum, places, durations)
        np.fmax.at(maximum, places, durations)
        totals = np.bincount(places, durations * events["weight"], columns)
        with np.errstate(invalid="ignore"):
            mean = totals / np.bincount(places, events["weight"], columns)
        return window, Series(minimum, maximum, mean)


def size_label(size: Size) -> str:
    return "x".join(map(str, size)) or "auto"


def local_keys(rows: Rows) -> Integers:
    """One number for each event's or histogram row's work-group size."""
    x, y, z = (rows[name].astype(np.int64) for name in ("local_x", "local_y", "local_z"))
    return x << 32 | y << 16 | z


def size_of(key: int) -> Size:
    return tuple(part for part in (key >> 32, key >> 16 & 0xFFFF, key & 0xFFFF) if part)


def shape_keys(rows: Rows) -> Integers:
    """One number for each pair of operation and work-group size."""
    return rows["operation"].astype(np.int64) << 48 | local_keys(rows)


def work_sizes(durations: Rows, launches: Launches) -> dict[int, list[WorkSize]]:
    """By operation id. Quantiles are to a histogram bin, as a kernel's own are.

    Where there are sizes to compare, and all of the launches are at hand, they are exact.
    """
    keys, groups = np.unique(shape_keys(durations), return_inverse=True)
    weights, timed, totals = (
        np.bincount(groups, durations[name], len(keys)) for name in ("weight", "timed", "total_ns")
    )
    longest = np.zeros(len(keys))
    np.maximum.at(longest, groups, durations["max_ns"])
    spread = quantiles(durations, groups, len(keys), _SHARES)
    swept = keys[np.bincount(keys >> 48)[keys >> 48] > 1]
    if launches.complete:
        fine = _fine_histograms(launches.where(np.isin(shape_keys(launches.events), swept)))
        exact = quantiles(fine, np.searchsorted(keys, fine["key"]), len(keys), _SHARES)
        spread = np.where(np.isnan(exact), spread, exact)
    figures = np.vstack((totals, totals / np.maximum(weights, 1), spread, longest)).T.tolist()
    found: dict[int, list[WorkSize]] = {}
    for index in np.argsort(-totals).tolist():
        operation, local = divmod(int(keys[index]), 1 << 48)
        if len(sizes := found.setdefault(operation, [])) < _MOST_SIZES:
            counts = int(weights[index]), int(timed[index])
            sizes.append(WorkSize(size_of(local), *counts, *figures[index]))
    for sizes in found.values():
        sizes.sort(key=lambda size: (math.prod(size.local), size.local))
        if best_ns := min(size.p50_ns for size in sizes):
            sizes[:] = [size._replace(relative=size.p50_ns / best_ns) for size in sizes]
    return found


def detail_of(scope: Scope, operation: int, launches: Launches | None = None) -> Detail | None:
    """None if no launch of it was timed in the scope."""
    stats = next((item for item in scope.stats if item.operation.id == operation), None)
    durations = scope.durations[scope.durations["operation"] == operation]
    if stats is None or not len(durations):
        return None
    launches = read_launches(scope, operation) if launches is None else launches.of(operation)
    lowest = int(durations["bin"].min())
    counts = np.bincount(durations["bin"] - lowest, durations["weight"]).astype(np.float64)
    edges_ns = 2 ** ((lowest + np.arange(len(counts) + 1)) / BINS_PER_OCTAVE)
    return Detail(
        stats,
        scope.hardware_running(operation).device,
        Histogram(edges_ns, counts),
        _delay(durations, launches.events),
        work_sizes(durations, launches)[operation] if stats.operation.kind is Kind.KERNEL else [],
        launches,
    )


def _fine_histograms(launches: Launches) -> Rows:
    """A row for each launch, with bins too narrow to show in three digits."""
    events, durations = launches.events, launches.durations_ns
    bins = (1000 * np.log2(np.maximum(durations, 1))).astype(np.uint16)
    layout = [("key", "i8"), ("bin", "u2"), ("weight", "i8"), ("total_ns", "f8")]
    rows = np.empty(len(events), layout)
    rows["key"], rows["bin"], rows["weight"] = shape_keys(events), bins, events["weight"]
    rows["total_ns"] = durations * events["weight"]
    return rows


def _delay(durations: Rows, events: Rows) -> Delay | None:
    mean_ns = float(durations["delay_ns"].sum() / durations["weight"].sum())
    if not mean_ns:
        return None
    events = events[events["queued_ns"] > 0]
    if not len(events):
        return Delay(mean_ns, None, None)
    delays = np.maximum(events["start_ns"] - events["queued_ns"], 0)
    return Delay(mean_ns, *weighted_quantiles(delays, events["weight"], 0.5, 0.95))
