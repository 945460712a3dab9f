"""The helper process: it holds one vendor's library, and answers the agent until that hangs up."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from glmon.model.clock import MILLISECOND, SECOND, boot_ns
from glmon.model.metrics import Metric, Reason, Unavailable
from glmon.model.platform import Gpu
from glmon.providers.gpu.counters import messages
from glmon.providers.gpu.counters.intervals import IntervalCutter
from glmon.providers.gpu.counters.libraries import load_library
from glmon.providers.gpu.counters.stream import CounterLibrary, CounterStream, ObstacleError

# How long after a moment to read for it, and to try again while the readings end before it.
_DELAYS_NS = tuple(count * MILLISECOND for count in (4, 12, 40, 120))
# Bounds what a stream holds, if the agent does not ask.
_DRAIN_NS = 5 * SECOND
_LONGEST_REQUEST = 1 << 16


def serve(vendor: str, search_path: Sequence[str], channel: int, lifeline: int) -> NoReturn:
    """`channel` is a socket. The process is killed when the other end of `lifeline` closes."""
    try:
        _die_with(lifeline)
        with socket.socket(fileno=channel) as connection:
            CounterServer(vendor, search_path).serve(connection)
    finally:
        # A vendor's exit handlers may hang.
        os._exit(0)


def _die_with(lifeline: int) -> None:
    """Linux sends the signal, so it works on a process that is hung, stopped or another user's."""
    # A group, to take in what a library has forked.
    os.setpgid(0, 0)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if _is_readable(lifeline, 0):
        raise EOFError


def _is_readable(descriptor: int, timeout_ns: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(max(0, timeout_ns) / MILLISECOND))


def _until(time_ns: int, delay_ns: int) -> float:
    """The seconds until so long after that time, which is taken to have come."""
    return max(0, min(delay_ns, time_ns + delay_ns - boot_ns())) / SECOND


class _OpenStream:
    def __init__(self, gpu: Gpu, stream: CounterStream, *, thrifty: bool) -> None:
        self.cutter = IntervalCutter(gpu.number, stream.metrics)
        self.obstacle: Unavailable | None = None
        self._thrifty = thrifty
        self._stream = stream
        self._keep_up_ns = self._drain_ns = 0

    @property
    def due_ns(self) -> int:
        return min(self._keep_up_ns, self._drain_ns)

    def keep_up(self) -> None:
        if (now_ns := boot_ns()) >= self._drain_ns:
            self._read(last=False)
        elif now_ns >= self._keep_up_ns:
            self._attempt(self._keep_up)

    def count(self, start_ns: int, end_ns: int) -> messages.CountedInterval:
        if self._thrifty and self.cutter.can_stand_in(end_ns):
            time.sleep(_until(end_ns, _DELAYS_NS[0]))
            self._read(last=False)
            if not self.obstacle and self.cutter.can_stand_in(end_ns):
                return self.cutter.cut(start_ns, end_ns, stand_in=True)
        self.read_past(end_ns)
        return self.cutter.cut(start_ns, end_ns)

    def read_past(self, time_ns: int) -> None:
        for delay_ns in _DELAYS_NS:
            if self.obstacle or self.cutter.read_ns >= time_ns:
                return
            time.sleep(_until(time_ns, delay_ns))
            self._read(last=True)

    def close(self) -> None:
        # Its metrics have gone by now, so there is nowhere to show a failure.
        with suppress(Exception):
            self._stream.close()

    def _read(self, *, last: bool) -> None:
        self._attempt(lambda: self.cutter.add(self._stream.read(last=last)))
        # What the stream needs may have changed. It is asked once the agent has its answer.
        self._keep_up_ns, self._drain_ns = 0, boot_ns() + _DRAIN_NS

    def _keep_up(self) -> None:
        self._keep_up_ns = max(MILLISECOND, self._stream.keep_up()) + boot_ns()

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            if not self.obstacle:
                work()
        except Exception as error:  # noqa: BLE001 - the other GPUs must go on.
            self.obstacle = _explain(error)


class CounterServer:
    def __init__(self, vendor: str, search_path: Sequence[str]) -> None:
        self._vendor, self._search_path = vendor, search_path
        self._library: CounterLibrary | None = None
        self._streams: dict[int, _OpenStream] = {}

    def serve(self, channel: socket.socket) -> None:
        # The agent waits for each answer, so no request is left unseen in this buffer.
        with suppress(OSError), channel.makefile("rb") as lines:
            while True:
                self._await_request(channel)
                if not (line := lines.readline(_LONGEST_REQUEST)):
                    break
                messages.send_answer(channel, self._answer(messages.parse_request(line)))
        for stream in self._streams.values():
            stream.close()

    def _await_request(self, channel: socket.socket) -> None:
        while True:
            running = [stream for stream in self._streams.values() if not stream.obstacle]
            wait_ns = min((stream.due_ns - boot_ns() for stream in running), default=_DRAIN_NS)
            if _is_readable(channel.fileno(), wait_ns):
                return
            for stream in running:
                stream.keep_up()

    def _answer(self, request: messages.Request) -> messages.Answer:
        if isinstance(request, messages.OpenStreams):
            offers = {gpu.number: self._open(gpu, thrifty=request.thrifty) for gpu in request.gpus}
            return messages.StreamsOpened(offers)
        counted, obstacles = {}, {}
        for number, stream in list(self._streams.items()):
            counted[number] = stream.count(*request)
            if stream.obstacle:
                obstacles[number] = stream.obstacle
                self._streams.pop(number).close()
        return messages.IntervalRead(request.end_ns, counted, obstacles)

    def _open(self, gpu: Gpu, *, thrifty: bool) -> tuple[Metric, ...] | Unavailable:
        # Opening is slow, and the buffers of those that run must not fill meanwhile.
        for running in self._streams.values():
            running.keep_up()
        try:
            self._library = self._library or load_library(self._vendor, self._search_path)
            stream = _OpenStream(gpu, self._library.open(gpu), thrifty=thrifty)
        except Exception as error:  # noqa: BLE001 - the other GPUs must go on.
            return _explain(error)
        # So that all of the time after the answer is counted.
        stream.read_past(boot_ns())
        if obstacle := stream.obstacle:
            stream.close()
            return obstacle
        self._streams[gpu.number] = stream
        return stream.cutter.metrics


def _explain(error: Exception) -> Unavailable:
    if isinstance(error, ObstacleError):
        return error.reason
    evidence = (f"{type(error).__name__}: {error}",)
    return Unavailable(Reason.FAILED, "the counters could not be read", evidence)
