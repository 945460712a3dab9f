"""Makes up for events that were overwritten before they were read, so that no total shrinks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence

from glmon.model.events import EVENT, MAX_EVENT_WEIGHT, Event, Flag, Timing
from glmon.trace.ring.columns import column

_MAX_SLICES = 64
_MAX_ROWS = 4096


def stand_ins(
    totals: Iterable[tuple[int, int, int, int]],
    read: Sequence[bytearray],
    period: range,
    untrusted_queues: Container[int],
) -> bytes:
    """`Flag.SUMMARY` events for whatever `totals` has and `read` lacks.

    A total is an operation, a queue, a weight and a time. The lost events ended in `period`, before
    any that were read. Where a queue's stamps are not to be trusted, neither is its time, and they
    are taken to be like those that were read.
    """
    weights, times_ns = _sums(read)
    firsts = [min(column(block, "end_ns")) for block in read[:1]]
    end_ns = max(period.start, min([period.stop, *firsts]))
    missing = []
    for operation, queue, weight, total_ns in totals:
        pair = operation, queue
        weight, total_ns = weight - weights[pair], total_ns - times_ns[pair]
        if queue in untrusted_queues:
            total_ns = weight * times_ns[pair] // max(weights[pair], 1)
        if 0 < weight <= MAX_EVENT_WEIGHT and 0 < total_ns // weight <= period.stop:
            missing.append((operation, queue, weight, total_ns))
    slices = max(1, min(_MAX_SLICES, _MAX_ROWS // max(len(missing), 1)))
    spread = range(period.start, end_ns)
    return b"".join(row for each in missing for row in _spread(*each, spread, slices))


def _sums(read: Sequence[bytearray]) -> tuple[Counter[tuple[int, int]], Counter[tuple[int, int]]]:
    weights: Counter[tuple[int, int]] = Counter()
    times_ns: Counter[tuple[int, int]] = Counter()
    fields = ("operation", "queue", "weight", "start_ns", "end_ns", "flags")
    failed = Flag.FAILED.value
    for block in read:
        for operation, queue, weight, start, end, flags in zip(*(column(block, f) for f in fields)):
            if not flags & failed:
                weights[operation, queue] += weight
                times_ns[operation, queue] += weight * (end - start)
    return weights, times_ns


def _spread(
    operation: int, queue: int, weight: int, total_ns: int, period: range, slices: int
) -> Iterator[bytes]:
    slices = min(slices, weight)
    mean_ns = round(total_ns / weight)
    for index in range(slices):
        end_ns = period.start + len(period) * (index + 1) // slices
        yield EVENT.pack(
            *Event(
                start_ns=end_ns - mean_ns,
                end_ns=end_ns,
                timing=Timing.HOST,
                flags=Flag.SUMMARY,
                operation=operation,
                queue=queue,
                weight=weight * (index + 1) // slices - weight * index // slices,
            )
        )
