"""Shares rows among charts: first a little for those that matter, then more, then the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from glmon.model.metrics import Quality
from glmon.tui.panels.sections import Rank, Section, Track
from glmon.tui.state.arrangement import Arrangement


class Heights(NamedTuple):
    """The rows of one section, without its rule. A chart with none is written in the rule."""

    section: Section
    tracks: list[int]
    cores: int

    @property
    def total(self) -> int:
        return 1 + sum(self.tracks) + self.cores


# For each rank: in which round it grows to how many rows, and its part of what is left at the end.
_GROWTH = {
    Rank.MAIN: (((0, 1), (2, 2), (5, 3), (8, 4), (11, 6)), 3),
    Rank.SECOND: (((4, 2), (9, 3)), 2),
    Rank.THIRD: (((7, 2),), 1),
    Rank.MINOR: ((), 0),
}
_GPU_ROW = (((0, 1), (8, 2)), 1)
_LEADER = (((3, 2), (9, 3)), 2)
_LAST_IN_LINE = (((10, 2),), 1)
_EXPANDED_MINOR = (((10, 2),), 1)
_RULE_ROUND, _CORES_ROUND = 1, 6
_CORES, _RULE = -1, -2
_OPTIONAL = ("disk", "network")


def share_rows(
    sections: Sequence[Section], rows: int, core_rows: int, arrangement: Arrangement
) -> list[Heights]:
    wishes: list[tuple[int, int, int, int]] = []
    weights: dict[tuple[int, int], int] = {}
    for at, section in enumerate(sections):
        optional = section.panel in _OPTIONAL and not (
            arrangement.expanded or arrangement.asked.get(section.panel)
        )
        if not optional:
            wishes.append((_RULE_ROUND, _RULE, at, 0))
        if len(section.cores) > 1:
            wishes.append((_CORES_ROUND, _CORES, at, core_rows))
        for index, track in enumerate(section.tracks):
            steps, weights[at, index] = _growth(track, index, optional, arrangement)
            wishes += [(turn, index, at, height) for turn, height in steps]

    given: dict[tuple[int, int], int] = {}
    ruled: set[int] = set()
    for _, index, at, height in sorted(wishes):
        cost = height - given.get((at, index), 0) + (at not in ruled)
        if cost <= rows:
            rows -= cost
            ruled.add(at)
            given[at, index] = height

    growing = [key for key in given if weights.get(key)]
    for _ in range(rows if growing else 0):
        given[min(growing, key=lambda key: (given[key] + 1) / weights[key])] += 1
    return [
        Heights(
            section,
            [given.get((at, index), 0) for index in range(len(section.tracks))],
            given.get((at, _CORES), 0),
        )
        for at, section in enumerate(sections)
        if at in ruled
    ]


def _growth(
    track: Track, index: int, optional: bool, arrangement: Arrangement
) -> tuple[tuple[tuple[int, int], ...], int]:
    if track.beside is not None:
        return _GPU_ROW
    if track.rank is Rank.MINOR:
        refused = arrangement.charts.get(track.metric.id) is False
        if arrangement.expanded and not refused and track.metric.quality is not Quality.NOMINAL:
            return _EXPANDED_MINOR
    elif optional:
        return _LAST_IN_LINE
    elif index == 0 and track.rank is not Rank.MAIN:
        return _LEADER
    return _GROWTH[track.rank]
