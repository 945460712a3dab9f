"""A helper process that talks over pipes: the agent, ssh, the probe. It runs on Python 3.9."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from queue import SimpleQueue

from glmon.launch import system
from glmon.model.text import printable
from glmon.wire.frames import write_all

_ABOVE_THE_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_KEPT_ERROR_BYTES = 8192
_PIPE_BYTES = 1 << 20
# For more, malloc would map and unmap memory at every read, however little came.
_READ_BYTES = 120 << 10
_MAX_UNWRITTEN_MESSAGES = 100_000


class Child:
    """Unless `detached` is false, Ctrl-C and Ctrl-Z at the terminal do not reach it."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        folder: str | None = None,
        prepare: Callable[[], object] | None = None,
        *,
        detached: bool = True,
    ) -> None:
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            env=environment,
            cwd=folder,
            preexec_fn=prepare,
            **(system.detaching() if detached else {}),
        )
        assert self._process.stdout
        self._output = self._process.stdout
        # The usual 64 KiB would cost a wake-up for every thousand events.
        system.widen_pipe(self._output.fileno(), _PIPE_BYTES)
        self._errors = b""
        self._unwritten: SimpleQueue[bytes | None] = SimpleQueue()
        self._error_reader = threading.Thread(target=self._read_errors, daemon=True)
        self._error_reader.start()
        threading.Thread(target=self._write_input, daemon=True).start()

    @classmethod
    def of_module(cls, module: str, environment: Mapping[str, str] | None = None) -> Child:
        # `python -m` imports from the working folder first. From this one it finds this very
        # glmon, and no stray file of the user's.
        return cls([sys.executable, "-m", module], environment, _ABOVE_THE_PACKAGE)

    @property
    def last_words(self) -> str:
        """The last line on its standard error, once it is closed. Not yet made printable."""
        return b"".join(self._errors.strip().splitlines()[-1:]).decode("utf-8", "replace")

    def read(self, timeout_s: float | None = None) -> bytes | None:
        """What it has written: empty at the end, None if nothing came in time."""
        pipe = self._output.fileno()
        return os.read(pipe, _READ_BYTES) if system.is_readable(pipe, timeout_s) else None

    def write(self, data: bytes) -> None:
        """Never blocks, and is safe in a signal handler. If it has gone, `read` will say so."""
        if self._unwritten.qsize() < _MAX_UNWRITTEN_MESSAGES:
            self._unwritten.put(data)
        else:
            self.kill()

    def end_input(self) -> None:
        self._unwritten.put(None)

    def kill(self) -> None:
        self._process.kill()

    def wait(self, timeout_s: float) -> int | None:
        """Its exit status, or minus the signal that ended it. None if it still runs."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_s)
        return self._process.returncode

    def close(self, patience_s: float = 1) -> str:
        """Ends it, by force if need be. Returns its last words, or else how it ended."""
        self.end_input()
        self._output.close()
        self.wait(patience_s)
        self.kill()
        status = self.wait(1)  # A process stuck inside a driver outlives even SIGKILL.
        self._error_reader.join(1)
        if status and status < 0:
            return f"killed by signal {-status}"
        if status and self.last_words:
            return printable(self.last_words, 500)
        return f"exit status {status}"

    def _note_errors(self, data: bytes) -> None:
        self._errors = (self._errors + data)[-_KEPT_ERROR_BYTES:]

    def _read_errors(self) -> None:
        assert self._process.stderr
        with self._process.stderr as errors:
            while data := errors.read(_KEPT_ERROR_BYTES):
                self._note_errors(data)

    def _write_input(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            for data in iter(self._unwritten.get, None):
                write_all(pipe.fileno(), data)
