"""The agent's end of `glmon run --ssh`: joins a program to the link."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from glmon.agent.remote_tracer import RemoteTracer
from glmon.agent.uplink import Uplink, exiting_on_error, start_thread
from glmon.launch import system
from glmon.launch.program import (
    STDERR,
    STDIN,
    STDOUT,
    TERMINAL,
    LocalProgram,
    StartError,
    StreamKind,
)
from glmon.model.batch import Outcome
from glmon.model.errors import GlmonError
from glmon.wire import messages


class ProgramHost:
    """Import it before the sampler raises a limit, which `system` restores for the program."""

    def __init__(self, run_tag: str, uplink: Uplink, on_untraced: Callable[[str], None]) -> None:
        system.keep_exit_statuses()
        self._run_tag, self._uplink, self._on_untraced = run_tag, uplink, on_untraced
        self._program: LocalProgram | None = None
        self._senders = {each: _StreamSender(each, uplink) for each in (STDOUT, STDERR, TERMINAL)}
        self._input: SimpleQueue[bytes] = SimpleQueue()
        self._signalled = False

    def handle(self, message: object) -> None:
        """Never blocks."""
        if isinstance(message, messages.StartProgram):
            start_thread(self._run, message)
        elif isinstance(message, messages.SignalProgram):
            self._signalled = True
            if self._program:
                self._program.signal(signal.Signals[message.name])
        elif isinstance(message, messages.StreamTaken):
            self._senders[message.stream].make_room(message.count)
        elif isinstance(message, messages.StreamUnwanted) and self._program:
            self._program.close_output(message.stream)
        elif isinstance(message, messages.StreamData) and message.stream == STDIN:
            self._input.put(message.data)
        elif isinstance(message, messages.StreamData) and self._program:
            self._program.send(message.data)
        elif isinstance(message, messages.ResizeTerminal) and self._program:
            self._program.resize(message.columns, message.rows)

    def _run(self, request: messages.StartProgram) -> None:
        command = [os.fsdecode(word) for word in request.data.split(b"\0")]
        tracer = RemoteTracer(request.version)
        environment = self._environment(request, command[0], tracer)
        program = LocalProgram(
            command, environment, close_others=True, held=[tracer.lifeline], drain=True
        )
        program.on_output = lambda stream, data: self._senders[stream].send(data)
        program.on_outcome = self._announce_start
        self._program = program
        last_message = self._run_to_end(program, request.terminal_streams)
        tracer.remove()
        self._uplink.send(last_message)

    def _environment(
        self, request: messages.StartProgram, name: str, tracer: RemoteTracer
    ) -> dict[str, str]:
        environment = dict(os.environ)
        if request.terminal_type:
            environment["TERM"] = request.terminal_type
        try:
            if shutil.which(name):
                environment |= tracer.variables(os.environ, request.timing, self._run_tag, name)
        except (GlmonError, OSError) as error:
            self._on_untraced(f"Running untraced: {' '.join(str(error).split())}")
        return environment

    def _run_to_end(self, program: LocalProgram, on_terminal: tuple[int, ...]) -> object:
        if self._signalled:
            return messages.ProgramNotStarted("interrupted before it started")
        streams = (STDIN, STDOUT, STDERR)
        try:
            program.start(
                [StreamKind.TERMINAL if s in on_terminal else StreamKind.PIPE for s in streams]
            )
        except StartError as failure:
            return messages.ProgramNotStarted(_why_not_started(program.command[0], failure.error))
        except OSError as error:
            return messages.ProgramNotStarted(str(error.strerror))
        if STDIN not in on_terminal:
            start_thread(self._feed, program)
        status, killer = program.wait(), program.outcome.signal
        return messages.ProgramEnded(
            -killer if killer else status, program.lasted_ns or 0, program.output_left_open
        )

    def _announce_start(self, outcome: Outcome) -> None:
        if outcome.pid and outcome.exit_status is outcome.signal is None:
            self._uplink.send(messages.ProgramStarted(outcome.pid))

    def _feed(self, program: LocalProgram) -> None:
        with suppress(OSError):
            while data := self._input.get():
                program.feed(data)
                self._uplink.send(messages.StreamTaken(STDIN, len(data)))
        program.feed(b"")


class _StreamSender:
    """Sends one of the program's outputs, no faster than the monitor and the link take it."""

    def __init__(self, stream: int, uplink: Uplink) -> None:
        self._stream, self._uplink = stream, uplink
        self._room = messages.STREAM_WINDOW_BYTES
        self._changed = threading.Condition()

    def make_room(self, count: int) -> None:
        with self._changed:
            self._room += count
            self._changed.notify()

    def send(self, data: bytes) -> None:
        with exiting_on_error():
            while data:
                with self._changed:
                    self._changed.wait_for(lambda: self._room > 0)
                size = min(len(data), self._room, self._uplink.wait_for_room())
                self.make_room(-size)
                self._uplink.send(messages.StreamData(self._stream, data[:size]))
                data = data[size:]


def _why_not_started(name: str, error: OSError) -> str:
    if error.errno != errno.ENOENT or shutil.which(name):
        return system.why_not_started(error, "that machine")
    if os.sep in name:
        return f"no such file (it starts in {os.getcwd()})"
    return f"not found on the PATH that ssh gives a command there ({os.environ.get('PATH')})"
