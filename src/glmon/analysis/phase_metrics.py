"""What the metrics read during a phase. A reading that is partly of other work says nothing."""

from __future__ import annotations

import numpy as np

from glmon.analysis.costs import Estimate
from glmon.analysis.hardware import CPU
from glmon.analysis.membership import Mask
from glmon.analysis.phase_time import Cells, PhaseTime
from glmon.analysis.readings import (
    amount_within,
    burst_readings,
    column_readings,
    covered_within,
    joined,
    lengths_ns,
    summed_samples,
)
from glmon.analysis.scope import Scope
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.timeline import Readings, Summary, chosen

#: A reading is the phase's if this much of its time is.
_WITHIN = 0.95
#: Of a phase's time.
_MOST = 0.8
#: For so long, earlier work may still show in a power sensor's own readings.
_SETTLING_NS = 200 * MILLISECOND
_MOST_SAMPLES = 4096
#: A device may take a thousand readings a second.
_LONGEST_FINE_NS = 600 * SECOND
#: Of the sensor's total: for the time between the last reading and the next.
_LEAST_ERROR = 0.01


def is_within(time: PhaseTime, metric_id: str, readings: Readings) -> Mask:
    """For each of a metric's readings, whether it is of that phase alone."""
    device = device_of(time.scope, metric_id)
    own = is_alone(time, device, readings)
    if metric_id.endswith(".power"):
        is_fine = lengths_ns(readings) < time.scope.state.interval_ns / 2
        settling = readings._replace(start_ns=readings.start_ns - _SETTLING_NS * is_fine)
        own &= is_alone(time, device, settling)
    return own


def is_alone(time: PhaseTime, device: int | None, readings: Readings) -> Mask:
    """For each reading, whether it lies in the phase, with no other work on that device."""
    return time.share_of(readings.start_ns, readings.end_ns, device) >= _WITHIN


def phase_summaries(time: PhaseTime) -> dict[str, Summary]:
    scope, found = time.scope, {}
    many = [i for i, summary in scope.summaries.items() if summary.samples > _MOST_SAMPLES]
    window = scope.window(_MOST_SAMPLES // 2)
    columns = scope.timeline.series(many, window) if many else {}
    fine = set(scope.timeline.burst_metrics())
    for metric_id in scope.summaries:
        if series := columns.get(metric_id):
            lows, highs, readings = (column_readings(window, each) for each in series)
        else:
            lows = highs = readings = _finest(scope, metric_id, fine=metric_id in fine)
        own = is_within(time, metric_id, readings)
        if covered_ns := int((lengths := lengths_ns(readings)[own]).sum()):
            low, high = float(lows.values[own].min()), float(highs.values[own].max())
            mean = float(np.clip(readings.values[own] @ (lengths / covered_ns), low, high))
            samples = round(covered_ns / scope.state.interval_ns)
            if not series and metric_id not in fine:
                samples = len(lengths)
            found[metric_id] = Summary(low, high, mean, samples, covered_ns)
    return found


def metric_energy_j(time: PhaseTime, metric_id: str, summary: Summary) -> float | None:
    """Of a power metric, whose summary stands for all of the phase if it is of most of it."""
    device = device_of(time.scope, metric_id)
    alone_ns = time.length_ns - (0 if device is None else time.on(device).foreign_ns)
    return (
        summary.mean * alone_ns / SECOND if summary.covered_ns >= _MOST * time.length_ns else None
    )


class PowerSensor:
    """One device's, read once for any number of phases."""

    def __init__(self, cells: Cells, device: int) -> None:
        scope, self._device = cells.scope, device
        ids, fine = scope.hardware[device].power.metric_ids, scope.timeline.burst_metrics()
        self._readings = [_finest(scope, i, fine=i in fine) for i in ids]
        #: How far its draw while idle strays from the mean: a warm device draws more.
        self.idle_spread_w = sum(_idle_spread(cells, device, each) for each in self._readings)

    def energy_j(self, time: PhaseTime, lag_ns: float) -> Estimate | None:
        """What it measured in a phase. None if the device also ran other work then."""
        spent = time.on(self._device)
        if not self._readings or spent.foreign_ns > _LEAST_ERROR * time.length_ns:
            return None
        total = doubt = 0.0
        for readings in self._readings:
            starts, ends = (edges - int(lag_ns) for edges in readings[:2])
            shares, lengths = time.share_of(starts, ends), lengths_ns(readings)
            if not shares.any():
                return None
            total += float(readings.values @ (shares * lengths))
            # What a shared reading gives the phase could be nothing, or as much as was ever read.
            unclear_ns = float(np.minimum(shares, 1 - shares) @ lengths)
            unclear_ns += lag_ns * np.abs(np.diff(shares)).sum()
            unclear_ns += abs(time.length_ns - shares @ lengths)
            doubt += float(unclear_ns * readings.values.max())
        return Estimate(total, doubt + _LEAST_ERROR * total).scaled(1 / SECOND)


def _idle_spread(cells: Cells, device: int, readings: Readings) -> float:
    busy = Readings(cells.edges_ns[:-1], cells.edges_ns[1:], 1 - cells.free(device))
    starts, ends = readings.start_ns - _SETTLING_NS, readings.end_ns
    in_scope = (starts >= cells.scope.start_ns) & (ends <= cells.scope.end_ns)
    idle = chosen(readings, in_scope & (amount_within(busy, starts, ends) < MILLISECOND))
    if not len(idle.values):
        return 0
    mean = np.average(idle.values, weights=lengths_ns(idle))
    return 2 * float(np.sqrt(np.average((idle.values - mean) ** 2, weights=lengths_ns(idle))))


def _finest(scope: Scope, metric_id: str, *, fine: bool) -> Readings:
    """They reach past the scope, so that none which it cuts seems to lie within it."""
    margin_ns = 2 * scope.state.interval_ns
    limits = scope.start_ns - margin_ns, scope.end_ns + margin_ns
    samples = summed_samples(scope.timeline, [metric_id], *limits)
    if not fine or scope.extent_ns > _LONGEST_FINE_NS:
        return samples
    bursts = burst_readings(scope.timeline, metric_id, *limits)
    uncovered = covered_within(bursts, *samples[:2]) == 0
    readings = joined([bursts, chosen(samples, uncovered)])
    return chosen(readings, np.argsort(readings.start_ns))


def device_of(scope: Scope, metric_id: str) -> int | None:
    """Whose work shows in it. That of a device on the CPU shows in every metric of the host."""
    prefix = ".".join(metric_id.split(".")[:2]) if metric_id.startswith("gpu.") else CPU
    return next((i for i, each in enumerate(scope.hardware) if each.prefix == prefix), None)
