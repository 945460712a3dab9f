"""Divides the fine readings of a GPU's counters among the operations that ran on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmon.analysis.counter_excerpts import CounterExcerpt
from glmon.analysis.launch_parts import LaunchParts, Placing
from glmon.analysis.readings import Floats
from glmon.analysis.solver import COVERAGE, Fit, bounded_solution

_MICROSECOND = 1000
#: How far the counters' clock may be from that of the events.
_SHIFTS_NS = [
    way * us * _MICROSECOND for us in (0, 10, 20, 35, 60, 100, 170, 300, 500) for way in (-1, 1)
][1:]
_EXCERPTS_FOR_SHIFT = 4
_FEWER_PARTS = 2
#: How far it may be still, once fitted. Events are placed no better than this.
_SLIP_NS = 15 * _MICROSECOND
#: A part's level is taken to differ from its launch's by about this share of that, and this share
#: of the highest reading.
_UNEVENNESS, _LEAST_UNEVENNESS = 0.5, 0.05
#: A brief kernel's level may well be this many times the highest reading, which is a mean, or this
#: share of the maximum.
_HEADROOM, _LEAST_REACH = 6, 0.25
#: What is left over comes from the model, and is alike in readings that hold the same work. So no
#: more than this many for each unknown add any certainty.
_READINGS_AN_UNKNOWN = 6
_LEAST_SCATTER = 0.003
_BLOCKS = 64
_FAINT = 1e-6


@dataclass(frozen=True)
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
    parts, placing = LaunchParts(excerpts, rows), _best_placing(excerpts, rows)
    values = np.hstack([excerpt.values for excerpt in excerpts])
    shares = np.hstack([parts.shares(i, placing).astype(np.float32) for i in range(len(excerpts))])
    best = _Problem(excerpts, parts, placing)
    # How far these disagree shows how much the answer rests on the cutting and on the clock.
    rivals = [
        _Problem(excerpts, LaunchParts(excerpts, rows, _FEWER_PARTS), placing),
        *(
            _Problem(excerpts, parts, placing._replace(shift_ns=placing.shift_ns + slip_ns))
            for slip_ns in (-_SLIP_NS, _SLIP_NS)
        ),
    ]
    fits = []
    for metric, maximum in enumerate(maxima):
        prior = best.prior(metric, values[metric], maximum)
        levels, covariance = best.solve(metric, prior)
        residuals = values[metric] - levels.astype(np.float32) @ shares
        # Stretches of the run disagree where a kernel's launches differ.
        blocks = np.array_split(np.arange(len(residuals)), _BLOCKS)
        pushes = np.array([shares[:, block] @ residuals[block] for block in blocks])
        scatter = COVERAGE * best.means @ covariance @ pushes.T / prior.variance
        means = best.means @ levels
        disagreements = [rival.means @ rival.solve(metric, prior)[0] - means for rival in rivals]
        errors = np.column_stack((scatter, *disagreements))
        spread = COVERAGE**2 * best.means @ covariance @ best.means.T
        fits.append(Fit(means[wanted], (spread + errors @ errors.T)[np.ix_(wanted, wanted)]))
    period_ns = float(np.median(np.concatenate([e.ends - e.starts for e in excerpts])))
    return CounterFits(fits, _own_shares(excerpts, rows, placing)[wanted], period_ns)


class _Prior(NamedTuple):
    """What is assumed of one metric."""

    #: Of a reading, widened for how little the readings are independent.
    variance: float
    #: What no level passes, and how far from its guess each row's may well be.
    ceiling: float
    reaches: Floats
    #: For each row: what the readings leave open is settled by this.
    guesses: Floats
    #: For each row, the standard deviation of its parts.
    unevenness: Floats


class _Problem:
    """The least squares of every metric, for one way of cutting and placing launches."""

    def __init__(
        self, excerpts: Sequence[CounterExcerpt], parts: LaunchParts, placing: Placing
    ) -> None:
        self._owners, self.means = parts.owners, parts.means
        self._departures = np.eye(len(self._owners)) - self.means[self._owners]
        self._gram = np.zeros((len(self._owners), len(self._owners)))
        self._moments = np.zeros((len(excerpts[0].values), len(self._owners)))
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
        unevenness = np.full(len(guesses), _LEAST_UNEVENNESS * highest)
        even = _Prior(variance, ceiling, reaches, guesses, unevenness)
        levels = self.means @ self.solve(metric, even)[0]
        return even._replace(unevenness=even.unevenness + _UNEVENNESS * levels)

    def solve(self, metric: int, prior: _Prior) -> tuple[Floats, Floats]:
        """The levels of the parts, and their covariance."""
        departures = self._departures / prior.unevenness[self._owners, None]
        pull = (COVERAGE / prior.reaches) ** 2
        precision = self._gram / prior.variance + departures.T @ departures
        precision += (pull * self.means.T) @ self.means
        moments = self._moments[metric] / prior.variance + (pull * prior.guesses) @ self.means
        levels = bounded_solution(precision, moments, np.full(len(moments), prior.ceiling))
        return levels, np.linalg.inv(precision).astype(np.float64)


def _best_placing(excerpts: Sequence[CounterExcerpt], rows: int) -> Placing:
    some = sorted(excerpts, key=lambda excerpt: -len(excerpt.starts))
    some = sorted(some[: len(some) // 2 + 1], key=lambda e: -len(np.unique(e.rows)))
    some = some[:_EXCERPTS_FOR_SHIFT]
    whole = LaunchParts(some, rows, 1)

    def misfit(placing: Placing) -> float:
        errors = float(np.log(_Problem(some, whole, placing).misfits()).sum())
        # Of those that fit equally, as all do under one long kernel, the plainest is taken.
        return errors + 1e-8 * abs(placing.shift_ns) + 1e-3 * placing.take_turns

    take_turns = min((Placing(0, False), Placing(0, True)), key=misfit).take_turns
    rough = min((Placing(shift_ns, take_turns) for shift_ns in _SHIFTS_NS), key=misfit)
    scales = (0.75, 0.87, 1, 1.15, 1.3)
    return min((Placing(rough.shift_ns * scale, take_turns) for scale in scales), key=misfit)


def _own_shares(excerpts: Sequence[CounterExcerpt], rows: int, placing: Placing) -> Floats:
    if not placing.take_turns:
        return np.ones(rows + 1)
    whole = LaunchParts(excerpts, rows, 1)
    own, spanned = (
        sum(whole.shares(i, way) @ (e.ends - e.starts) for i, e in enumerate(excerpts))
        for way in (placing, placing._replace(take_turns=False))
    )
    return np.divide(own + 1, spanned + 1, dtype=np.float64)
