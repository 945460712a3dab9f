"""How often each kernel or transfer ran, and for how long."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from glmon.model.clock import SECOND
from glmon.model.events import Kind, Operation
from glmon.model.frozen import frozen
from glmon.model.timeline import Timeline

Rows = NDArray[np.void]


@frozen
class OperationStats:
    """Durations are None when no launch was timed."""

    operation: Operation
    launches: int
    timed: int
    bytes: int
    total_ns: float | None = None
    mean_ns: float | None = None
    p50_ns: float | None = None
    p95_ns: float | None = None
    max_ns: float | None = None
    #: Of all kernels' time. None for what is not a kernel, and where no kernel took any time.
    share: float | None = None

    @property
    def estimated(self) -> bool:
        """Whether some launches went untimed: sampled out, lost, failed or not yet ended.

        Then every duration is from a sample, the longest too.
        """
        return self.timed < self.launches or self.operation.kind is Kind.UNEXPLAINED

    @property
    def launches_in_total(self) -> float:
        """How many launches `total_ns` stands for, and with it the energy and the bytes.

        `launches` also counts those that were lost, and in a range those that only began to wait.
        """
        return self.total_ns / self.mean_ns if self.total_ns and self.mean_ns else self.launches

    @property
    def bytes_per_second(self) -> float | None:
        """Of a transfer, while it ran."""
        if not (self.bytes and self.total_ns and self.operation.copies_its_bytes):
            return None
        return self.bytes / self.total_ns * SECOND


def operation_stats(
    timeline: Timeline, start_ns: int | None = None, end_ns: int | None = None
) -> list[OperationStats]:
    """An entry for each operation launched in the range, the largest total first."""
    tallies = timeline.launches(start_ns, end_ns)
    durations = timeline.durations(start_ns, end_ns)
    operations = timeline.operations
    size = max(operations) + 1

    def sums(rows: Rows, name: str) -> NDArray[np.float64]:
        return np.bincount(rows["operation"], rows[name], size).astype(np.float64)

    timed, weights, totals = (sums(durations, name) for name in ("timed", "weight", "total_ns"))
    launches, sizes = sums(tallies, "launches"), sums(tallies, "bytes")
    if is_part(timeline, start_ns, end_ns) and not timeline.losses(start_ns, end_ns).lost_events:
        # Tallies say when launches were enqueued, and only to the nearest poll. Where every launch
        # was timed, the events say exactly which of them ran in the range.
        by_events = (timed > 0) & (timed == weights)
        if start_ns is not None and end_ns is not None and len(tallies):
            by_events |= end_ns - start_ns < (tallies["end_ns"] - tallies["start_ns"]).min()
        by_events |= launches == 0
        sizes = np.where(by_events, sums(durations, "bytes"), sizes)
        launches = np.where(by_events, weights, launches)
    launches = np.maximum(launches, timed)

    longest = np.zeros(size, np.int64)
    np.maximum.at(longest, durations["operation"], durations["max_ns"])
    medians, tails = quantiles(durations, durations["operation"], size, (0.5, 0.95))
    figures = (totals, totals / np.maximum(weights, 1), medians, tails, longest)
    present = np.flatnonzero(launches)
    present = present[np.lexsort((-launches[present], -totals[present]))]
    counts = np.stack((launches, timed, sizes))[:, present].T.astype(np.int64).tolist()
    times = np.stack(figures)[:, present].T.tolist()
    listed = [operations[index] for index in present.tolist()]
    kernels_ns = sum(totals[[o.id for o in listed if o.kind is Kind.KERNEL]].tolist())
    stats = []
    for operation, count, time in zip(listed, counts, times, strict=True):
        share = time[0] / kernels_ns if kernels_ns and operation.kind is Kind.KERNEL else None
        stats.append(OperationStats(operation, *count, *([*time, share] if count[1] else ())))
    return stats


def total_ns(stats: Iterable[OperationStats]) -> float:
    return sum(item.total_ns or 0 for item in stats)


def sums_by_variant(rows: Rows, *fields: str) -> Iterator[tuple[int, int, list[float]]]:
    """Each operation and variant, with its sums of those fields."""
    keys = rows["operation"].astype(np.int64) << 16 | rows["variant"]
    pairs, pair_of_row = np.unique(keys, return_inverse=True)
    sums = np.array([np.bincount(pair_of_row, rows[field]) for field in fields]).T
    for pair, figures in zip(pairs.tolist(), sums.tolist(), strict=True):
        yield *divmod(pair, 1 << 16), figures


def timed_one_in(stats: Sequence[OperationStats], shed_events: int) -> int:
    """How many launches each timed one stands for, on average."""
    # Not by the counts of launches, which include lost ones. Shed ones were timed.
    stood_for = sum(row.total_ns / row.mean_ns for row in stats if row.total_ns and row.mean_ns)
    return max(round(stood_for / max(sum(row.timed for row in stats) + shed_events, 1)), 1)


def quantiles(
    durations: Rows, groups: NDArray[np.integer], size: int, shares: tuple[float, ...]
) -> NDArray[np.float64]:
    """For each share, that quantile of each of `size` groups of histogram rows; NaN if empty.

    It is the mean of the bin that holds the quantile, so within 9%, and exact for a constant.
    """
    result = np.full((len(shares), size), np.nan)
    if not len(durations):
        return result
    bins, bin_of_row = np.unique(
        groups.astype(np.int64) << 16 | durations["bin"], return_inverse=True
    )
    weights = np.bincount(bin_of_row, durations["weight"])
    means = np.bincount(bin_of_row, durations["total_ns"]) / weights
    present, firsts = np.unique(bins >> 16, return_index=True)
    lasts = np.append(firsts[1:], len(bins)) - 1
    running = np.cumsum(weights)
    before = running[firsts] - weights[firsts]
    for index, share in enumerate(shares):
        found = np.searchsorted(running, before + share * (running[lasts] - before))
        result[index, present] = means[np.clip(found, firsts, lasts)]
    return result


def is_part(timeline: Timeline, start_ns: int | None, end_ns: int | None) -> bool:
    first, last = timeline.span() or (0, 0)
    return (start_ns is not None and start_ns > first) or (end_ns is not None and end_ns < last)
