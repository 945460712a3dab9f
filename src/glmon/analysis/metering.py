"""Divides what one sensor measured among the operations that ran on its device."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from glmon.analysis.costs import Estimate
from glmon.analysis.hardware import Meter
from glmon.analysis.lag import MEMORY_NS, Excerpt, Response, plausible_responses
from glmon.analysis.occupancy import Occupancy
from glmon.analysis.readings import (
    NO_READINGS,
    Floats,
    amount_within,
    burst_readings,
    column_readings,
    covered_within,
    joined,
    lengths_ns,
    period_ns,
    summed_samples,
)
from glmon.analysis.scope import COLUMN_WIDTHS_NS, Scope, round_column, window_over
from glmon.analysis.solver import Design, Fit, fit_levels
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.frozen import frozen
from glmon.model.timeline import Readings, Window, chosen

#: A scope that needs more columns than this is read as an outline and a few excerpts.
_MAX_COLUMNS = 32_768
_EXCERPTS = 8
_EXCERPT_NS = 8 * SECOND
_EXCERPT_COLUMNS = 1024
#: Kernels that take turns within a reading show only in columns far narrower than the reading.
#: These are filled from single events, so they are used only for so many a second.
_NARROW_COLUMNS_NS = (2 * MILLISECOND, 5 * MILLISECOND)
_MOST_EVENTS_A_SECOND = 10_000
_OUTLINE_COLUMNS = 1024
#: A scope with fewer readings or less time than this borrows from the time around it.
_FEWEST_READINGS = 60
_SHORTEST_NS = 5 * SECOND
#: For so long, work still shows clearly in the readings of a quick sensor.
_AFTERGLOW_NS = 100 * MILLISECOND
#: Clocks and columns put even exactly timed work about this far from where it was.
_SHARE_ERROR = 0.01
#: A kernel is not one steady load, and a sensor not the filter that it is taken for.
_MODEL_ERROR = 0.02
#: How much more idle draw wanders than a kernel's.
_IDLE_SLACK = 4


@frozen
class Metering:
    """Rows are those of the device's `Roster`."""

    #: The time of each row. Idle time leaves out stretches with no readings.
    times_ns: Floats
    #: The best first, then those under other responses of the sensor that fit about as well.
    fits: list[Fit]
    #: Each row's level, set so that together they give what was measured in the scope.
    levels: Floats
    response: Response
    readings: Readings
    period_ns: float

    def mean_over(self, times_ns: Floats) -> Estimate:
        """What the sensor would read during so much of each row's time."""
        best = self.fits[0].mean_over(times_ns).value
        rivals = (fit.mean_over(times_ns) for fit in self.fits)
        variance = max(spread**2 + (value - best) ** 2 for value, spread in rivals)
        value = float(times_ns @ self.levels / times_ns.sum())
        return Estimate(value, float(np.sqrt(variance + (_MODEL_ERROR * value) ** 2)))

    def as_one_fit(self) -> Fit:
        """With all that `mean_over` allows for in its covariance."""
        best = self.fits[0]
        errors = np.array(
            [_MODEL_ERROR * self.levels, *(f.levels - best.levels for f in self.fits)]
        )
        return Fit(self.levels, best.covariance + errors.T @ errors)


def meter(
    scope: Scope, occupancy: Occupancy, device: int, gauge: Meter, with_bursts: bool
) -> Metering | None:
    """None if the gauge has no readings in or near the scope."""
    return _MeterFitter(scope, occupancy, device, gauge, with_bursts).run()


