"""Two sets of runs side by side, and which of their differences are more than noise."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from glmon.analysis.metering import Estimate
from glmon.analysis.profile import Contention, OperationProfile, Profile
from glmon.analysis.wording import listed
from glmon.model.events import Kind
from glmon.model.metrics import Unit

#: An operation with less of the device's time than this cannot fail a comparison alone.
_LEAST_SHARE = 0.02
#: Launches are allowed to slow by this much for each point of added contention.
_CONTENTION_COST = 2.0
#: More than this is never put down to the machine: a gross slowdown must fail even on a busy one.
_WORST_CONTENTION = 2.2
_NOTABLE_CONTENTION = 0.1
_TOO_NOISY = 0.25
_CALM = Contention(0, 0)


class Change(NamedTuple):
    """One figure in A and in B. A side that lacks it is None."""

    a: float | None
    b: float | None
    #: How far apart they could be by chance, in their own unit.
    noise: float = 0

    @property
    def relative(self) -> float | None:
        return self.b / self.a - 1 if self.a and self.b is not None else None

    @property
    def real(self) -> bool:
        return self.a is not None and self.b is not None and abs(self.b - self.a) > self.noise

    def rose_over(self, share: float) -> bool:
        return self.real and (self.relative or 0) > share


@dataclass(frozen=True)
class OperationChange:
    name: str
    kind: Kind
    launches: Change
    total_ns: Change
    #: For one launch; see `profile.LaunchTime`.
    best_ns: Change
    mean_ns: Change
    energy_j: Change
    minor: bool

    @property
    def slowdown(self) -> float | None:
        """Of a launch, beyond noise: 0.25 is a quarter slower, and below 0 is faster."""
        real = [change.relative or 0 for change in (self.best_ns, self.mean_ns) if change.real]
        return real[0] if real and max(real) <= 0 else max(real, default=None)

    @property
    def verdict(self) -> str:
        if not self.launches.a or not self.launches.b:
            return "removed" if self.launches.a else "added"
        if self.best_ns.relative is None:
            return "not judged"
        if self.slowdown is None:
            return (
                "too noisy"
                if self.best_ns.noise > _TOO_NOISY * (self.best_ns.a or 0)
                else "no change"
            )
        return "slower" if self.slowdown > 0 else "faster"

    def fails(self, limit: float) -> bool:
        """Fewer and longer launches are no slowdown."""
        fewer = min(1 + (self.launches.relative or 0), 1)
        return not self.minor and (1 + (self.slowdown or 0)) * fewer > 1 + limit


@dataclass(frozen=True)
class Comparison:
    #: The most time first.
    operations: list[OperationChange]
    #: Every kernel and transfer together, at their best.
    device_ns: Change
    length_ns: Change
    #: By device.
    energy_j: dict[str, Change]
    metrics: dict[str, tuple[Unit | None, Change]]
    notes: list[str]
    #: Not if a timer seems to have stopped the runs, or just one side was timed from the host.
    totals_compare: bool

    def failures(self, limit: float) -> list[tuple[str, float]]:
        """What really slowed by more than `limit`, and by how much."""
        found = [(o.name, o.slowdown or 0) for o in self.operations if o.fails(limit)]
        if not found and self.totals_compare and self.device_ns.rose_over(limit):
            found.append(("the device's work as a whole", self.device_ns.relative or 0))
        return found

    def doubts(self, limit: float) -> list[str]:
        """What did not fail, but looks slower by over `limit` or is too noisy to show it."""
        return [
            item.name
            for item in self.operations
            if not item.minor
            and item.slowdown is None
            and (
                item.verdict in ("too noisy", "not judged") or (item.best_ns.relative or 0) > limit
            )
        ]


def compare(a: Sequence[Profile], b: Sequence[Profile]) -> Comparison:
    """Each side is one run, or several of the same thing."""
    contention = _contention(a), _contention(b)
    busier = _busier(*contention), _busier(*contention[::-1])
    wholes_ns = [_device_time(side, _CALM).value for side in (a, b)]
    operations = [
        _operation_change(key, a, b, busier, wholes_ns)
        for key in dict.fromkeys(key for run in (*a, *b) for key in run.operations)
    ]
    operations.sort(key=lambda item: -max(item.total_ns.a or 0, item.total_ns.b or 0))
    working = _exact([run.working_ns for run in a], [run.working_ns for run in b])
    recounted = any(
        item.launches.a and item.launches.b and item.launches.real for item in operations
    )
    time_bound = recounted and abs(working.relative or 0) < 0.1
    units = {i: metric.unit for run in (*a, *b) for i, metric in run.metrics.items()}
    return Comparison(
        operations,
        _change([_device_time(a, busier[0])], [_device_time(b, busier[1])]),
        _exact([run.length_ns for run in a], [run.length_ns for run in b]),
        {
            name: _change(*([run.energy_j.get(name) for run in side] for side in (a, b)))
            for name in dict.fromkeys(name for run in (*a, *b) for name in run.energy_j)
        },
        {i: (unit, _metric_change(i, a, b)) for i, unit in units.items()},
        _notes(a, b, *contention),
        not time_bound and len({run.host_timed for run in (*a, *b)}) == 1,
    )


def _operation_change(
    key: tuple[Kind, str],
    a: Sequence[Profile],
    b: Sequence[Profile],
    busier: tuple[Contention, Contention],
    wholes_ns: list[float],
) -> OperationChange:
    ours, theirs = (
        [run.operations[key] for run in side if key in run.operations] for side in (a, b)
    )
    sides = (ours, busier[0]), (theirs, busier[1])
    totals = _exact(*([p.stats.total_ns for p in side] for side, _ in sides))
    shares = [
        _best_total(profile, _CALM).value / (whole_ns or 1)
        for (side, _), whole_ns in zip(sides, wholes_ns, strict=True)
        for profile in side
    ]
    best, mean = (
        _change(*([_timing(p, figure, added) for p in side] for side, added in sides))
        for figure in ("best", "mean")
    )
    if len({p.timing.from_host for p in (*ours, *theirs) if p.timing}) > 1:
        best = Change(None, None)
    if best.relative is None:
        mean = _exact(*([p.stats.mean_ns for p in side] for side, _ in sides))._replace(
            noise=math.inf
        )
    return OperationChange(
        key[1],
        key[0],
        _exact(*([p.stats.launches for p in side] for side, _ in sides)),
        totals,
        best,
        mean,
        _change(*([p.energy_j for p in side] for side, _ in sides)),
        max(shares) < _LEAST_SHARE,
    )


def _metric_change(metric_id: str, a: Sequence[Profile], b: Sequence[Profile]) -> Change:
    """Real if one side is above the other all along, whatever phases they share."""
    ours, theirs = (
        [r.metrics[metric_id] for r in side if metric_id in r.metrics] for side in (a, b)
    )
    change = _change((run.mean for run in ours), (run.mean for run in theirs))
    if not ours or not theirs:
        return change
    gaps = np.mean([run.course for run in theirs], 0) - np.mean([run.course for run in ours], 0)
    gaps = gaps[~np.isnan(gaps)]
    independent = min(len(gaps), *(run.samples for run in (*ours, *theirs)))
    spread = 3 * gaps.std() / math.sqrt(independent - 1) if independent > 2 else math.inf
    return change._replace(noise=math.hypot(change.noise, spread))


def _timing(profile: OperationProfile, figure: str, busier: Contention) -> Estimate | None:
    """With the part that a busier machine than the other side's could account for as noise."""
    if profile.timing is None:
        return None
    value, noise = getattr(profile.timing, figure)
    if profile.timing.exposed:
        factor = min(1 + _CONTENTION_COST * getattr(busier, figure), _WORST_CONTENTION)
        noise = math.hypot(noise, value - value / factor)
    return Estimate(value, noise)


