"""A lane for each thread's phases: a row for each level of nesting, as far as there is room."""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.model.events import PHASES_API, Queue
from glmon.model.program_metrics import Owner
from glmon.model.quantities import format_decimal
from glmon.model.timeline import Activity
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import SPACE, Canvas, Rect
from glmon.tui.draw.raster import Floats, codes
from glmon.tui.draw.text import Line, shorten, shorten_name, width_of
from glmon.tui.panels.axis import Gutter
from glmon.tui.panels.scene import Scene
from glmon.tui.state.nesting import Nesting

Indices = NDArray[np.intp]

WITHIN = " > "
_MOST_LEVELS = 8
#: Sampled timing blurs edges. A phase moves down a level only if more of it than this has no room.
_TOLERATED = 0.25
#: A cell that ranges fill this far is part of a bar.
_BAR = 0.5
#: Ranges that are shorter than this many cells on average cannot be read as bars of their own.
_LEAST_CELLS = 3
#: Ranges that recur need room for their name too, or for this much of it.
_TELLING_CELLS = 7
_SHORTEST_NAME, _MOST_NAMED = 3, 3
_ON_BAR = inks.badge(inks.MUTED)


class PhaseLane(NamedTuple):
    queue: Queue
    #: These three have an element for each phase, and the last two a column for each cell.
    names: list[str]
    busy: Floats
    starts: Floats
    #: Which of the phases are on each level, the outermost first.
    levels: list[Indices]


def phase_lanes(scene: Scene) -> list[PhaseLane]:
    """One for each thread. First comes the program that the table shows, then the most nested."""
    if (activity := _activity(scene)) is None:
        return []
    overlay, busy = scene.overlay, np.minimum(activity.busy, 1)
    places = scene.calls.places(_first_seen(activity, scene))
    lanes = []
    for queue_id in dict.fromkeys(activity.queues.tolist()):
        rows = np.flatnonzero(activity.queues == queue_id)
        its = [places.get(number, Nesting()) for number in activity.operations[rows].tolist()]
        known = Counter(place.thread for place in its if place.thread is not None)
        usual = known.most_common(1)[0][0] if known else 0
        threads = np.array([usual if place.thread is None else place.thread for place in its])
        depths = np.array([place.depth for place in its])
        for thread in sorted(set(threads.tolist())):
            mine = rows[threads == thread]
            ids = activity.operations[mine].tolist()
            names = [scene.timeline.operations[n].name if n else "(other phases)" for n in ids]
            cells = busy[mine], activity.starts[mine]
            levels = nest(*cells, depths[threads == thread])
            lanes.append(PhaseLane(overlay.queue(queue_id), names, *cells, levels))
    only = scene.screen.inspection.grouping.only
    lanes.sort(key=lambda e: (Owner(e.queue.program, e.queue.pid) != only, -len(e.levels)))
    return lanes


def _activity(scene: Scene) -> Activity | None:
    """That of phases, with a column for each cell, and with the ranges that are still open."""
    queues, viewport = scene.timeline.queues, scene.viewport
    if not scene.screen.memo.get(
        "has phases", (queues,), lambda: any(each.api == PHASES_API for each in queues.values())
    ):
        return None
    rows: dict[tuple[int, int], tuple[Floats, Floats]] = {}
    if ended := scene.overlay.phases:
        keys = zip(ended.queues.tolist(), ended.operations.tolist(), strict=True)
        busy = (ended.busy[:, ::2] + ended.busy[:, 1::2]) / 2
        starts = ended.starts[:, ::2] + ended.starts[:, 1::2]
        rows = dict(zip(keys, zip(busy, starts, strict=True), strict=True))
    none = np.zeros(viewport.cells)
    for queue, operation, *limits in scene.calls.open_ranges():
        first, last = ((time_ns - viewport.start_ns) / viewport.cell_ns for time_ns in limits)
        if (covered := np.diff(np.clip(np.arange(viewport.cells + 1), first, last))).any():
            busy, starts = rows.get((queue, operation), (none, none))
            rows[queue, operation] = np.maximum(busy, covered), starts
    if not rows:
        return None
    return Activity(*np.array(list(rows)).T, *np.array(list(rows.values())).transpose(1, 0, 2))


def _first_seen(activity: Activity, scene: Scene) -> Mapping[int, tuple[int, int]]:
    viewport, cells = scene.viewport, (activity.busy > 0).argmax(axis=1).tolist()
    return {
        phase: (viewport.time_at(cell), viewport.time_at(cell + 1))
        for phase, cell in zip(activity.operations.tolist(), cells, strict=True)
        if phase
    }


