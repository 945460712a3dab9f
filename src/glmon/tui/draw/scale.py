"""The value at the top of a chart: a round one, which seldom changes."""

from __future__ import annotations

import math
import re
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
#: A GPU's counters are of peak rates that most programs stay far below. Under the first share of
#: its peak a chart is magnified, though to no less than the second, where idling would show.
_OF_A_PEAK_RATE = re.compile(
    r"gpu\.\d+\.(memory_(read|write)|(issue|tensor|fp64|integer|l1)_active)"
)
_FAR_BELOW_PEAK, _LEAST_OF_PEAK = 1 / 4, 1 / 100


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
        if _OF_A_PEAK_RATE.fullmatch(metric.id):
            if last > metric.maximum or peak > max(metric.maximum * _FAR_BELOW_PEAK, last):
                return metric.maximum
            needed = max(needed, metric.maximum * _LEAST_OF_PEAK)
        elif metric.unit is Unit.BYTES and peak < metric.maximum * _SLIVER:
            # Magnified, but never so much that the memory looks nearly full.
            needed *= 2
        else:
            return metric.maximum
    return last if last * _SHRINK_BELOW <= needed <= last else round_up(needed, metric.unit)
