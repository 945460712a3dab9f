"""What a GPU's counters say of each operation: its bytes, and how busy it kept each unit."""

from __future__ import annotations

import numpy as np

from glmon.analysis.costs import Estimate
from glmon.analysis.counter_excerpts import counter_excerpts
from glmon.analysis.counter_fit import fit_counters
from glmon.analysis.limits import COMPUTE_UNITS
from glmon.analysis.occupancy import Occupancy
from glmon.analysis.readings import Floats
from glmon.analysis.reconciling import Stretches
from glmon.analysis.scope import Scope
from glmon.analysis.sensed import USEFUL, Answer
from glmon.analysis.solver import Fit
from glmon.model.clock import SECOND
from glmon.model.quantities import format_duration

#: By the last part of their metrics' ids.
READS, WRITES, BANDWIDTH = "memory_read", "memory_write", "memory_bandwidth"
_RATES = (READS, WRITES, BANDWIDTH, "l2_bandwidth")
_SHARES = ("eu_active", "l1_active", *COMPUTE_UNITS)
#: A figure is also given if its uncertainty is within this share of the full scale.
_FINE = 0.04
_MOST_OFF = 0.1
#: The L2 cache is no more than so many times as fast as the memory.
_CACHE_SPEED = 5


class Counted:
    def __init__(self, scope: Scope, occupancy: Occupancy, device: int, held_ns: Floats) -> None:
        """It holds no fits unless the counters' fine readings cover some of the device's work.

        Its methods take parts of `held_ns`, the time for which each row held the device.
        """
        hardware = scope.hardware[device]
        self._peak = hardware.bandwidth.maximum
        self._fits: dict[str, Fit] = {}
        #: For each row, the time for which its level holds, against that.
        self._stretch = np.ones(len(held_ns))
        self._uncounted = np.zeros(len(held_ns))
        self.period_ns: float | None = None
        ids = {name: f"{hardware.prefix}.{name}" for name in (*_RATES, *_SHARES)}
        ids = {name: metric_id for name, metric_id in ids.items() if scope.varies(metric_id)}
        if READS not in ids or WRITES not in ids:
            return
        stretches = Stretches(scope, occupancy, device, list(ids.values()))
        self._uncounted[:-1] = stretches.uncounted[:-1]
        if not (excerpts := counter_excerpts(scope, occupancy, device, list(ids.values()))):
            return
        # Where the peak is not known, nothing went faster than the fastest that was seen.
        highest = max(scope.summaries[ids[name]].maximum for name in (READS, WRITES))
        self._full_rate = self._peak or max(highest, 1)
        scales = dict.fromkeys(_SHARES, 100.0) | dict.fromkeys(_RATES, self._full_rate)
        scales["l2_bandwidth"] *= _CACHE_SPEED
        maxima = [scales[name] * (1 if self._peak or name in _SHARES else 2) for name in ids]
        found = fit_counters(excerpts, len(held_ns) - 1, maxima)
        at_level_ns = occupancy.spanned_ns(device) * found.own_shares
        at_level_ns[-1] = held_ns[-1]
        self._fits = {
            name: stretches.reconciled(metric, fit, at_level_ns, scales[name], found.period_ns)
            for metric, (name, fit) in enumerate(zip(ids, found.fits, strict=True))
        }
        np.divide(at_level_ns, held_ns, self._stretch, where=held_ns > 0)
        self._stretch[-1] = 1 - stretches.uncounted[-1]
        self.period_ns = found.period_ns

    def why_incomplete(self, times_ns: Floats) -> str:
        """If the counters missed too much of those times for a total."""
        share = float(times_ns @ self._uncounted / max(times_ns.sum(), 1))
        return f"the counters were off for {share:.0%} of its time" if share > _MOST_OFF else ""

    def rate(self, name: str, times_ns: Floats) -> Answer | None:
        """In bytes a second, over so much of each row's time. None if it was not counted."""
        if name not in self._fits or not self.seconds(times_ns):
            return None
        estimate = self._fits[name].mean_over(times_ns * self._stretch)
        if _is_useful(estimate, self._full_rate):
            return Answer(estimate)
        period = format_duration(self.period_ns)
        unclear = f"readings {period} apart cannot tell it from what ran beside it"
        return Answer(None, self.why_incomplete(times_ns) or unclear)

    def seconds(self, times_ns: Floats) -> float:
        """For how long the `rate` of those times holds."""
        return float(times_ns @ self._stretch) / SECOND

    def activity(self, times_ns: Floats) -> dict[str, Estimate]:
        """As `levels`, over so much of each row's time. Empty if that is too brief to tell."""
        if not self.seconds(times_ns):
            return {}
        times_ns = times_ns * self._stretch
        found = {name: fit.mean_over(times_ns) for name, fit in self.levels().items()}
        known = all(_is_useful(found[name], 1) for name in COMPUTE_UNITS if name in found)
        return found if known else {}

    def levels(self) -> dict[str, Fit]:
        """From 0 to 1. The full scale of a rate is the memory's peak."""
        scales = {name: self._peak if name in _RATES else 100 for name in self._fits}
        return {name: self._fits[name].scaled(1 / scale) for name, scale in scales.items() if scale}


def _is_useful(estimate: Estimate, full_scale: float) -> bool:
    return estimate.uncertainty <= max(USEFUL * estimate.value, _FINE * full_scale)
