"""The program under `glmon run`, on a terminal of its own while the screen has the real one."""

from __future__ import annotations

import fcntl
import os
import signal
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from glmon.launch.output import Transcript
from glmon.launch.program import Program, Witness
from glmon.wire import terminals
from glmon.wire.frames import write_all

# If glmon is killed, closing its end of the terminal would hang up on the program. This stand-in
# holds a copy, waits for glmon's pipe to close, and carries on the log.
_STAND_IN = "read _; cat <&3 >&4 || cat <&3"
_SETTLE_S = 0.3


class PtyProgram(Program):
    """`streams` are those of 0, 1 and 2 that go to its terminal; it inherits the others."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        streams: Collection[int],
        log: BinaryIO,
        witness: Witness = lambda _: None,
    ) -> None:
        self.log_path: str | None = str(log.name)
        self.transcript = Transcript(log)
        self._drained = threading.Event()
        self._terminal, far_end = terminals.open_terminal()
        try:
            # Opened by name in its new session, the terminal becomes its controlling one.
            name = os.ttyname(far_end)
            actions = [(os.POSIX_SPAWN_OPEN, stream, name, os.O_RDWR, 0) for stream in streams]
            super().__init__(command, environment, witness, setsid=True, file_actions=actions)
        except BaseException:
            os.close(self._terminal)
            raise
        finally:
            os.close(far_end)
        self._stand_in_pipe = _start_stand_in(self._terminal, log.fileno())
        threading.Thread(target=self._drain, daemon=True).start()

    def lines(self) -> Sequence[str]:
        return self.transcript.lines()

    def resize(self, columns: int, rows: int) -> None:
        terminals.resize(self._terminal, columns, rows)

    def send(self, keys: bytes) -> None:
        terminals.type_at(self._terminal, keys)

    def interrupt(self) -> None:
        self.signal(signal.SIGINT)

    def signal(self, number: int) -> None:
        if self.exit_status is None:
            terminals.signal_job(self.pid, self._terminal, number)

    def copy_output_to(self, descriptor: int) -> None:
        self.transcript.copy = partial(write_all, descriptor)

    def _settle(self) -> None:
        # Its last output is still in the terminal. Children that outlive it may keep that open.
        self._drained.wait(_SETTLE_S)

    def _drain(self) -> None:
        # Linux reports the end of a terminal's output as an error.
        with suppress(OSError):
            while data := os.read(self._terminal, 65536):
                self.transcript.add(data)
                self.changed()
        os.close(self._stand_in_pipe)
        self._drained.set()


def _start_stand_in(terminal: int, log: int) -> int:
    """Returns the pipe whose closing sets it to work."""
    waiting_end, pipe = os.pipe()
    # Copies above 4, so that placing one cannot overwrite another.
    copies = [
        fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, 5) for source in (waiting_end, terminal, log)
    ]
    actions: list[tuple[int, int, int] | tuple[int, int, str, int, int]] = [
        *((os.POSIX_SPAWN_DUP2, *pair) for pair in zip(copies, (0, 3, 4), strict=True)),
        *((os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)),
    ]
    command = ["sh", "-c", _STAND_IN, "glmon-log"]
    os.posix_spawn("/bin/sh", command, {"PATH": os.defpath}, setsid=True, file_actions=actions)
    for descriptor in (waiting_end, *copies):
        os.close(descriptor)
    return pipe
