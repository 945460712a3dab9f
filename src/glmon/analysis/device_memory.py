"""The device memory that programs hold, by where they allocated it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from glmon.analysis.kernels import Rows
from glmon.analysis.membership import variant_phases
from glmon.analysis.sites import counted, place_of, site_of
from glmon.model.calls import Allocation, Frame, Site
from glmon.model.timeline import Timeline


class Holding(NamedTuple):
    """What one place has allocated, of one kind, and not released."""

    kind: str
    site: Site | None
    objects: int
    bytes: int
    #: From a sample, since it allocated too fast for each stack to be taken.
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
    return sorted(found, key=lambda held: -held.bytes)


def _holding(timeline: Timeline, group: list[tuple[Allocation, Rows]]) -> Holding:
    first, _ = max(group, key=lambda pair: pair[1]["amount"].sum())
    rows = np.concatenate([its for _, its in group])
    variant = int(np.bincount(rows["variant"], rows["amount"]).argmax())
    return Holding(
        first.kind,
        site_of(timeline.subjects, first.site),
        int(rows["number"].sum()),
        int(rows["amount"].sum()),
        any(allocation.estimated and its["amount"].sum() for allocation, its in group),
        variant_phases(timeline, variant),
        tuple(allocation.id for allocation, _ in group),
    )
