"""The ranges that were not seen to end. They have no events, so they are known by their calls."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from glmon.analysis.kernels import Rows
from glmon.analysis.launches import enqueued_ns
from glmon.analysis.membership import Membership, range_ids
from glmon.model.calls import Life
from glmon.model.events import Kind
from glmon.model.timeline import Readings, Timeline


def unended_ranges(timeline: Timeline) -> dict[str, Readings]:
    """By phase, one for each program that has any."""
    by_name = defaultdict(list)
    for (name, _), limits in unended_by_program(timeline).items():
        by_name[name].append(limits)
    tables = {name: np.array(pairs, np.int64) for name, pairs in by_name.items()}
    return {name: Readings(t[:, 0], t[:, 1], np.ones(len(t))) for name, t in tables.items()}


def unended_by_program(timeline: Timeline) -> dict[tuple[str, int], tuple[int, int]]:
    """By phase and pid, a range from as early as it is known to have been open.

    It lasts until its program died or was last watched, or else until its last call ended.
    """
    totals, ids = timeline.durations(), range_ids(timeline)
    _, last_ns = timeline.span() or (0, 0)
    pids = {queue.id: queue.pid for queue in timeline.queues.values()}
    found: dict[tuple[str, int], tuple[int, int]] = {}
    ranges = totals[np.isin(totals["operation"], list(ids.values()))]
    ended_ns = _last_ends(ranges, "operation", pids)
    sampled = set(ranges["operation"][ranges["weight"] > ranges["timed"]].tolist())
    for (name, pid), end_ns in _last_calls(timeline, totals, pids).items():
        number = ids.get(name, -1)
        since_ns = ended_ns.get((number, pid), 0)
        # After a sampled range there may have been others that ended.
        if end_ns > since_ns and number not in sampled:
            queues = [queue for queue, owner in pids.items() if owner == pid]
            if (
                start_ns := _first_call_after(timeline, name, queues, since_ns, end_ns)
            ) is not None:
                found[name, pid] = start_ns, end_ns
    for item in timeline.state().running:
        operation = timeline.operations.get(item.operation)
        if operation and operation.kind is Kind.PHASE:
            found[operation.name, pids.get(item.queue, 0)] = item.since_ns, last_ns
    lives = [each for each in timeline.subjects.values() if isinstance(each, Life)]
    # A program that exits ends its ranges, but for those of threads that it leaves running.
    cut_short = {life.pid: life.end_ns or last_ns for life in lives if life.exit_status is None}
    return {
        (name, pid): (start_ns, max(end_ns, cut_short.get(pid, 0)))
        for (name, pid), (start_ns, end_ns) in found.items()
    }


def _last_ends(rows: Rows, field: str, pids: dict[int, int]) -> dict[tuple[int, int], int]:
    """By each value of that field, and pid."""
    rows = rows.take(np.argsort(rows["end_ns"]))
    triples = rows[[field, "queue", "end_ns"]].tolist()
    return {(value, pids.get(queue, 0)): end_ns for value, queue, end_ns in triples}


def _last_calls(
    timeline: Timeline, totals: Rows, pids: dict[int, int]
) -> dict[tuple[str, int], int]:
    """By phase and pid, when the last thing that was enqueued or begun in it ended."""
    phased = [variant for variant in timeline.variants.values() if variant.phases]
    rows = totals[np.isin(totals["variant"], [variant.id for variant in phased])]
    found: dict[tuple[str, int], int] = {}
    for (variant, pid), end_ns in _last_ends(rows, "variant", pids).items():
        for name in timeline.variants[variant].phases:
            found[name, pid] = max(found.get((name, pid), 0), end_ns)
    return found


def _first_call_after(
    timeline: Timeline, name: str, queues: list[int], since_ns: int, until_ns: int
) -> int | None:
    """Commands that were enqueued before `since_ns` may well run after it, and do not count."""
    membership = Membership(timeline, name)

    def own(rows: Rows) -> Rows:
        return rows.compress(membership.of(rows) & np.isin(rows["queue"], queues))

    if not since_ns:
        since_ns = int(own(timeline.durations())["start_ns"].min())
        events = (own(chunk) for chunk in timeline.events(since_ns, since_ns + 1))
        return min([since_ns, *(int(enqueued_ns(part).min()) for part in events if len(part))])
    for chunk in map(own, timeline.events(since_ns, until_ns + 1)):
        # Nobody saw when an inferred event was enqueued.
        if len(later := chunk["queued_ns"][chunk["queued_ns"] > since_ns]):
            return int(later.min())
    return None
