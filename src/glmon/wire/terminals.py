"""A program's own terminal, which is the same at either end of the wire."""

from __future__ import annotations

import fcntl
import os
import select
import struct
import termios
from contextlib import suppress

OUTPUT_FLAGS = 1


def open_terminal() -> tuple[int, int]:
    """Our end, and the program's."""
    near_end, far_end = os.openpty()
    modes = termios.tcgetattr(far_end)
    # So that the log has the program's own line ends.
    modes[OUTPUT_FLAGS] &= ~termios.ONLCR
    termios.tcsetattr(far_end, termios.TCSANOW, modes)
    resize(near_end, 80, 24)
    return near_end, far_end


def resize(terminal: int, columns: int, rows: int) -> None:
    size = struct.pack("HHHH", max(rows, 1), max(columns, 1), 0, 0)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, size)


def type_at(terminal: int, keys: bytes) -> None:
    # Keys that a program is not reading are dropped, as a real terminal would drop them.
    if select.select([], [terminal], [], 0)[1]:
        with suppress(OSError):
            os.write(terminal, keys[:1024])


def signal_job(leader: int, terminal: int | None, number: int) -> None:
    """Goes to the whole foreground job, as a terminal's signals do."""
    with suppress(OSError):
        foreground = 0 if terminal is None else os.tcgetpgrp(terminal)
        os.killpg(foreground if foreground > 0 else leader, number)
