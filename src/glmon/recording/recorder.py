"""Recording from a thread of its own, so that a slow disk holds up nobody."""

from __future__ import annotations

import errno
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from glmon.history import levels
from glmon.history.digest import Digest
from glmon.history.live import Backlog
from glmon.model.errors import GlmonError
from glmon.recording import files
from glmon.recording.files import Plan
from glmon.recording.host_writer import without_detail
from glmon.recording.new_file import NewFile
from glmon.recording.rotation import Rotation
from glmon.recording.writer import NoRoomError, detail_bytes

# Under the usual interval, so that each sample is written as it comes, with no second wake-up.
_COMMIT_EVERY_S = 0.8
# While the disk stalls, raw events and bursts give way to their summaries at the first limit, which
# is four seconds at half a million events a second. At the second, the recording stops.
_MAX_WAITING_EVENT_BYTES = 128 << 20
_MAX_WAITING_DIGESTS = 50_000


class Recorder:
    """A recording begins once a host is being sampled and, if it is `held`, it has been released.

    Until then no file of the user's is replaced or removed, and closing it leaves nothing behind.
    From the recorder's own thread, `begun` hears of that, and `notice` of a limit or a failure.
    """

    def __init__(
        self,
        plan: Plan,
        hosts: Sequence[str],
        notice: Callable[[str], None],
        backlogs: Mapping[str, Backlog] | None = None,
        *,
        held: bool = False,
        begun: Callable[[], None] = lambda: None,
    ) -> None:
        """Raises GlmonError if the file cannot be made."""
        #: Why it stopped early, if it did.
        self.failure: str | None = None
        self.has_begun = False
        self.path = plan.path
        self.size = 0
        # Without a limit, the first is all that needs remembering.
        self._paths: deque[str] = deque(maxlen=plan.keep)
        self._plan, self._hosts, self._notice = plan, hosts, notice
        self.held, self._begun, self._sampled = held, begun, bool(backlogs)
        self._rotation = Rotation(plan.path) if plan.rotates else None
        self._rotate_bytes = plan.rotate_bytes
        self._waiting: list[Digest] = []
        self._waiting_bytes = 0
        self._stalled = self._events_over = False
        #: Of the first batch in the present file.
        self._began_ns: int | None = None
        self._lock = threading.Lock()
        self._news, self._finishing = threading.Event(), threading.Event()
        files.check(plan)
        try:
            self._file = NewFile(plan, hosts, self._rotation)
        except (OSError, sqlite3.Error) as error:
            raise GlmonError(f"cannot record to {self.path}: {_cause(error)}") from None
        self.path = self._file.path
        self._news.set()
        self._thread = threading.Thread(target=self._run, args=(backlogs,), daemon=True)
        self._thread.start()

    @property
    def active(self) -> bool:
        return not self._finishing.is_set()

    @property
    def where(self) -> str:
        """The file, or the first and the last of those that it has made and kept."""
        return self.path if len(self._paths) < 2 else f"{self._paths[0]} to {self.path}"

    @property
    def displaces(self) -> bool:
        """Whether beginning could cost an earlier recording."""
        return bool(self._plan.keep) or os.path.exists(self.path)

    def release(self) -> None:
        self.held = False
        self._news.set()

    def add(self, digest: Digest) -> None:
        """Never waits for the disk. The digest is the recorder's from here on."""
        with self._lock:
            if not self.active:
                return
            if self._waiting_bytes >= _MAX_WAITING_EVENT_BYTES:
                without_detail(digest)
            # The rows hold all that is stored of these, and the batch would double their memory.
            if digest.batch.trace or digest.batch.processes or digest.batch.bursts:
                digest.batch = replace(digest.batch, trace=None, processes=None, bursts=())
            self._waiting.append(digest)
            self._waiting_bytes += detail_bytes(digest)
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
                self._file.writer.write_backlogs(backlogs)
                backlogs = None
            self._write_until_finished()
            if self._stalled:
                self._fail("the disk could not keep up", ending="disk too slow")
            elif not (self.has_begun or self.held):
                self._fail("sampling never began", ending=None)
            else:
                self._file.close("closed")
                self.size = os.path.getsize(self._file.writer.path) if self.has_begun else 0
        except NoRoomError as error:
            self._fail(_cause(error), ending="disk full")
        except Exception as error:  # noqa: BLE001 - monitoring and the program must carry on
            self._fail(_cause(error), ending=None)
        # It holds megabytes of outlines, and the monitor keeps its recorders.
        del self._file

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
            if self._sampled and not (self.held or self.has_begun):
                self._file.publish()
                self.has_begun = True
                self._take_up_file()
                self._begun()
            if self.has_begun and not last:
                self._finishing.wait(began + _COMMIT_EVERY_S - time.monotonic())

    def _write(self, digests: Sequence[Digest]) -> None:
        now_ns = digests[0].batch.time_ns
        if self._rotation_is_due(now_ns):
            self._rotate()
        self._began_ns = self._began_ns or now_ns
        if not self._events_over and self._would_pass_the_limit(digests):
            self._events_over = True
            self._notice(
                f"{self.path} would pass its size limit: only samples and summaries go on."
            )
        self._file.writer.write(digests, events_over=self._events_over)
        self.size = self._file.writer.size
        self._sampled |= any(d.batch.catalogue is not None or d.batch.sample for d in digests)

    def _would_pass_the_limit(self, digests: Sequence[Digest]) -> bool:
        return (
            self._plan.max_bytes is not None
            and any(
                d.bursts or levels.EVENTS in d.rows or levels.LAUNCHES[0] in d.rows for d in digests
            )
            and self._file.writer.size_after(digests) > self._plan.max_bytes
        )

    def _rotation_is_due(self, now_ns: int) -> bool:
        if not self.has_begun or self._began_ns is None:
            return False
        return bool(
            (self._rotate_bytes and self.size >= self._rotate_bytes)
            or (self._plan.rotate_ns and now_ns - self._began_ns >= self._plan.rotate_ns)
        )

    def _rotate(self) -> None:
        """The next file opens first, so that another recorder never takes this one for ended."""
        earlier, following = self._file, NewFile(self._plan, self._hosts, self._rotation)
        with ExitStack() as undo:
            undo.callback(following.close, None)
            empty_bytes = following.writer.size
            following.writer.write_backlogs(earlier.writer.handover())
            following.publish()
            undo.pop_all()
        self._file, self._began_ns, self._events_over = following, None, False
        if self._plan.rotate_bytes:
            # Or thousands of names would fill each file as it opens, and --keep would keep seconds.
            names_bytes = following.writer.size - empty_bytes
            self._rotate_bytes = max(self._plan.rotate_bytes, 2 * names_bytes)
        earlier.close("rotated")
        self._take_up_file()

    def _take_up_file(self) -> None:
        self.path, self.size = self._file.path, self._file.writer.size
        if self._plan.keep or len(self._paths) < 2:
            self._paths.append(self.path)
        if self._rotation and self._plan.keep:
            self._rotation.prune(self.path, self._plan.keep)

    def _fail(self, cause: str, ending: str | None) -> None:
        with self._lock:
            self._finishing.set()
            self._waiting = []
        with suppress(OSError, sqlite3.Error):
            self._file.close(ending)
        if not self._file.published:
            self.failure = f"Nothing was recorded: {cause}."
        elif os.path.exists(self._file.writer.path):
            self.failure = f"Recording stopped: {cause}. {self.path} holds what came before."
        else:
            self.failure = f"Recording stopped: {cause}."
        self._notice(self.failure)


def _cause(error: Exception) -> str:
    if getattr(error, "errno", None) == errno.ENOSPC or "disk is full" in str(error):
        return "the disk is full"
    if isinstance(error, FileNotFoundError):
        return "the file was moved or removed"
    if isinstance(error, GlmonError):
        return str(error).splitlines()[0]
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return str(error) if isinstance(error, sqlite3.Error) else f"{type(error).__name__}: {error}"
