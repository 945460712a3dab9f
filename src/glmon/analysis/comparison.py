"""Two sets of runs side by side, and which of their differences are more than noise."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import fmean, median
from typing import Literal, NamedTuple

import numpy as np

from glmon.analysis.call_change import FailureChange, failure_changes
from glmon.analysis.change import (
    Change,
    Measure,
    Time,
    estimated_change,
    exact_change,
    side_time,
    summed,
    time_change,
    usual_ratio,
    worst_slowdown,
)
from glmon.analysis.cost_change import CostChange, cost_change
from glmon.analysis.profile import Contention, Key, OperationProfile, Profile
from glmon.model.events import Kind
from glmon.model.frozen import frozen
from glmon.model.labels import Labels
from glmon.model.metrics import Unit
from glmon.model.quantities import listed

#: As they are spelled in JSON.
Verdict = Literal["added", "removed", "not judged", "slower", "faster", "too noisy", "no change"]

NOTABLE_CONTENTION = 0.1
_TOO_NOISY = 0.25


class Times(NamedTuple):
    a: Time | None
    b: Time | None

    @property
    def change(self) -> Change:
        return time_change(self.a, self.b)

    @property
    def worst(self) -> float | None:
        return worst_slowdown(self.a, self.b) if self.a and self.b else None


@frozen
class OperationChange:
    name: str
    kind: Kind
    launches: Change
    total_ns: Change
    longest_ns: Change
    #: For one launch; see `profile.LaunchTime`.
    best: Times
    mean: Times
    #: Unexplained time in a run that could be this operation's.
    suspected_ns: Change
    #: The most by which a launch could really be slower. None if the sides cannot be compared.
    worst: float | None
    #: What the least complete run of B did, as a share of A's launches, or of its bytes.
    work_done: float
    #: How many of A's transfers went into one of B's. 1 for anything else.
    merged: float
    contention: tuple[Contention | None, Contention | None]
    thinly_sampled: bool
    energy_j: Change
    cost: CostChange
    #: Of the device's time: the largest on either side, at best or in all.
    share: float

    @property
    def slowdown(self) -> float | None:
        """Of a launch, beyond noise: 0.25 is a quarter slower, and below 0 is faster."""
        changes = self.best.change, self.mean.change
        real = [change.relative or 0 for change in changes if change.real]
        return real[0] if real and max(real) <= 0 else max(real, default=None)

    @property
    def verdict(self) -> Verdict:
        if not self.launches.a or not self.launches.b:
            return "removed" if self.launches.a else "added"
        if self.worst is None:
            return "not judged"
        if self.slowdown is not None:
            return "slower" if self.slowdown > 0 else "faster"
        main = self.mean.change if self.best.change.relative is None else self.best.change
        hidden = max(main.noise / (main.a or 1), self.worst)
        return "too noisy" if hidden > _TOO_NOISY else "no change"


@frozen
class Comparison:
    a: Sequence[Profile]
    b: Sequence[Profile]
    #: The most time first. Unexplained time is not among them.
    operations: list[OperationChange]
    unexplained: Times
    #: Every kernel and transfer together: at their best; and as they ran, with unexplained time.
    device_best: Times
    device_total: Times
    length_ns: Change
    #: By device.
    energy_j: dict[str, Change]
    metrics: dict[str, tuple[Unit | None, Change]]

    @cached_property
    def labels(self) -> Labels:
        runs = (run.operations.values() for run in (*self.a, *self.b))
        return Labels(p.stats.operation for run in runs for p in sorted(run, key=_first_seen))

    @property
    def phase(self) -> str | None:
        return self.a[0].phase

    @property
    def failures(self) -> list[FailureChange]:
        return failure_changes(self.a, self.b)

    @property
    def peak_device_bytes(self) -> Change:
        return exact_change(*([run.peak_device_bytes for run in side] for side in (self.a, self.b)))

    @property
    def contention(self) -> tuple[Contention | None, Contention | None]:
        return _contention(self.a), _contention(self.b)

    @property
    def devices(self) -> tuple[list[str], list[str]]:
        ours, theirs = (
            sorted({name for run in side for name in run.devices}) for side in (self.a, self.b)
        )
        return ours, theirs

    @property
    def notes(self) -> list[str]:
        notes = []
        (ours, theirs), (first, second) = self.devices, self.contention
        if ours and theirs and ours != theirs:
            notes.append(f"The devices differ: {listed(ours)} in A, {listed(theirs)} in B.")
        sides = ("A", self.a), ("B", self.b)
        if bounded := [name for name, side in sides if any(run.host_timed for run in side)]:
            notes.append(
                f"In {listed(bounded)} the driver's clock was useless, so times are bounds seen"
                " from the host. They are not compared with times from a device."
            )
        if first and second and max(first.mean, second.mean) >= NOTABLE_CONTENTION:
            notes.append(
                f"Tasks waited for a CPU {first.mean:.0%} of the time in A and {second.mean:.0%}"
                " in B. What that could explain is counted as noise."
            )
        on_host = (p.timing and p.timing.exposed for r in self.b for p in r.operations.values())
        if not (first and second) and any(on_host):
            notes.append(
                "Without Linux's pressure.cpu, a busier machine cannot be told from slower work."
            )
        return notes


class _Side:
    """What is wanted of one side for each of its operations."""

    def __init__(self, runs: Sequence[Profile]) -> None:
        self.runs = runs
        self.total_ns = fmean(run.device_ns for run in runs)
        self.best_ns = fmean(sum(map(_best_total, run.operations.values())) for run in runs)
        self.suspected_ns: Counter[str] = Counter()
        for run in runs:
            for profile in run.operations.values():
                for name in profile.stats.operation.suspects:
                    self.suspected_ns[name] += round((profile.stats.total_ns or 0) / len(runs))

    def of(self, key: Key) -> list[OperationProfile]:
        return [run.operations[key] for run in self.runs if key in run.operations]

    def counts(self, key: Key, field: str = "launches") -> list[int]:
        """One for each run."""
        found = (run.operations.get(key) for run in self.runs)
        return [getattr(profile.stats, field) if profile else 0 for profile in found]

    def share(self, key: Key) -> float:
        profiles, runs = self.of(key), len(self.runs)
        if not all(profile.stats.timed for profile in profiles):
            return 1  # What was never timed could be any part of the whole.
        total_ns = sum(p.stats.total_ns or 0 for p in profiles) / runs
        best_ns = sum(map(_best_total, profiles)) / runs
        return max(total_ns / (self.total_ns or 1), best_ns / (self.best_ns or 1))


def compare(a: Sequence[Profile], b: Sequence[Profile]) -> Comparison:
    """Each side is one run, or several of the same thing."""
    sides = _Side(a), _Side(b)
    keys = dict.fromkeys(key for run in (*a, *b) for key in run.operations)
    operations = [_operation_change(key, *sides) for key in keys if key[0] is not Kind.UNEXPLAINED]
    operations.sort(key=lambda item: -max(item.total_ns.a or 0, item.total_ns.b or 0))
    unexplained = Times(_unexplained(a, b), _unexplained(b, a))
    units = {i: metric.unit for run in (*a, *b) for i, metric in run.metrics.items()}
    return Comparison(
        a,
        b,
        operations,
        unexplained,
        Times(*(_device_time(operations, sides, side, None) for side in (0, 1))),
        Times(*(_device_time(operations, sides, side, unexplained[side]) for side in (0, 1))),
        exact_change([run.length_ns for run in a], [run.length_ns for run in b]),
        {
            name: estimated_change(*([run.energy_j.get(name) for run in side] for side in (a, b)))
            for name in dict.fromkeys(name for run in (*a, *b) for name in run.energy_j)
        },
        {i: (unit, _metric_change(i, a, b)) for i, unit in units.items()},
    )


def _first_seen(profile: OperationProfile) -> int:
    return profile.stats.operation.id


def _operation_change(key: Key, a: _Side, b: _Side) -> OperationChange:
    both = a.of(key), b.of(key)
    ours, theirs = ([p.timing for p in side if p.timing] for side in both)
    first, second = _contention(both[0]), _contention(both[1])
    launches = exact_change(a.counts(key), b.counts(key))
    suspected = Change(a.suspected_ns[key[1]], b.suspected_ns[key[1]])

    def times(measure: Measure) -> Times:
        return Times(
            side_time(ours, measure, first, second), side_time(theirs, measure, second, first)
        )

    best, mean, worst = times("best"), times("mean"), None
    if len({timing.from_host for timing in (*ours, *theirs)}) > 1:
        best, mean = Times(None, None), Times(*(_unbounded(time) for time in mean))
    elif mean.a and mean.b:
        # The same stall may be timed in one run and unexplained in the next.
        grown_ns = b.suspected_ns[key[1]] - a.suspected_ns[key[1]]
        only_a_ns = max(-grown_ns, 0) / (launches.a or 1)
        only_b_ns = max(grown_ns, 0) / (launches.b or 1)
        after_ns = max(mean.b.value + only_b_ns, mean.a.value * (usual_ratio(ours, theirs) or 0))
        worst = worst_slowdown(mean.a, mean.b._replace(value=after_ns))
        worst = worst if best.worst is None else max(worst, best.worst)
        mean = Times(
            mean.a._replace(above=mean.a.above + only_a_ns),
            mean.b._replace(above=mean.b.above + only_b_ns),
        )

    count_done = _work_done(a.counts(key), b.counts(key))
    bytes_done = _work_done(a.counts(key, "bytes"), b.counts(key, "bytes"))
    sized = key[0] is Kind.TRANSFER and any(a.counts(key, "bytes"))
    return OperationChange(
        key[1],
        key[0],
        Change(launches.a or None, launches.b or None),
        exact_change(*([p.stats.total_ns for p in side] for side in both)),
        exact_change(*([max((p.stats.max_ns or 0 for p in side), default=0)] for side in both)),
        best,
        mean,
        suspected,
        worst,
        max(count_done, bytes_done * sized),
        max(min(bytes_done, 1) / count_done, 1) if sized and count_done else 1,
        (first, second),
        any(timing.thinly_sampled for timing in (*ours, *theirs)),
        estimated_change(*([p.energy_j for p in side] for side in both)),
        cost_change(*([p.cost for p in side] for side in both)),
        max(a.share(key), b.share(key)),
    )


def _work_done(a: Sequence[int], b: Sequence[int]) -> float:
    return min(b) / usual if (usual := median(a)) else 1


def _unbounded(time: Time | None) -> Time | None:
    return time and time._replace(above=math.inf, below=math.inf)


def _best_total(profile: OperationProfile) -> float:
    timing = profile.timing
    if timing is None or profile.stats.operation.kind is Kind.UNEXPLAINED:
        return 0
    return (timing.best or timing.mean).value * profile.stats.launches


def _unexplained(side: Sequence[Profile], other: Sequence[Profile]) -> Time:
    """In a run. Its names follow the suspects, which may differ from run to run."""
    totals = []
    for run in side:
        times = [
            time.scaled((profile.stats.total_ns or 0) / time.value)
            for (kind, _), profile in run.operations.items()
            if kind is Kind.UNEXPLAINED and profile.timing
            if (time := side_time([profile.timing], "mean", profile.contention, _contention(other)))
        ]
        totals.append(summed(times))
    return summed(totals).scaled(1 / len(side)).among([time.value for time in totals])


def _device_time(
    operations: Sequence[OperationChange],
    sides: tuple[_Side, _Side],
    index: int,
    unexplained: Time | None,
) -> Time:
    """Of one side: as it ran, given its unexplained time, and otherwise at best."""
    side, parts = sides[index], []
    by_run = np.zeros(len(side.runs))
    for item in operations:
        times = item.best if unexplained is None and all(item.best) else item.mean
        if time := times[index]:
            counts = side.counts((item.kind, item.name))
            parts.append(time.scaled(fmean(counts)))
            by_run += time.value * np.array(counts)
    return summed([*parts, unexplained or Time(0)]).among(by_run.tolist())


def _metric_change(metric_id: str, a: Sequence[Profile], b: Sequence[Profile]) -> Change:
    """Real if one side is above the other all along, whatever phases they share."""
    ours, theirs = (
        [r.metrics[metric_id] for r in side if metric_id in r.metrics] for side in (a, b)
    )
    change = estimated_change((run.mean for run in ours), (run.mean for run in theirs))
    if not ours or not theirs:
        return change
    gaps = np.mean([run.course for run in theirs], 0) - np.mean([run.course for run in ours], 0)
    gaps = gaps[~np.isnan(gaps)]
    independent = min(len(gaps), *(run.samples for run in (*ours, *theirs)))
    spread = 3 * gaps.std() / math.sqrt(independent - 1) if independent > 2 else math.inf
    return change._replace(noise=math.hypot(change.noise, spread))


def _contention(side: Iterable[Profile | OperationProfile]) -> Contention | None:
    known = [item.contention for item in side if item.contention]
    return Contention(*map(fmean, zip(*known, strict=True))) if known else None
