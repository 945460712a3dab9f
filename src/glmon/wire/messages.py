"""All that an agent and its monitor say to each other.

A payload starts with a byte that says which message it is: its place in `_KINDS`. A batch follows
as `batches` spells it. Any other has two bytes of length, its fields as JSON, and then its `data`,
which is the only part that is not made printable.
"""

from __future__ import annotations

import struct
from dataclasses import replace
from typing import Any, Optional

from glmon.model.batch import Batch, Settings
from glmon.model.events import EVENT
from glmon.model.frozen import frozen
from glmon.model.processes import SignalRequest, SignalResult
from glmon.wire import frames, plain
from glmon.wire.batches import BatchDecoder, BatchEncoder
from glmon.wire.bursts import from_planes, to_planes
from glmon.wire.process_lists import ListChanges, split_places

#: How much of a stream may be on its way, so that one that is not read holds up nothing else.
STREAM_WINDOW_BYTES = 1 << 20
#: A monitor sends `Received` whenever this much has come since the last.
RECEIPT_BYTES = 2048


@frozen
class Finish:
    """The agent is to send what it has left, and end."""


@frozen
class Ping:
    sent_ns: int


@frozen
class Pong:
    sent_ns: int
    #: The agent's boot clock when the ping came.
    boot_ns: int


@frozen
class Received:
    #: Since the greeting.
    total_bytes: int


@frozen
class Progress:
    """How far the rings have been read. `bookmarks` explains it."""

    serial: int = 0
    #: Until that trace has come, what this says is not yet so.
    trace_follows: bool = False
    #: Events that it counts as read, and that come in later traces.
    events_to_come: int = 0
    #: Nothing is left to send.
    last: bool = False
    data: bytes = b""


@frozen
class Kept:
    """The monitor has all traces up to that `Progress`."""

    serial: int


@frozen
class UserNotice:
    """Something that the agent must tell the user."""

    text: str


@frozen
class StartProgram:
    """The agent is to run a program, traced."""

    #: The monitor's, which a glmon that is installed there must match to be of use.
    version: str
    timing: str
    terminal_streams: tuple[int, ...] = ()
    terminal_type: Optional[str] = None
    #: Its arguments, with a zero byte between them.
    data: bytes = b""


@frozen
class ProgramStarted:
    pid: int


@frozen
class ProgramNotStarted:
    cause: str


@frozen
class ProgramEnded:
    """Comes after the last of the program's output. Any that follows is its children's."""

    #: Its exit status, or minus the number of the signal that ended it.
    status: int
    lasted_ns: int
    output_left_open: bool = False


@frozen
class StreamData:
    #: As `launch.program` numbers them.
    stream: int
    #: Empty at the stream's end.
    data: bytes = b""


@frozen
class StreamTaken:
    """Makes room in a stream's window."""

    stream: int
    count: int


@frozen
class StreamUnwanted:
    """The stream's reader has gone, and the program should find that out."""

    stream: int


@frozen
class SignalProgram:
    #: "SIGTERM": the numbers differ between systems.
    name: str


@frozen
class ResizeTerminal:
    columns: int
    rows: int


@frozen
class SignalProcess:
    """The agent is to signal a process of its list, and answer with `ProcessSignalled`."""

    serial: int
    request: SignalRequest


@frozen
class ProcessSignalled:
    serial: int
    result: SignalResult


class _PlanarBatch:
    """A batch with the first byte of every event, then the second of every event, and so on.

    Like bytes are then together, and compress to about half of what they otherwise do.
    """


class _ListBatch:
    """A batch with a process list, as `process_lists` spells it."""


_KINDS: tuple[type, ...] = (
    *(Batch, _PlanarBatch, Settings, Finish, Ping, Pong, Received, Progress, Kept, UserNotice),
    *(StartProgram, ProgramStarted, ProgramNotStarted, ProgramEnded),
    *(StreamData, StreamTaken, StreamUnwanted, SignalProgram, ResizeTerminal),
    *(SignalProcess, ProcessSignalled, _ListBatch),
)
_HEADER = struct.Struct("<BH")


class Encoder:
    """Serves one direction of one connection."""

    def __init__(self, *, compress: bool = False) -> None:
        self.compress = compress
        self._batches = BatchEncoder()
        self._lists = ListChanges()

    def frame(self, message: Any) -> bytes:
        return frames.frame(self._payload(message), compress=self.compress)

    def _payload(self, message: Any) -> bytes:
        kind = type(message)
        if kind is Batch:
            if message.processes and message.processes.everything:
                places, message = self._lists.shorten(message)
                return bytes([_KINDS.index(_ListBatch)]) + places + self._batches.encode(message)
            if self.compress and message.trace:
                planes = to_planes(message.trace.events, EVENT.size)
                kind, message = _PlanarBatch, _with_events(message, planes)
            return bytes([_KINDS.index(kind)]) + self._batches.encode(message)
        data = getattr(message, "data", b"")
        fields = plain.dumps(replace(message, data=b"") if data else message)
        return _HEADER.pack(_KINDS.index(kind), len(fields)) + fields + data


class Decoder:
    def __init__(self) -> None:
        self._batches = BatchDecoder()
        self._lists = ListChanges()

    def decode(self, payload: bytes) -> object:
        if len(payload) < _HEADER.size or payload[0] >= len(_KINDS):
            raise frames.WireError("a message is of no known kind")
        kind = _KINDS[payload[0]]
        if kind is _ListBatch:
            places, rest = split_places(payload[1:])
            return self._lists.restore(places, self._batches.decode(rest))
        if kind in (Batch, _PlanarBatch):
            batch = self._batches.decode(payload[1:])
            if kind is _PlanarBatch and batch.trace:
                return _with_events(batch, from_planes(batch.trace.events, EVENT.size))
            return batch
        end = _HEADER.size + _HEADER.unpack_from(payload)[1]
        message: Any = plain.loads(kind, payload[_HEADER.size : end])
        return replace(message, data=payload[end:]) if hasattr(message, "data") else message


def _with_events(batch: Batch, events: bytes) -> Batch:
    assert batch.trace
    return replace(batch, trace=replace(batch.trace, events=events))
