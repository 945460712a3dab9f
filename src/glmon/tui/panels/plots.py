"""The charts in view, and the numbers behind them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmon.model.metrics import Metric, Quality
from glmon.model.timeline import Timeline, Window
from glmon.tui.draw.canvas import Cells
from glmon.tui.draw.raster import COLUMNS_PER_CELL, Floats, Shape, area_charts
from glmon.tui.panels.scene import Scene


class Plot(NamedTuple):
    glyphs: Cells
    full_scale: float
    #: Of the selection, or else of the view. The maximum is NaN where there is no value.
    minimum: float
    mean: float
    maximum: float
    #: What the chart shows under the cursor, which zooming makes finer or coarser than a sample.
    at_cursor: float | None


def plots_of(scene: Scene, charts: Sequence[tuple[Metric, int]]) -> dict[str, Plot]:
    """For metrics and their rows. All are made together, for little more than the cost of one."""
    if not charts:
        return {}
    metrics = [metric for metric, _ in charts]
    viewport, ids = scene.viewport, [metric.id for metric in metrics]
    series = scene.timeline.series(ids, viewport.window)
    table = np.array([series[name] for name in ids])
    if viewport.window.column_ns < scene.state.interval_ns:
        for index, name in enumerate(ids):
            if name.startswith("gpu."):
                _sharpen(table[index], scene.timeline, name, viewport.window)
    lows, highs, means = table.transpose(1, 0, 2)

    scales = scene.session.scales[scene.timeline.host]
    peaks = np.fmax.reduce(highs, axis=1).tolist()
    tops = [scales.full_scale(metric, peak) for metric, peak in zip(metrics, peaks, strict=True)]
    shapes = [Shape(rows, metric.quality is Quality.ESTIMATED) for metric, rows in charts]
    glyphs = area_charts(np.array([means, highs]) / np.array(tops)[:, None], shapes, scene.glyphs)

    pointed: Sequence[float | None] = [None] * len(ids)
    if (
        viewport.cursor_ns is not None
        and viewport.start_ns <= viewport.cursor_ns < viewport.window.end_ns
    ):
        column = (viewport.cursor_ns - viewport.start_ns) // viewport.window.column_ns
        pointed = [value if value == value else None for value in means[:, column].tolist()]

    if selection := viewport.selection:
        first, last = (max(viewport.cell_at(end), 0) * COLUMNS_PER_CELL for end in selection)
        lows, highs, means = table[:, :, first:last].transpose(1, 0, 2)
    known = means == means
    averages = np.where(known, means, 0).sum(axis=1) / np.maximum(known.sum(axis=1), 1)
    minima = np.fmin.reduce(lows, axis=1, initial=np.nan).tolist()
    maxima = np.fmax.reduce(highs, axis=1, initial=np.nan).tolist()
    plots = map(Plot, glyphs, tops, minima, averages.tolist(), maxima, pointed)
    return dict(zip(ids, plots, strict=True))


def _sharpen(series: Floats, timeline: Timeline, metric_id: str, window: Window) -> None:
    """Where a GPU took its own readings between samples, they replace the samples' flat steps."""
    margin_ns = timeline.state().interval_ns
    times, values = timeline.bursts(
        metric_id, window.start_ns - margin_ns, window.end_ns + margin_ns
    )
    if len(times) < 2:
        return
    edges = window.start_ns + window.column_ns * np.arange(window.columns + 1)
    bounds = np.searchsorted(times, edges)
    firsts, counts = np.minimum(bounds[:-1], len(times) - 1), np.diff(bounds)
    # A column between two readings takes the later one, as reduceat does for an empty range.
    spacing_ns = (times[-1] - times[0]) / (len(times) - 1)
    covered = (counts > 0) | (abs(times[firsts] - edges[:-1]) <= 2 * spacing_ns)
    inside = values[: bounds[-1] + 1]
    lows, highs, sums = (
        how.reduceat(np.append(inside, inside[-1]), np.append(firsts, bounds[-1]))[:-1]
        for how in (np.minimum, np.maximum, np.add)
    )
    np.copyto(series, [lows, highs, sums / np.maximum(counts, 1)], where=covered)
