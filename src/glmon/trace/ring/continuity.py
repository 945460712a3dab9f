"""Sets `Flag.AFTER_UNTIMED` where the reader, and not the tracer, has lost sight of a queue."""

from __future__ import annotations

from glmon.model.events import Flag, Timing
from glmon.trace.ring.columns import byte_column, set_column
from glmon.trace.ring.definitions import HOST_LANE
from glmon.trace.ring.reader import Block

_ALIGNED, _AFTER_UNTIMED = Timing.ALIGNED.value, Flag.AFTER_UNTIMED.value


class Continuity:
    """Flags each lane's next aligned event, after events that were missed or are not aligned."""

    def __init__(self) -> None:
        self._broken_lanes: set[int] = set()

    def mark(self, block: Block, lane_count: int) -> None:
        """Takes a ring's blocks in order, once they are placed and while they name lanes."""
        if block.follows_gap:
            self._broken_lanes = set(range(lane_count)) - {HOST_LANE}
        lanes, timings = byte_column(block.events, "queue"), byte_column(block.events, "timing")
        if timings.count(_ALIGNED) + lanes.count(HOST_LANE) == len(lanes):
            indexes = sorted({lanes.find(lane) for lane in self._broken_lanes} - {-1})
        else:
            indexes = [index for index, lane in enumerate(lanes) if lane != HOST_LANE]
        if not indexes:
            return
        flags = bytearray(byte_column(block.events, "flags"))
        for index in indexes:
            if timings[index] != _ALIGNED:
                self._broken_lanes.add(lanes[index])
            elif lanes[index] in self._broken_lanes:
                self._broken_lanes.remove(lanes[index])
                flags[index] |= _AFTER_UNTIMED
        set_column(block.events, "flags", flags)
