"""Divides the fine readings of a GPU's counters among the operations that ran on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from glmon.analysis.counter_excerpts import CounterExcerpt
from glmon.analysis.launch_parts import LaunchParts, Placing
from glmon.analysis.launch_uses import LaunchUses
from glmon.analysis.readings import Floats
from glmon.analysis.solver import COVERAGE, Fit, bounded_solution
from glmon.model.frozen import frozen

_MICROSECOND = 1000
#: How far the counters' clock may be from that of the events.
_SHIFTS_NS = [
    way * us * _MICROSECOND for us in (0, 10, 20, 35, 60, 100, 170, 300, 500) for way in (-1, 1)
][1:]
_FINEST_SHIFT_NS = 2.5 * _MICROSECOND
_EXCERPTS_FOR_SHIFT = 4
#: Misfits that are within this share of each other are equal.
_TIE = 1e-3
_FEWER_PARTS = 2
#: How far it may be still, once fitted. Events are placed no better than this.
_SLIP_NS = 15 * _MICROSECOND
#: A part's level is taken to differ from its launch's by about this share of that, and this share
#: of the highest reading.
_UNEVENNESS, _LEAST_UNEVENNESS = 0.5, 0.05
#: A use's level is taken to differ from its row's by about this share of the highest reading.
_VARIETY = 0.3
#: A brief kernel's level may well be this many times the highest reading, which is a mean, or this
#: share of the maximum.
_HEADROOM, _LEAST_REACH = 6, 0.25
#: What is left over comes from the model, and is alike in readings that hold the same work. So no
#: more than this many for each unknown add any certainty.
_READINGS_AN_UNKNOWN = 6
_LEAST_SCATTER = 0.003
_BLOCKS = 64
_FAINT = 1e-6


@frozen
class CounterFits:
    #: One for each metric of the excerpts. Rows are those of the device's `Roster`.
    fits: list[Fit]
    #: For each row, the share of its commands' time for which its level holds.
    own_shares: Floats
    period_ns: float


def fit_counters(
    excerpts: Sequence[CounterExcerpt], rows: int, maxima: Sequence[float]
) -> CounterFits:
    """`rows` counts those of the roster but for idle time. No level passes its metric's maximum."""
    wanted = np.append(np.arange(rows), -1)
    rows = max(rows, *(int(excerpt.rows.max()) + 1 for excerpt in excerpts))
    uses = LaunchUses(excerpts, rows)
    parts, fewer = LaunchParts(excerpts, uses), LaunchParts(excerpts, uses, _FEWER_PARTS)
    placings = _best_placings(excerpts, rows)
    fits: dict[int, Fit] = {}
    for placing in dict.fromkeys(placings):
        metrics = {m: maximum for m, maximum in enumerate(maxima) if placings[m] == placing}
        fits |= _fit_placed(excerpts, parts, fewer, placing, metrics)
    in_order = (fits[metric] for metric in range(len(maxima)))
    return CounterFits(
        [Fit(fit.levels[wanted], fit.covariance[np.ix_(wanted, wanted)]) for fit in in_order],
        _own_shares(excerpts, uses, placings[0])[wanted],
        float(np.median(np.concatenate([e.ends - e.starts for e in excerpts]))),
    )


def _fit_placed(
    excerpts: Sequence[CounterExcerpt],
    parts: LaunchParts,
    fewer_parts: LaunchParts,
    placing: Placing,
    maxima: Mapping[int, float],
) -> dict[int, Fit]:
    """Of the metrics that are the keys of `maxima`."""
    values = np.hstack([excerpt.values for excerpt in excerpts])
    shares = np.hstack([parts.shares(i, placing).astype(np.float32) for i in range(len(excerpts))])
    best = _Problem(excerpts, parts, placing)
    # How far these disagree shows how much the answer rests on the cutting and on the clock.
    rivals = [
        _Problem(excerpts, fewer_parts, placing),
        *(
            _Problem(excerpts, parts, placing._replace(shift_ns=placing.shift_ns + slip_ns))
            for slip_ns in (-_SLIP_NS, _SLIP_NS)
        ),
    ]
    fits = {}
    for metric, maximum in maxima.items():
        prior = best.prior(metric, values[metric], maximum)
        levels, precision = best.solve(metric, prior)
        gains = np.linalg.solve(precision, best.means.T).T
        residuals = values[metric] - levels.astype(np.float32) @ shares
        # Stretches of the run disagree where a kernel's launches differ.
        blocks = np.array_split(np.arange(len(residuals)), _BLOCKS)
        pushes = np.array([shares[:, block] @ residuals[block] for block in blocks])
        scatter = COVERAGE * gains @ pushes.T / prior.variance
        means = best.means @ levels
        disagreements = [rival.means @ rival.solve(metric, prior)[0] - means for rival in rivals]
        errors = np.column_stack((scatter, *disagreements))
        fits[metric] = Fit(means, COVERAGE**2 * gains @ best.means.T + errors @ errors.T)
    return fits


class _Prior(NamedTuple):
    """What is assumed of one metric."""

    #: Of a reading, widened for how little the readings are independent.
    variance: float
    #: What no level passes, and how far from its guess each row's may well be.
    ceiling: float
    reaches: Floats
    #: For each row: what the readings leave open is settled by this.
    guesses: Floats
    #: The standard deviation of any row's uses, and for each use, that of its parts.
    variety: float
    unevenness: Floats


