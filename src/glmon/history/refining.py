"""How the readings that a device took between samples count in a metric's figures.

A metric is one step line through time. A reading holds back to the one before it, and a sample
holds wherever in its interval no reading does. The minimum, mean and maximum of a range are that
line's, except that a sample wholly in the range always counts among the extremes.

Readings count during samples, and in the lead-in to one that follows no other.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.history import folding, rows
from glmon.history.bursts import BurstBlock, Times
from glmon.history.rows import Rows
from glmon.history.steps import Steps, chained, merged, overlaps, steps_of
from glmon.model.clock import SECOND
from glmon.model.metrics import LONGEST_STEP_NS
from glmon.model.timeline import Readings, chosen

#: A device's record goes back about this far, so it covers the time that an agent takes to start.
_LEAD_IN_NS = 3 * SECOND
#: How long a sample stays open to readings that come after it.
_LATEST_NS = 30 * SECOND
_MOST_OPEN_SAMPLES = 4096
#: Of readings that wait for their sample. Past it they are merged, which keeps their figures.
_MOST_WAITING = 1 << 18
#: What a piece costs apart from its readings, in readings.
_PIECE_READINGS = 256


class StepLine(NamedTuple):
    """One metric through time. Steps that have been merged have extremes apart from their mean."""

    readings: Readings
    minimum: NDArray[np.float64]
    maximum: NDArray[np.float64]

    def rollups(self) -> Rows:
        rollups = folding.rollups_of_line(self.readings)
        rollups["minimum"][:, 0], rollups["maximum"][:, 0] = self.minimum, self.maximum
        return rollups


class Refiner:
    """Follows one host. Readings may come before the sample that they fall in, or after it."""

    def __init__(self, since_ns: int) -> None:
        self._sampled_ns = since_ns
        self._open: deque[tuple[int, Rows]] = deque(maxlen=_MOST_OPEN_SAMPLES)
        #: Steps that reach past the last sample.
        self._waiting: list[Steps] = []
        self._waiting_size = 0
        self._last_read_ns: dict[int, int] = {}

    def add(self, samples: Rows | None, bursts: Sequence[BurstBlock]) -> Rows:
        """What they add to the rollups of samples, this one's and earlier ones'."""
        found = []
        if samples is not None:
            samples = _with_lead_ins(samples, self._sampled_ns)
            self._sampled_ns = int(samples["end_ns"][-1])
            for steps in self._take_waiting():
                found.append(_refinements(samples, steps))
                self._wait(steps)
            while self._open and self._open[0][0] < samples["start_ns"][0] - _LATEST_NS:
                self._open.popleft()
            self._open.append((self._sampled_ns, samples))
        if self._waiting_size > _MOST_WAITING:
            self._merge_waiting()
        for block in bursts:
            for steps in steps_of(block, self._last_read_ns):
                if reached := self._open_after(int(steps.start_ns[0])):
                    found.append(_refinements(rows.join(reached), steps))
                self._wait(steps)
        return rows.join(found, rows.REFINEMENT)

    def _open_after(self, time_ns: int) -> list[Rows]:
        later = takewhile(lambda each: each[0] > time_ns, reversed(self._open))
        return [samples for _, samples in later][::-1]

    def _wait(self, steps: Steps) -> None:
        if steps.end_ns[-1] > self._sampled_ns:
            self._waiting.append(steps.chosen(steps.end_ns > self._sampled_ns))
            self._waiting_size += _size(self._waiting[-1])

    def _take_waiting(self) -> list[Steps]:
        alike = defaultdict(list)
        for steps in self._waiting:
            alike[steps.metrics].append(steps)
        self._waiting, self._waiting_size = [], 0
        return list(map(chained, alike.values()))

    def _merge_waiting(self) -> None:
        """They are all for one long sample. What is still too much is given up."""
        for steps in self._take_waiting():
            fewer = merged(steps, np.array([self._sampled_ns]))
            if self._waiting_size + _size(fewer) <= _MOST_WAITING // 2:
                self._wait(fewer)


def refinements_of(
    bursts: Iterable[BurstBlock], samples_in: Callable[[int, int], Iterable[Rows]], since_ns: int
) -> Rows:
    """What a `Refiner` would have given for these bursts, which are in the order that they came."""
    found: list[Rows] = []
    last_read_ns: dict[int, int] = {}
    for steps in (steps for block in bursts for steps in steps_of(block, last_read_ns)):
        first_ns, last_ns, sampled_ns = int(steps.start_ns[0]), int(steps.end_ns[-1]), since_ns
        for samples in samples_in(first_ns - _LEAD_IN_NS, last_ns + _LEAD_IN_NS):
            found.append(_refinements(_with_lead_ins(samples, sampled_ns), steps))
            sampled_ns = int(samples["end_ns"][-1])
    return rows.join(found, rows.REFINEMENT)


def with_room(rollups: Rows, refinements: Rows, width_ns: int) -> Rows:
    """Rollups of that width, in time order, that take in the time of any lead-ins as well."""
    unsampled = refinements.compress(refinements["covered_ns"] > 0)
    if not len(unsampled):
        return rollups
    blanks = folding.rollups_of(_blanks(unsampled["start_ns"], unsampled["end_ns"], rollups))
    return rows.merge(rows.join([rollups, blanks]), width_ns or 1)


def refine(rollups: Rows, refinements: Rows, metrics: Mapping[int, int]) -> None:
    """Adds to `rollups`, which are in time order. `metrics` says whose each of some columns is."""
    starts = refinements["start_ns"]
    owners = rollups["start_ns"].searchsorted(starts, "right") - 1
    owned = (owners >= 0) & (starts < rollups["end_ns"][owners])
    for column, metric in metrics.items():
        mine = owned & (refinements["metric"] == metric)
        for name, how in rows.REFINED.items():
            how.at(rollups[name][:, column], owners[mine], refinements[name][mine])


def step_line(samples: Readings, steps: Steps, start_ns: int, end_ns: int) -> StepLine:
    """One metric's, within the range. `samples` are in time order, with NaN for no value."""
    starts, ends = np.maximum(samples.start_ns, start_ns), np.minimum(samples.end_ns, end_ns)
    step, sample, lefts, rights = overlaps(steps, starts, ends)
    figures = [figure[0, step].astype(np.float64) for figure in steps[3:]]

    lowest, highest = np.full((2, len(starts)), np.nan)
    np.fmin.at(lowest, sample, figures[1])
    np.fmax.at(highest, sample, figures[2])
    whole = (starts == samples.start_ns) & (ends == samples.end_ns)
    # A sample that is a glance may have seen what the readings missed. It keeps its last instant.
    beyond = whole & ((samples.values < lowest) | (samples.values > highest))

    # Each sample is left with what comes before its first step, between two, and after its last.
    owners = np.concatenate((np.arange(len(starts)), sample))
    opens, closes = np.concatenate((starts, rights)), np.concatenate((ends, lefts))
    opens, closes = (edges[np.lexsort((edges, owners))] for edges in (opens, closes))
    left_over = closes > opens
    opens, closes, owners = opens[left_over], closes[left_over], np.sort(owners)[left_over]
    standing = _standing(steps, chosen(samples, owners), opens)
    line_starts = np.concatenate((lefts, opens, ends[beyond] - 1))
    line_ends = np.concatenate((rights, closes, ends[beyond]))
    values, minimum, maximum = (
        np.concatenate((figure, standing, samples.values[beyond])) for figure in figures
    )
    order = np.lexsort((line_starts, line_ends))
    order = order[~np.isnan(values[order])]
    line = chosen(Readings(line_starts, line_ends, values), order)
    return StepLine(line, minimum[order], maximum[order])