def _best_total(profile: OperationProfile, busier: Contention) -> Estimate:
    stats = profile.stats
    # What is not judged is known only from its histogram, to a bin's width.
    rough = Estimate(stats.p50_ns or 0, (stats.p50_ns or 0) * (0.1 + busier.mean))
    return (_timing(profile, "best", busier) or rough).scaled(stats.launches)


def _device_time(side: Sequence[Profile], busier: Contention) -> Estimate:
    runs = [[_best_total(p, busier) for p in run.operations.values()] for run in side]
    totals = [Estimate(sum(p.value for p in run), sum(p.uncertainty for p in run)) for run in runs]
    return _pooled(totals) or Estimate(0, 0)


def _change(a: Iterable[Estimate | None], b: Iterable[Estimate | None]) -> Change:
    first, second = _pooled(a), _pooled(b)
    noise = math.hypot(first.uncertainty, second.uncertainty) if first and second else 0
    return Change(first.value if first else None, second.value if second else None, noise)


def _exact(a: Iterable[float | None], b: Iterable[float | None]) -> Change:
    return Change(_mean(a), _mean(b))


def _pooled(estimates: Iterable[Estimate | None]) -> Estimate | None:
    """Repeated runs show how much runs really differ, and average their own noise down."""
    known = [estimate for estimate in estimates if estimate]
    if len(known) < 2:
        return known[0] if known else None
    values, noises = zip(*known, strict=True)
    student = 2 + 4 / (len(known) - 1)
    noise = max(student * stdev(values), fmean(noises)) / math.sqrt(len(known))
    return Estimate(fmean(values), noise)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _contention(side: Sequence[Profile]) -> Contention | None:
    known = [run.contention for run in side if run.contention]
    return Contention(*map(fmean, zip(*known, strict=True))) if known else None


def _busier(one: Contention | None, other: Contention | None) -> Contention:
    """How much more one side may have had than the other."""
    if one is None or other is None:
        return _CALM
    # Equal figures can hide much, once they are high: at 37% on two cores, the same kernel took
    # 1.6 times as long in one run as in the next, by where its threads happened to land.
    pairs = zip(one, other, strict=True)
    return Contention(*(max(ours - theirs, 0) + 3 * ours**2 for ours, theirs in pairs))


def _notes(
    a: Sequence[Profile], b: Sequence[Profile], first: Contention | None, second: Contention | None
) -> list[str]:
    notes = []
    ours, theirs = (sorted({name for run in side for name in run.devices}) for side in (a, b))
    if ours and theirs and ours != theirs:
        notes.append(f"The devices differ: {listed(ours)} in A, {listed(theirs)} in B.")
    if bounded := [n for n, side in (("A", a), ("B", b)) if any(run.host_timed for run in side)]:
        notes.append(
            f"In {listed(bounded)} the driver's clock was useless, so times are bounds seen from"
            " the host. They are not compared with times from a device."
        )
    allowance = max(*_busier(first, second), *_busier(second, first))
    if first and second and allowance >= _NOTABLE_CONTENTION:
        notes.append(
            f"Tasks waited for a CPU {first.mean:.0%} of the time in A and {second.mean:.0%} in B."
            " What that could explain is counted as noise."
        )
    return notes
