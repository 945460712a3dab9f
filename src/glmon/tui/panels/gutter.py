"""Where the labels end and the time axis begins. Every chart and lane shares it."""

from __future__ import annotations

from typing import NamedTuple

from glmon.tui.draw.canvas import Rect

_SCALE_WIDTH = 8
_LABEL_WIDTHS = ((110, 24), (64, 22), (40, 14))


class Gutter(NamedTuple):
    label_x: int
    label_width: int
    #: 0 where the scale is written over the chart's oldest corner.
    scale_width: int
    plot_x: int
    cells: int

    @classmethod
    def for_width(cls, width: int) -> Gutter:
        label_width = next((wide for least, wide in _LABEL_WIDTHS if width >= least), 0)
        scale_width = _SCALE_WIDTH if width >= _LABEL_WIDTHS[0][0] else 0
        plot_x = 2 + label_width + (scale_width or 1) + 1 if label_width else 1
        return cls(2, label_width, scale_width, plot_x, max(width - plot_x - 1, 1))

    @property
    def text_width(self) -> int:
        """For a row that has no scale."""
        return max(self.plot_x - 2 - self.label_x, 0)

    def plot(self, y: int, rows: int) -> Rect:
        return Rect(self.plot_x, y, self.cells, rows)
