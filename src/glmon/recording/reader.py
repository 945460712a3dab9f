"""Opening a recording."""

from __future__ import annotations

import os
import sqlite3
import stat
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from glmon.history import rows
from glmon.model.errors import GlmonError, UsageError
from glmon.model.text import printable
from glmon.model.timeline import Readings, Summary
from glmon.recording import documents, files, locks, rotation, schema, stale_log
from glmon.recording.database import Database
from glmon.recording.salvage import salvage
from glmon.recording.stored_rows import Caches, Moment
from glmon.recording.tables import DamageError, Row
from glmon.recording.timeline import RecordedTimeline

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FOLLOW_EVERY_S = 0.5
# A file up to this size is checked all through as it opens; a larger one, as it is read.
_ALWAYS_CHECKED_BYTES = 8 << 20


class RecordingWarning(UserWarning):
    """A recording is damaged, and what is read from it is incomplete."""


def _warn(message: str) -> None:
    warnings.warn(message, RecordingWarning, stacklevel=2)


class Recording:
    """A recording, open for reading. Raises GlmonError if nothing can be read from the file.

    It shows the file as it stood when opened or, with `follow`, as it grows. `check` reads all of
    even a large file first, so that any damage is salvaged and not merely passed over. `warn`
    hears of damage.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        follow: bool = False,
        check: bool = False,
        warn: Callable[[str], None] = _warn,
    ) -> None:
        self.path = os.fspath(path)
        self.timelines: Sequence[RecordedTimeline] = ()
        #: Whether anything has been found wrong with it so far.
        self.damaged = False
        self.warn = warn
        self._following = False
        self._follow_lock = threading.Lock()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        try:
            self._open_or_salvage(check)
        except OSError as error:
            raise GlmonError(f"cannot read {self.path}: {error.strerror or error}") from None
        self._following = follow

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        # Threads that are still reading find nothing more, and that is no news of damage.
        self._following, self.warn = False, lambda _: None
        self._database.close()
        if self._scratch:
            self._scratch.cleanup()

    @property
    def hosts(self) -> list[str]:
        return [timeline.host for timeline in self.timelines]

    @property
    def ending(self) -> str | None:
        """Why it ends: "closed", "rotated", "disk full". None if it goes on, or was cut off."""
        ending = self._moment.heading.ending
        return None if ending is None else printable(ending)

    @property
    def continues(self) -> bool:
        """Whether it is a later file of a rotation, and so lacks the start of its run."""
        return rotation.continues_another(self._database)

    def timeline(self, host: str | None = None) -> RecordedTimeline:
        """`host` may be left out when there is only one."""
        for timeline in self.timelines:
            if timeline.host == host or (host is None and len(self.timelines) == 1):
                return timeline
        problem = "holds several hosts" if host is None else f"has no host {host!r}"
        raise UsageError(f"{self.path} {problem}; choose from: {', '.join(self.hosts)}")

    def series(
        self,
        metric: str,
        start_ns: int | None = None,
        end_ns: int | None = None,
        *,
        host: str | None = None,
    ) -> Readings:
        """Arrays `start_ns`, `end_ns` and `values`, in time order. Gaps are left out."""
        timeline = self._timeline_with(metric, host)
        return timeline.readings(metric, max(start_ns or 0, timeline.sampled_from_ns), end_ns)

    def fine_series(
        self,
        metric: str,
        start_ns: int | None = None,
        end_ns: int | None = None,
        *,
        host: str | None = None,
    ) -> Readings:
        """As `series`, of the readings that a device took between samples, by when they ended."""
        return self._timeline_with(metric, host).fine_readings(metric, start_ns, end_ns)

    def summary(
        self,
        metric: str,
        start_ns: int | None = None,
        end_ns: int | None = None,
        *,
        host: str | None = None,
    ) -> Summary | None:
        """`minimum`, `mean` and `maximum`, as the report has them. None if it had no value."""
        return self._timeline_with(metric, host).summaries(start_ns, end_ns, [metric]).get(metric)

    def events(
        self, start_ns: int | None = None, end_ns: int | None = None, *, host: str | None = None
    ) -> NDArray[np.void]:
        """One array with `Event`'s fields, by start. `timeline().events()` gives it in pieces."""
        found = rows.join(list(self.timeline(host).events(start_ns, end_ns)), rows.EVENT)
        return found.take(np.argsort(found["start_ns"], kind="stable"))

    def _timeline_with(self, metric: str, host: str | None) -> RecordedTimeline:
        timeline = self.timeline(host)
        if metric not in timeline.metric_columns and metric not in timeline.state().catalogue:
            raise KeyError(metric)
        return timeline

    def _open_or_salvage(self, check: bool) -> None:
        header, size = _identify(self.path)
        real_path = os.path.realpath(self.path)
        differs = not locks.is_claimed(real_path) and stale_log.log_differs(real_path)
        if fault := stale_log.why_ignore_log(real_path) if differs else None:
            self.warn(f"The -wal beside {self.path} {fault}, so only the file itself is read.")
        try:
            self._database = Database(self.path, _raise, use_log=not fault)
            if not self._database.has_log:
                if (
                    size < header.pages * schema.PAGE_BYTES
                    and header.page_bytes == schema.PAGE_BYTES
                ):
                    share = size / (header.pages * schema.PAGE_BYTES)
                    raise DamageError(f"it is cut short at {int(100 * share)}% of its size")
                # Copied while it was being written, so some pages may be newer than others.
                check |= header.log_in_use
            # The same goes for a file and a log that may be of different moments.
            check |= differs
            self._database.check_tables()
            if check or size <= _ALWAYS_CHECKED_BYTES:
                self._database.check_everything()
            self._start()
        except DamageError as error:
            self._database.close()
            if size > _ALWAYS_CHECKED_BYTES:
                self.warn(f"{self.path} is damaged. Salvaging it may take a while.")
            self._salvage(printable(str(error), 200))
        self._database.damaged = self._note_damage

    def _salvage(self, cause: str) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="glmon-salvage-")
        copy = os.path.join(self._scratch.name, "salvaged")
        try:
            saved = salvage(self.path, copy)
            self._database = Database(copy, lambda _: None)
            self._start()
        except (DamageError, sqlite3.Error) as error:
            self.close()
            hopeless = isinstance(error, DamageError)
            outcome = "nothing could be salvaged" if hopeless else f"salvaging it failed: {error}"
            raise GlmonError(f"{self.path} is damaged ({cause}), and {outcome}") from None
        self.damaged = True
        self.warn(f"{self.path} is damaged ({cause}). Salvaged {saved}; anything else is lost.")

    def _note_damage(self, cause: str) -> None:
        if not self.damaged:
            self.damaged = True
            cause = printable(cause, 200)
            self.warn(f"Part of {self.path} cannot be read ({cause}), and is left out.")

    def _start(self) -> None:
        self._followed_s = time.monotonic()
        self._moment, hosts = _read_moment(self._database)
        self.command = documents.loads(tuple[str, ...], self._moment.heading.command)
        caches = Caches(self._moment.last_ids[schema.METRICS.name])
        self.timelines = [
            RecordedTimeline(self._database, caches, host, self._follow) for host in hosts
        ]
        self._advance(hosts)

    def _advance(self, hosts: Sequence[Row]) -> None:
        self._hosts = hosts
        for timeline, host in zip(self.timelines, hosts, strict=False):
            timeline.advance(host, self._moment)

    def _follow(self) -> None:
        due = self._following and time.monotonic() - self._followed_s >= _FOLLOW_EVERY_S
        if not (due and self._follow_lock.acquire(blocking=False)):
            return
        try:
            if self._database.may_have_changed():
                moment, hosts = _read_moment(self._database)
                if moment != self._moment or hosts != self._hosts:
                    self._moment = moment
                    self._advance(hosts)
        except DamageError as error:
            self._note_damage(str(error))
        finally:
            self._followed_s = time.monotonic()
            self._follow_lock.release()


