"""A lane for each queue: its commands as bars, or as density where many share a cell."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from glmon.analysis.wording import counted
from glmon.model.events import Queue, Timing
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import SPACE, Canvas, Cells, Rect
from glmon.tui.draw.raster import codes
from glmon.tui.draw.text import Line, shorten, shorten_name, width_of
from glmon.tui.panels.gutter import Gutter
from glmon.tui.panels.overlay import Mask, gpu_of
from glmon.tui.panels.scene import Scene
from glmon.tui.state.legend import WAIT

#: The ids of the queues in one lane: one, but for the last lane when there is no room for all.
Lane = Sequence[int]

_SOLID, _NAMED_AS_BAR = 0.85, 0.5
#: With more launches than this in a cell, their edges cannot be drawn.
_DENSE = 2.5
#: A kernel with this much of the work in a cell has it to itself.
_PURE = 0.7
_SHORTEST_NAME = 5
_ROOM_FOR_METHOD = 20
_SET_ASIDE = inks.faded(0, inks.SET_ASIDE + 2)


def lanes_of(scene: Scene, most: int) -> list[Lane]:
    """Device queues before the hosts' builds and waits, which are the first to lose their lanes."""
    overlay = scene.overlay
    devices = [number for number in overlay.queue_ids if not _is_host(overlay.queue(number))]
    hosts = [number for number in overlay.queue_ids if _is_host(overlay.queue(number))]
    if len(devices) > most:
        merged = len(devices) - most + 1
        return [devices[:merged], *([number] for number in devices[merged:])]
    lanes: list[Lane] = [[number] for number in devices]
    if len(devices) + len(hosts) <= most:
        return lanes + [[number] for number in hosts]
    return lanes + [hosts] * (len(devices) < most)


def lane_heights(scene: Scene, lanes: Sequence[Lane], room: int) -> list[int]:
    """Device queues get two rows each if all of them can."""
    tall = [1 if _is_host(scene.overlay.queue(lane[0])) else 2 for lane in lanes]
    return tall if sum(tall) <= room else [1] * len(lanes)


def draw_lane(canvas: Canvas, area: Rect, gutter: Gutter, scene: Scene, lane: Lane) -> None:
    _draw_label(canvas, area, gutter, scene, lane)
    y, overlay = area.y, scene.overlay
    queues = overlay.activity.queues
    rows = queues == lane[0] if len(lane) == 1 else np.isin(queues, lane)
    if (waits := rows & (overlay.colours == WAIT)).any():
        waiting = overlay.busy[waits].sum(axis=0, keepdims=True) > 0.5
        glyphs = np.where(waiting, np.uint32(ord("·")), np.uint32(SPACE))
        canvas.blit(area.x, y, glyphs, np.full(glyphs.shape, inks.NEUTRAL, np.uint32))
    if (work := rows & ~waits).any():
        _draw_bars(canvas, area, scene, work)
    if scene.viewport.following and any(item.queue in lane for item in scene.state.running):
        canvas.put(area.right, y, "▶", inks.GOOD)


