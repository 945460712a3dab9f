"""The device memory that programs hold, by where they allocated it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from fractions import Fraction
from itertools import chain
from typing import NamedTuple

import numpy as np

from glmon.analysis.kernels import Rows
from glmon.analysis.membership import variant_phases
from glmon.analysis.sites import counted, place_of, site_of
from glmon.model.calls import NO_SITE, Allocation, Frame, Site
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
    scales = _scales(chain.from_iterable(groups.values()))
    found = (_holding(timeline, group, scales.get(kind)) for (kind, _), group in groups.items())
    return sorted((held for held in found if held.bytes > 0), key=lambda held: -held.bytes)


def _scales(counts: Iterable[tuple[Allocation, Rows]]) -> dict[str, Fraction]:
    """For each kind with estimates, what brings them down to no more than there is in all.

    The tracer books the opposite of their error under no site. If that is positive it stays there,
    since it may be from a call that was never drawn.
    """
    estimated: Counter[str] = Counter()
    unsited: Counter[str] = Counter()
    for allocation, rows in counts:
        size = int(rows["amount"].sum())
        estimated[allocation.kind] += size if allocation.estimated else 0
        unsited[allocation.kind] += size if allocation.site == NO_SITE else 0
    return {
        kind: Fraction(min(max(size + unsited[kind], 0), size), size)
        for kind, size in estimated.items()
        if size > 0
    }


def _holding(
    timeline: Timeline, group: list[tuple[Allocation, Rows]], scale: Fraction | None
) -> Holding:
    factor = 1 if scale is None else scale

    def total(field: str) -> int:
        parts = ((int(its[field].sum()), each.estimated) for each, its in group)
        return sum(math.ceil(factor * part) if estimated else part for part, estimated in parts)

    first, _ = max(group, key=lambda pair: pair[1]["amount"].sum())
    rows = np.concatenate([its for _, its in group])
    variant = int(np.bincount(rows["variant"], rows["amount"]).argmax())
    return Holding(
        first.kind,
        site_of(timeline.subjects, first.site),
        total("number"),
        total("amount"),
        any(allocation.estimated and its["amount"].sum() for allocation, its in group)
        or (first.site == NO_SITE and scale is not None),
        variant_phases(timeline, variant),
        tuple(allocation.id for allocation, _ in group),
    )
