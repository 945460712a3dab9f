"""The load of each CPU now: meters for a few, and a heat strip for many."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from glmon.model.metrics import Metric
from glmon.model.quantities import counted
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.raster import codes
from glmon.tui.draw.table import meter
from glmon.tui.panels.gutter import Gutter
from glmon.tui.panels.scene import Scene

_NARROWEST_METER, _WIDEST_METER = 15, 40
_CPU = inks.role("cpu")
_IDLE_BELOW, _FULL_FROM = 10, 90
_HEAT = np.array([inks.NEUTRAL, inks.faded(_CPU, 3), inks.faded(inks.WARNING, 1)], np.uint32)


def rows_for_cores(cores: int, cells: int, most_meter_rows: int) -> int:
    meter_rows = math.ceil(cores / max(cells // _NARROWEST_METER, 1))
    if meter_rows <= most_meter_rows:
        return meter_rows
    return math.ceil(cores / _strip_length(cells))


def draw_cores(
    canvas: Canvas, area: Rect, gutter: Gutter, scene: Scene, cores: Sequence[tuple[int, Metric]]
) -> None:
    values = scene.state.values
    loads = [values.get(metric.id, math.nan) for _, metric in cores]
    label = [(counted(len(cores), "CPU"), inks.TEXT)]
    canvas.put_line(gutter.label_x, area.y, label, gutter.label_width)
    if gutter.label_width > _NARROWEST_METER and (known := [x for x in loads if x == x]):
        busiest = [("busiest ", inks.MUTED), (f"{max(known):3.0f}%", inks.TEXT)]
        canvas.put_right(gutter.label_x + gutter.label_width, area.y, busiest)
    plot = gutter.plot(area.y, area.height)
    across = math.ceil(len(cores) / area.height)
    if across * _NARROWEST_METER <= plot.width:
        _draw_meters(canvas, plot, [number for number, _ in cores], loads, across)
    else:
        across = min(math.ceil(across / 8) * 8, _strip_length(plot.width))
        _draw_strip(canvas, plot, scene, loads, across)
        firsts = cores[::across] if gutter.scale_width else ()
        for y, (number, _) in zip(range(plot.y, plot.bottom), firsts, strict=False):
            canvas.put_right(plot.x - 1, y, [(f"#{number}", inks.NEUTRAL)])


def _strip_length(cells: int) -> int:
    """A multiple of eight, so that sockets and dies line up from row to row."""
    return cells // 8 * 8 or cells


def _draw_meters(
    canvas: Canvas, area: Rect, numbers: Sequence[int], loads: Sequence[float], across: int
) -> None:
    width, digits = min(area.width // across, _WIDEST_METER), len(str(numbers[-1]))
    for index, (number, load) in enumerate(zip(numbers, loads, strict=True)):
        known = load == load
        ink = inks.WARNING if load >= _FULL_FROM else _CPU
        line = [
            (f" {number:>{digits}} ", inks.NEUTRAL),
            *meter(load / 100 if known else 0, width - digits - 8, ink),
            (f" {load:3.0f}%" if known else "    -", inks.TEXT),
        ]
        canvas.put_line(area.x + index % across * width, area.y + index // across, line, width)


def _draw_strip(
    canvas: Canvas, area: Rect, scene: Scene, loads: Sequence[float], across: int
) -> None:
    grid = np.full(across * area.height, np.nan)
    grid[: len(loads)] = loads[: len(grid)]
    cells_each = min(area.width // across, 4)
    grid = grid.reshape(area.height, across).repeat(cells_each, axis=1)
    if cells_each > 1:
        grid[:, cells_each - 1 :: cells_each] = np.nan
    # One level short of full, so that the rows stay apart.
    levels = scene.glyphs.levels[:-1] if len(scene.glyphs.levels) > 5 else scene.glyphs.levels
    steps = len(levels) - 1
    heights = np.fmax(np.clip(np.ceil(grid / 100 * steps), 1, steps), 0).astype(np.intp)
    heat = (grid >= _IDLE_BELOW).astype(np.intp) + (grid >= _FULL_FROM)
    canvas.blit(area.x, area.y, codes(levels)[heights], _HEAT[heat])
