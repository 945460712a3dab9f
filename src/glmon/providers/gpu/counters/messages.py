"""What the agent and a counters' helper say to each other, over a stream socket.

The helper may be root, so what goes to it is plain JSON, a line each. Its answers are pickled.
"""

from __future__ import annotations

import json
import pickle
import socket
import struct
from array import array
from dataclasses import asdict
from typing import NamedTuple, Union

from glmon.model.metrics import Metric, Unavailable
from glmon.model.platform import Gpu

_LENGTH = struct.Struct("=Q")


class OpenStreams(NamedTuple):
    """Answered by `StreamsOpened`."""

    gpus: tuple[Gpu, ...]
    #: Whether an idle GPU's readings may be held back, with its last one standing in for them.
    thrifty: bool


class ReadInterval(NamedTuple):
    """A sample's, or a part of a long one, on the boot clock. Answered by `IntervalRead`."""

    start_ns: int
    end_ns: int


class StreamsOpened(NamedTuple):
    #: By the GPU's number.
    offers: dict[int, tuple[Metric, ...] | Unavailable]


class CountedInterval(NamedTuple):
    """One GPU's. Both lists are in the order of `metric_ids`."""

    metric_ids: tuple[str, ...]
    #: Empty where a part of the interval has no readings.
    means: list[float]
    #: The fine readings that have not been sent before, as a `Burst` has them.
    times_ns: array[int]
    values: list[array[float]]


class IntervalRead(NamedTuple):
    end_ns: int
    #: By the GPU's number.
    counted: dict[int, CountedInterval]
    #: The streams that can be read no longer.
    obstacles: dict[int, Unavailable]


Request = Union[OpenStreams, ReadInterval]
Answer = Union[StreamsOpened, IntervalRead]


def send_request(channel: socket.socket, request: Request) -> None:
    channel.sendall(json.dumps(request._asdict(), default=asdict).encode() + b"\n")


def parse_request(line: bytes) -> Request:
    fields = json.loads(line)
    if "gpus" in fields:
        gpus = tuple(Gpu(**gpu) for gpu in fields["gpus"])
        return OpenStreams(gpus, bool(fields["thrifty"]))
    return ReadInterval(int(fields["start_ns"]), int(fields["end_ns"]))


def send_answer(channel: socket.socket, answer: Answer) -> None:
    data = pickle.dumps(answer, pickle.HIGHEST_PROTOCOL)
    channel.sendall(_LENGTH.pack(len(data)) + data)


def receive_answer(channel: socket.socket) -> Answer:
    """Raises EOFError or OSError."""
    (length,) = _LENGTH.unpack(_receive(channel, _LENGTH.size))
    answer: Answer = pickle.loads(_receive(channel, length))
    return answer


def _receive(channel: socket.socket, length: int) -> bytearray:
    data = bytearray()
    while len(data) < length:
        if not (piece := channel.recv(length - len(data))):
            raise EOFError
        data += piece
    return data
