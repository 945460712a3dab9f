"""Turns numbers into the glyphs of a chart."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import SPACE, Cells
from glmon.tui.draw.glyphs import Glyphs

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

#: Every chart is given two values for each cell across, whatever the glyphs.
COLUMNS_PER_CELL = 2

_BRAILLE = 0x2800
_DOTS = 4
# Each side's dots from the bottom up.
_LEFT, _RIGHT = (0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08)
_CHEQUER = 0x40 | 0x20 | 0x02 | 0x08
_DEEPEST_FADE = 3


def area_chart(
    level: Floats, peak: Floats, rows: int, glyphs: Glyphs, *, hatched: bool = False
) -> Cells:
    """Fills each column up to `level` and marks its `peak`, both as shares of the full height.

    NaN is left blank and zero is a line, so that a gap never looks like a reading. `hatched`
    thins the filling, for an estimate.
    """
    if glyphs.braille:
        return _in_dots(level, peak, rows, hatched)
    steps = len(glyphs.levels) - 1
    heights = _heights(np.fmax(level[::2], level[1::2]), rows * steps)
    peaks = _heights(np.fmax(peak[::2], peak[1::2]), rows * steps)
    floors = np.arange(rows - 1, -1, -1)[:, None] * steps
    filled = np.clip(heights - floors, 0, steps)
    cells: Cells = codes(glyphs.levels)[filled]
    cells[(filled == 0) & (peaks > floors) & (peaks <= floors + steps)] = ord("·")
    if hatched:
        cells[heights > floors + steps] = ord(":" if glyphs.only_ascii else "▒")
    return cells


@lru_cache(maxsize=128)
def gradient(rows: int) -> Cells:
    """A column of fades to add to a chart's inks: brightest at the top, so that peaks stand out."""
    deepest = min(rows - 1, _DEEPEST_FADE)
    steps = np.rint(np.linspace(0, deepest, rows)).astype(np.uint32)
    return steps[:, None] << np.uint32(inks.FADE_SHIFT)


@lru_cache(maxsize=16)
def codes(text: str) -> Cells:
    return np.array([ord(character) for character in text], np.uint32)


def _heights(shares: Floats, steps: int) -> NDArray[np.intp]:
    """From 1 to `steps`, or 0 for a gap."""
    heights: Floats = np.rint(np.minimum(np.maximum(shares, 1 / steps), 1) * steps)
    return np.fmax(heights, 0).astype(np.intp)


def _in_dots(level: Floats, peak: Floats, rows: int, hatched: bool) -> Cells:
    filled, single = _dot_columns(rows)
    # The top row of dots stays empty, which parts a full chart from the one above it.
    steps = rows * _DOTS - (rows > 1)
    heights, peaks = _heights(level, steps), _heights(peak, steps)
    dots = filled[0][heights[::2]] | filled[1][heights[1::2]]
    if hatched:
        dots &= np.uint32(_CHEQUER)
        dots |= single[0][heights[::2]] | single[1][heights[1::2]]
    dots |= single[0][peaks[::2]] | single[1][peaks[1::2]]
    return np.where(dots, dots | np.uint32(_BRAILLE), np.uint32(SPACE)).T


@lru_cache(maxsize=128)
def _dot_columns(rows: int) -> tuple[Cells, Cells]:
    """For each side of a cell and each height, the dots of every row: filled, and the top alone."""
    single = np.zeros((2, rows * _DOTS + 1, rows), np.uint32)
    for side, bits in enumerate((_LEFT, _RIGHT)):
        for below in range(rows * _DOTS):
            single[side, below + 1, rows - 1 - below // _DOTS] = bits[below % _DOTS]
    return np.bitwise_or.accumulate(single, axis=1), single
