"""Reads settings on standard input and writes batches on standard output, until input ends."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NoReturn

from glmon.agent.outbox import Outbox
from glmon.agent.sampler import Sampler
from glmon.model.batch import Settings
from glmon.model.clock import MILLISECOND, SECOND, Clock, boot_ns
from glmon.model.events import Trace
from glmon.trace.collector import Collector
from glmon.wire import frames, plain
from glmon.wire.batches import BatchEncoder

_SHORTEST_LAST_SAMPLE_NS = 50 * MILLISECOND
# After its input ends, the agent leaves in this long even if nobody takes what it has left.
_FAREWELL_S = 10


class Agent:
    def __init__(self, settings: Settings, outbox: Outbox) -> None:
        self._settings = settings
        self._outbox = outbox
        self._clock = Clock(settings.clock_offset_ns)
        self._stopping = threading.Event()

    def apply(self, settings: Settings) -> None:
        self._settings = settings
        self._clock.offset_ns = settings.clock_offset_ns

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        """Returns after `stop`, once all that was seen up to then is in the outbox."""
        tracing = _start(self._trace) if self._settings.trace else None
        self._sample()
        if tracing:
            tracing.join()
        self._outbox.close()

    def _sample(self) -> None:
        sampler = Sampler(self._settings, self._clock)
        told_interval_ns = self._settings.interval_ns
        self._outbox.put_sample(replace(sampler.describe(), interval_ns=told_interval_ns))
        due_ns = sampled_ns = boot_ns()
        while not self._stopping.is_set():
            interval_ns = self._settings.interval_ns
            due_ns += interval_ns
            if due_ns < boot_ns() + interval_ns // 2:
                # After a suspend or a stall, take up the beat from here instead of catching up
                # with samples that cover next to no time.
                due_ns = boot_ns() + interval_ns
            stopping = self._stopping.wait((due_ns - boot_ns()) / SECOND)
            if stopping and boot_ns() - sampled_ns < _SHORTEST_LAST_SAMPLE_NS:
                break
            sampled_ns = boot_ns()
            batch = sampler.sample(self._settings)
            if interval_ns != told_interval_ns:
                batch, told_interval_ns = replace(batch, interval_ns=interval_ns), interval_ns
            self._outbox.put_sample(batch)
        sampler.close()

    def _trace(self) -> None:
        try:
            collector = Collector(self._clock, self._settings.run_tag)
            while True:
                last = self._stopping.is_set()
                if (last or self._outbox.takes_traces) and (trace := collector.poll()):
                    self._outbox.put_trace(self._clock.now_ns(), trace)
                if last:
                    break
                self._stopping.wait(collector.poll_interval_s)
            collector.close()
        except Exception as error:  # noqa: BLE001 - rings are untrusted, and metrics must go on
            notice = f"Tracing stopped: {type(error).__name__}: {error}"
            self._outbox.put_trace(self._clock.now_ns(), Trace(notice=notice))


def main() -> NoReturn:
    # Whatever a plugin or a driver prints must not land among the frames.
    output = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    _write(output, frames.GREETING)
    incoming = _read_settings(sys.stdin.fileno())
    settings = next(incoming, None)
    if settings:
        outbox = Outbox()
        agent = Agent(settings, outbox)
        sending = _start(lambda: _send(outbox, output))
        _start(agent.run)
        for settings in incoming:
            agent.apply(settings)
        agent.stop()
        sending.join(_FAREWELL_S)
    # Not sys.exit: a provider may be stuck in a driver, and the interpreter would wait for it.
    os._exit(0)


def _start(work: Callable[[], None]) -> threading.Thread:
    def guarded() -> None:
        try:
            work()
        except BrokenPipeError:
            os._exit(0)
        except BaseException:  # noqa: BLE001 - the monitor shows this, and starts a new agent
            traceback.print_exc()
            os._exit(1)

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    return thread


def _read_settings(descriptor: int) -> Iterator[Settings]:
    reader = frames.FrameReader()
    while data := os.read(descriptor, 4096):
        reader.feed(data)
        while (payload := reader.next_payload()) is not None:
            yield plain.loads(Settings, payload)


def _send(outbox: Outbox, descriptor: int) -> None:
    encoder = BatchEncoder()
    while batch := outbox.take():
        _write(descriptor, frames.frame(encoder.encode(batch)))


def _write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