class _Problem:
    """The least squares of every metric, for one way of cutting and placing launches."""

    def __init__(
        self, excerpts: Sequence[CounterExcerpt], parts: LaunchParts, placing: Placing
    ) -> None:
        self._parts, self.means = parts, parts.means
        self._gram = np.zeros((len(parts.uses), len(parts.uses)))
        self._moments = np.zeros((len(excerpts[0].values), len(parts.uses)))
        self._squares = np.zeros(len(excerpts[0].values))
        self._busy_readings = 0
        for index, excerpt in enumerate(excerpts):
            shares = parts.shares(index, placing)
            self._gram += shares @ shares.T
            self._moments += excerpt.values @ shares.T
            self._squares += (excerpt.values**2).sum(1)
            self._busy_readings += int((shares[-1] < 1).sum())

    @cached_property
    def _rough_levels(self) -> Floats:
        """Metrics by parts, with no bounds."""
        gram = self._gram + _FAINT * np.eye(len(self._gram))
        return np.linalg.solve(gram, self._moments.T).T.astype(np.float64)

    def misfits(self) -> Floats:
        """Each metric's sum of squared errors, at about the best."""
        explained = (self._rough_levels * self._moments).sum(1)
        misfits: Floats = np.maximum(self._squares - explained, 1e-9 * self._squares + 1e-300)
        return misfits

    def prior(self, metric: int, values: Floats, maximum: float) -> _Prior:
        # A unit that was never used has readings of nothing but zero.
        highest = max(float(values.max()), _LEAST_SCATTER * maximum, 1e-9)
        ceiling = max(maximum, highest)
        reach = min(ceiling, max(_HEADROOM * highest, _LEAST_REACH * maximum))
        # The readings say nothing at all of a row that ran in none of them.
        reaches = np.where(self.means @ self._gram.diagonal() > _FAINT, reach, ceiling)
        unknowns = np.count_nonzero(self._gram.diagonal())
        freedom = self._busy_readings - unknowns
        variance = self.misfits()[metric] / freedom if freedom > unknowns else (highest / 4) ** 2
        variance = max(variance, (_LEAST_SCATTER * highest) ** 2)
        variance *= max(self._busy_readings / unknowns / _READINGS_AN_UNKNOWN, 1)
        guesses = np.full(len(self.means), float(values.sum()) / max(self._busy_readings, 1))
        guesses[-1] = 0
        unevenness = np.full(len(self._parts.owners), _LEAST_UNEVENNESS * highest)
        even = _Prior(variance, ceiling, reaches, guesses, _VARIETY * highest, unevenness)
        levels = self._parts.use_means @ self.solve(metric, even)[0]
        return even._replace(unevenness=even.unevenness + _UNEVENNESS * levels)

    def solve(self, metric: int, prior: _Prior) -> tuple[Floats, Floats]:
        """The levels of the parts, and the inverse of their covariance."""
        uses = self._parts.uses
        # Parts keep near the mean of their use, and uses near that of their row.
        precision = self._gram / prior.variance + self._within_uses / prior.unevenness[uses] ** 2
        precision += self._within_rows / prior.variety**2
        pull = (COVERAGE / prior.reaches) ** 2
        precision += (pull * self.means.T) @ self.means
        moments = self._moments[metric] / prior.variance + (pull * prior.guesses) @ self.means
        return bounded_solution(precision, moments, np.full(len(moments), prior.ceiling)), precision

    @cached_property
    def _within_uses(self) -> Floats:
        """The quadratic form of the sum of the parts' squared departures from their uses."""
        return np.eye(len(self._gram)) - self._parts.use_means[self._parts.uses]

    @cached_property
    def _within_rows(self) -> Floats:
        """The same for the uses' departures from their rows."""
        departures = self._parts.use_means - self.means[self._parts.owners]
        return departures.T @ departures


def _best_placings(excerpts: Sequence[CounterExcerpt], rows: int) -> list[Placing]:
    """One for each metric. They differ only in `same_work`."""
    some = sorted(excerpts, key=lambda excerpt: -len(excerpt.starts))
    some = sorted(some[: len(some) // 2 + 1], key=lambda e: -len(np.unique(e.rows)))
    some = some[:_EXCERPTS_FOR_SHIFT]
    whole = LaunchParts(some, LaunchUses(some, rows), 1)

    @cache
    def misfits(placing: Placing) -> Floats:
        return np.log(_Problem(some, whole, placing).misfits())

    def best_way(placing: Placing) -> list[Placing]:
        # A launch that takes turns is longer for its waits, which are allowed for already.
        paced = placing._replace(same_work=not placing.take_turns)
        return [paced if gain > _TIE else placing for gain in misfits(placing) - misfits(paced)]

    def misfit(placing: Placing) -> float:
        errors = sum(misfits(way)[metric] for metric, way in enumerate(best_way(placing)))
        # Of those that fit equally, as all do under one long kernel, the plainest is taken.
        return float(errors) + 1e-8 * abs(placing.shift_ns) + _TIE * placing.take_turns

    take_turns = min((Placing(0, False), Placing(0, True)), key=misfit).take_turns
    shifted = (Placing(shift_ns, take_turns) for shift_ns in _SHIFTS_NS)
    rough_ns = min(shifted, key=lambda p: misfits(p).sum() + 1e-8 * abs(p.shift_ns)).shift_ns
    step_ns = max(abs(rough_ns) / 8, _FINEST_SHIFT_NS)
    around = (Placing(rough_ns + steps * step_ns, take_turns) for steps in range(-3, 4))
    return best_way(min(around, key=misfit))


def _own_shares(excerpts: Sequence[CounterExcerpt], uses: LaunchUses, placing: Placing) -> Floats:
    whole = LaunchParts(excerpts, uses, 1)
    if not placing.take_turns:
        return np.ones(len(whole.means))
    own, spanned = (
        sum(whole.shares(i, way) @ (e.ends - e.starts) for i, e in enumerate(excerpts))
        for way in (placing, placing._replace(take_turns=False))
    )
    return (np.bincount(whole.owners, own) + 1) / (np.bincount(whole.owners, spanned) + 1)
