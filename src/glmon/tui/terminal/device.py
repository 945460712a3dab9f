"""The terminal device, and the modes that the screen needs it in."""

from __future__ import annotations

import os
import select
import termios
import tty
from contextlib import suppress
from typing import Any

# The alternate screen, clicks and drags in SGR form, and bracketed paste.
_MODES_SET = (1049, 1000, 1002, 1006, 2004)
# The cursor, and wrapping at the right edge.
_MODES_RESET = (25, 7)
_ENTER = "".join([*(f"\x1b[?{n}h" for n in _MODES_SET), *(f"\x1b[?{n}l" for n in _MODES_RESET)])
# CAN ends any sequence that was cut short.
_LEAVE = "\x18\x1b[0m" + "".join(
    [*(f"\x1b[?{n}h" for n in _MODES_RESET), *(f"\x1b[?{n}l" for n in reversed(_MODES_SET))]
)
_STALLED_S = 5.0


class Tty:
    """Never raises once it is open: a terminal can vanish at any moment."""

    def __init__(self, stream: int) -> None:
        self.descriptor = _own_descriptor(stream)
        self._attributes: list[Any] | None = None

    def size(self) -> tuple[int, int]:
        columns = rows = 0
        with suppress(OSError):
            columns, rows = os.get_terminal_size(self.descriptor)
        # A serial line does not know its size.
        return columns or 80, rows or 24

    def enter(self) -> None:
        """In the background this stops the process, as any program's would, until `fg`."""
        with suppress(termios.error):
            termios.tcdrain(self.descriptor)
            attributes = termios.tcgetattr(self.descriptor)
            self._attributes = self._attributes or attributes
            raw = termios.tcgetattr(self.descriptor)
            raw[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
            raw[tty.IFLAG] &= ~(termios.IXON | termios.ICRNL | termios.INLCR | termios.IGNCR)
            raw[tty.CC][termios.VMIN], raw[tty.CC][termios.VTIME] = 1, 0
            termios.tcsetattr(self.descriptor, termios.TCSANOW, raw)
        self.write_all(_ENTER.encode())

    def leave(self) -> None:
        if self._attributes is None:
            return
        self.write_all(_LEAVE.encode())
        with suppress(termios.error):
            termios.tcsetattr(self.descriptor, termios.TCSANOW, self._attributes)
            # Mouse reports that are still unread would be typed at the shell.
            termios.tcflush(self.descriptor, termios.TCIFLUSH)
        self._attributes = None

    def read(self) -> bytes | None:
        """None once the terminal has gone."""
        try:
            return os.read(self.descriptor, 4096) or None
        except BlockingIOError:
            return b""
        except OSError:
            return None

    def write(self, data: bytes) -> bytes:
        """Returns what it would not take yet."""
        try:
            return data[os.write(self.descriptor, data) :]
        except BlockingIOError:
            return data
        except OSError:
            return b""

    def write_all(self, data: bytes) -> None:
        """Gives up on a terminal that has stalled."""
        while data := self.write(data):
            if not select.select([], [self.descriptor], [], _STALLED_S)[1]:
                return

    def close(self) -> None:
        os.close(self.descriptor)


def _own_descriptor(stream: int) -> int:
    """One that can be made non-blocking without making the shell's so too."""
    # After `su` the terminal belongs to the first user, and opens only as /dev/tty.
    for name in (os.ttyname, lambda _: "/dev/tty"):
        with suppress(OSError):
            return os.open(name(stream), os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    return os.dup(stream)
