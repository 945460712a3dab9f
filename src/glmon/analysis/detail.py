"""One kernel up close."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from glmon.analysis.builds import build_label
from glmon.analysis.kernels import OperationStats, Rows, quantiles
from glmon.analysis.launches import (
    Launches,
    groups_of,
    local_keys,
    read_launches,
    weighted_quantiles,
)
from glmon.analysis.readings import Floats, Integers
from glmon.analysis.rebuilds import build_keys
from glmon.analysis.scope import Scope
from glmon.model.cuda_words import is_of_a_library
from glmon.model.events import Device, Kind
from glmon.model.frozen import frozen
from glmon.model.timeline import BINS_PER_OCTAVE, Series, Window

Size = tuple[int, ...]

#: A kernel keeps this many pairs of build and work-group size: those with the most time.
_MOST_SIZES = 128
#: A median of fewer launches may be all compiling.
FEWEST_TO_COMPARE = 3
_SHARES = (0.05, 0.5, 0.95)
_HISTOGRAM = [
    *[(name, "i8") for name in ("operation", "build", "local", "bin", "timed", "weight")],
    *[(name, "f8") for name in ("total_ns", "max_ns")],
]


class WorkSize(NamedTuple):
    """A kernel's timings with one work-group size, in one build."""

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
    #: Its median over that of its build's fastest size. None if that took no time.
    relative: float | None = None
    #: Empty if the kernel has one build. Otherwise that build's label, or in a recording without
    #: builds, a number that counts the evident rebuilds.
    build: str = ""

    @property
    def label(self) -> str:
        return size_label(self.local) + (f", build {self.build}" if self.build else "")


class Histogram(NamedTuple):
    #: One more than there are bins. Each bin is an eighth of an octave.
    edges_ns: Floats
    launches: Floats


class Delay(NamedTuple):
    """From being enqueued to starting. The quantiles are None when no raw event is left."""

    mean_ns: float
    p50_ns: float | None
    p95_ns: float | None


@frozen
class Detail:
    stats: OperationStats
    device: Device
    histogram: Histogram
    delay: Delay | None
    #: The `comparable` ones, by build, the fewest work-items first. Empty if it is no kernel,
    #: or a library's, whose sizes are of different problems.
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


def size_of(key: int) -> Size:
    return tuple(part for part in (key >> 32, key >> 16 & 0xFFFF, key & 0xFFFF) if part)


def work_sizes(scope: Scope, launches: Launches) -> dict[int, list[WorkSize]]:
    """By operation id, from the launches of all operations."""
    return _work_sizes(scope, scope.durations, launches, launches)


def comparable(sizes: list[WorkSize]) -> list[WorkSize]:
    """What a table by work-group size may show: of several builds, those that tried sizes."""
    counts = Counter(size.build for size in sizes if size.timed >= FEWEST_TO_COMPARE)
    return [size for size in sizes if not size.build or counts[size.build] > 1]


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
        scope.device_running(stats.operation),
        Histogram(edges_ns, counts),
        _delay(durations, launches.events),
        _comparable_sizes(scope, durations, launches)
        if stats.operation.kind is Kind.KERNEL and not is_of_a_library(stats.operation)
        else [],
        launches,
    )


def _comparable_sizes(scope: Scope, durations: Rows, launches: Launches) -> list[WorkSize]:
    """Of one kernel. All launches are read only where nothing else would tell its builds apart."""
    (operation,) = np.unique(durations["operation"]).tolist()
    in_doubt = operation not in scope.builds and np.ptp(local_keys(durations)) > 0
    context = read_launches(scope) if in_doubt and scope.of_kind(Kind.BUILD) else launches
    return comparable(_work_sizes(scope, durations, launches, context).get(operation, []))


def _work_sizes(
    scope: Scope, durations: Rows, launches: Launches, context: Launches
) -> dict[int, list[WorkSize]]:
    """Quantiles are to a histogram bin, as a kernel's own are.

    Where there are sizes or builds to compare, and all of the launches are at hand, they are exact.
    """
    rows = _histograms(durations, _known_builds(scope, durations))
    firsts = np.unique(groups_of(rows["operation"], rows["build"], rows["local"]), True)[1]
    varied = np.flatnonzero(np.bincount(rows["operation"][firsts]) > 1)
    in_doubt = np.setdiff1d(varied, list(scope.builds))
    if len(in_doubt):
        inferred = np.maximum(-build_keys(scope, context.events), 0)
        rebuilt = np.intersect1d(in_doubt, context.events["operation"][inferred > 0])
        varied = np.setdiff1d(varied, rebuilt)
        # Histograms have mixed their builds, and excerpts would give wrong counts.
        rows = rows[~np.isin(rows["operation"], rebuilt)]
        if context.complete:
            chosen = np.isin(context.events["operation"], rebuilt)
            rows = np.concatenate((rows, _fine(context.where(chosen), inferred[chosen] + 1)))
    swept = launches.where(np.isin(launches.events["operation"], varied) & launches.complete)
    return _tables(scope, rows, _fine(swept, _known_builds(scope, swept.events)))