def nest(busy: Floats, starts: Floats, depths: NDArray[np.integer]) -> list[Indices]:
    """Puts each phase on the level of its depth, or further down where that is taken.

    That happens to a name that is used at several depths or on several threads. Where the depth is
    unknown, 0 will do: the longer ranges stay further out.
    """
    totals = busy.sum(axis=1)
    order = np.argsort(-totals / np.maximum(starts.sum(axis=1), 1), kind="stable")
    placed = np.minimum(depths, _MOST_LEVELS - 1)
    levels = []
    for level in range(_MOST_LEVELS):
        members = order[placed[order] == level]
        crowded = busy[members].sum(axis=0) > 1 + _TOLERATED
        if level < _MOST_LEVELS - 1 and crowded.any():
            used = np.zeros(busy.shape[1])
            for index in members[busy[members][:, crowded].any(axis=1)].tolist():
                if np.maximum(used + busy[index] - 1, 0).sum() > _TOLERATED * totals[index]:
                    placed[index] += 1
                else:
                    used = np.minimum(used + busy[index], 1)
            members = members[placed[members] == level]
        if len(members):
            levels.append(members)
        if placed.max() <= level:
            break
    return levels


def phase_heights(lanes: Sequence[PhaseLane], room: int) -> list[int]:
    """Each lane gets a row before any gets a second. The last may get none."""
    heights = [0] * len(lanes)
    for level in range(_MOST_LEVELS):
        for index, lane in enumerate(lanes):
            if room > 0 and level < len(lane.levels):
                heights[index], room = level + 1, room - 1
    return heights


def draw_phase_lane(
    canvas: Canvas, area: Rect, gutter: Gutter, scene: Scene, lane: PhaseLane
) -> None:
    """The last row stands for all the levels that are left."""
    canvas.layout.has_phases = True
    if room := gutter.text_width:
        canvas.put_right(gutter.label_x + room, area.y, [("phases", inks.NEUTRAL)])
        canvas.put(gutter.label_x, area.y, shorten(lane.queue.program, room - len(" phases")))
    for row in range(area.height):
        levels = lane.levels[row:] if row == area.height - 1 else lane.levels[row : row + 1]
        _draw_row(canvas, area.rows(row, 1), scene, lane, levels)
    running = scene.state.running if scene.viewport.following else ()
    if any(item.queue == lane.queue.id for item in running) and lane.busy[:, -1].any():
        canvas.put(area.right, area.y, "▶", inks.GOOD)


def phases_at(lane: PhaseLane, cell: int) -> Line:
    """The phase that fills most of a cell on each level, with its share where that is not all."""
    line: list[tuple[str, inks.Ink]] = []
    for level in lane.levels if 0 <= cell < lane.busy.shape[1] else ():
        leader = int(level[lane.busy[level, cell].argmax()])
        if share := float(lane.busy[leader, cell]):
            name = shorten_name(lane.names[leader], 24)
            part = "" if share > 0.95 else f" {share:.0%}" if share >= 0.005 else " <1%"
            lead = WITHIN if line else "in "
            line += [(lead, inks.MUTED), (name, inks.TEXT | inks.BOLD), (part, inks.TEXT)]
    return line


class _Level:
    """One level's cells."""

    def __init__(self, lane: PhaseLane, members: Indices) -> None:
        busy = lane.busy[members]
        self.members = members
        self.filled = np.minimum(busy.sum(axis=0), 1)
        self.leaders = members[busy.argmax(axis=0)]
        counts = lane.starts[members].sum(axis=1)
        named = np.minimum([len(lane.names[at]) + 1 for at in members.tolist()], _TELLING_CELLS)
        least = np.maximum(named * (counts > 2), _LEAST_CELLS)
        is_long = (busy.sum(axis=1) / np.maximum(counts, 1) >= least)[busy.argmax(axis=0)]
        #: Where a range is a bar of its own, and where ranges are too short for that.
        self.bars = is_long & (self.filled >= _BAR)
        self.crowds = ~is_long & (self.filled > 0)


