"""A timeline with only some of its programs' work."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from glmon.analysis.kernels import Rows
from glmon.model.timeline import Timeline


def variants_in(timeline: Timeline, phase: str) -> list[int]:
    return [variant.id for variant in timeline.variants.values() if phase in variant.phases]


def queues_of(timeline: Timeline, pid: int, name: str) -> list[int]:
    return [q.id for q in timeline.queues.values() if (q.pid, q.program) == (pid, name)]


def narrowed(
    timeline: Timeline,
    *,
    queues: Collection[int] | None = None,
    variants: Collection[int] | None = None,
) -> Timeline:
    """Its launches, durations, events and counts are only those. All else is as it was.

    So the rest of the work seems not to have run: it is no ground for energy or idle time.
    """
    return cast(Timeline, _Narrowed(timeline, {"queue": queues, "variant": variants}))


class _Narrowed:
    def __init__(self, whole: Timeline, wanted: dict[str, Collection[int] | None]) -> None:
        self._whole = whole
        self._wanted = {field: list(ids) for field, ids in wanted.items() if ids is not None}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def launches(self, start_ns: int | None = None, end_ns: int | None = None) -> Rows:
        return self._kept(self._whole.launches(start_ns, end_ns))

    def durations(self, start_ns: int | None = None, end_ns: int | None = None) -> Rows:
        return self._kept(self._whole.durations(start_ns, end_ns))

    def counts(self, start_ns: int | None = None, end_ns: int | None = None) -> Rows:
        return self._kept(self._whole.counts(start_ns, end_ns))

    def events(self, start_ns: int | None = None, end_ns: int | None = None) -> Iterator[Rows]:
        return filter(len, map(self._kept, self._whole.events(start_ns, end_ns)))

    def counts_over_time(
        self, start_ns: int | None = None, end_ns: int | None = None
    ) -> Iterator[Rows]:
        return filter(len, map(self._kept, self._whole.counts_over_time(start_ns, end_ns)))

    def _kept(self, rows: Rows) -> Rows:
        chosen: NDArray[np.bool_] = np.ones(len(rows), bool)
        for field, ids in self._wanted.items():
            chosen &= np.isin(rows[field], ids)
        return rows.compress(chosen)