def _identify(path: str) -> tuple[files.FileHeader, int]:
    """Its header and size, once it is known for a recording that this version can read."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        raise GlmonError(f"{path} is {kind}, not a recording")
    if not status.st_size:
        raise GlmonError(f"{path} is empty: nothing was recorded in it")
    header = files.read_header(path)
    if header.application_id != schema.APPLICATION_ID:
        if not header.is_sqlite:
            raise GlmonError(f"{path} is not a glmon recording")
        if status.st_size < files.HEADER_BYTES:
            raise GlmonError(f"{path} is cut short: only {status.st_size} bytes are left")
        raise GlmonError(f"{path} is an SQLite database, but not a glmon recording")
    if header.version > schema.VERSION:
        raise GlmonError(
            f"{path} is in format {header.version}, from a newer glmon; this one reads up to"
            f" format {schema.VERSION}\nUpgrade glmon to open it."
        )
    # The size after the header, since a writer may have added to the file in between.
    return header, os.path.getsize(path)


def _read_moment(database: Database) -> tuple[Moment, list[Row]]:
    with database.transaction():
        headings = database.rows(schema.RECORDING, "WHERE id = 1")
        hosts = database.rows(schema.HOSTS, "ORDER BY id LIMIT ?", schema.MAX_HOSTS)
        if not (headings and hosts):
            raise DamageError("it names no host")
        if database.integers(schema.OUTLINE_ID_SUM) != [headings[0].outline_id_sum]:
            raise DamageError("its outlines are not those that it lists")
        last_ids = {
            table.name: sum(database.integers(f"SELECT max(id) FROM {table.name}"))
            for table in (*database.format.logs, schema.OUTLINES)
        }
        unsealed = database.rows(schema.OUTLINES, "WHERE sealed = 0")
    return Moment(headings[0], last_ids, unsealed), hosts


def _raise(cause: str) -> None:
    raise DamageError(cause)
