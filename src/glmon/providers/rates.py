"""Turning counters into rates: a gap wherever the true value cannot be known."""

from __future__ import annotations

from collections.abc import Iterable

from glmon.model.clock import SECOND
from glmon.model.metrics import Unavailable, Unit
from glmon.providers.base import Reading
from glmon.providers.checks import is_possible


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
        #: When the stretch that `update` will speak of began, and how much the counter has grown
        #: in it. None where that cannot be known.
        self._stretch: tuple[int, float] | None = None

    def follow(self, count: float | None, now_ns: int) -> None:
        """Takes in a count between two updates, so that no wrap is missed."""
        if count is None:
            return
        last, self._last = self._last, (count, now_ns)
        growth = None if last is None else self._growth(count - last[0], now_ns - last[1])
        if growth is None or self._stretch is None:
            self._stretch = None
        else:
            self._stretch = self._stretch[0], self._stretch[1] + growth

    def update(self, count: float | None, now_ns: int) -> float | None:
        """None for the first count, for a missing one, and across a restart."""
        if count is None or (self._stretch is not None and now_ns <= self._stretch[0]):
            return None
        self.follow(count, now_ns)
        stretch, self._stretch = self._stretch, (now_ns, 0)
        if stretch is None:
            return None
        return stretch[1] * self._scale * SECOND / (now_ns - stretch[0])

    def _growth(self, difference: float, elapsed_ns: int) -> float | None:
        if elapsed_ns > self._longest_gap_ns:
            return None
        if difference >= 0:
            return difference
        if self._wraps_at is None:
            return None
        wrapped = difference + self._wraps_at
        most = self._fastest * elapsed_ns / SECOND
        return wrapped if 0 <= wrapped * self._scale <= most else None


def total(parts: Iterable[Reading]) -> Reading:
    """The sum, or no value if any part has none: a partial sum would pass for a drop."""
    result: float | None = 0.0
    for part in list(parts) or [None]:
        if isinstance(part, Unavailable):
            return part
        result = None if part is None or result is None else result + part
    return result


def highest(parts: Iterable[Reading], unit: Unit = Unit.RATIO) -> Reading:
    """The largest value that can be true of `unit`; where there is none, the first reading."""
    readings = [part for part in parts if part is not None]
    values = [p for p in readings if not isinstance(p, Unavailable) and is_possible(p, unit)]
    return max(values) if values else next(iter(readings), None)


def percent(part: float | None, whole: float) -> float | None:
    """Held within 0 to 100, which counters read at slightly different moments can overstep."""
    return min(100.0, max(0.0, 100 * part / whole)) if part is not None and whole > 0 else None
