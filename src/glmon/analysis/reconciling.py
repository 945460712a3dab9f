"""Makes what was fitted to some of a counter's fine readings agree with all of its samples.

The fit sees only excerpts, and in them only timed runs. A kernel may have run at other times, or on
other data. The samples cover all the time, but say only how much there was in all.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from glmon.analysis.occupancy import Occupancy
from glmon.analysis.readings import Floats, amount_within, covered_within
from glmon.analysis.scope import Scope
from glmon.analysis.solver import COVERAGE, Fit

_MOST_STRETCHES = 1024
_COLUMNS = 4096
_COVERED = 0.98
#: From one stretch to the next, a kernel's level may well move by this share of itself.
_DRIFT = 0.1
#: Where that cannot explain a sample, any row's may be off by this share of the full scale.
_SURPRISE = 0.1
#: Idle time's is less likely to be: that takes a program that is not traced.
_IDLE_SURPRISE = 0.03
#: Of every figure: for the edges of launches, and the stamps' own errors.
_LEAST_ERROR = 0.01


class Stretches:
    """The scope, cut at its samples: how long each row ran in each piece, and what was counted."""

    def __init__(
        self, scope: Scope, occupancy: Occupancy, device: int, metric_ids: Sequence[str]
    ) -> None:
        start_ns, end_ns = scope.start_ns, scope.end_ns
        inner = np.union1d(*scope.readings(metric_ids[0])[:2])
        inner = inner[(inner > start_ns) & (inner < end_ns)]
        inner = np.union1d(inner[:: len(inner) // _MOST_STRETCHES + 1], inner[-1:])
        edges = np.concatenate(([start_ns], inner, [end_ns])).astype(np.int64)
        self._lengths_ns = np.diff(edges)

        amounts, covered_ns = np.array(
            [
                [how(scope.readings(i), edges[:-1], edges[1:]) for i in metric_ids]
                for how in (amount_within, covered_within)
            ]
        )
        # The scope's ends cut samples, of whose parts only the fine readings can tell.
        self._cut_heights = np.zeros(amounts.shape)
        for piece in 0, len(inner):
            found = scope.timeline.summaries(int(edges[piece]), int(edges[piece + 1]), metric_ids)
            for metric, summary in enumerate(map(found.get, metric_ids)):
                covered_ns[metric, piece] = summary.covered_ns if summary else 0
                amounts[metric, piece] = summary.mean * summary.covered_ns if summary else 0
                self._cut_heights[metric, piece] += abs(summary.maximum) if summary else 0
        self._covered = covered_ns >= _COVERED * self._lengths_ns
        self._amounts = amounts * self._lengths_ns / np.maximum(covered_ns, 1)

        window = scope.window(_COLUMNS)
        totals = np.pad(np.cumsum(occupancy.shares(device, window), 1), ((0, 0), (1, 0)))
        places = (edges - window.start_ns) / window.column_ns
        at_edges = [np.interp(places, range(window.columns + 1), total) for total in totals]
        self._times_ns = np.maximum(np.diff(at_edges), 0) * window.column_ns
        self._lumps_ns = np.array([*occupancy.rosters[device].lumps_ns, 0, 0])

        off = ~self._covered[0]
        # The sample that is not yet taken is no sign that the counters are off.
        off[-1] &= self._lengths_ns[-1] > 2 * scope.state.interval_ns or len(off) == 1
        #: For each row, the share of its time for which the counters gave nothing.
        self.uncounted: Floats = self._times_ns @ off / np.maximum(self._times_ns.sum(1), 1)

    def reconciled(
        self, metric: int, fit: Fit, times_ns: Floats, full_scale: float, period_ns: float
    ) -> Fit:
        """`times_ns` has the whole time for which each row's level holds."""
        known_ns = np.maximum(times_ns, 1)
        rescale = times_ns / np.maximum(self._times_ns.sum(1), 1)
        times = (self._times_ns * rescale[:, None])[:, self._covered[metric]]
        misses = self._amounts[metric, self._covered[metric]] - fit.levels @ times
        doubts = np.sqrt(np.abs(fit.covariance.diagonal()))
        # A fine reading that the scope cuts is divided by time, and not by what ran in its parts.
        slack = self._cut_heights[metric, self._covered[metric]] * period_ns / 2
        misses *= 1 - slack**2 / np.maximum(np.maximum(misses**2, slack**2), 1)

        # What the fit's own errors, drift and sampled timing can explain goes by their sizes.
        usual = ((doubts + _DRIFT * fit.levels)[:, None] * times) ** 2
        usual += (COVERAGE * fit.levels[:, None]) ** 2 * self._lumps_ns[:, None] * times
        explained = np.clip(misses, -np.sqrt(usual.sum(0)), np.sqrt(usual.sum(0)))
        surprises = np.append(np.full(len(times) - 1, _SURPRISE), _IDLE_SURPRISE) * full_scale
        surprising = ((doubts + surprises)[:, None] * times) ** 2
        moved = np.zeros(len(times))
        variances = (_shares_of(usual) @ np.minimum(COVERAGE * slack, np.abs(misses))) ** 2
        for amounts, weights in ((explained, usual), (misses - explained, surprising)):
            gains = _shares_of(weights)
            moved += gains @ amounts
            # Where several rows ran, it may have been another's.
            maybe = COVERAGE * np.sqrt(gains * (1 - gains)) * amounts
            variances += maybe.sum(1) ** 2 + (maybe**2).sum(1)

        levels = np.maximum(fit.levels + moved / known_ns, 0)
        # Where a row ran alone the samples are its own, and the fit's doubts count no more.
        left = 1 - (times * (1 - np.sqrt(1 - _shares_of(usual)))).sum(1) / known_ns
        covariance = fit.covariance * np.outer(left, left) + np.diag(variances / known_ns**2)
        return Fit(levels, covariance + _LEAST_ERROR**2 * np.outer(levels, levels))


def _shares_of(weights: Floats) -> Floats:
    """Of each column's sum."""
    shares: Floats = np.minimum(weights / np.maximum(weights.sum(0), 1e-300), 1)
    return shares
