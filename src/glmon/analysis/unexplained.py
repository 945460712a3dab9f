"""Where queues were busy with commands that were not timed, and cannot be told apart."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmon.analysis.scope import Scope
from glmon.model.events import Kind, Operation, Queue
from glmon.model.timeline import Window

_COLUMNS = 1024


class Stall(NamedTuple):
    start_ns: int
    #: The same, counted from the timeline's start.
    elapsed_s: float
    length_ns: int
    #: Its `suspects` are what it could be.
    operation: Operation
    queue: Queue | None


def longest_stalls(scope: Scope, most: int) -> list[Stall]:
    """The longest stretches of unexplained time, in the order in which they happened."""
    wanted = [item.operation.id for item in scope.of_kind(Kind.UNEXPLAINED)]
    if not wanted:
        return []
    window = scope.window(_COLUMNS)
    busy = np.zeros(window.columns)
    for part, activity in scope.activities(window):
        busy[part] = activity.busy[np.isin(activity.operations, wanted)].sum(0)
    # A stall that fills many columns is looked for in only one of them.
    found: set[Stall] = set()
    for _ in range(4 * most):
        column = int(busy.argmax())
        if busy[column] <= 0:
            break
        busy[column] = 0
        one = Window(window.start_ns + column * window.column_ns, window.column_ns, 1)
        for stall in _stalls_in(scope, one, wanted):
            found.add(stall)
            first = (stall.start_ns - window.start_ns) // window.column_ns
            last = (stall.start_ns + stall.length_ns - window.start_ns) // window.column_ns
            busy[max(first + 1, 0) : max(last, 0)] = 0
    longest = sorted(found, key=lambda stall: (-stall.length_ns, stall.start_ns))[:most]
    return sorted(longest, key=lambda stall: stall.start_ns)


def _stalls_in(scope: Scope, column: Window, wanted: list[int]) -> list[Stall]:
    timeline = scope.timeline
    rows = [
        (start_ns, end_ns - start_ns, operation, queue)
        for chunk in timeline.events(column.start_ns, column.end_ns)
        for start_ns, end_ns, operation, queue in chunk[np.isin(chunk["operation"], wanted)][
            ["start_ns", "end_ns", "operation", "queue"]
        ].tolist()
    ]
    if not rows:  # Only summaries are kept of that time.
        activity = timeline.activity(column)
        pairs = zip(activity.operations.tolist(), activity.queues.tolist(), strict=True)
        rows = [
            (column.start_ns, round(share * column.column_ns), *pair)
            for pair, share in zip(pairs, activity.busy[:, 0].tolist(), strict=True)
            if pair[0] in wanted and share
        ]
    operations, queues = timeline.operations, timeline.queues
    return [
        Stall(start_ns, scope.elapsed_s(start_ns), length_ns, operations[number], queues.get(queue))
        for start_ns, length_ns, number, queue in rows
        if scope.start_ns <= start_ns <= scope.end_ns
    ]
