"""Readings with the time that each holds for: back to the one before it, unless that is far off."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.history.bursts import BurstBlock, Times, Values
from glmon.model.metrics import LONGEST_STEP_NS
from glmon.model.timeline import MOST_BELIEVED

Indices = NDArray[np.intp]
_NEVER_READ_NS = -LONGEST_STEP_NS - 1


class Steps(NamedTuple):
    """Of some metrics, in time order. One that is a nanosecond long tells only of an instant."""

    metrics: tuple[int, ...]
    start_ns: Times
    end_ns: Times
    #: Each has a row for each metric. They differ only where steps have been merged.
    mean: Values
    minimum: Values
    maximum: Values

    def chosen(self, which: NDArray[np.bool_] | Indices) -> Steps:
        figures = (figure[:, which] for figure in (self.mean, self.minimum, self.maximum))
        return Steps(self.metrics, self.start_ns[which], self.end_ns[which], *figures)


NO_STEPS = Steps((-1,), *np.zeros((2, 0), np.int64), *np.zeros((3, 1, 0)))


def steps_of(block: BurstBlock, last_read_ns: dict[int, int]) -> Iterator[Steps]:
    """Leaves out what cannot be believed. Brings `last_read_ns`, by metric, up to date."""
    metrics, times, values = block
    known = {last_read_ns.get(metric, _NEVER_READ_NS) for metric in metrics}
    believed = max(-values.min(), values.max()) < MOST_BELIEVED
    if len(metrics) > 1 and not (believed and len(known) == 1 and len({*metrics}) == len(metrics)):
        for single in block.apart():
            yield from steps_of(single, last_read_ns)
        return
    if not believed:
        kept = np.abs(values[0]) < MOST_BELIEVED
        times, values = times[kept], values[:, kept]
        if not len(times):
            return
    (known_ns,) = known
    starts = np.empty_like(times)
    starts[0] = known_ns
    np.maximum(times[:-1], known_ns, out=starts[1:])
    lengths_ns = times - starts
    (alone,) = ((lengths_ns <= 0) | (lengths_ns > LONGEST_STEP_NS)).nonzero()
    starts[alone] = times[alone] - 1
    last_read_ns.update(dict.fromkeys(metrics, max(int(times[-1]), known_ns)))
    yield Steps(metrics, starts, times, values, values, values)


def chained(pieces: Sequence[Steps]) -> Steps:
    """They are all of the same metrics."""
    if len(pieces) == 1:
        return pieces[0]
    metrics, *columns = zip(*pieces, strict=True)
    steps = Steps(metrics[0], *(np.concatenate(column, axis=-1) for column in columns))
    return steps.chosen(np.argsort(steps.end_ns, kind="stable"))


def merged(steps: Steps, edges_ns: Times) -> Steps:
    """Fewer, with the same extremes and integral between any two of the edges.

    A step stays as it is if an edge falls in it, or if it is the first or the last of a run.
    """
    count = len(steps.end_ns)
    if count <= 2 * len(edges_ns):
        return steps
    (runs,) = (steps.start_ns[1:] != steps.end_ns[:-1]).nonzero()
    alone = np.concatenate((steps.end_ns.searchsorted(edges_ns), runs, runs + 1, [0, count - 1]))
    firsts = np.unique(np.concatenate((alone, alone + 1)))
    firsts = firsts[firsts < count]
    starts, ends = steps.start_ns[firsts], steps.end_ns[np.append(firsts[1:], count) - 1]
    lowest = np.minimum.reduceat(steps.minimum, firsts, axis=1)
    highest = np.maximum.reduceat(steps.maximum, firsts, axis=1)
    lengths_ns = (steps.end_ns - steps.start_ns).astype(np.float64)
    means = np.add.reduceat(steps.mean * lengths_ns, firsts, axis=1) / (ends - starts)
    return Steps(steps.metrics, starts, ends, np.clip(means, lowest, highest), lowest, highest)


def overlaps(steps: Steps, starts: Times, ends: Times) -> tuple[Indices, Indices, Times, Times]:
    """For each time that a step and an interval share: which two, and its start and end."""
    firsts = ends.searchsorted(steps.start_ns, "right")
    counts = np.maximum(starts.searchsorted(steps.end_ns) - firsts, 0)
    step = np.repeat(np.arange(len(counts)), counts)
    interval = np.arange(len(step)) + np.repeat(firsts - (counts.cumsum() - counts), counts)
    lefts = np.maximum(steps.start_ns[step], starts[interval])
    rights = np.minimum(steps.end_ns[step], ends[interval])
    shared = rights > lefts
    return step[shared], interval[shared], lefts[shared], rights[shared]
