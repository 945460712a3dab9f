"""The charts in view, and the numbers behind them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmon.model.metrics import Metric, Quality
from glmon.model.timeline import Summary
from glmon.tui.draw.canvas import Cells
from glmon.tui.draw.raster import ChartShape, area_charts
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
    _, highs, means = np.array([series[name] for name in ids]).transpose(1, 0, 2)

    scales = scene.session.scales[scene.timeline.host]
    peaks = np.fmax.reduce(highs, axis=1).tolist()
    tops = [scales.full_scale(metric, peak) for metric, peak in zip(metrics, peaks, strict=True)]
    shapes = [ChartShape(rows, metric.quality is Quality.ESTIMATED) for metric, rows in charts]
    glyphs = area_charts(np.array([means, highs]) / np.array(tops)[:, None], shapes, scene.glyphs)

    pointed: Sequence[float | None] = [None] * len(ids)
    if (
        viewport.cursor_ns is not None
        and viewport.start_ns <= viewport.cursor_ns < viewport.window.end_ns
    ):
        column = (viewport.cursor_ns - viewport.start_ns) // viewport.window.column_ns
        pointed = [value if value == value else None for value in means[:, column].tolist()]

    limits = viewport.selection or (viewport.start_ns, viewport.window.end_ns)
    summaries = scene.timeline.summaries(*limits, ids)
    return {
        name: Plot(cells, top, *_figures(summaries.get(name)), at_cursor)
        for name, cells, top, at_cursor in zip(ids, glyphs, tops, pointed, strict=True)
    }


def _figures(summary: Summary | None) -> tuple[float, float, float]:
    return (summary.minimum, summary.mean, summary.maximum) if summary else (np.nan,) * 3
