"""The tables that a timeline is made of.

Each shape of row is kept at several widths. A row of a wide level merges those that start in one
bucket of that width, so that a day costs no more to draw than a minute.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from glmon.model.clock import MILLISECOND, SECOND

#: Later than any time. A level this wide has one bucket, which holds the totals.
FOREVER = 1 << 62


class Shape(str, Enum):
    EVENTS = "events"
    SPANS = "spans"
    LAUNCHES = "launches"
    DURATIONS = "durations"
    SAMPLES = "samples"
    ROLLUPS = "rollups"
    BURSTS = "bursts"
    REFINEMENTS = "refinements"
    LOSSES = "losses"
    COUNTS = "counts"


class Level(NamedTuple):
    shape: Shape
    #: 0 keeps rows as they came.
    width_ns: int = 0


def _ladder(shape: Shape, *widths_ns: int) -> tuple[Level, ...]:
    return tuple(Level(shape, width_ns) for width_ns in widths_ns)


EVENTS = Level(Shape.EVENTS)
SAMPLES = Level(Shape.SAMPLES)
#: Kept as `bursts.BurstBlock`s and not as rows, so it is not among `ALL`.
BURSTS = Level(Shape.BURSTS)

# Each ladder runs from the finest level to the widest.
_WIDE = (10 * SECOND, 100 * SECOND)
SPANS = _ladder(Shape.SPANS, 10 * MILLISECOND, 100 * MILLISECOND, SECOND, *_WIDE)
LAUNCHES = _ladder(Shape.LAUNCHES, 0, *_WIDE, FOREVER)
DURATIONS = _ladder(Shape.DURATIONS, SECOND, *_WIDE, FOREVER)
ROLLUPS = _ladder(Shape.ROLLUPS, *_WIDE, FOREVER)
REFINEMENTS = _ladder(Shape.REFINEMENTS, 0, *_WIDE, FOREVER)
LOSSES = _ladder(Shape.LOSSES, 0, *_WIDE, FOREVER)
COUNTS = _ladder(Shape.COUNTS, 0, *_WIDE, FOREVER)

ALL = (EVENTS, SAMPLES, *SPANS, *LAUNCHES, *DURATIONS, *ROLLUPS, *REFINEMENTS, *LOSSES, *COUNTS)
