"""One quantity of one device, divided among its operations, and when a figure is worth giving."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmon.analysis.costs import Estimate
from glmon.analysis.hardware import Meter
from glmon.analysis.metering import Metering
from glmon.analysis.readings import Floats
from glmon.model.quantities import format_duration, listed

#: A figure is given if its uncertainty is within this share of it.
USEFUL = 0.2
#: Or, for a rate, if it is surely below this share of the highest reading: "next to none" is worth
#: knowing.
_SMALL = 0.25
_FEW_READINGS = 10
#: Levels whose errors are correlated this strongly were measured as one.
_ENTANGLED = 0.5


class Answer(NamedTuple):
    estimate: Estimate | None
    why_none: str = ""


class SensedQuantity:
    """Power, or a rate of bytes, as a sensor gives it that is slow beside a launch."""

    def __init__(
        self, gauge: Meter, metering: Metering | None, names: Sequence[str], *, can_be_nil: bool
    ) -> None:
        self.metering = metering
        self._missing = gauge.missing or "the sensor gave no reading in this time"
        self._names, self._can_be_nil = names, can_be_nil

    def figure(self, times_ns: Floats) -> Answer:
        """Its mean over so much of each row's time."""
        metering = self.metering
        if metering is None:
            return Answer(None, self._missing)
        if not times_ns.any():
            return Answer(None, "it did not run in this time")
        estimate = metering.mean_over(times_ns)
        small = self._can_be_nil and sum(estimate) <= _SMALL * metering.readings.values.max()
        if small or estimate.uncertainty <= USEFUL * estimate.value:
            return Answer(estimate)
        period, count = format_duration(metering.period_ns), len(metering.readings.values)
        if count < _FEW_READINGS:
            return Answer(None, f"too few readings, {count} of {period}; try a shorter --interval")
        if times_ns.sum() < metering.period_ns:
            return Answer(None, f"it ran too briefly for readings {period} apart")
        if partners := sorted(self.partners(np.flatnonzero(times_ns).tolist())):
            others = listed([self._names[row] for row in partners])
            return Answer(None, f"readings {period} apart cannot tell it from {others}")
        return Answer(None, f"readings {period} apart scatter too much")

    def partners(self, rows: list[int]) -> set[int]:
        """The other rows whose levels could make up for an error in these."""
        assert self.metering is not None
        covariance = sum(fit.covariance for fit in self.metering.fits)
        spread = np.sqrt(np.maximum(np.diagonal(covariance), 1e-300))
        trade = -(covariance / np.outer(spread, spread))[rows].min(0)
        trade[rows] = 0
        trade[self.metering.times_ns == 0] = 0
        # Among many that always run together, each pair is only weakly tied.
        least = max(min(_ENTANGLED, trade.max() / 2), 0.02)
        return set(np.flatnonzero(trade >= least).tolist())
