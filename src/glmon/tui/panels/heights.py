"""Shares rows among charts: first a little for those that matter, then more, then the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from glmon.model.metrics import Quality
from glmon.tui.panels.sections import Rank, Section, Track
from glmon.tui.state.arrangement import OPTIONAL_PANELS, Arrangement


class Heights(NamedTuple):
    """The rows of one section, without its rule."""

    section: Section
    #: A chart with no rows has its value written in the rule.
    tracks: list[tuple[Track, int]]
    #: For meters or a heat strip, under the first chart.
    cores: int

    @property
    def total(self) -> int:
        return 1 + sum(rows for _, rows in self.tracks) + self.cores


#: Wishes from this round on are for room that is truly spare, not for what is left over.
_SPARE_ROUND, _SLACK = 18, 4
# For each rank: in which round it grows to how many rows, and its part of what is left at the end.
_GROWTH = {
    Rank.MAIN: (((0, 1), (2, 2), (5, 3), (8, 4), (11, 6), (13, 9), (17, 13)), 3),
    Rank.SECOND: (((4, 2), (9, 3), (13, 4)), 2),
    Rank.THIRD: (((7, 2), (13, 3)), 1),
    Rank.MINOR: (((_SPARE_ROUND, 2),), 0),
}
_GPU_ROW = (((0, 1),), 0)
_GPU_ROWS_TOGETHER = ((8, 2), (13, 3), (15, 4))
#: With room to spare, each CPU gets a chart instead of a meter.
_CORE_CHARTS = ((13, 2), (15, 3))
_SOONER_IF_EXPANDED = 4
_LEADER_STEPS = ((3, 2), (9, 3))
_ASKED_FOR = (((2, 2), (9, 3)), 1)
_EXPANDED_MINOR = (((10, 2),), 1)
_RULE_ROUND, _CORES_ROUND, _OPTIONAL_RULE_ROUND = 1, 6, 9
#: Disk and network fill a screen that would be bare, and make way for kernels.
_OPTIONAL_ROUND, _OPTIONAL_ROUND_WITH_KERNELS = 12, 16
_CORES = -1
_READABLE_ROWS = {Rank.MAIN: 6, Rank.SECOND: 4, Rank.THIRD: 4}


class _Wish(NamedTuple):
    """Granted whole or not at all."""

    round: int
    #: Indexes of tracks, or `_CORES`; none for the rule alone.
    places: tuple[int, ...]
    section: int
    height: int


def rows_needed(sections: Sequence[Section], arrangement: Arrangement) -> int:
    """For every rule, and for a readable chart of each metric that is not minor."""
    rows = len(sections)
    for section in sections:
        if not arrangement.is_optional(section.panel):
            rows += sum(_READABLE_ROWS.get(track.rank, 0) for track in section.tracks)
            rows += bool(section.cores)
    return rows


def share_rows(
    sections: Sequence[Section], rows: int, core_rows: int, arrangement: Arrangement, traced: bool
) -> list[Heights]:
    wishes: list[_Wish] = []
    weights: dict[tuple[int, int], int] = {}
    for at, section in enumerate(sections):
        growths = [_growth(t, i, section.panel, arrangement) for i, t in enumerate(section.tracks)]
        if arrangement.is_optional(section.panel):
            charts = tuple(index for index, (steps, _) in enumerate(growths) if steps)
            turn = _OPTIONAL_ROUND_WITH_KERNELS if traced else _OPTIONAL_ROUND
            wishes += [_Wish(_OPTIONAL_RULE_ROUND, (), at, 0), _Wish(turn, charts, at, 2)]
            wishes += [_Wish(turn + 3, charts, at, 3), _Wish(turn + 4, charts, at, 4)]
            continue
        wishes.append(_Wish(_RULE_ROUND, (), at, 0))
        if len(section.cores) > 1:
            wishes.append(_Wish(_CORES_ROUND, (_CORES,), at, core_rows))
            for turn, each in _CORE_CHARTS:
                turn -= _SOONER_IF_EXPANDED * arrangement.expanded
                wishes.append(_Wish(turn, (_CORES,), at, each * len(section.cores)))
        if gpus := tuple(i for i, track in enumerate(section.tracks) if track.beside is not None):
            wishes += [_Wish(turn, gpus, at, height) for turn, height in _GPU_ROWS_TOGETHER]
        for index, (steps, weight) in enumerate(growths):
            weights[at, index] = weight
            wishes += [_Wish(turn, (index,), at, height) for turn, height in steps]

    given: dict[tuple[int, int], int] = {}
    ruled: set[int] = set()
    for turn, places, at, height in sorted(wishes):
        cost = sum(height - given.get((at, index), 0) for index in places) + (at not in ruled)
        if cost + _SLACK * (turn >= _SPARE_ROUND) <= rows:
            rows -= cost
            ruled.add(at)
            given |= {(at, index): height for index in places}

    growing = [key for key in given if weights.get(key)] or [k for k in given if k[1] != _CORES]
    for _ in range(rows if growing else 0):
        given[min(growing, key=lambda key: (given[key] + 1) / (weights.get(key) or 1))] += 1
    return [_heights(section, at, given) for at, section in enumerate(sections) if at in ruled]


def _heights(section: Section, at: int, given: Mapping[tuple[int, int], int]) -> Heights:
    tracks = [(track, given.get((at, index), 0)) for index, track in enumerate(section.tracks)]
    core_rows = given.get((at, _CORES), 0)
    if (each := core_rows // max(len(section.cores), 1)) < 2:
        return Heights(section, tracks, core_rows)
    tracks[1:1] = [(Track(metric, Rank.DETAIL), each) for _, metric in section.cores]
    return Heights(section, tracks, 0)


def _growth(
    track: Track, index: int, panel: str, arrangement: Arrangement
) -> tuple[tuple[tuple[int, int], ...], int]:
    if track.beside is not None:
        return _GPU_ROW
    if track.rank is Rank.MINOR:
        refused = arrangement.charts.get(track.metric.id) is False
        if refused or track.metric.quality is Quality.NOMINAL:
            return (), 0
        return _EXPANDED_MINOR if arrangement.expanded else _GROWTH[Rank.MINOR]
    if panel in OPTIONAL_PANELS and track.rank is not Rank.MAIN:
        return _ASKED_FOR
    if index == 0 and track.rank is not Rank.MAIN:
        return _LEADER_STEPS, _GROWTH[track.rank][1]
    return _GROWTH[track.rank]
