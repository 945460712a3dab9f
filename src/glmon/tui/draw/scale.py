"""The value at the top of a chart: a round one, which seldom changes."""

from __future__ import annotations

import math
from functools import lru_cache

from glmon.model.metrics import Metric, Unit
from glmon.model.quantities import format_value

# Below these an idle machine's noise would fill the chart and look like work.
_LEAST = {
    Unit.PERCENT: 10.0,
    Unit.WATTS: 5.0,
    Unit.BYTES: 2.0**20,
    Unit.BYTES_PER_SECOND: 1e5,
    Unit.CELSIUS: 100.0,
    Unit.EVENTS_PER_SECOND: 10.0,
    Unit.RPM: 1000.0,
}
_STEPS = (1, 1.5, 2, 3, 4, 5, 6, 8, 10)
_LONGEST_LABEL = 7
_SHRINK_BELOW = 0.3
#: A reading may pass a power limit by a little without moving the scale.
_OVERSHOOT = 1.05
#: Memory use below this share of what is installed would be a flat line.
_SLIVER = 1 / 8


def round_up(value: float, unit: Unit) -> float:
    if unit is Unit.BYTES:
        return float(2.0 ** min(math.ceil(math.log2(value)), 1023))
    decade = float(10.0 ** min(math.floor(math.log10(value)), 307))
    return next((step * decade for step in _STEPS if step * decade >= value * (1 - 1e-9)), value)


@lru_cache(maxsize=256)
def scale_label(value: float, unit: Unit) -> str:
    """As short as it can be: "5GHz", "100%"."""
    number, _, symbol = format_value(value, unit).replace("%", " %").partition(" ")
    if "." in number:
        # A limit such as 4.81 TB/s gives up a digit sooner than its unit.
        decimals = max(_LONGEST_LABEL - len(symbol) - number.index(".") - 1, 0)
        number = f"{round(float(number), decimals):g}"
    return number + symbol


def full_scale(metric: Metric, peak: float, last: float = 0.0) -> float:
    """`peak` is the largest value in view, or NaN, and `last` is the scale until now.

    A scale grows at once, but shrinks only when the chart has become hard to read.
    """
    least = _LEAST.get(metric.unit, 1.0)
    needed = peak if peak > least else least
    if metric.maximum and metric.maximum > 0 and not peak > metric.maximum * _OVERSHOOT:
        if metric.unit is not Unit.BYTES or not peak < metric.maximum * _SLIVER:
            return metric.maximum
        # Magnified, but never so much that the memory looks nearly full.
        needed *= 2
    return last if last * _SHRINK_BELOW <= needed <= last else round_up(needed, metric.unit)
