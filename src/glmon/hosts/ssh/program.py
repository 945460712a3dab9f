"""The program under `glmon run --ssh`, as the monitor sees it. `agent/hosted.py` runs it."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue
from select import select
from typing import BinaryIO

from glmon.hosts.ssh.failures import SSH_FAILED
from glmon.hosts.ssh.source import SshSource
from glmon.launch.output import TerminalSafe, Transcript
from glmon.launch.program import Witness, ended, shell_status
from glmon.model.batch import LinkState, Outcome
from glmon.model.errors import GlmonError
from glmon.model.program_names import program_name
from glmon.model.text import printable
from glmon.wire import messages
from glmon.wire.frames import WireError, write_all
from glmon.wire.messages import STDERR, STDIN, STDOUT, STREAM_WINDOW_BYTES, TERMINAL

SIGNAL_PATIENCE_S = 3.0
_CHUNK_BYTES = 65536
_BACKGROUND_S = 0.5


class RemoteProgram:
    """`terminal_streams` get a terminal there. The others are joined to this process's own.

    With a `log`, what it writes on that terminal is kept for the screen; without, it is passed on.
    """

    def __init__(
        self,
        source: SshSource,
        command: Sequence[str],
        version: str,
        timing: str,
        terminal_streams: Collection[int],
        log: BinaryIO | None = None,
        witness: Witness = lambda _: None,
    ) -> None:
        self.command = command
        self.exit_status: int | None = None
        self.lasted_ns: int | None = None
        #: Why its end is not known, if it is not.
        self.loss: str | None = None
        self.changed: Callable[[], None] = lambda: None
        self.transcript = Transcript(log) if log else None
        self.log_path = str(log.name) if log else None
        self.outcome = Outcome(program_name(command))
        self._source, self._witness = source, witness
        self._launch = messages.Launch(
            version,
            timing,
            tuple(terminal_streams),
            os.environ.get("TERM") if terminal_streams else None,
            b"\0".join(map(os.fsencode, command)),
        )
        self._refusal: str | None = None
        self._started, self._ended = threading.Event(), threading.Event()
        self._ending = threading.Lock()
        self._input_room = threading.Semaphore(STREAM_WINDOW_BYTES // _CHUNK_BYTES)
        self._outputs = {
            stream: _Output(stream, self._writer_to(stream), source)
            for stream in {STDOUT, STDERR} - set(terminal_streams)
        }
        if self.transcript:
            self._outputs[TERMINAL] = _Output(TERMINAL, self._keep, source)
        elif terminal_streams:
            writer = self._writer_to(max(terminal_streams))
            self._outputs[TERMINAL] = _Output(TERMINAL, writer, source)

    def start(self) -> None:
        """Returns once it is running there. Raises GlmonError if it cannot be run."""
        self._source.on_program_news, self._source.irreplaceable = self._receive, True
        if self._source.link.state is LinkState.DOWN:
            self._receive(None)
        self._source.send(self._launch)
        self._started.wait()
        if self.outcome.pid is None:
            where = f"{self.command[0]!r} on {self._source.host}"
            raise GlmonError(f"cannot run {where}: {self._refusal}")
        if STDIN not in self._launch.terminal_streams:
            threading.Thread(target=self._send_input, args=(os.dup(STDIN),), daemon=True).start()

    def wait(self) -> int:
        self._ended.wait()
        assert self.exit_status is not None
        return self.exit_status

    def has_ended(self, within_s: float) -> bool:
        return self._ended.wait(within_s)

    def lines(self) -> Sequence[str]:
        lines = self.transcript.lines() if self.transcript else []
        return [*lines, *f"glmon: {self.loss}".split("\n")] if self.loss else lines

    def resize(self, columns: int, rows: int) -> None:
        self._tell(messages.Resize(columns, rows))

    def send(self, keys: bytes) -> None:
        self._tell(messages.Chunk(TERMINAL, keys))

    def interrupt(self) -> None:
        self.signal(signal.SIGINT)

    def signal(self, number: int) -> None:
        """Over a dead link it cannot arrive, so it ends the wait instead."""
        self._tell(messages.Signal(signal.Signals(number).name))
        check = threading.Timer(SIGNAL_PATIENCE_S, self._lose_if_silent)
        check.daemon = True
        check.start()

    def copy_output_to(self, descriptor: int) -> None:
        assert self.transcript
        self.transcript.copy = self._writer_to(descriptor)

    def _tell(self, message: object) -> None:
        if self.exit_status is None:
            self._source.send(message)

    def _receive(self, message: object) -> None:
        if isinstance(message, messages.Chunk) and message.stream in self._outputs:
            self._outputs[message.stream].add(message.data)
        elif isinstance(message, messages.Taken):
            self._input_room.release()
        elif isinstance(message, messages.Launched) and not self._started.is_set():
            self.outcome = replace(self.outcome, pid=message.pid)
            self._witness(self.outcome)
            self._started.set()
        elif isinstance(message, messages.NotLaunched):
            self._refusal = message.cause
            self._end(1, self.outcome)
        elif isinstance(message, messages.Ended) and -signal.NSIG < message.status <= 255:
            self.lasted_ns = message.lasted_ns
            self._end(shell_status(message.status), ended(self.outcome, message.status))
        elif message is None and self._source.failure:
            self._lose(self._source.failure.cause)
        else:
            raise WireError(f"the agent sent a {type(message).__name__} out of turn")

    def _lose_if_silent(self) -> None:
        if self._source.link.state is not LinkState.LIVE:
            self._lose("the link is not answering")

    def _lose(self, cause: str) -> None:
        self._refusal = self._refusal or cause
        fate = (
            f"It may still be running there, as process {self.outcome.pid};"
            " its output is being discarded."
        )
        self._end(SSH_FAILED, replace(self.outcome, loss=printable(cause)), f"{cause}\n{fate}")

    def _end(self, status: int, outcome: Outcome, loss: str | None = None) -> None:
        def after_its_output() -> None:
            for output in self._outputs.values():
                output.finish()
            self.loss, self.exit_status = loss, status
            self._started.set()
            self._ended.set()
            self.changed()

        if self._ending.acquire(blocking=False):
            self._source.irreplaceable = False
            self.outcome = outcome
            if outcome.pid is not None:
                self._witness(outcome)
            threading.Thread(target=after_its_output, daemon=True).start()

    def _keep(self, data: bytes) -> None:
        assert self.transcript
        self.transcript.add(data)
        self.changed()

    def _send_input(self, descriptor: int) -> None:
        with suppress(OSError):
            while self._input_room.acquire() and (data := _read_input(descriptor)):
                self._tell(messages.Chunk(STDIN, data))
        self._tell(messages.Chunk(STDIN))

    @staticmethod
    def _writer_to(descriptor: int) -> Callable[[bytes], None]:
        # A copy, since the screen points redirected streams at the terminal while it shows.
        copy = os.dup(descriptor)
        if not os.isatty(copy):
            return lambda data: write_all(copy, data)
        safe = TerminalSafe()
        return lambda data: write_all(copy, safe.filter(data))


def _read_input(descriptor: int) -> bytes:
    # Reading the terminal from the background would stop glmon, though the program asked nothing.
    while os.isatty(descriptor):
        select([descriptor], [], [])
        if os.tcgetpgrp(descriptor) == os.getpgrp():
            break
        time.sleep(_BACKGROUND_S)
    return os.read(descriptor, _CHUNK_BYTES)


class _Output:
    """Writes from a thread of its own, so that a reader that stops holds up only the program."""

    def __init__(self, stream: int, write: Callable[[bytes], None], source: SshSource) -> None:
        self._stream, self._write, self._source = stream, write, source
        self._waiting: SimpleQueue[bytes | None] = SimpleQueue()
        self._added = self._written = 0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def add(self, data: bytes) -> None:
        self._added += len(data)
        if not data or self._added - self._written > STREAM_WINDOW_BYTES:
            raise WireError("the agent sent more output than there was room for")
        self._waiting.put(data)

    def finish(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def _run(self) -> None:
        for data in iter(self._waiting.get, None):
            try:
                self._write(data)
            except OSError:
                self._source.send(messages.Unwanted(self._stream))
                return
            self._written += len(data)
            self._source.send(messages.Taken(self._stream, len(data)))
