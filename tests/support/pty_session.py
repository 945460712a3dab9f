"""A program on a bare pty, for tests that need its exact bytes, modes and end."""

import fcntl
import os
import select
import signal
import struct
import termios
from contextlib import suppress

import psutil
import pyte

from tests.support.waiting import wait_for

_TERMINAL = {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8", "COLORTERM": None, "NO_COLOR": None}


class PtySession:
    """A context manager. Nothing is read but while waiting, as on a link that has stalled."""

    def __init__(self, command, columns=100, rows=30, env=None, controlling=True):
        self.near, self._far = os.openpty()
        self.output = b""
        self._screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self._screen)
        self.resize(columns, rows)
        self.first_attributes = self.attributes()
        self._status = None
        merged = {**os.environ, **_TERMINAL, **(env or {})}
        flags = os.O_RDWR | (0 if controlling else os.O_NOCTTY)
        self.pid = os.posix_spawnp(
            command[0],
            list(map(str, command)),
            {name: value for name, value in merged.items() if value is not None},
            setsid=True,
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
            file_actions=[
                (os.POSIX_SPAWN_OPEN, n, os.ttyname(self._far), flags, 0) for n in (0, 1, 2)
            ],
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._status is None:
            for process in (*self.descendants(), psutil.Process(self.pid)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            os.waitpid(self.pid, 0)
        self.hang_up()

    def attributes(self):
        return termios.tcgetattr(self._far)

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def resize(self, columns, rows):
        self._screen.resize(rows, columns)
        fcntl.ioctl(self.near, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def send(self, data):
        while data:
            data = data[os.write(self.near, data[:512]) :]
            self._read()

    def clear(self):
        """Forgets what is on the screen, so that only a new frame can fill it."""
        self._read()
        self._screen.erase_in_display(2)

    def text(self):
        self._read()
        return "\n".join(self._screen.display)

    def wait_for(self, *wanted):
        def shown():
            text = self.text()
            return all(each(text) if callable(each) else each in text for each in wanted) and text

        return wait_for(shown, describe=lambda: f"wanted {wanted} in:\n{self.text()}")

    def wait_for_exit(self):
        def ended():
            self._read()
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
            return pid

        wait_for(ended, describe=self.text)
        self._read()
        return self._status

    def hang_up(self):
        if self.near is not None:
            os.close(self.near)
            os.close(self._far)
            self.near = None

    def _read(self):
        for _ in range(16):
            if self.near is None or not select.select([self.near], [], [], 0)[0]:
                break
            data = os.read(self.near, 65536)
            self.output += data
            self._stream.feed(data)
