"""What a lane of phases needs and `Timeline.activity` lacks: threads, depths and open ranges."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from glmon.analysis.membership import range_ids, variant_phases
from glmon.model.events import PHASES_API
from glmon.model.timeline import Timeline

_MOST_EVENTS_SEARCHED = 2_000_000
_FIELDS = ["operation", "global_y", "global_x", "variant"]


class Nesting(NamedTuple):
    """Of one of a phase's ranges, which stands for all."""

    #: None where it is unknown.
    thread: int | None = None
    depth: int = 0


class OpenRange(NamedTuple):
    queue: int
    operation: int
    start_ns: int
    end_ns: int


def places_of(timeline: Timeline, wanted: Mapping[int, tuple[int, int]]) -> dict[int, Nesting]:
    """By operation id. `wanted` gives for each a time in which it had a range.

    One with no event there, because it is still open or is long past, goes by what lay in it.
    """
    found: dict[int, Nesting] = {}
    around: dict[int | None, Nesting] = {}
    ids, searched = range_ids(timeline), 0
    phases = list(ids.values())
    for limits in sorted(set(wanted.values())):
        lacking = {phase for phase, its in wanted.items() if its == limits} - found.keys()
        for chunk in timeline.events(*limits) if lacking else ():
            ranges = chunk.compress(np.isin(chunk["operation"], phases))
            # Workers that share names all count as the first of them.
            ranges = ranges.take(np.argsort(ranges["global_y"], kind="stable"))
            firsts = ranges.take(np.unique(ranges["operation"], return_index=True)[1])
            for phase, thread, depth, number in firsts[_FIELDS].tolist():
                found.setdefault(phase, Nesting(thread, depth))
                for at, name in enumerate(variant_phases(timeline, number)):
                    around.setdefault(ids.get(name), Nesting(thread, at))
            searched += len(chunk)
            if lacking <= found.keys() or searched > _MOST_EVENTS_SEARCHED:
                break
        if searched > _MOST_EVENTS_SEARCHED:
            break
    if wanted.keys() - found.keys() - around.keys():
        for variant in timeline.variants.values():
            for at, name in enumerate(variant.phases):
                around.setdefault(ids.get(name), Nesting(None, at))
    return {phase: found.get(phase) or around.get(phase) or Nesting() for phase in wanted}


def open_ranges(timeline: Timeline) -> list[OpenRange]:
    """Only the innermost is told of as running. Those around it have no event until they end."""
    from glmon.analysis.unended import unended_by_program

    ids = range_ids(timeline)
    queues = {queue.pid: queue.id for queue in timeline.queues.values() if queue.api == PHASES_API}
    return [
        OpenRange(queues[pid], ids[name], *limits)
        for (name, pid), limits in unended_by_program(timeline).items()
        if name in ids and pid in queues
    ]
