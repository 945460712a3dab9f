"""A timeline with only some of its programs' work, or with that work under other names."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, cast

import numpy as np

from glmon.analysis.kernels import Rows
from glmon.model.events import Operation
from glmon.model.timeline import Activity, Timeline, Window


def queues_of(timeline: Timeline, pid: int, name: str) -> list[int]:
    return [q.id for q in timeline.queues.values() if (q.pid, q.program) == (pid, name)]


def narrowed(timeline: Timeline, *, queues: Collection[int]) -> Timeline:
    """Its launches, durations, events, counts and activity are only those of these queues.

    So the rest of the work seems not to have run: it is no ground for energy or idle time.
    """
    ids = list(queues)
    return rewritten(timeline, lambda rows: rows.compress(np.isin(rows["queue"], ids)))


def rewritten(
    timeline: Timeline,
    change: Callable[[Rows], Rows],
    operations: Mapping[int, Operation] | None = None,
) -> Timeline:
    """All its rows of traced work go through `change`, which may use these other operations."""
    return cast(Timeline, _Rewritten(timeline, change, operations))


class _Rewritten:
    def __init__(
        self,
        whole: Timeline,
        change: Callable[[Rows], Rows],
        operations: Mapping[int, Operation] | None,
    ) -> None:
        self._whole, self._change = whole, change
        if operations is not None:
            self.operations = operations

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def activity(self, window: Window, through: Callable[[Rows], Rows] | None = None) -> Activity:
        change = self._change
        return self._whole.activity(window, (lambda r: through(change(r))) if through else change)

    def launches(self, start_ns: int | None = None, end_ns: int | None = None) -> Rows:
        return self._change(self._whole.launches(start_ns, end_ns))

    def durations(self, start_ns: int | None = None, end_ns: int | None = None) -> Rows:
        return self._change(self._whole.durations(start_ns, end_ns))

    def counts(self, start_ns: int | None = None, end_ns: int | None = None) -> Rows:
        return self._change(self._whole.counts(start_ns, end_ns))

    def events(self, start_ns: int | None = None, end_ns: int | None = None) -> Iterator[Rows]:
        return filter(len, map(self._change, self._whole.events(start_ns, end_ns)))

    def counts_over_time(
        self, start_ns: int | None = None, end_ns: int | None = None
    ) -> Iterator[Rows]:
        return filter(len, map(self._change, self._whole.counts_over_time(start_ns, end_ns)))
