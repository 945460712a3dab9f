"""The kernel table's rows when it is split by program, or shows only one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, replace
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from glmon.analysis.kernels import OperationStats, total_ns
from glmon.analysis.narrowing import narrowed, queues_of
from glmon.model.events import Kind
from glmon.model.frozen import frozen
from glmon.model.program_metrics import Owner
from glmon.model.timeline import Timeline, Window
from glmon.tui.state.overlap import OverlapStats, overlap_stats

#: A script may start thousands of programs. Past the busiest of them, the rest share their rows.
_MOST_PROGRAMS = 32


class Grouping(NamedTuple):
    """At most one of the two is set."""

    only: Owner | None = None
    split: bool = False


@frozen
class ProgramStats(OverlapStats):
    """One program's part of an operation."""

    _: KW_ONLY
    #: None for all those past the limit.
    program: Owner | None
    #: Whether it is all of the operation. Only then is the operation's energy this row's too.
    whole: bool


def identity_of(row: OperationStats) -> Hashable:
    return (row.operation.id, row.program) if isinstance(row, ProgramStats) else row.operation.id


def program_of(row: OperationStats) -> Owner | None:
    return row.program if isinstance(row, ProgramStats) else None


def is_whole(row: OperationStats) -> bool:
    return not isinstance(row, ProgramStats) or row.whole


def part_of(timeline: Timeline, program: Owner | None) -> Timeline:
    """That program's work, or with None all of it."""
    if program is None:
        return timeline
    return narrowed(timeline, queues=queues_of(timeline, program.pid, program.name))


def program_rows(
    timeline: Timeline,
    limits: tuple[int | None, int | None],
    grouping: Grouping,
    stats: Sequence[OperationStats],
) -> list[OperationStats]:
    """The largest first. Shares are of the kernels that the rows list. `stats` are everyone's."""
    timeline = cast("Timeline", _ReadOnce(timeline))
    queues = {grouping.only: None} if grouping.only else _busiest(timeline, limits)
    parts = [
        (program, row)
        for program, ids in queues.items()
        for row in overlap_stats(
            part_of(timeline, program) if ids is None else narrowed(timeline, queues=ids), *limits
        )
        if row.operation.kind.on_device
    ]
    kernels_ns = total_ns(row for _, row in parts if row.operation.kind is Kind.KERNEL)
    counts = {row.operation.id: (row.launches, row.timed) for row in stats}
    rows: list[OperationStats] = []
    for program, row in parts:
        share = None if row.share is None else (row.total_ns or 0) / kernels_ns
        whole = counts.get(row.operation.id) == (row.launches, row.timed)
        rows.append(ProgramStats(**vars(replace(row, share=share)), program=program, whole=whole))
    return sorted(rows, key=lambda row: -(row.total_ns or 0))


def _busiest(
    timeline: Timeline, limits: tuple[int | None, int | None]
) -> dict[Owner | None, list[int] | None]:
    """The ids of each program's queues."""
    durations, known = timeline.durations(*limits), timeline.queues
    times = Counter[int](dict.fromkeys(np.unique(timeline.launches(*limits)["queue"]).tolist(), 0))
    if limits[0] is not None:
        # Those whose commands only reach into the range.
        times.update(dict.fromkeys(timeline.activity(Window(limits[0], 1, 1)).queues.tolist(), 0))
    ids, places = np.unique(durations["queue"], return_inverse=True)
    totals = np.bincount(places, durations["total_ns"], len(ids))
    times.update(dict(zip(ids.tolist(), totals.tolist(), strict=True)))
    owners: dict[int, Owner | None] = {}
    busy = Counter[Owner]()
    for number, time_ns in times.items():
        if not number or (queue := known.get(number)) is None:
            owners[number] = None
        elif queue.number:
            owner = owners[number] = Owner(queue.program, queue.pid)
            busy[owner] += time_ns
    apart = dict(busy.most_common(_MOST_PROGRAMS))
    found: dict[Owner | None, list[int]] = {}
    for number, each in owners.items():
        found.setdefault(each if each in apart else None, []).append(number)
    return dict(found)


class _ReadOnce:
    """Or each program's rows would cost a reading of all programs'."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.launches, self.durations = cache(timeline.launches), cache(timeline.durations)
        self.losses = cache(timeline.losses)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._timeline, name)
