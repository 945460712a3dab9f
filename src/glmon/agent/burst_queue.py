"""Bursts waiting to be sent, and how they give up detail when too many wait."""

from __future__ import annotations

import operator
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import compress, count

from glmon.model.clock import MILLISECOND
from glmon.model.metrics import LONGEST_STEP_NS, Burst, bundles_of
from glmon.wire.bursts import MAX_BURSTS, MAX_READINGS

#: Besides the newest batch's. About 9 MB, and 20 s of the counters of eight GPUs.
MAX_WAITING_READINGS = 1 << 20
#: What a metric costs to keep in a bundle, in readings.
_OVERHEAD = 32
_FIRST_STEP_NS = 4 * MILLISECOND
_LARGEST_FLOAT = 3e38


class _Bundle:
    """Readings of some metrics at the same times, in the order that they came."""

    def __init__(self, metrics: int) -> None:
        self.times_ns = array("q")
        self.values = [array("d") for _ in range(metrics)]

    @property
    def readings(self) -> int:
        return len(self.times_ns) * len(self.values)

    def remove_first(self, times: int) -> None:
        del self.times_ns[:times]
        for values in self.values:
            del values[:times]

    def kept_by(self, step_ns: int) -> list[int]:
        """The indices of the times that would be left, about `step_ns` apart.

        The first stays, since what it holds back to has gone. So do those on each side of a gap.
        """
        times = self.times_ns
        gaps = (not 0 < b - a <= LONGEST_STEP_NS for a, b in zip(times, times[1:]))
        kept, at = [], 0
        for end in (*compress(count(1), gaps), len(times)):
            while at < end:
                kept.append(at)
                at = max(bisect_right(times, times[at] + step_ns, at, end) - 1, at + 1)
        return kept

    def merge_into(self, kept: Sequence[int]) -> None:
        """Each that is kept becomes the mean, over time, of all since the last that was."""
        times = self.times_ns
        if len(kept) == len(times):
            return
        lengths = [0, *map(operator.sub, times[1:], times)]
        for index, values in enumerate(self.values):
            amounts = list(map(operator.mul, values, lengths))
            self.values[index] = array(
                "d",
                (
                    _as_float(sum(amounts[before + 1 : at + 1]) / (times[at] - times[before]))
                    if at - before > 1
                    else values[at]
                    for before, at in zip((-1, *kept), kept)
                ),
            )
        self.times_ns = array("q", (times[at] for at in kept))


class BurstQueue:
    """Not thread-safe. Past its limit it thins what it holds, and then drops the oldest."""

    def __init__(self) -> None:
        self._bundles: dict[tuple[str, ...], _Bundle] = {}

    def __bool__(self) -> bool:
        return bool(self._bundles)

    @property
    def readings(self) -> int:
        return sum(b.readings + _OVERHEAD * len(b.values) for b in self._bundles.values())

    def put(self, bursts: Iterable[Burst]) -> None:
        # First, so that a long interval's readings are not cut down before they could be sent.
        if self.readings > MAX_WAITING_READINGS:
            self.thin(MAX_WAITING_READINGS // 4)
            self._drop_oldest(MAX_WAITING_READINGS // 2)
        for alike in bundles_of(burst for burst in bursts if burst.values):
            for at in range(0, len(alike), MAX_BURSTS):
                self._append(alike[at : at + MAX_BURSTS])

    def take(self, most: int) -> tuple[Burst, ...]:
        """The oldest, up to about `most` readings. Each metric's leave in the order of time."""
        room = min(most, MAX_READINGS)
        taken: list[Burst] = []
        for ids, bundle in sorted(self._bundles.items(), key=lambda item: item[1].times_ns[0]):
            fit = max(room // len(ids), 0 if taken else 1)
            if not fit or len(taken) + len(ids) > MAX_BURSTS:
                break
            times = tuple(bundle.times_ns[:fit])
            taken += (Burst(m, times, tuple(v[:fit])) for m, v in zip(ids, bundle.values))
            room -= len(times) * len(ids)
            self._remove_first(ids, fit)
        return tuple(taken)

    def thin(self, most: int) -> None:
        """To longer means with the same integral: to `most` readings, or as near as can be."""
        bundles = list(self._bundles.values())
        step_ns, readings = _FIRST_STEP_NS, sum(bundle.readings for bundle in bundles)
        if readings <= most:
            return
        while True:
            kept = [bundle.kept_by(step_ns) for bundle in bundles]
            readings = sum(len(k) * len(bundle.values) for k, bundle in zip(kept, bundles))
            if readings <= most or step_ns == LONGEST_STEP_NS:
                break
            step_ns = min(step_ns * max(readings // max(most, 1), 2), LONGEST_STEP_NS)
        for bundle, indices in zip(bundles, kept):
            bundle.merge_into(indices)

    def _append(self, alike: Sequence[Burst]) -> None:
        ids = tuple(burst.metric for burst in alike)
        bundle = self._bundles.get(ids) or self._bundles.setdefault(ids, _Bundle(len(ids)))
        bundle.times_ns += array("q", alike[0].times_ns)
        for values, burst in zip(bundle.values, alike):
            values += array("d", burst.values)

    def _drop_oldest(self, most: int) -> None:
        while self.readings > most:
            for ids, bundle in list(self._bundles.items()):
                self._remove_first(ids, len(bundle.times_ns) // 8 + 1)

    def _remove_first(self, ids: tuple[str, ...], times: int) -> None:
        self._bundles[ids].remove_first(times)
        if not self._bundles[ids].times_ns:
            del self._bundles[ids]


def _as_float(mean: float) -> float:
    """Rounded to what travels in four bytes."""
    return array("f", [mean])[0] if abs(mean) < _LARGEST_FLOAT else mean
