"""One metric's chart, with its label, figures and scale."""

from __future__ import annotations

import math

import numpy as np

from glmon.model.metrics import Metric
from glmon.model.quantities import format_value
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Cells, Rect
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.raster import gradient
from glmon.tui.draw.scale import scale_label
from glmon.tui.draw.text import line_width, shorten, width_of
from glmon.tui.panels.gutter import Gutter
from glmon.tui.panels.plots import Plot
from glmon.tui.panels.scene import Scene
from glmon.tui.panels.sections import Track

_BESIDE_WIDTHS = (7, 9, 6)
_MID_SCALE_ROWS = 7


def draw_levels(
    canvas: Canvas, area: Rect, scene: Scene, glyphs: Cells, colour: Ink, gpu: int | None = None
) -> None:
    """While any kernel is in view, colour means a kernel and nothing else."""
    if not scene.traced or scene.overlay.empty:
        ink = gradient(area.height, inks.NEUTRAL if scene.stale else colour)
    else:
        chosen = scene.session.chosen_operation
        columns = scene.overlay.chart_inks(gpu, scene.state.platform, chosen.id if chosen else None)
        # A column that is already set aside keeps its deeper fade.
        ink = np.maximum(columns, columns & inks.INDEX_MASK | gradient(area.height))
    canvas.blit(area.x, area.y, glyphs, ink)


def draw_chart(
    canvas: Canvas,
    area: Rect,
    gutter: Gutter,
    scene: Scene,
    track: Track,
    plot: Plot,
    label: str,
    colour: Ink,
) -> None:
    draw_levels(canvas, gutter.plot(area.y, area.height), scene, plot.glyphs, colour, track.gpu)
    if unavailable := track.metric.unavailable:
        why = [(f" {unavailable.summary} ", inks.WARNING)]
        if line_width(why) <= gutter.cells:
            canvas.put_right(gutter.plot_x + gutter.cells, area.y, why)
    if not gutter.label_width:
        canvas.put_line(area.x + 1, area.y, [scene.reading(track.metric)], gutter.cells)
    elif track.beside is None:
        _draw_figures(canvas, area, gutter, scene, track.metric, plot, label)
        _draw_scale(canvas, area, gutter, track.metric, plot)
    else:
        _draw_gpu_row(canvas, area, gutter, scene, track)


def _draw_figures(
    canvas: Canvas, area: Rect, gutter: Gutter, scene: Scene, metric: Metric, plot: Plot, label: str
) -> None:
    right = gutter.label_x + gutter.label_width
    text, ink = scene.reading(metric, value=plot.at_cursor)
    start = canvas.put_right(right, area.y, [(shorten(text, gutter.label_width), ink)])
    canvas.put(gutter.label_x, area.y, shorten(label, start - gutter.label_x - 1))
    if area.height < 2 or math.isnan(plot.maximum):
        return
    figures = {"max": plot.maximum, "mean": plot.mean, "min": plot.minimum}
    texts = {name: format_value(value, metric.unit) for name, value in figures.items()}
    if area.height == 2:
        low, high = texts["min"], texts["max"]
        number, _, unit = low.partition(" ")
        low = number if high.endswith(" " + unit) else low
        line = [("min ", inks.NEUTRAL), (low, inks.MUTED), ("  max ", inks.NEUTRAL)]
        if line_width(line) + len(high) > gutter.label_width:
            line = [(low, inks.MUTED), (" to ", inks.NEUTRAL)]
        if line_width(line) + len(high) <= gutter.label_width:
            canvas.put_right(right, area.y + 1, [*line, (high, inks.MUTED)])
        return
    if area.height == 3:
        del texts["mean"]
    for y, (name, text) in enumerate(texts.items(), area.y + 1):
        canvas.put_right(right, y, [(name, inks.NEUTRAL), (f"{text:>10}", inks.MUTED)])


def _draw_scale(canvas: Canvas, area: Rect, gutter: Gutter, metric: Metric, plot: Plot) -> None:
    top = scale_label(plot.full_scale, metric.unit)
    axis_x = gutter.plot_x - 1
    canvas.put(axis_x, area.y, "┐" if gutter.scale_width else "┌", inks.BORDER)
    if not gutter.scale_width:
        if width_of(top) * 3 < gutter.cells:
            canvas.put(gutter.plot_x, area.y, top + " ", inks.MUTED)
        return
    marks = {area.bottom - 1: "0", area.y: top}
    if area.height >= _MID_SCALE_ROWS:
        marks[area.y + area.height // 2] = scale_label(plot.full_scale / 2, metric.unit)
    for y, text in marks.items():
        canvas.put(axis_x - len(text), y, text, inks.NEUTRAL)
        if y != area.y:
            canvas.put(axis_x, y, "┘" if text == "0" else "┤", inks.BORDER)


def _draw_gpu_row(canvas: Canvas, area: Rect, gutter: Gutter, scene: Scene, track: Track) -> None:
    limit = gutter.label_x + gutter.text_width
    canvas.put(gutter.label_x, area.y, str(track.gpu), inks.role("gpus") | inks.BOLD)
    right = gutter.label_x + 8
    canvas.put_right(right, area.y, [scene.reading(track.metric)])
    for metric, width in zip(track.beside or (), _BESIDE_WIDTHS, strict=False):
        right += width
        if right <= limit:
            canvas.put_right(right, area.y, [scene.reading(metric, inks.TEXT)])
