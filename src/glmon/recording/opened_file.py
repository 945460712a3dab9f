"""One file of a recording, open for reading: checked, salvaged if need be, and as last seen."""

from __future__ import annotations

import itertools
import os
import sqlite3
import stat
import tempfile
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from glmon.history.levels import Level
from glmon.model.errors import GlmonError
from glmon.model.text import printable
from glmon.recording import documents, files, schema, stale_log, system
from glmon.recording.database import Connections, Database
from glmon.recording.salvage import Salvaged, salvage
from glmon.recording.tables import DamageError, Row

#: The ending of a file that another follows.
ROTATED = "rotated"
#: Salvaging a larger file takes long enough to be announced.
_QUICKLY_SALVAGED_BYTES = 8 << 20
_serials = itertools.count()


class Checking(Enum):
    """How much is checked on opening. The rest is checked as it is read."""

    ALL = auto()
    OUTLINES = auto()
    #: For one of many, which would take long to check.
    HEADINGS = auto()


class OutlinePlace(NamedTuple):
    id: int
    start_ns: int
    end_ns: int
    sealed: int


class Moment(NamedTuple):
    """How much of a file had been written at one time. All but these rows never change."""

    heading: Row
    hosts: Sequence[Row]
    #: By the name of the table. It may lack some for a file that will grow no more.
    last_ids: dict[str, int]
    #: By host and level.
    outlines: dict[tuple[int, str, int], list[OutlinePlace]]
    #: By id, those that a writer may yet replace.
    unsealed: dict[int, Row]

    def outlines_of(self, host: int, level: Level) -> Sequence[OutlinePlace]:
        return self.outlines.get((host, level.shape.value, level.width_ns), ())


