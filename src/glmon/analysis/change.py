"""How far a figure moved between two sets of runs, and what noise could explain or hide."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple

import numpy as np

from glmon.analysis.costs import Estimate
from glmon.analysis.profile import TIME_SLICE_NS, Contention, Figure, LaunchTime

Measure = Literal["best", "mean"]

#: Launches may slow by this much for each point of added contention.
_CONTENTION_COST = 2.0
#: At a fifth of the time, contention could account for all that the mean has above the best.
_EXCESS_FOR_CONTENTION = 5.0
#: On PoCL, the best time of a 3 µs kernel was the same at 5% contention and at 97%.
_UNDISTURBED_NS = 10_000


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


class Time(NamedTuple):
    """One side's figure for a launch, or for many. All are nanoseconds."""

    value: float
    #: How far above and below it the same work could lie, on the other side's machine.
    above: float = 0
    below: float = 0
    #: What a pass must leave room for: chance either way, and what may have inflated this side.
    margin_above: float = 0
    margin_below: float = 0
    inflation: float = 0
    #: The parts of `below` and of `inflation` that are put down to other work on the machine.
    busy_below: float = 0
    busy_inflation: float = 0
    #: How far the side's runs disagree.
    spread: float = 0

    def scaled(self, factor: float) -> Time:
        return Time(*(part * factor for part in self))

    def among(self, by_run: Sequence[float]) -> Time:
        """With noise no less than these runs' own disagreement."""
        spread, mean = _spread_of(by_run), fmean(by_run)
        return self._replace(
            above=max(self.above, spread),
            below=max(self.below, spread),
            # If each run of B would pass against each run of A, so must the two sides.
            margin_above=max(self.margin_above, min(spread, max(by_run) - mean)),
            margin_below=max(self.margin_below, min(spread, mean - min(by_run))),
            spread=max(self.spread, spread),
        )


def time_change(a: Time | None, b: Time | None) -> Change:
    """Noise is what could have moved it the way that it went."""
    if a is None or b is None:
        return Change(a and a.value, b and b.value)
    quick, slow = (a, b) if a.value <= b.value else (b, a)
    return Change(a.value, b.value, math.hypot(quick.above, slow.below))


def worst_slowdown(a: Time, b: Time) -> float:
    """The most by which B could really be slower: 0.25 is a quarter."""
    least = a.value - a.inflation
    if least <= 0 or a.margin_below >= a.value:
        return math.inf
    margin = math.hypot(b.margin_above, b.value * a.margin_below / (a.value - a.margin_below))
    return (b.value + margin) / least - 1


def summed(times: Sequence[Time]) -> Time:
    total = Time(*map(math.fsum, zip(Time(0), *times, strict=True)))
    return total._replace(
        margin_above=math.hypot(*(time.margin_above for time in times)),
        margin_below=math.hypot(*(time.margin_below for time in times)),
    )


def side_time(
    runs: Sequence[LaunchTime], measure: Measure, ours: Contention | None, theirs: Contention | None
) -> Time | None:
    """Repeated runs average their own noise down, but not a machine that was busy for them all."""
    figures: list[Figure] = [figure for run in runs if (figure := getattr(run, measure))]
    if not figures:
        return None
    value, *noises = map(fmean, zip(*figures, strict=True))
    above, below, margin, hitch = (noise / math.sqrt(len(figures)) for noise in noises)
    excuse, inflation = _machines_part(runs, value, measure, ours, theirs)
    time = Time(value, above, below, margin, margin).among([figure.value for figure in figures])
    return time._replace(
        below=math.hypot(time.below, excuse),
        inflation=math.hypot(hitch, inflation),
        busy_below=excuse,
        busy_inflation=inflation,
    )


def _machines_part(
    runs: Sequence[LaunchTime],
    value_ns: float,
    measure: Measure,
    ours: Contention | None,
    theirs: Contention | None,
) -> tuple[float, float]:
    """How much of a time other work could account for: at the most, and as far as is likely."""
    if not any(run.on_host for run in runs):
        return 0, 0
    exposed = any(run.exposed for run in runs)
    # With no best time, all of an exposed operation's is the base, and none of unexplained time.
    best_ns = fmean(run.best.value if run.best else run.mean.value * exposed for run in runs)
    excess_ns = max(value_ns - best_ns, 0) if measure == "mean" else 0
    if ours is None or theirs is None:
        return excess_ns, 0
    most_ns = excess_ns * min(_EXCESS_FOR_CONTENTION * ours.mean, 1)
    added = max(ours.mean - theirs.mean, 0)
    likely_ns = excess_ns * min(_EXCESS_FOR_CONTENTION * added, 1)
    if exposed:
        own, other = getattr(ours, measure), getattr(theirs, measure)
        # Near 100% the figure no longer tells two rivals for a CPU from fifty.
        most_ns += (value_ns - most_ns) * max(_stretch(own, own - other), own)
        if best_ns > _UNDISTURBED_NS:
            # A little contention spares the fastest launches, if they fit in a time slice.
            felt = (ours.best - theirs.best) * (best_ns > TIME_SLICE_NS)
            likely_ns += (value_ns - likely_ns) * max(_stretch(ours.best, felt), ours.best**3)
    return most_ns, likely_ns


def _stretch(contention: float, added: float) -> float:
    """The share of a launch's time that is due to contention."""
    # Equal figures can hide much, once they are high: at 37% on two cores, the same kernel took
    # 1.6 times as long in one run as in the next, by where its threads happened to land.
    return 1 - 1 / (1 + _CONTENTION_COST * (max(added, 0) + 3 * contention**2))


def usual_ratio(a: Sequence[LaunchTime], b: Sequence[LaunchTime]) -> float | None:
    """B's mean over A's in most of the run, which a stall in A does not lower."""
    if not all(run.fifths for run in (*a, *b)):
        return None
    ours, theirs = (np.mean([run.fifths for run in side], 0) for side in (a, b))
    return float(np.median(theirs / ours))


def _spread_of(values: Sequence[float]) -> float:
    """Half a 95% interval for the mean of these runs. One run shows none."""
    if len(values) < 2:
        return 0
    student = 2 + 4 / (len(values) - 1)
    return student * stdev(values) / math.sqrt(len(values))


def estimated_change(a: Iterable[Estimate | None], b: Iterable[Estimate | None]) -> Change:
    first, second = pooled(a), pooled(b)
    noise = math.hypot(first.uncertainty, second.uncertainty) if first and second else 0
    return Change(first.value if first else None, second.value if second else None, noise)


def exact_change(a: Iterable[float | None], b: Iterable[float | None]) -> Change:
    return Change(_mean(a), _mean(b))


def pooled(estimates: Iterable[Estimate | None]) -> Estimate | None:
    known = [estimate for estimate in estimates if estimate]
    if not known:
        return None
    values, noises = zip(*known, strict=True)
    return Estimate(fmean(values), max(_spread_of(values), fmean(noises) / math.sqrt(len(known))))


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
