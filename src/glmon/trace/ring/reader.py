"""Reads one ring. layer/ring.h describes the file.

It is read with pread, never mapped: a file that shrinks cannot crash the reader, and its pages do
not count as the reader's memory. Nothing in it is trusted.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from enum import IntFlag
from typing import NamedTuple

from glmon.model.events import EVENT, Device, Kind
from glmon.model.text import printable
from glmon.trace.folder import writer_lives

MAGIC = b"glmon\0\0\2"
MAX_LANES = 256
MAX_TALLIES = 1 << 15
MAX_NAME_BYTES = 1 << 21
MAX_EVENTS = 1 << 18
MAX_WEIGHT = 4096
HOST_LANE = 0

HEADER = struct.Struct("<8sQQIIIIIIQ")
LANE = struct.Struct("<qqIIIIQQII4I16s184s")
TALLY = struct.Struct("<QQIIQQ")
BOUNDS = struct.Struct("<qqq")

LANES_AT = 4096
TALLIES_AT = LANES_AT + MAX_LANES * LANE.size
NAMES_AT = TALLIES_AT + MAX_TALLIES * TALLY.size
BOUNDS_AT = NAMES_AT + MAX_NAME_BYTES
EVENTS_AT = BOUNDS_AT + MAX_EVENTS * BOUNDS.size

_KINDS = {ord(kind.value[0]): kind for kind in Kind}
#: The layer writes at most 512 bytes, and each may be spelled out in four characters.
_LONGEST_NAME = 4 * 512
_BLOCK_EVENTS = 2048
_TALLY_PAGE = 64 * TALLY.size


class DamagedRingError(Exception):
    pass


class Fact(IntFlag):
    NO_PLATFORM = 1
    NO_ROOM = 2
    UNCOUNTED = 4


class RingHeader(NamedTuple):
    event_count: int = 0
    dropped: int = 0
    capacity: int = 0
    name_bytes: int = 0
    lane_count: int = 0
    tally_count: int = 0
    pending: int = 0
    facts: int = 0
    oldest_event: int = 0


class Block(NamedTuple):
    """Events as the layer wrote them, and the `BOUNDS` of each."""

    events: bytearray
    bounds: bytes


class Ring:
    """One reader's place in a ring. After `refresh`, each `new_` method gives what it found."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.header = RingHeader()
        self._cursor = self._name_bytes = self._lane_count = self._dropped = self._overrun = 0
        self._tallies = self._earlier_tallies = b""

    def close(self) -> None:
        os.close(self._descriptor)

    def is_alive(self) -> bool:
        return writer_lives(self._descriptor)

    def command_line(self) -> list[str]:
        text = self._read(HEADER.size, LANES_AT - HEADER.size).rstrip(b"\0")
        return text.decode("utf-8", "replace").split("\0")

    def refresh(self) -> None:
        self._earlier_tallies, events_before = self._tallies, self.header.event_count
        # The tallies' totals should be of just the events that are counted.
        for _ in range(3):
            self._refresh_header()
            self._tallies = self._read(TALLIES_AT, self.header.tally_count * TALLY.size)
            count = self.header.event_count
            if count == events_before or count == self._read_header().event_count:
                return

    def _refresh_header(self) -> None:
        # The events are counted first, so that all that they refer to is there by the second look.
        event_count = self._read_header().event_count
        header = self._read_header()._replace(event_count=event_count)
        limits = (MAX_EVENTS, MAX_NAME_BYTES, MAX_LANES, MAX_TALLIES)
        if any(count > limit for count, limit in zip(header[2:], limits)):
            raise DamagedRingError("a count is out of range")
        if any(count < before for count, before in zip(header[:6], self.header)):
            raise DamagedRingError("a count went backwards")
        if event_count >> 48 or header.dropped >> 48 or (event_count and not header.capacity):
            raise DamagedRingError("its count of events is impossible")
        self.header = header

    def skip_to_now(self) -> None:
        self.refresh()
        self._cursor, self._dropped = self.header.event_count, self.header.dropped

    def new_names(self) -> list[tuple[Kind, str]]:
        text = self._read(NAMES_AT + self._name_bytes, self.header.name_bytes - self._name_bytes)
        self._name_bytes = self.header.name_bytes
        entries = text.split(b"\0")[:-1]
        if not all(entry and entry[0] in _KINDS for entry in entries):
            raise DamagedRingError("a name is unreadable")
        return [(_KINDS[entry[0]], printable(entry[1:], _LONGEST_NAME)) for entry in entries]

    def new_lanes(self) -> list[Device]:
        first, self._lane_count = self._lane_count, self.header.lane_count
        lanes = self._read(LANES_AT + first * LANE.size, (self._lane_count - first) * LANE.size)
        return [_device(lanes[at : at + LANE.size]) for at in range(0, len(lanes), LANE.size)]

    def running(self) -> list[tuple[int, int, int]]:
        """The lane, operation and start of each command that is running."""
        return [(index, lane[2], lane[0]) for index, lane in self._lanes() if lane[0]]

    def oldest_unfinished(self) -> tuple[int, int] | None:
        """The lane and operation of the oldest command that has not been seen to end."""
        found = [(lane[1], index, lane[3]) for index, lane in self._lanes() if lane[1]]
        return min(found)[1:] if found else None

    def new_launches(self) -> list[tuple[int, int, int, int]]:
        """The operation, lane, launches and bytes of each tally that has grown."""
        grown = []
        for new, old in self._changed_tallies():
            launches, moved = new[0] - old[0], new[1] - old[1]
            if not (0 <= launches < 1 << 48 and 0 <= moved < 1 << 62):
                raise DamagedRingError("a count of launches is impossible")
            if launches or moved:
                grown.append((new[2], new[3], launches, moved))
        return grown

    def new_totals(self) -> list[tuple[int, int, int, int]]:
        """For each operation and lane, the weight and the time of its new events, read or lost."""
        return [
            (new[2], new[3], new[4] - old[4], new[5] - old[5])
            for new, old in self._changed_tallies()
        ]

    def new_events(self) -> Iterator[Block]:
        end, capacity = self.header.event_count, self.header.capacity
        self._pass_over(end - capacity)
        while self._cursor < end:
            first = self._cursor
            index = first % capacity
            count = min(end - first, capacity - index, _BLOCK_EVENTS)
            events = self._read(EVENTS_AT + index * EVENT.size, count * EVENT.size)
            bounds = self._read(BOUNDS_AT + index * BOUNDS.size, count * BOUNDS.size)
            self._pass_over(min(end, self._oldest_intact()))
            torn = self._cursor - first
            if torn < count:
                self._cursor = first + count
                yield Block(bytearray(events[torn * EVENT.size :]), bounds[torn * BOUNDS.size :])

    def new_losses(self) -> int:
        """Timed events that were overwritten before they were read, or never written."""
        lost = self._overrun + self.header.dropped - self._dropped
        self._overrun, self._dropped = 0, self.header.dropped
        return lost

    def _lanes(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        return enumerate(LANE.iter_unpack(self._read(LANES_AT, self._lane_count * LANE.size)))

    def _changed_tallies(self) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        tallies = self._tallies
        earlier = self._earlier_tallies.ljust(len(tallies), b"\0")
        if tallies == earlier:
            return
        for at in range(0, len(tallies), _TALLY_PAGE):
            page, old_page = tallies[at : at + _TALLY_PAGE], earlier[at : at + _TALLY_PAGE]
            if page != old_page:
                yield from zip(TALLY.iter_unpack(page), TALLY.iter_unpack(old_page))

    def _oldest_intact(self) -> int:
        # The writer may be halfway through one more event than it has counted. A ring that is
        # exactly full has not wrapped yet: it grows first, if it can.
        now = self._read_header()
        can_grow = now.capacity < MAX_EVENTS and not now.facts & Fact.NO_ROOM
        return 0 if can_grow else max(now.oldest_event, now.event_count + 1 - now.capacity)

    def _pass_over(self, index: int) -> None:
        if index > self._cursor:
            self._overrun += index - self._cursor
            self._cursor = index

    def _read_header(self) -> RingHeader:
        magic, *fields = HEADER.unpack(self._read(0, HEADER.size))
        if magic != MAGIC:
            ours = magic[:-1] == MAGIC[:-1]
            raise DamagedRingError("it is another glmon version's" if ours else "it has no header")
        return RingHeader(*fields)

    def _read(self, offset: int, size: int) -> bytes:
        try:
            data = os.pread(self._descriptor, size, offset) if size else b""
        except OSError as error:
            raise DamagedRingError(error.strerror) from error
        if len(data) < size:
            raise DamagedRingError("it has been cut short")
        return data


def _device(lane: bytes) -> Device:
    units, cache, local, is_cpu, on_bus, *address, uuid, name = LANE.unpack(lane)[5:]
    return Device(
        name=printable(name.partition(b"\0")[0].strip()),
        is_cpu=bool(is_cpu),
        bus_address="{:04x}:{:02x}:{:02x}.{:x}".format(*address) if on_bus else None,
        uuid=uuid.hex() if any(uuid) else None,
        compute_units=units or None,
        cache_bytes=cache if 0 < cache < 1 << 62 else None,
        local_memory_bytes=local if 0 < local < 1 << 62 else None,
    )