def _draw_bars(canvas: Canvas, area: Rect, scene: Scene, rows: Mask) -> None:
    overlay = scene.overlay
    operations, colours = overlay.activity.operations[rows], overlay.colours[rows]
    if chosen := scene.session.chosen_operation:
        colours = np.where(operations == chosen.id, colours, colours | _SET_ASIDE)
    halves, busy = overlay.activity.busy[rows], overlay.busy[rows]
    starts = overlay.activity.starts[rows].sum(axis=0).reshape(-1, 2).sum(axis=1)
    total, leader = busy.sum(axis=0), busy.argmax(axis=0)
    dense, solid = starts > _DENSE, total >= _SOLID

    steps = len(scene.glyphs.levels) - 1
    floors = np.arange(area.height - 1, -1, -1)[:, None] * steps
    heights = np.clip(np.ceil(total * steps * area.height) - floors, 0, steps).astype(np.intp)
    glyphs, ink = codes(scene.glyphs.levels)[heights], colours[leader]

    def paint(where: Mask, glyph: str, new_ink: Cells) -> None:
        glyphs[:, where], ink[where] = ord(glyph), new_ink[where]

    # A few launches are drawn with their edges, to the half cell.
    filled, half_colours = halves.sum(axis=0) >= 0.5, colours[halves.argmax(axis=0)]
    left, right = filled[::2] & ~dense, filled[1::2] & ~dense
    left_ink, right_ink = half_colours[::2], half_colours[1::2]
    paint(~dense & (total > 0), "▏", ink)
    paint(left, "▌", left_ink)
    paint(right, "▐", right_ink)
    solid = np.where(dense, solid, left & right)
    backgrounds = colours[leader] << inks.COLOUR_BITS | inks.ON_COLOUR
    paint(solid, " ", backgrounds)
    colourless = scene.session.appearance.palette.colourless
    pure = halves.max(axis=0) >= _PURE * halves.sum(axis=0)
    split = solid & (left_ink != right_ink) & (~dense | pure[::2] | pure[1::2]) & (not colourless)
    paint(split, "▌", left_ink | right_ink << inks.COLOUR_BITS)
    begins = solid & ~dense & ~split & (starts > 0.5)
    begins[1:] &= solid[:-1] & (starts[:-1] < 0.5) & (leader[1:] == leader[:-1])
    if colourless:
        begins[1:] |= solid[1:] & solid[:-1] & (leader[1:] != leader[:-1])
    paint(begins, "▏", backgrounds)
    # Where kernels take turns within a cell, the two busiest are stippled together.
    mixed = dense & solid & ~split & (busy.max(axis=0) < _PURE * total)
    if mixed.any():
        second = colours[busy.argsort(axis=0)[-2]]
        paint(mixed, "▒", second | colours[leader] << inks.COLOUR_BITS)

    drawn = total > 0
    place = np.s_[area.y : area.bottom, area.x : area.right]
    np.copyto(canvas.glyphs[place], glyphs, where=drawn)
    np.copyto(canvas.inks[place], ink, where=drawn)
    owners = np.where(drawn & ~split & (solid | dense), leader, -1)
    if colourless:
        owners = np.where(drawn, leader, -1)
    edges = [0, *(np.flatnonzero(owners[1:] != owners[:-1]) + 1).tolist(), area.width]
    shares = total.tolist()
    for first, last in pairwise(edges):
        if (colourless or last - first > 1) and (row := int(owners[first])) >= 0:
            # In a tall lane the name goes on the foot of a high bar, or over a low one.
            is_bar = sum(shares[first:last]) > _NAMED_AS_BAR * (last - first)
            run = Rect(area.x + first, area.bottom - 1 if is_bar else area.y, last - first, 1)
            _name_run(canvas, run, scene, int(operations[row]), int(colours[row]), is_bar)


def _name_run(
    canvas: Canvas, run: Rect, scene: Scene, operation_id: int, colour: inks.Ink, is_bar: bool
) -> None:
    operation = scene.overlay.operations[operation_id]
    ink = inks.badge(colour) if is_bar else colour | inks.on(inks.BAR)
    if is_bar and colour & _SET_ASIDE:
        ink = inks.MUTED | inks.on(colour)
    width = width_of(operation.name)
    if is_bar and run.width > min(width, _SHORTEST_NAME):
        # A cell stays clear, so that one name does not run into the next.
        margin = int(run.width > width + 1)
        canvas.put(run.x + margin, run.y, shorten_name(operation.name, run.width - 1), ink)
    elif run.width > width + 4:
        canvas.put(run.x + 1, run.y, operation.name, ink)
    elif scene.session.appearance.palette.colourless or (is_bar and run.width > 1):
        canvas.put(run.x + (run.width > 2), run.y, scene.session.legend.letter(operation), ink)


def _draw_label(canvas: Canvas, area: Rect, gutter: Gutter, scene: Scene, lane: Lane) -> None:
    if not gutter.label_width:
        return
    overlay, platform = scene.overlay, scene.state.platform
    queue = overlay.queue(lane[0])
    method: Line = [("host", inks.NEUTRAL)] if _is_host(queue) else [_clock_method(queue)]
    name, where, below = queue.program, f" q{queue.number}" if queue.number else "", ""
    if len(lane) > 1:
        name, where = counted(len(lane), "program" if _is_host(queue) else "queue"), ""
        if len({overlay.queue(number).timing for number in lane}) > 1:
            method = [("mixed", inks.MUTED)]
    else:
        gpu = gpu_of(queue, platform)
        where += f" GPU {gpu}" if gpu is not None and platform and len(platform.gpus) > 1 else ""
        others = (overlay.queue(number) for number in overlay.queue_ids)
        if area.height > 1:
            below = f"pid {queue.pid}"
        elif any(other.program == name and other.pid != queue.pid for other in others):
            where = f" {queue.pid}{where}"
    room = gutter.text_width
    canvas.put_line(gutter.label_x, area.bottom - 1, [(below, inks.NEUTRAL)], room)
    if room > _ROOM_FOR_METHOD:
        method_x = canvas.put_right(gutter.label_x + room, area.bottom - 1, method)
        room = room if area.height > 1 else method_x - 1 - gutter.label_x
    line = [(shorten(name, max(room - len(where), 4)), inks.TEXT), (where, inks.MUTED)]
    canvas.put_line(gutter.label_x, area.y, line, room)


def _clock_method(queue: Queue) -> tuple[str, inks.Ink]:
    if queue.timing is Timing.ALIGNED:
        return "aligned", inks.NEUTRAL
    return "anchored" if queue.timing is Timing.ANCHORED else "host clock", inks.WARNING


def _is_host(queue: Queue) -> bool:
    return queue.number == 0 and queue.id != 0
