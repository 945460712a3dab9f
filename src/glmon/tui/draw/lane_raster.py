"""Turns a queue's activity into the glyphs of a lane."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Cells
from glmon.tui.draw.glyphs import Glyphs
from glmon.tui.draw.raster import Floats, Mask, codes

#: With more launches than this in a cell, their edges cannot be drawn.
_DENSE = 2.5
#: A cell this busy is filled.
_SOLID = 0.8
#: A kernel with this much of the work in a cell has it to itself.
_PURE = 0.7


class Run(NamedTuple):
    """Neighbouring cells that one row of the activity leads."""

    row: int
    first: int
    cells: int
    busy: float


class LaneRaster:
    """Few launches are bars with edges, to the half cell. Many are a height: their busy share.

    `busy` and `starts` have a row for each kernel, whose ink is in `colours`, and two columns for
    each cell.
    """

    def __init__(
        self,
        busy: Floats,
        starts: Floats,
        colours: Cells,
        rows: int,
        glyphs: Glyphs,
        colourless: bool,
    ) -> None:
        self._colours, self._colourless = colours, colourless
        self._halves, self._busy = busy, (busy[:, ::2] + busy[:, 1::2]) / 2
        self._starts = starts.sum(axis=0).reshape(-1, 2).sum(axis=1)
        self._total, self._leader = self._busy.sum(axis=0), self._busy.argmax(axis=0)
        self._dense, self._solid = self._starts > _DENSE, self._total >= _SOLID
        #: Where there is anything to draw.
        self.drawn: Mask = self._total > 0

        steps = len(glyphs.levels) - 1
        floors = np.arange(rows - 1, -1, -1)[:, None] * steps
        heights = np.clip(np.ceil(self._total * steps * rows) - floors, 0, steps).astype(np.intp)
        self.glyphs: Cells = codes(glyphs.levels)[heights]
        self.inks: Cells = colours[self._leader]
        self._behind = self.inks << inks.COLOUR_BITS

        self._paint(self._solid, " ", self._behind)
        self._split = self._paint_edges()
        self._paint_beginnings()
        self._paint_mixtures()

    def runs(self) -> Iterator[Run]:
        """Those worth a name. With no colour to go by, all are."""
        named = self.drawn if self._colourless else ~self._split & (self._solid | self._dense)
        owners, shares = np.where(named, self._leader, -1), self._total.tolist()
        edges = [0, *(np.flatnonzero(owners[1:] != owners[:-1]) + 1).tolist(), len(owners)]
        for first, last in pairwise(edges):
            if (self._colourless or last - first > 1) and (row := int(owners[first])) >= 0:
                yield Run(row, first, last - first, sum(shares[first:last]) / (last - first))

    def _paint(self, where: Mask, glyph: str, ink: NDArray[np.integer]) -> None:
        self.glyphs[:, where], self.inks[where] = ord(glyph), ink[where]

    def _paint_edges(self) -> Mask:
        """Returns the cells in which one kernel ends and another begins."""
        totals, colours = self._halves.sum(axis=0), self._colours[self._halves.argmax(axis=0)]
        left, right = totals[::2] >= 0.5, totals[1::2] >= 0.5
        partial = self.drawn & ~self._dense & ~self._solid
        self._paint(partial & ~left & ~right, "▏", self.inks)
        self._paint(partial & left & ~right, "▌", colours[::2])
        self._paint(partial & right & ~left, "▐", colours[1::2])
        pure = self._halves.max(axis=0) >= _PURE * totals
        split: Mask = self._solid & (colours[::2] != colours[1::2]) & (not self._colourless)
        split &= ~self._dense | pure[::2] | pure[1::2]
        self._paint(split, "▌", colours[::2] | colours[1::2] << inks.COLOUR_BITS)
        return split

    def _paint_beginnings(self) -> None:
        """A hairline where a launch follows another that colour does not tell it from."""
        touching = self._solid[1:] & self._solid[:-1] & ~self._split[1:]
        same = self._leader[1:] == self._leader[:-1]
        # Only between long launches: between short ones some would be drawn and most not.
        just_before = np.convolve(self._starts, (1, 1))[: len(same)]
        alone = (self._starts[1:] > 0.5) & ~self._dense[1:] & (just_before < 0.5)
        begins = touching & np.where(same, alone, self._colourless)
        self._paint(np.append(False, begins), "▏", self._behind | inks.ON_COLOUR)

    def _paint_mixtures(self) -> None:
        """Where kernels take turns within a cell, the two busiest are stippled together."""
        shared = self._busy.max(axis=0) < _PURE * self._total
        if (mixed := self._dense & self._solid & ~self._split & shared).any():
            self._paint(mixed, "▒", self._behind | self._colours[self._busy.argsort(axis=0)[-2]])
