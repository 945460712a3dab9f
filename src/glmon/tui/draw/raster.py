"""Turns numbers into the glyphs of a chart."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import SPACE, Cells
from glmon.tui.draw.glyphs import Glyphs

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Heights = NDArray[np.intp]
Dots = NDArray[np.uint8]

#: Every chart is given two values for each cell across, whatever the glyphs.
COLUMNS_PER_CELL = 2

_BRAILLE: Cells = np.array([SPACE, *range(0x2801, 0x2900)], np.uint32)
_DOTS = 4
# Each side's dots from the bottom up.
_LEFT, _RIGHT = (0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08)
_CHEQUER = 0x40 | 0x20 | 0x02 | 0x08
_DEEPEST_FADE = 3


class ChartShape(NamedTuple):
    rows: int
    #: Thins the filling, for an estimate.
    hatched: bool = False


def area_chart(
    level: Floats, peak: Floats, rows: int, glyphs: Glyphs, *, hatched: bool = False
) -> Cells:
    """Fills each column up to `level` and marks its `peak`, both as shares of the full height.

    NaN is left blank and zero is a line, so that a gap never looks like a reading.
    """
    return area_charts(np.array([[level], [peak]]), [ChartShape(rows, hatched)], glyphs)[0]


def area_charts(shares: Floats, shapes: Sequence[ChartShape], glyphs: Glyphs) -> list[Cells]:
    """`shares` is levels and peaks, by chart, by column. Many cost little more than one."""
    if glyphs.braille:
        # The top row of dots stays empty, which parts a full chart from the one above it.
        steps = np.array([[rows * _DOTS - (rows > 1)] for rows, _ in shapes], np.float64)
        places = _heights(shares, steps)
        # See `_dot_columns`.
        places += places
        places[:, :, 1::2] += 1
        return list(map(_in_dots, places[0], places[1], shapes))
    steps = np.array([[rows * (len(glyphs.levels) - 1)] for rows, _ in shapes], np.float64)
    heights, peaks = _heights(np.fmax(shares[:, :, ::2], shares[:, :, 1::2]), steps)
    return [_in_blocks(*chart, glyphs) for chart in zip(heights, peaks, shapes, strict=True)]


@lru_cache(maxsize=128)
def gradient(rows: int, colour: inks.Ink = 0) -> Cells:
    """A column of fades to add to a chart's inks: brightest at the top, so that peaks stand out."""
    deepest = min(rows - 1, _DEEPEST_FADE)
    steps = np.rint(np.linspace(0, deepest, rows)).astype(np.uint32)
    return steps[:, None] << np.uint32(inks.FADE_SHIFT) | np.uint32(colour)


@lru_cache(maxsize=16)
def codes(text: str) -> Cells:
    return np.array([ord(character) for character in text], np.uint32)


def _heights(shares: Floats, steps: Floats) -> Heights:
    """From 1 to `steps`, or 0 for a gap."""
    heights: Floats = np.maximum(np.rint(np.minimum(shares, 1) * steps), 1)
    return np.fmax(heights, 0).astype(np.intp)


def _in_blocks(heights: Heights, peaks: Heights, shape: ChartShape, glyphs: Glyphs) -> Cells:
    steps = len(glyphs.levels) - 1
    floors = np.arange(shape.rows - 1, -1, -1)[:, None] * steps
    filled = np.clip(heights - floors, 0, steps)
    cells: Cells = codes(glyphs.levels)[filled]
    cells[(filled == 0) & (peaks > floors) & (peaks <= floors + steps)] = ord("·")
    if shape.hatched:
        cells[heights > floors + steps] = ord(":" if glyphs.only_ascii else "▒")
    return cells


def _in_dots(levels: Heights, peaks: Heights, shape: ChartShape) -> Cells:
    filled, single = _dot_columns(shape)
    dots = filled.take(levels, 1) | single.take(peaks, 1)
    return _BRAILLE.take(dots[:, ::2] | dots[:, 1::2])


@lru_cache(maxsize=128)
def _dot_columns(shape: ChartShape) -> tuple[Dots, Dots]:
    """Each row's dots, filled and for the top alone, at twice the height plus the cell's side."""
    rows = shape.rows
    single = np.zeros((rows, rows * _DOTS + 1, 2), np.uint8)
    for below in range(rows * _DOTS):
        single[rows - 1 - below // _DOTS, below + 1] = _LEFT[below % _DOTS], _RIGHT[below % _DOTS]
    filled = np.bitwise_or.accumulate(single, axis=1)
    if shape.hatched:
        filled = filled & np.uint8(_CHEQUER) | single
    return filled.reshape(rows, -1), single.reshape(rows, -1)
