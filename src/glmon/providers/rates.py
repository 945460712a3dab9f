"""Turning counters into rates: a gap wherever the true value cannot be known."""

from __future__ import annotations

from collections.abc import Iterable

from glmon.model.clock import SECOND
from glmon.model.metrics import Unavailable
from glmon.providers.base import Reading


class Rate:
    """How fast one cumulative counter grows, a second."""

    def __init__(
        self,
        scale: float = 1.0,
        *,
        wraps_at: int | None = None,
        fastest: float = float("inf"),
        longest_gap_ns: float = float("inf"),
    ) -> None:
        """A counter that goes down has restarted, unless it `wraps_at` a known value and the
        scaled rate is then at most `fastest`. Past `longest_gap_ns` it may have wrapped twice.
        """
        self._scale = scale
        self._wraps_at = wraps_at
        self._fastest = fastest
        self._longest_gap_ns = longest_gap_ns
        self._last: tuple[float, int] | None = None

    def update(self, count: float | None, now_ns: int) -> float | None:
        """None for the first count, for a missing one, and across a restart."""
        if count is None or (self._last is not None and now_ns <= self._last[1]):
            return None
        last, self._last = self._last, (count, now_ns)
        if last is None or now_ns - last[1] > self._longest_gap_ns:
            return None
        per_count = self._scale * SECOND / (now_ns - last[1])
        growth = count - last[0]
        if growth >= 0:
            return growth * per_count
        if self._wraps_at is None:
            return None
        wrapped = (growth + self._wraps_at) * per_count
        return wrapped if 0 <= wrapped <= self._fastest else None


def total(parts: Iterable[Reading]) -> Reading:
    """The sum, or no value if any part has none: a partial sum would pass for a drop."""
    result: float | None = 0.0
    for part in list(parts) or [None]:
        if isinstance(part, Unavailable):
            return part
        result = None if part is None or result is None else result + part
    return result


def highest(parts: Iterable[Reading]) -> Reading:
    """The largest value, or where there is none the first reason."""
    readings = [part for part in parts if part is not None]
    values = [part for part in readings if not isinstance(part, Unavailable)]
    return max(values) if values else next(iter(readings), None)


def percent(part: float, whole: float) -> float | None:
    """Held within 0 to 100, which counters read at slightly different moments can overstep."""
    return min(100.0, max(0.0, 100 * part / whole)) if whole > 0 else None
