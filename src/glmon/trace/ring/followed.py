"""A traced process whose reading can be put down, and taken up again by this agent or the next."""

from __future__ import annotations

import os
import struct

from glmon.model.clock import Clock
from glmon.model.events import Kind, Running
from glmon.trace.folder import RingFolder, RingName
from glmon.trace.ring.ids import IdPool
from glmon.trace.ring.process import TracedProcess
from glmon.trace.ring.reader import MAGIC, Ring

#: When the monitor joined the process.
_JOINED = struct.Struct("<q")
#: The next event to read, and the drops that are known. The tallies as last read follow.
_PLACE = struct.Struct("<QQ")
_CLOSED = -1


class ResumableRing(Ring):
    """It need not hold a descriptor between reads, so that any number can be followed."""

    def __init__(self, folder: RingFolder, file: str) -> None:
        super().__init__(folder.open(file))
        self._file = file

    @property
    def is_open(self) -> bool:
        return self._descriptor != _CLOSED

    def reopen(self, folder: RingFolder) -> None:
        if not self.is_open:
            self._descriptor = folder.open(self._file)

    def close(self) -> None:
        if self.is_open:
            super().close()
            self._descriptor = _CLOSED

    def is_blank(self) -> bool:
        """Its process has found no room for a header yet."""
        return not any(os.pread(self._descriptor, len(MAGIC), 0))

    def bookmark(self) -> bytes:
        return _PLACE.pack(self._cursor, self._dropped) + self._tallies

    def resume(self, bookmark: bytes) -> None:
        self._cursor, self._dropped = _PLACE.unpack_from(bookmark)
        self._tallies = bookmark[_PLACE.size :]


class FollowedProcess(TracedProcess):
    ring: ResumableRing

    def __init__(
        self,
        name: RingName,
        ring: ResumableRing,
        clock: Clock,
        operation_ids: IdPool,
        queue_ids: IdPool,
    ) -> None:
        super().__init__(name, ring, clock, operation_ids, queue_ids)
        self.ring_name = name
        #: As last read. Every trace lists them, even one for which this ring was not read.
        self.last_running: list[Running] = []

    def bookmark(self) -> bytes:
        return _JOINED.pack(self._joined_ns) + self.ring.bookmark()

    def resume(self, bookmark: bytes) -> None:
        (self._joined_ns,) = _JOINED.unpack_from(bookmark)
        self.ring.resume(bookmark[_JOINED.size :])
        self.kinds.add(Kind.KERNEL)  # For all that is known; its silence needs no explaining.
