"""Recording from a thread of its own, so that a slow disk holds up nobody."""

from __future__ import annotations

import errno
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from glmon.history.digest import Digest
from glmon.history.live import Backlog
from glmon.model.errors import GlmonError
from glmon.recording import files
from glmon.recording.files import Plan
from glmon.recording.host_writer import without_events
from glmon.recording.writer import NoRoomError, Writer, event_bytes

# Under the usual interval, so that each sample is written as it comes, with no second wake-up.
_COMMIT_EVERY_S = 0.8
# While the disk stalls, raw events give way to their summaries at the first limit, which is four
# seconds at half a million a second. At the second, the recording stops.
_MAX_WAITING_EVENT_BYTES = 128 << 20
_MAX_WAITING_DIGESTS = 50_000


class Recorder:
    """`notice` hears of a limit reached or a failure, from the recorder's own thread."""

    def __init__(
        self,
        plan: Plan,
        hosts: Sequence[str],
        notice: Callable[[str], None],
        backlogs: Mapping[str, Backlog] | None = None,
    ) -> None:
        """Raises GlmonError if the file cannot be made."""
        #: Why it stopped early, if it did.
        self.failure: str | None = None
        self.path = plan.path
        self.size = 0
        # Without a limit, the first is all that needs remembering.
        self._paths: deque[str] = deque(maxlen=plan.keep)
        self._plan, self._hosts, self._notice = plan, hosts, notice
        self._waiting: list[Digest] = []
        self._waiting_bytes = 0
        self._stalled = self._events_over = False
        #: Of the first batch in the present file.
        self._began_ns: int | None = None
        self._lock = threading.Lock()
        self._news, self._finishing = threading.Event(), threading.Event()
        files.check(plan)
        try:
            self._start_file()
        except (OSError, sqlite3.Error) as error:
            raise GlmonError(f"cannot record to {self.path}: {_cause(error)}") from None
        self._thread = threading.Thread(target=self._run, args=(backlogs,), daemon=True)
        self._thread.start()

    @property
    def active(self) -> bool:
        return not self._finishing.is_set()

    @property
    def where(self) -> str:
        """The file, or the first and the last of those that it has made and kept."""
        return self.path if len(self._paths) < 2 else f"{self._paths[0]} to {self.path}"

    def add(self, digest: Digest) -> None:
        """Never waits for the disk. The digest is the recorder's from here on."""
        with self._lock:
            if not self.active:
                return
            if self._waiting_bytes >= _MAX_WAITING_EVENT_BYTES:
                without_events(digest)
            # The rows hold all that is stored of these, and the batch would double their memory.
            if digest.batch.trace or digest.batch.processes:
                digest.batch = replace(digest.batch, trace=None, processes=None)
            self._waiting.append(digest)
            self._waiting_bytes += event_bytes(digest)
            if len(self._waiting) >= _MAX_WAITING_DIGESTS:
                self._stalled = True
                self._finishing.set()
        self._news.set()

    def finish(self) -> None:
        """Has what was added written and the file closed, without waiting for that."""
        self._finishing.set()
        self._news.set()

    def close(self) -> None:
        self.finish()
        self._thread.join()

    def _run(self, backlogs: Mapping[str, Backlog] | None) -> None:
        try:
            if backlogs:
                self._writer.write_backlogs(backlogs)
                backlogs = None
            self._write_until_finished()
            if self._stalled:
                self._fail("the disk could not keep up", ending="disk too slow")
            else:
                self._writer.close("closed")
                self.size = os.path.getsize(self._writer.path)
        except NoRoomError as error:
            self._fail(_cause(error), ending="disk full")
        except Exception as error:  # noqa: BLE001 - monitoring and the program must carry on
            self._fail(_cause(error), ending=None)
        # It holds megabytes of outlines, and a session keeps its recorders.
        del self._writer

    def _write_until_finished(self) -> None:
        last = False
        while not last:
            self._news.wait()
            began = time.monotonic()
            with self._lock:
                self._news.clear()
                last = not self.active
                digests, self._waiting, self._waiting_bytes = self._waiting, [], 0
            if digests:
                self._write(digests)
                del digests
            if not last:
                self._finishing.wait(began + _COMMIT_EVERY_S - time.monotonic())

    def _write(self, digests: Sequence[Digest]) -> None:
        plan, now_ns = self._plan, digests[0].batch.time_ns
        if self._began_ns is not None and (
            (plan.rotate_bytes and self.size >= plan.rotate_bytes)
            or (plan.rotate_ns and now_ns - self._began_ns >= plan.rotate_ns)
        ):
            handover = self._writer.handover()
            self._writer.close("rotated")
            self._start_file()
            self._writer.write_backlogs(handover)
        self._began_ns = self._began_ns or now_ns
        full = plan.max_bytes is not None and self.size >= plan.max_bytes
        if full and not self._events_over and any(map(event_bytes, digests)):
            self._events_over = True
            self._notice(
                f"{self.path} has reached its size limit: only samples and summaries go on."
            )
        self._writer.write(digests, events_over=self._events_over)
        self.size = self._writer.size

    def _start_file(self) -> None:
        path = files.create_next(self._plan)
        try:
            self._writer = Writer(os.path.realpath(path), self._hosts, self._plan.command)
        except sqlite3.Error:
            files.remove(os.path.realpath(path))
            raise
        self.path, self.size = path, self._writer.size
        if self._plan.keep or len(self._paths) < 2:
            self._paths.append(path)
        self._began_ns, self._events_over = None, False
        if keep := self._plan.keep:
            for _, old in sorted(files.numbered_files(self._plan).items())[:-keep]:
                if files.is_recording(old):
                    files.remove(old)

    def _fail(self, cause: str, ending: str | None) -> None:
        with self._lock:
            self._finishing.set()
            self._waiting = []
        with suppress(OSError, sqlite3.Error):
            self._writer.close(ending)
        self.failure = f"Recording stopped: {cause}."
        if os.path.exists(self._writer.path):
            self.failure += f" {self.path} holds what came before."
        self._notice(self.failure)


def _cause(error: Exception) -> str:
    if getattr(error, "errno", None) == errno.ENOSPC or "disk is full" in str(error):
        return "the disk is full"
    if isinstance(error, FileNotFoundError):
        return "the file was moved or removed"
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return str(error) if isinstance(error, sqlite3.Error) else f"{type(error).__name__}: {error}"
