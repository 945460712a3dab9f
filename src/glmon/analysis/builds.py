"""The differently built kernels beneath one name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.analysis.kernels import OperationStats, Rows, sums_by_variant
from glmon.model.events import Build
from glmon.model.timeline import Timeline

_SHORT_DIGEST = 8


def build_label(build: Build) -> str:
    return build.digest[:_SHORT_DIGEST]


class BuildStats(NamedTuple):
    build: Build
    #: The ids that its rows have: one for each set of phases that it ran in.
    variants: tuple[int, ...]
    launches: int
    timed: int
    #: None when no launch was timed.
    total_ns: float | None
    mean_ns: float | None


def build_numbers(timeline: Timeline, variants: NDArray[np.integer]) -> NDArray[np.intp]:
    """For each of these variant ids, a number that only those of one build share. 0 is unknown."""
    numbers: dict[Build | None, int] = {None: 0}
    table = np.zeros(max(timeline.variants) + 2, np.intp)
    for variant in timeline.variants.values():
        table[variant.id] = numbers.setdefault(variant.build, len(numbers))
    return table.take(variants, mode="clip")


def builds_by_operation(
    timeline: Timeline, launches: Rows, durations: Rows, stats: Iterable[OperationStats] = ()
) -> dict[int, list[BuildStats]]:
    """Each kernel's builds, the largest total first. None for a recording that has none.

    Where `stats` count a kernel's launches in a range by its events, so are its builds'.
    """
    tallied = np.bincount(launches["operation"], launches["launches"], max(timeline.operations) + 1)
    by_events = [s.operation.id for s in stats if s.launches != tallied[s.operation.id]]
    launches = launches.compress(~np.isin(launches["operation"], by_events))
    sums: dict[tuple[int, Build], NDArray[np.float64]] = defaultdict(lambda: np.zeros(4))
    ids: dict[tuple[int, Build], set[int]] = defaultdict(set)
    figures = (launches, ("launches",), 0), (durations, ("timed", "weight", "total_ns"), 1)
    for rows, names, at in figures:
        for operation, number, part in sums_by_variant(rows, *names):
            variant = timeline.variants.get(number)
            if variant and variant.build:
                sums[operation, variant.build][at : at + len(names)] += part
                ids[operation, variant.build].add(variant.id)
    found: dict[int, list[BuildStats]] = defaultdict(list)
    for key, total in sorted(sums.items(), key=lambda item: (-item[1][3], -item[1][0])):
        count, timed, weight, total_ns = total.tolist()
        times = (total_ns, total_ns / weight) if weight else (None, None)
        counts = int(max(count or weight, timed)), int(timed)
        found[key[0]].append(BuildStats(key[1], tuple(sorted(ids[key])), *counts, *times))
    return dict(found)
