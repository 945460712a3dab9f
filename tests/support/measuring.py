"""Running a program on a terminal and counting what it and its children use. For benchmarks."""

import fcntl
import os
import signal
import struct
import termios
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

MIB = 1 << 20
_TERMINAL = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LC_ALL": "C.UTF-8"}


class Use(NamedTuple):
    #: Of one core.
    cpu_share: float
    terminal_bytes_per_second: float
    #: Resident, with a page that several processes map counted in each.
    resident_mib: float


def cpu_seconds(pid):
    """To the nanosecond: /proc counts in ticks, too coarse for a program that is mostly idle."""
    return time.clock_gettime(~pid << 3 | 2)


class Measured:
    """A context manager. Its terminal is read as fast as it is written."""

    def __init__(self, command, env=None, columns=160, rows=48):
        self._near, far = os.openpty()
        self.resize(columns, rows)
        self.written = 0
        self._awaited, self._recent = None, b""
        self._seen = threading.Event()
        self._seen_at = None
        opens = [(os.POSIX_SPAWN_OPEN, n, os.ttyname(far), os.O_RDWR, 0) for n in (0, 1, 2)]
        merged = {**os.environ, **_TERMINAL, **(env or {})}
        environment = {name: str(value) for name, value in merged.items() if value is not None}
        self.started = time.perf_counter()
        words = list(map(str, command))
        pid = os.posix_spawnp(words[0], words, environment, setsid=True, file_actions=opens)
        os.close(far)
        self.process = psutil.Process(pid)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        family = self.family()
        self.process.send_signal(signal.SIGTERM)
        for survivor in psutil.wait_procs(family, 20)[1]:
            survivor.kill()
        self._reader.join(5)
        os.close(self._near)

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def resize(self, columns, rows):
        fcntl.ioctl(self._near, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def seconds_until(self, text, keys=b""):
        """From typing `keys`, or with none from the start, until `text` is written."""
        self._seen.clear()
        self._awaited = text
        since = time.perf_counter() if keys else self.started
        os.write(self._near, keys)
        assert self._seen.wait(60), f"{text!r} never came; the last output: {self._recent!r}"
        return self._seen_at - since

    def type(self, keys):
        os.write(self._near, keys)

    def _read(self):
        with suppress(OSError):
            while data := os.read(self._near, 1 << 16):
                self.written += len(data)
                self._recent = self._recent[-200:] + data
                if self._awaited and self._awaited in self._recent:
                    self._awaited, self._seen_at = None, time.perf_counter()
                    self._seen.set()


def use_over(seconds, programs, each_second=lambda: None):
    """Measures them all at once, so that whatever disturbs one disturbs the others too."""

    def counters(program):
        return sum(cpu_seconds(process.pid) for process in program.family()), program.written

    before, started = {name: counters(p) for name, p in programs.items()}, time.monotonic()
    for _ in range(seconds):
        each_second()
        time.sleep(1)
    elapsed = time.monotonic() - started
    ended = [name for name, p in programs.items() if p.process.status() == psutil.STATUS_ZOMBIE]
    assert not ended, f"{ended} ended early, and would seem to cost nothing"
    return {
        name: Use(
            *((now - then) / elapsed for now, then in zip(counters(p), before[name], strict=True)),
            sum(process.memory_info().rss for process in p.family()) / MIB,
        )
        for name, p in programs.items()
    }
