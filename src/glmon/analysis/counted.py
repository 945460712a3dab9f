"""What a GPU's counters say of each operation: its bytes, and how busy it kept each unit."""

from __future__ import annotations

from glmon.analysis.costs import Estimate
from glmon.analysis.counter_excerpts import counter_excerpts
from glmon.analysis.counter_fit import fit_counters
from glmon.analysis.limits import COMPUTE_UNITS
from glmon.analysis.occupancy import Occupancy
from glmon.analysis.readings import Floats
from glmon.analysis.scope import Scope
from glmon.analysis.sensed import USEFUL, Answer
from glmon.analysis.solver import Fit
from glmon.model.quantities import format_duration

#: By the last part of their metrics' ids.
READS, WRITES, BANDWIDTH = "memory_read", "memory_write", "memory_bandwidth"
_RATES = (READS, WRITES, BANDWIDTH, "l2_bandwidth")
_SHARES = ("eu_active", "l1_active", *COMPUTE_UNITS)
#: A figure is also given if its uncertainty is within this share of the full scale.
_FINE = 0.04


class Counted:
    def __init__(self, scope: Scope, occupancy: Occupancy, device: int) -> None:
        """It holds no fits unless the counters' fine readings cover some of the device's work."""
        hardware = scope.hardware[device]
        self._peak = hardware.bandwidth.maximum
        self._fits: dict[str, Fit] = {}
        self._highest = 0.0
        self.period_ns: float | None = None
        ids = {name: f"{hardware.prefix}.{name}" for name in (*_RATES, *_SHARES)}
        if not (scope.varies(ids[READS]) and scope.varies(ids[WRITES])):
            return
        ids = {name: metric_id for name, metric_id in ids.items() if scope.varies(metric_id)}
        if excerpts := counter_excerpts(scope, occupancy, device, list(ids.values())):
            memory = dict.fromkeys((READS, WRITES, BANDWIDTH), self._peak)
            maxima = memory | dict.fromkeys(_SHARES, 100.0)
            rows = occupancy.rosters[device].idle
            found = fit_counters(excerpts, rows, [maxima.get(name) for name in ids])
            self._fits, self.period_ns = dict(zip(ids, found.fits, strict=True)), found.period_ns
            self._highest = max(scope.summaries[ids[name]].maximum for name in (READS, WRITES))

    def rate(self, name: str, times_ns: Floats) -> Answer | None:
        """In bytes a second, over so much of each row's time. None if it was not counted."""
        if name not in self._fits or not times_ns.any():
            return None
        estimate = self._fits[name].mean_over(times_ns)
        if _is_useful(estimate, self._peak or self._highest):
            return Answer(estimate)
        period = format_duration(self.period_ns)
        return Answer(None, f"it is too brief or too rare for readings {period} apart")

    def activity(self, times_ns: Floats) -> dict[str, Estimate]:
        """As `levels`, over so much of each row's time. Empty if that is too brief to tell."""
        if not times_ns.any():
            return {}
        found = {name: fit.mean_over(times_ns) for name, fit in self.levels().items()}
        known = all(_is_useful(found[name], 1) for name in COMPUTE_UNITS if name in found)
        return found if known else {}

    def levels(self) -> dict[str, Fit]:
        """From 0 to 1. The full scale of a rate is the memory's peak."""
        scales = {name: self._peak if name in _RATES else 100 for name in self._fits}
        return {name: self._fits[name].scaled(1 / scale) for name, scale in scales.items() if scale}


def _is_useful(estimate: Estimate, full_scale: float) -> bool:
    return estimate.uncertainty <= max(USEFUL * estimate.value, _FINE * full_scale)