class _MeterFitter:
    def __init__(
        self, scope: Scope, occupancy: Occupancy, device: int, gauge: Meter, with_bursts: bool
    ) -> None:
        self._with_bursts = with_bursts and len(gauge.metric_ids) == 1
        self._scope, self._occupancy, self._device, self._gauge = scope, occupancy, device, gauge
        self._interval_ns = scope.state.interval_ns
        # A device keeps readings of its own only while it is in use.
        durations = scope.durations[scope.hardware_index(scope.durations["queue"]) == device]
        in_use_ns = int(durations["start_ns"].min(initial=scope.end_ns))
        bursts = self._bursts(in_use_ns - MEMORY_NS, in_use_ns + MEMORY_NS)
        self._period_ns = period_ns(bursts) if len(bursts.values) else self._interval_ns

    def run(self) -> Metering | None:
        scope = self._scope
        least_ns = int(max(_FEWEST_READINGS * self._period_ns, _SHORTEST_NS))
        margin_ns = max(least_ns - scope.length_ns, 0)
        start_ns = max(scope.start_ns - margin_ns, scope.first_ns)
        end_ns = min(scope.end_ns + margin_ns, scope.last_ns)
        widths = self._column_widths()
        for column_ns in widths:
            if end_ns - start_ns <= column_ns * _MAX_COLUMNS:
                return self._in_full(start_ns, end_ns, column_ns)
        return self._in_outline(widths[0] if widths[0] in _NARROW_COLUMNS_NS else widths[-1])

    def _column_widths(self) -> list[int]:
        """Those that will do, the best first."""
        if widths := [w for w in COLUMN_WIDTHS_NS if 5 * w <= self._period_ns]:
            return widths[-2:]
        events_a_second = self._scope.durations["timed"].sum() * SECOND / self._scope.length_ns
        narrow = _NARROW_COLUMNS_NS if events_a_second <= _MOST_EVENTS_A_SECOND else ()
        return [*narrow, COLUMN_WIDTHS_NS[0]]

    def _in_full(self, start_ns: int, end_ns: int, column_ns: int) -> Metering | None:
        scope = self._scope
        excerpt = self._excerpt(start_ns, end_ns, column_ns)
        starts, ends, values = excerpt.readings
        overlaps = np.maximum(
            np.minimum(ends, scope.end_ns) - np.maximum(starts, scope.start_ns), 0
        )
        sampled = summed_samples(
            scope.timeline, self._gauge.metric_ids, scope.start_ns, scope.end_ns
        )
        covered_ns = float(max(overlaps.sum(), lengths_ns(sampled).sum()))
        if not covered_ns or not len(values):
            return None
        responses = plausible_responses([excerpt])
        census = scope.length_ns == end_ns - start_ns
        fits = [
            self._fit(excerpt.seen_through, response, column_ns, excerpt.readings, census)
            for response in responses
        ]
        times_ns = self._times_ns(round_column(scope.length_ns / 256), covered_ns)
        # A reading or two are too noisy to overrule what all those around them say.
        steadying = 3 * self._period_ns * values.mean() * (not census)
        expected = overlaps @ (fits[0].levels @ excerpt.seen_through(responses[0])) + steadying
        ratio = (overlaps @ values + steadying) / expected if expected else 1
        levels = _adjusted(fits[0].levels, times_ns, ratio * float(fits[0].levels @ times_ns))
        return Metering(
            times_ns, fits, levels, responses[0], excerpt.readings, period_ns(excerpt.readings)
        )

    def _in_outline(self, column_ns: int) -> Metering | None:
        """The outline sees every kernel; the excerpts tell apart those that alternate quickly."""
        scope, ids = self._scope, self._gauge.metric_ids
        if not all(metric_id in scope.summaries for metric_id in ids):
            return None
        outline_ns = round_column(max(scope.length_ns / _OUTLINE_COLUMNS, 10 * self._interval_ns))
        first = -(-scope.start_ns // outline_ns)
        window = Window(first * outline_ns, outline_ns, max(scope.end_ns // outline_ns - first, 1))
        shares = self._occupancy.shares(self._device, window)
        means, mean = self._outline(window)
        excerpts = self._excerpts_where_busy(window, 1 - shares[-1], column_ns)
        readings = joined([*(e.readings for e in excerpts), column_readings(window, means)])
        if not len(readings.values):
            return None
        responses = plausible_responses(excerpts) if excerpts else [Response()]

        def seen_through(response: Response) -> Floats:
            outlined = shares[:, ~np.isnan(means)]
            return np.hstack([*(excerpt.seen_through(response) for excerpt in excerpts), outlined])

        fits = [self._fit(seen_through, response, column_ns, readings) for response in responses]
        times_ns = self._times_ns(outline_ns, min(scope.summaries[i].covered_ns for i in ids))
        levels = _adjusted(fits[0].levels, times_ns, mean * times_ns.sum())
        return Metering(times_ns, fits, levels, responses[0], readings, self._period_ns)

    def _outline(self, window: Window) -> tuple[Floats, float]:
        """The mean in each column, and over the scope."""
        scope, ids = self._scope, self._gauge.metric_ids
        means = np.sum([series.mean for series in scope.timeline.series(ids, window).values()], 0)
        return means, sum(scope.summaries[metric_id].mean for metric_id in ids)

    def _excerpts_where_busy(self, window: Window, busy: Floats, column_ns: int) -> list[Excerpt]:
        work = np.concatenate(([0], np.cumsum(busy)))
        places = np.interp(
            np.linspace(0, work[-1], 2 * _EXCERPTS + 1)[1::2], work, range(len(work))
        )
        length_ns = max(column_ns * _EXCERPT_COLUMNS, _EXCERPT_NS)
        slots = {(window.start_ns + int(place * window.column_ns)) // length_ns for place in places}
        found = [
            self._excerpt(s * length_ns, (s + 1) * length_ns, column_ns) for s in sorted(slots)
        ]
        return [excerpt for excerpt in found if len(excerpt.readings.values)]

    def _excerpt(self, start_ns: int, end_ns: int, column_ns: int) -> Excerpt:
        reach_ns = min(2 * self._interval_ns, max(_EXCERPT_COLUMNS * column_ns, _EXCERPT_NS))
        window = window_over(start_ns - reach_ns - MEMORY_NS, end_ns + reach_ns, column_ns)
        shares = self._occupancy.shares(self._device, window)
        samples = summed_samples(self._scope.timeline, self._gauge.metric_ids, start_ns, end_ns)
        # Where only wide buckets are left of the readings, the shares would not cover them.
        samples = chosen(
            samples, (samples.start_ns >= window.start_ns) & (samples.end_ns <= window.end_ns)
        )
        bursts = self._bursts(start_ns, end_ns)
        work = column_readings(window, 1 - shares[-1])
        in_samples, in_bursts = (amount_within(work, *part[:2]) for part in (samples, bursts))
        readings, period = samples, None
        if len(bursts.values) and 2 * in_bursts.sum() >= in_samples.sum():
            # Samples stand in while the device was out of use, or its readings were not kept.
            uncovered = covered_within(bursts, *samples[:2]) < 0.01 * lengths_ns(samples)
            readings, period = joined([bursts, chosen(samples, uncovered)]), period_ns(bursts)
            readings = chosen(readings, np.argsort(readings.end_ns))
        # Around the scope, kernels that have no row may have run. Their one level would not fit.
        scope, others = self._scope, column_readings(window, shares[-2])
        outside = (readings.end_ns <= scope.start_ns) | (readings.start_ns >= scope.end_ns)
        mixed = amount_within(others, readings.start_ns - _AFTERGLOW_NS, readings.end_ns) > 1
        return Excerpt(window, shares, chosen(readings, ~(outside & mixed)), period)

    def _bursts(self, start_ns: int, end_ns: int) -> Readings:
        if not self._with_bursts:
            return NO_READINGS
        return burst_readings(self._scope.timeline, self._gauge.metric_ids[0], start_ns, end_ns)

    def _fit(
        self,
        seen_through: Callable[[Response], Floats],
        response: Response,
        column_ns: int,
        readings: Readings,
        census: bool = False,
    ) -> Fit:
        shares = seen_through(response)
        highest = readings.values.max()
        busiest = max(1 - shares[-1].min(), 1e-3)
        ceiling = max(self._gauge.maximum or 2 * highest / busiest, highest)
        ceilings = np.append(np.full(len(shares) - 1, ceiling), highest)
        # Where one launch in many is timed, work arrives in lumps that land on either side of
        # a reading's edge by chance.
        lumps = np.outer(
            [*self._occupancy.rosters[self._device].lumps_ns, 0], 1 / lengths_ns(readings)
        )
        noise = (_SHARE_ERROR**2 * shares[:-1] * (1 - shares[:-1])).sum(1)
        noise += (np.minimum(lumps**2 / 4, lumps * shares[:-1]) * (shares[:-1] > 1e-6)).sum(1)
        slips = seen_through(response.slipped(column_ns)) - shares
        design = Design(shares, slips, np.append(np.maximum(noise, 0), 0), ceilings)
        return fit_levels(design, readings.values, census=census)

    def _times_ns(self, column_ns: int, covered_ns: float) -> Floats:
        """The sample that is not yet taken is made up from the fit; a suspend is not."""
        times_ns = self._occupancy.times_ns(self._device, column_ns)
        missing_ns = self._scope.length_ns - covered_ns
        if missing_ns > 2 * self._interval_ns:
            times_ns[-1] = max(times_ns[-1] - missing_ns, 0)
        return times_ns


def _adjusted(levels: Floats, times_ns: Floats, total: float) -> Floats:
    """Levels that give this total, each moved by how far it may be from constant.

    Idle draw is the least constant: it depends on how long the device has been left alone.
    """
    amounts = levels * times_ns
    if not amounts.any():
        return levels
    slack = (amounts / amounts.max()) ** 2 * np.append(np.ones(len(levels) - 1), _IDLE_SLACK**2)
    amounts = np.maximum(amounts + (total - amounts.sum()) * slack / slack.sum(), 0)
    if amounts.any():
        amounts *= total / amounts.sum()
    adjusted: Floats = np.divide(amounts, times_ns, out=levels.copy(), where=times_ns > 0)
    return adjusted
