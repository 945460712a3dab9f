"""The device memory that programs hold, by where they allocated it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from glmon.analysis.kernels import Rows
from glmon.analysis.sites import counted, place_of, site_of
from glmon.model.calls import Allocation, Frame, Site
from glmon.model.timeline import Timeline

#: With fewer live objects than this behind them, sampled sites say too little of the rest.
_FEWEST_TO_SCALE = 20


class Holding(NamedTuple):
    """What one place has allocated, of one kind, and not released."""

    kind: str
    site: Site | None
    objects: int
    bytes: int
    #: It includes a part of what was allocated too fast for each stack to be taken.
    estimated: bool
    #: Those in which most of its bytes were allocated.
    phases: tuple[str, ...]
    #: The ids of its `Allocation`s, which find its rows in `Timeline.counts_over_time`.
    subjects: tuple[int, ...]


def holdings(timeline: Timeline, counts: Rows, queues: Collection[int]) -> list[Holding]:
    """The largest first, for the program with those queues. `counts` run from the start."""
    counts = counts.compress(np.isin(counts["queue"], list(queues)))
    groups: dict[tuple[str, Frame | None], list[tuple[Allocation, Rows]]] = defaultdict(list)
    for allocation, its in counted(Allocation, timeline.subjects, counts):
        site = site_of(timeline.subjects, allocation.site)
        groups[allocation.kind, place_of(site) if site else None].append((allocation, its))
    found = [held for group in groups.values() if (held := _holding(timeline, group)).bytes > 0]
    kinds = dict.fromkeys(held.kind for held in found)
    shared = [held for kind in kinds for held in _shared_out([h for h in found if h.kind == kind])]
    return sorted(shared, key=lambda held: -held.bytes)


def _holding(timeline: Timeline, group: list[tuple[Allocation, Rows]]) -> Holding:
    first, _ = max(group, key=lambda pair: pair[1]["amount"].sum())
    rows = np.concatenate([its for _, its in group])
    variant = timeline.variants.get(int(np.bincount(rows["variant"], rows["amount"]).argmax()))
    return Holding(
        first.kind,
        site_of(timeline.subjects, first.site),
        int(rows["number"].sum()),
        int(rows["amount"].sum()),
        False,
        variant.phases if variant else (),
        tuple(allocation.id for allocation, _ in group),
    )


def _shared_out(alike: list[Holding]) -> list[Holding]:
    """Gives what has no site to the sites that hold many objects of about its size."""
    rest = next((held for held in alike if held.site is None and held.objects > 0), None)
    if rest is None:
        return alike
    size = rest.bytes / rest.objects
    takers = [
        held
        for held in alike
        if held.site and held.objects >= _FEWEST_TO_SCALE
        if size / 4 <= held.bytes / held.objects <= 4 * size
    ]
    if not takers:
        return alike
    result = [held for held in alike if held is not rest and held not in takers]
    objects, size_left, weight = rest.objects, rest.bytes, sum(held.bytes for held in takers)
    for held in takers:
        more_objects, more_bytes = objects * held.bytes // weight, size_left * held.bytes // weight
        result.append(
            held._replace(
                objects=held.objects + more_objects,
                bytes=held.bytes + more_bytes,
                estimated=True,
                subjects=held.subjects + rest.subjects,
            )
        )
        objects, size_left = objects - more_objects, size_left - more_bytes
        weight -= held.bytes
    return result