class OpenedFile:
    """Raises GlmonError if nothing can be read from it. `warn` hears of damage."""

    def __init__(
        self,
        path: str,
        checking: Checking,
        warn: Callable[[str], None],
        connections: Connections | None = None,
    ) -> None:
        self.path, self.real_path = path, os.path.realpath(path)
        #: Sets its rows apart from other files' in a cache.
        self.serial = next(_serials)
        #: Whether anything has been found wrong with it so far.
        self.damaged = False
        #: None unless what is read is a copy of the rows that were whole.
        self.salvaged: Salvaged | None = None
        #: Whether it may be removed while it is open, as `--keep` does, and that is no damage.
        self.may_go = False
        self.has_gone = False
        self._moment: Moment
        self._checking, self._warn, self._connections = checking, warn, connections
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        try:
            self._open_or_salvage()
        except OSError as error:
            raise GlmonError(f"cannot read {path}: {error.strerror or error}") from None

    @property
    def moment(self) -> Moment:
        return self._moment

    @property
    def ending(self) -> str | None:
        ending = self.moment.heading.ending
        return None if ending is None else printable(ending)

    def close(self) -> None:
        # Threads that are still reading find nothing more, and that is no news of damage.
        self._warn = lambda _: None
        self.database.close()
        if self._scratch:
            self._scratch.cleanup()

    def is_there(self) -> bool:
        return os.path.exists(self.real_path)

    def is_being_written(self) -> bool:
        return self.ending is None and system.is_claimed(self.real_path)

    def refresh(self) -> bool:
        """Takes in what has been written since, and says whether there was any."""
        try:
            if self.database.may_have_changed():
                moment = self._read_moment()
                if moment != self._moment:
                    self._moment = moment
                    return True
        except DamageError as error:
            self._note_damage(str(error))
        return False

    def _open_or_salvage(self) -> None:
        header, size = _identify(self.path)
        real_path = self.real_path
        differs = not system.is_claimed(real_path) and stale_log.log_differs(real_path)
        if fault := stale_log.why_ignore_log(real_path) if differs else None:
            self._warn(f"The -wal beside {self.path} {fault}, so only the file itself is read.")
        try:
            self.database = Database(real_path, _raise, use_log=not fault, among=self._connections)
            # A file and a log of different moments may have pages of both.
            check = self._checking is Checking.ALL or differs
            if not self.database.has_log:
                if (
                    size < header.pages * schema.PAGE_BYTES
                    and header.page_bytes == schema.PAGE_BYTES
                ):
                    share = size / (header.pages * schema.PAGE_BYTES)
                    raise DamageError(f"it is cut short at {int(100 * share)}% of its size")
                # So may one that was copied while it was being written.
                check |= header.log_in_use
            self.database.check_tables()
            if check:
                self.database.check_everything()
            self._start()
        except DamageError as error:
            self.database.close()
            if size > _QUICKLY_SALVAGED_BYTES:
                self._warn(f"{self.path} is damaged. Salvaging it may take a while.")
            self._salvage(printable(str(error), 200))
        self.database.damaged = self._note_damage

    def _salvage(self, cause: str) -> None:
        self._scratch = tempfile.TemporaryDirectory(
            prefix="glmon-salvage-", ignore_cleanup_errors=True
        )
        copy = os.path.join(self._scratch.name, "salvaged")
        try:
            saved = salvage(self.path, copy)
            self.database = Database(
                os.path.realpath(copy), lambda _: None, among=self._connections
            )
            self._start()
        except (DamageError, sqlite3.Error) as error:
            self.close()
            hopeless = isinstance(error, DamageError)
            outcome = "nothing could be salvaged" if hopeless else f"salvaging it failed: {error}"
            raise GlmonError(f"{self.path} is damaged ({cause}), and {outcome}") from None
        self.damaged, self.salvaged = True, saved
        self._warn(
            f"{self.path} is damaged ({cause}). Salvaged {saved.amount}; anything else is lost."
        )

    def _note_damage(self, cause: str) -> None:
        if self.may_go and not self.is_there():
            self.has_gone = True
        elif not self.damaged:
            self.damaged = True
            cause = printable(cause, 200)
            self._warn(f"Part of {self.path} cannot be read ({cause}), and is left out.")

    def _start(self) -> None:
        self._moment = self._read_moment()
        self.command = documents.loads(tuple[str, ...], self.moment.heading.command)

    def _read_moment(self) -> Moment:
        database = self.database
        with database.transaction() as connection:
            headings = database.rows(schema.RECORDING, "WHERE id = 1")
            hosts = database.rows(schema.HOSTS, "ORDER BY id LIMIT ?", schema.MAX_HOSTS)
            if not (headings and hosts):
                raise DamageError("it names no host")
            last_ids = self._read_last_ids(connection, headings[0])
            places = connection.execute(
                "SELECT host, shape, width_ns, id, start_ns, end_ns, sealed FROM outlines"
            ).fetchall()
            if any(type(value) is not int for place in places for value in place[3:]):
                raise DamageError("a row of outlines has values of the wrong kind")
            if sum(place[3] for place in places) != headings[0].outline_id_sum:
                raise DamageError("its outlines are not those that it lists")
            unsealed = []
            if headings[0].ending is None or self._checking is not Checking.HEADINGS:
                unsealed = database.rows(schema.OUTLINES, "WHERE sealed = 0")
        outlines: dict[tuple[int, str, int], list[OutlinePlace]] = {}
        for place in places:
            outlines.setdefault(place[:3], []).append(OutlinePlace._make(place[3:]))
        kept = {row.id: row for row in unsealed if headings[0].ending is None}
        return Moment(headings[0], hosts, last_ids, outlines, kept)

    def _read_last_ids(self, connection: sqlite3.Connection, heading: Row) -> dict[str, int]:
        found, tables = {}, [*self.database.format.logs, schema.OUTLINES]
        if heading.ending == ROTATED and self._checking is Checking.HEADINGS:
            # Closing it outlined every row. Its names and states are seldom wanted, since the next
            # file repeats them.
            found[schema.SAMPLE_ROWS.name] = heading.outlined_sample
            found[schema.CHUNKS.name] = heading.outlined_chunk
            tables = [schema.MARKERS, schema.HOLES]
        lasts = ", ".join(f"(SELECT max(id) FROM {table.name})" for table in tables)
        stored = connection.execute(f"SELECT {lasts}").fetchone()
        return found | {table.name: last or 0 for table, last in zip(tables, stored, strict=True)}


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


def _raise(cause: str) -> None:
    raise DamageError(cause)
