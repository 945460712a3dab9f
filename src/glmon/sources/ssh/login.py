"""One run of ssh, from its prompts to the agent's arrival."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from select import select

from glmon.sources.child import Child
from glmon.sources.ssh import failures
from glmon.sources.ssh.failures import Failure
from glmon.sources.ssh.shipment import MARK, Shipment

_KEPT_BYTES = 8192


class Login(Child):
    """With `terminal`, ssh gets one of its own to prompt on, which `prompts` joins to the user's.

    So a prompt waits its turn, whatever asks it (a jump host, a ProxyCommand), and the keys that
    signal glmon never reach ssh.
    """

    def __init__(
        self,
        destination: str,
        words: Sequence[str],
        shipment: Shipment,
        *,
        terminal: bool,
        batch: bool,
    ) -> None:
        self.logged_in = self.ended = False
        self.failure: Failure | None = None
        #: Whether ssh has anything on its terminal that the user has not answered.
        self.asking = False
        self.has_spoken = False
        self._destination, self._shipment = destination, shipment
        self._noise = self._unshown = b""
        self._lock = threading.Lock()
        self._active_s = time.monotonic()
        self._terminal = os.openpty() if terminal else None
        # BatchMode does not reach a jump host's ssh, which could otherwise open a dialog.
        environment = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"} if batch else None
        try:
            super().__init__(
                words, environment, prepare=self._terminal and _adopt(self._terminal[1])
            )
        except OSError:
            self._close_terminal()
            raise

    @property
    def idle_s(self) -> float:
        return time.monotonic() - self._active_s

    def note_activity(self) -> None:
        self._active_s = time.monotonic()

    def read(self, timeout_s: float | None = None) -> bytes | None:
        data = super().read(timeout_s)
        if data and not self.logged_in:
            self._noise = self._noise[-_KEPT_BYTES:] + data
            if mark := MARK.search(self._noise):
                self.logged_in = True
                if mark[1] == b"ready":
                    self.write(self._shipment.data)
                else:
                    self.failure = failures.python_failure(mark[2], self._shipment.python)
        return data

    def take_remarks(self) -> bytes:
        """What ssh has written on its standard error since the last call: banners, instructions."""
        with self._lock:
            remarks, self._unshown = self._unshown, b""
        return remarks

    def has_prompt(self) -> bool:
        with self._lock:
            return bool(self._terminal and select([self._terminal[0]], [], [], 0)[0])

    def take_prompt(self) -> bytes:
        """What it has written on its terminal, the echo of the answer included."""
        if not self.has_prompt():
            return b""
        with self._lock:
            text = os.read(self._terminal[0], 4096) if self._terminal else b""
        self.asking = not text.endswith(b"\n")
        return text

    def answer(self, keys: bytes) -> None:
        with self._lock:
            if self._terminal:
                os.write(self._terminal[0], keys)

    def close(self, patience_s: float = 1) -> str:
        last_words = super().close(patience_s)
        self._close_terminal()
        status = self._process.returncode
        if self.failure is None and self.logged_in:
            lost = status == failures.SSH_FAILED or (status or 0) < 0
            what = "the connection was lost" if lost else "the agent stopped"
            self.failure = Failure(f"{what} ({last_words})")
        elif self.failure is None and (status or 0) < 0:
            self.failure = Failure(f"ssh was {last_words}")
        self.failure = self.failure or failures.login_failure(
            self._destination, status, self._errors, self._noise
        )
        self.ended = True
        return self.failure.cause

    def kill(self) -> None:
        """With any ProxyCommand or jump that it started."""
        if sys.platform != "win32" and self._process.poll() is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        super().kill()

    def _note_errors(self, data: bytes) -> None:
        super()._note_errors(data)
        with self._lock:
            self._unshown, self.has_spoken = (self._unshown + data)[-_KEPT_BYTES:], True

    def _close_terminal(self) -> None:
        with self._lock:
            for descriptor in self._terminal or ():
                os.close(descriptor)
            self._terminal = None


def _adopt(terminal: int) -> Callable[[], object]:
    import fcntl
    import termios

    return partial(fcntl.ioctl, terminal, termios.TIOCSCTTY, 0)