def _tables(scope: Scope, rows: Rows, fine: Rows) -> dict[int, list[WorkSize]]:
    both = np.concatenate((rows, fine))
    every = groups_of(both["operation"], both["build"], both["local"])
    groups, fine_groups = np.split(every, [len(rows)])
    keys = both[["operation", "build", "local"]][np.unique(every, return_index=True)[1]].tolist()
    weights, timed, totals = (
        np.bincount(groups, rows[name], len(keys)) for name in ("weight", "timed", "total_ns")
    )
    longest = np.zeros(len(keys))
    np.maximum.at(longest, groups, rows["max_ns"])
    exact = quantiles(fine, fine_groups, len(keys), _SHARES)
    spread = np.where(np.isnan(exact), quantiles(rows, groups, len(keys), _SHARES), exact)
    figures = np.vstack((totals, totals / np.maximum(weights, 1), spread, longest)).T.tolist()
    found: dict[int, list[WorkSize]] = {}
    for index in np.argsort(-totals).tolist():
        operation, build, local = keys[index]
        if timed[index] and len(sizes := found.setdefault(operation, [])) < _MOST_SIZES:
            counts = int(weights[index]), int(timed[index])
            size = WorkSize(size_of(local), *counts, *figures[index])
            sizes.append(size._replace(build=_build_name(scope, operation, build)))
    return {operation: _compared(sizes) for operation, sizes in found.items()}


def _compared(sizes: list[WorkSize]) -> list[WorkSize]:
    best_ns: dict[str, float] = {}
    for size in sizes:
        best_ns[size.build] = min(size.p50_ns, best_ns.get(size.build, math.inf))
    return [
        size._replace(relative=size.p50_ns / best) if (best := best_ns[size.build]) else size
        for size in sorted(
            sizes, key=lambda s: (len(s.build), s.build, math.prod(s.local), s.local)
        )
    ]


def _build_name(scope: Scope, operation: int, number: int) -> str:
    if not number or operation not in scope.builds:
        return str(number or "")
    builds = scope.builds[operation]
    return build_label(builds[number - 1].build) if number <= len(builds) else "unknown"


def _known_builds(scope: Scope, rows: Rows) -> Integers:
    """Each row's place in `Scope.builds`, from 1, with unknown ones last. 0 if there is one."""
    several = {op: builds for op, builds in scope.builds.items() if len(builds) > 1}
    numbers = {
        (operation, variant): number
        for operation, builds in several.items()
        for number, build in enumerate(builds, 1)
        for variant in build.variants
    }
    pairs = groups_of(rows["operation"], rows["variant"])
    firsts = rows[["operation", "variant"]][np.unique(pairs, return_index=True)[1]].tolist()
    table = [numbers.get(p, len(several[p[0]]) + 1) if p[0] in several else 0 for p in firsts]
    return np.array(table, np.int64)[pairs]


def _histograms(durations: Rows, builds: Integers) -> Rows:
    rows = np.empty(len(durations), _HISTOGRAM)
    for name in ("operation", "bin", "timed", "weight", "total_ns", "max_ns"):
        rows[name] = durations[name]
    rows["build"], rows["local"] = builds, local_keys(durations)
    return rows


def _fine(launches: Launches, builds: Integers) -> Rows:
    """A row for each launch, with bins too narrow to show in three digits."""
    events, durations = launches.events, launches.durations_ns
    rows = np.empty(len(events), _HISTOGRAM)
    rows["operation"], rows["build"], rows["local"] = (
        events["operation"],
        builds,
        local_keys(events),
    )
    rows["bin"] = 1000 * np.log2(np.maximum(durations, 1))
    rows["timed"], rows["weight"] = 1, events["weight"]
    rows["total_ns"], rows["max_ns"] = durations * events["weight"], durations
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