def _standing(steps: Steps, samples: Readings, from_ns: Times) -> NDArray[np.float64]:
    """The value of each sample from a time in it for which there is no reading.

    Its last moments may only be waiting for the next reading. Its mean would show there as a spike
    that never was, so the reading before stays. A whole sample's rollup does without this.
    """
    if not len(steps.end_ns):
        return samples.values
    before = steps.end_ns.searchsorted(from_ns, "right") - 1
    read_ns = steps.end_ns[before]
    stays = (samples.start_ns < read_ns) & (read_ns <= from_ns)
    stays &= read_ns - steps.start_ns[before] > 1
    stays &= (samples.end_ns - read_ns <= LONGEST_STEP_NS) & ~np.isnan(samples.values)
    return np.where(stays, steps.mean[0, before], samples.values)


def _with_lead_ins(samples: Rows, sampled_ns: int) -> Rows:
    """With a sample that has no values before each that follows no other."""
    starts = samples["start_ns"]
    if len(starts) == 1 and starts[0] <= sampled_ns:  # As nearly every live one.
        return samples
    froms = np.maximum(np.append(sampled_ns, samples["end_ns"][:-1]), starts - _LEAD_IN_NS)
    (late,) = (froms < starts).nonzero()
    if not len(late):
        return samples
    return np.insert(samples, late, _blanks(froms[late], starts[late], samples))


def _blanks(starts: Times, ends: Times, like: Rows) -> Rows:
    blanks = np.empty(len(starts), rows.sample_layout(rows.metric_count(like)))
    blanks["start_ns"], blanks["end_ns"], blanks["values"] = starts, ends, np.nan
    return blanks


def _size(steps: Steps) -> int:
    return steps.mean.size + _PIECE_READINGS


def _refinements(samples: Rows, steps: Steps) -> Rows:
    step, sample, lefts, rights = overlaps(steps, samples["start_ns"], samples["end_ns"])
    if not len(step):
        return np.zeros(0, rows.REFINEMENT)
    firsts = np.append(0, (sample[1:] != sample[:-1]).nonzero()[0] + 1)
    reached, metrics = samples[sample[firsts]], np.array(steps.metrics)
    # Each of these has a row for each metric, and a column for each sample that is reached.
    sampled = rows.with_metrics(reached, steps.metrics)["values"].T
    missing = np.isnan(sampled)
    lengths_ns = (rights - lefts).astype(np.float64)
    # An instant takes no time from a sample.
    held_ns = np.where(lengths_ns > 1, lengths_ns, 0)
    means = steps.mean.take(step, axis=1)
    changes = means - np.repeat(np.nan_to_num(sampled), np.diff(firsts, append=len(step)), axis=1)
    found = np.empty(sampled.shape, rows.REFINEMENT)
    found["start_ns"], found["end_ns"] = reached["start_ns"], reached["end_ns"]
    found["metric"] = metrics[:, None]
    found["minimum"] = np.minimum.reduceat(steps.minimum.take(step, axis=1), firsts, axis=1)
    found["maximum"] = np.maximum.reduceat(steps.maximum.take(step, axis=1), firsts, axis=1)
    found["integral"] = np.add.reduceat(changes * held_ns, firsts, axis=1)
    if missing.any():
        found["integral"] += missing * np.add.reduceat(means * (lengths_ns - held_ns), firsts, 1)
    found["covered_ns"] = missing * np.add.reduceat(lengths_ns, firsts)
    return found.T.reshape(-1)
