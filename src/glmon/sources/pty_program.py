"""The program under `glmon run`, on a terminal of its own while the screen has the real one."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import struct
import termios
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import BinaryIO

from glmon.sources.output import OutputLines
from glmon.sources.program import Program

# If glmon is killed, closing its end of the terminal would hang up on the program. This stand-in
# holds a copy, waits for glmon's pipe to close, and carries on the log.
_STAND_IN = "read _; cat <&3 >&4 || cat <&3"
_SETTLE_S = 0.3
_OUTPUT_FLAGS = 1


class PtyProgram(Program):
    """`streams` are those of 0, 1 and 2 that go to its terminal; it inherits the others."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        streams: Collection[int],
        log: BinaryIO,
    ) -> None:
        self.log_path: str | None = str(log.name)
        #: Why the log is not whole, if it is not.
        self.log_problem: str | None = None
        self._log = log
        self._output = OutputLines()
        self._copy_to: int | None = None
        self._drained = threading.Event()
        self._terminal, far_end = os.openpty()
        try:
            modes = termios.tcgetattr(far_end)
            # So that the log has the program's own line ends.
            modes[_OUTPUT_FLAGS] &= ~termios.ONLCR
            termios.tcsetattr(far_end, termios.TCSANOW, modes)
            self.resize(80, 24)
            # Opened by name in its new session, the terminal becomes its controlling one.
            name = os.ttyname(far_end)
            actions = [(os.POSIX_SPAWN_OPEN, stream, name, os.O_RDWR, 0) for stream in streams]
            super().__init__(command, environment, setsid=True, file_actions=actions)
        except BaseException:
            os.close(self._terminal)
            raise
        finally:
            os.close(far_end)
        self._stand_in_pipe = _start_stand_in(self._terminal, log.fileno())
        threading.Thread(target=self._drain, daemon=True).start()

    def lines(self) -> Sequence[str]:
        return self._output.lines()

    def resize(self, columns: int, rows: int) -> None:
        size = struct.pack("HHHH", max(rows, 1), max(columns, 1), 0, 0)
        fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, size)

    def send(self, keys: bytes) -> None:
        # Keys that a program is not reading are dropped, as a real terminal would drop them.
        if select.select([], [self._terminal], [], 0)[1]:
            with suppress(OSError):
                os.write(self._terminal, keys[:1024])

    def interrupt(self) -> None:
        self.signal(signal.SIGINT)

    def signal(self, number: int) -> None:
        """Goes to its whole foreground job, as a terminal's signals do."""
        if self.exit_status is None:
            with suppress(OSError):
                foreground = os.tcgetpgrp(self._terminal)
                os.killpg(foreground if foreground > 0 else self.pid, number)

    def copy_output_to(self, descriptor: int) -> None:
        self._copy_to = descriptor

    def _settle(self) -> None:
        # Its last output is still in the terminal. Children that outlive it may keep that open.
        self._drained.wait(_SETTLE_S)

    def _drain(self) -> None:
        # Linux reports the end of a terminal's output as an error.
        with suppress(OSError):
            while data := os.read(self._terminal, 65536):
                self._keep(data)
                self.changed()
        os.close(self._stand_in_pipe)
        self._drained.set()

    def _keep(self, data: bytes) -> None:
        self._output.add(data)
        if self._copy_to is not None:
            with suppress(OSError):
                os.write(self._copy_to, data)
        if self.log_problem is None:
            try:
                self._log.write(data)
                self._log.flush()
            except OSError as error:
                self.log_problem = error.strerror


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
