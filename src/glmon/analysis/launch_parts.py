"""Cuts launches into parts that can each be taken for an even load.

A kernel is seldom one: it reads first, writes last and ends with few units at work, and it may be
launched on different data at two places in a program. What a fit leaves out of one kernel, it puts
down to the kernels beside it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmon.analysis.counter_excerpts import CounterExcerpt
from glmon.analysis.readings import Floats, Integers

_PART_NS = 60_000
_MOST_PARTS = 6
#: A use is a kernel's launches of one size after one operation. With less of the kernel's time than
#: this, it counts with the commonest.
_LEAST_USE = 0.15
#: Further uses are told apart only up to so many parts in all.
_MOST_IN_ALL = 256


class Placing(NamedTuple):
    """How events are laid over readings."""

    #: They are moved later by this.
    shift_ns: float = 0
    #: Whether commands that overlap split the time, as two programs' do. If not, each works all
    #: the while, as a transfer does beside a kernel.
    take_turns: bool = False


class LaunchParts:
    """Each part is one unknown of a fit. Idle time is the last."""

    def __init__(self, excerpts: Sequence[CounterExcerpt], rows: int, most: int = _MOST_PARTS):
        """`rows` counts those of the roster but for idle time. A launch gets up to `most` parts."""
        self._excerpts = excerpts
        owners = np.concatenate([e.rows for e in excerpts])
        lengths = np.concatenate([e.event_ends - e.event_starts for e in excerpts]) + 1
        before = np.append(0, owners[:-1])
        sizes = np.concatenate([e.sizes for e in excerpts])
        uses = np.unique(sizes, return_inverse=True)[1] * rows + before

        firsts, counts = np.zeros((2, len(owners)), np.int64)
        parts: list[tuple[int, float]] = []
        for row in range(rows):
            (mine,) = (owners == row).nonzero()
            count = int(np.clip(lengths[mine].sum() / max(len(mine), 1) // _PART_NS, 1, most))
            has_room = most > 1 and len(parts) + most * (rows - row + 1 / _LEAST_USE) < _MOST_IN_ALL
            groups = _by_use(uses[mine], lengths[mine]) if has_room else np.zeros(len(mine), int)
            firsts[mine], counts[mine] = len(parts) + count * groups, count
            times = np.bincount(groups, lengths[mine]) if len(mine) else np.ones(1)
            parts += [(row, time / times.sum() / count) for time in times for _ in range(count)]
        parts.append((rows, 1))

        #: The row of each part.
        self.owners: Integers = np.array([row for row, _ in parts])
        #: Takes the levels of parts to those of rows.
        self.means: Floats = (np.arange(rows + 1)[:, None] == self.owners) * [w for _, w in parts]
        bounds = np.cumsum([len(excerpt.rows) for excerpt in excerpts])[:-1]
        self._firsts, self._counts = np.split(firsts, bounds), np.split(counts, bounds)

    def shares(self, index: int, placing: Placing) -> Floats:
        """Each part's share of each reading of one excerpt."""
        shift_ns = placing.shift_ns
        excerpt, counts = self._excerpts[index], self._counts[index]
        starts, ends = excerpt.event_starts + shift_ns, excerpt.event_ends + shift_ns
        event, nth = _numbered(counts)
        step = ((ends - starts) / counts)[event]
        lefts = starts[event] + nth * step
        rights, parts = lefts + step, self._firsts[index][event] + nth

        first_readings = excerpt.ends.searchsorted(lefts, "right")
        piece, nth = _numbered(np.maximum(excerpt.starts.searchsorted(rights) - first_readings, 0))
        reading = first_readings[piece] + nth
        lefts = np.maximum(lefts[piece], excerpt.starts[reading])
        rights = np.minimum(rights[piece], excerpt.ends[reading])
        clock = _own_time(starts, ends)
        own = np.interp(rights, *clock) - np.interp(lefts, *clock)
        amounts = own if placing.take_turns else rights - lefts

        shape = len(self.owners), len(excerpt.starts)
        cells = np.bincount(parts[piece] * shape[1] + reading, amounts, shape[0] * shape[1])
        times = cells.reshape(shape).astype(np.float64, copy=False)
        lengths = excerpt.ends - excerpt.starts
        times[-1] = np.maximum(lengths - np.bincount(reading, own, shape[1]), 0)
        shares: Floats = times / lengths
        return shares


def _by_use(uses: Integers, lengths: Floats) -> Integers:
    """A number for each launch, from 0 for the commonest use."""
    _, use_of_launch = np.unique(uses, return_inverse=True)
    times = np.bincount(use_of_launch, lengths)
    ranks = np.argsort(np.argsort(-times, kind="stable"))
    groups: Integers = np.where(times >= _LEAST_USE * times.sum(), ranks, 0)[use_of_launch]
    return groups


def _numbered(counts: Integers) -> tuple[Integers, Integers]:
    """For counts of 2 and 3: (0, 0, 1, 1, 1) and (0, 1, 0, 1, 2)."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def _own_time(starts: Floats, ends: Floats) -> tuple[Floats, Floats]:
    """Instants, and a clock's reading at each. It runs at 1/N while N commands overlap."""
    edges = np.concatenate((starts, ends))
    order = np.argsort(edges, kind="stable")
    running = np.cumsum(np.where(order < len(starts), 1, -1))
    edges = edges[order]
    return edges, np.append(0, np.cumsum(np.diff(edges) / np.maximum(running[:-1], 1)))