def _draw_row(
    canvas: Canvas, row: Rect, scene: Scene, lane: PhaseLane, members: Sequence[Indices]
) -> None:
    """Each cell shows the innermost level that has a bar there, or else the outermost crowd."""
    levels = [_Level(lane, each) for each in members]
    crowds = np.array([level.crowds for level in levels])
    shown, cells = crowds.argmax(axis=0), np.arange(row.width)
    is_bar = np.zeros(row.width, bool)
    for index, level in enumerate(levels):
        shown[level.bars], is_bar[level.bars] = index, True
    is_crowd = crowds.any(axis=0) & ~is_bar
    leaders = np.array([level.leaders for level in levels])[shown, cells]
    filled = np.array([level.filled for level in levels])[shown, cells]

    heights = np.ceil(filled * is_crowd * (len(scene.glyphs.levels) - 1)).astype(np.intp)
    glyphs = codes(scene.glyphs.levels)[heights]
    goes_on = np.append(False, is_bar[:-1] & is_bar[1:] & (leaders[:-1] == leaders[1:]))
    begins = is_bar & (~goes_on | (lane.starts[leaders, cells] > 0.5))
    glyphs[begins & np.append(False, is_bar[:-1])] = ord("▏")
    ink = np.where(is_bar, np.uint32(_ON_BAR), np.uint32(inks.NEUTRAL))
    canvas.blit(row.x, row.y, glyphs[None, :], ink[None, :])

    for first, last in pairwise([*np.flatnonzero(begins | ~is_bar).tolist(), row.width]):
        if is_bar[first] and last - first > 1:
            middle, outer = (first + last) // 2, levels[: shown[first]]
            path = [lane.names[each.leaders[middle]] for each in outer if each.bars[middle]]
            name = lane.names[leaders[first]]
            x = first + (glyphs[first] != SPACE or width_of(name) < last - first)
            canvas.put(row.x + int(x), row.y, _path(path, name, int(last - x)), _ON_BAR)
    # Neighbours that cannot be told apart share one label, whatever their names.
    places = np.flatnonzero(is_crowd)
    apart = (np.diff(places) > _LEAST_CELLS) | (np.diff(np.cumsum(is_bar)[places]) > 0)
    for run in np.split(places, np.flatnonzero(apart) + 1) if len(places) else ():
        first, last = int(run[0]), int(run[-1]) + 1
        depth = int(np.bincount(shown[run]).argmax())
        taken = np.flatnonzero((is_bar | is_crowd)[last:])
        after = int(taken[0]) - 1 if len(taken) else row.width - last
        # What is too narrow for its label has it in the space after it.
        for x, room in (first + 1, last - first - 1), (last, after):
            if room > 1 and (text := _crowd(lane, levels[depth].members, slice(first, last), room)):
                canvas.put(row.x + x, row.y, text, inks.on(inks.BAR))
                break


def _path(outer: Sequence[str], name: str, room: int) -> str:
    """With as many of the phases around it as fit."""
    for first in range(len(outer)):
        if width_of(text := WITHIN.join((*outer[first:], name))) <= room:
            return text
    if width_of(name) <= room:
        return name
    # Neighbours often differ only in their numbers: "epoch 3".
    stem = name.rstrip(string.digits)
    if (for_stem := room - len(name) + len(stem)) >= 2:
        return shorten(stem, for_stem) + name[len(stem) :] if room >= _SHORTEST_NAME else ""
    return shorten(name, room) if room >= _SHORTEST_NAME else ""


def _roughly(count: float) -> str:
    """Of very many ranges only a sample is timed, and all digits would claim too much."""
    return f"{count:.0f}" if count < 1000 else format_decimal(count).replace(" ", "")


def _crowd(lane: PhaseLane, members: Indices, cells: slice, room: int) -> str:
    """The names of ranges too short for bars, and how many: the longest in all, as they came."""
    busy = lane.busy[members, cells]
    totals, firsts = busy.sum(axis=1), (busy > 0).argmax(axis=1)
    present = np.argsort(-totals)[: np.count_nonzero(totals)].tolist()
    for shown in range(min(len(present), _MOST_NAMED), 0, -1):
        phases = members[sorted(present[:shown], key=firsts.__getitem__)]
        names = [lane.names[index] for index in phases.tolist()]
        counts = lane.starts[phases, cells].sum(axis=1).round().tolist()
        numbered = [
            f"{name} ×{_roughly(count)}" if count > 1 else name
            for name, count in zip(names, counts, strict=True)
        ]
        more = f" +{len(present) - shown}" if len(present) > shown else ""
        for words in numbered, names:
            if width_of(text := ", ".join(words) + more) <= room:
                return text
    return ""
