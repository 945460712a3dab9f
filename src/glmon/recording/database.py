"""Reading a file that may be growing, damaged or hostile, without changing it."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

from glmon.recording import documents, schema, system
from glmon.recording.tables import DamageError, Row, Table
from glmon.recording.versions import FORMATS

T = TypeVar("T")
#: A file's size and time, and whether it has a log.
_Stamp = tuple[int, int, bool]

# SQLite's messages may quote a damaged schema, which Python then fails to decode.
_FAILURES = (sqlite3.Error, UnicodeDecodeError, OSError, MemoryError)
# A reader that may not write to the log's index has to let a writer finish with it.
_TRIES, _RETRY_S = 25, 0.02
_PASSING = ("locked", "locking protocol", "readonly", "unable to open")
_MOST_CONNECTIONS = 256
# SQLite would keep 2 MB of pages for each. Decoded rows are cached anyway.
_PAGES_OF_ONE_AMONG_MANY = 32
# Most queries are put to such a file only once, and each that is kept compiled holds 4 kB.
_QUERIES_KEPT, _QUERIES_OF_ONE_AMONG_MANY = 128, 2


class Connections:
    """Keeps only the latest few of many files open. The others open again when they are read."""

    def __init__(self) -> None:
        self.most = system.files_to_spare(_MOST_CONNECTIONS)
        self._open: OrderedDict[Database, None] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, database: Database) -> None:
        with self._lock:
            self._open.pop(database, None)
            for _ in range(len(self._open) + 1 - self.most):
                oldest, _ = self._open.popitem(last=False)
                if not oldest.rest():
                    self._open[oldest] = None
            self._open[database] = None

    def allow_removal(self) -> None:
        """Where an open file cannot be removed, a replay would keep `--keep` from its work."""
        if system.OPEN_FILES_STAY:
            with self._lock:
                self._open = OrderedDict.fromkeys(each for each in self._open if not each.rest())


class Database:
    """Safe from any thread. What cannot be read is left out, and `damaged` hears why."""

    def __init__(
        self,
        real_path: str,
        damaged: Callable[[str], None],
        *,
        use_log: bool = True,
        among: Connections | None = None,
    ) -> None:
        self.damaged = damaged
        #: Known once `check_tables` has passed.
        self.format = FORMATS[schema.VERSION]
        self._use_log, self._among = use_log, among
        self._path = real_path
        status = os.stat(real_path)
        self._inode = status.st_ino
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._closed = False
        self._stamp: _Stamp | None = status.st_size, status.st_mtime_ns, self.has_log

    @property
    def has_log(self) -> bool:
        """Whether its writer is at work, or was killed here."""
        path = self._path
        return self._use_log and os.path.exists(path + "-wal") and os.path.exists(path + "-shm")

    def may_have_changed(self) -> bool:
        with self._lock:
            earlier, self._stamp = self._stamp, self._current_stamp()
            if self._stamp is None:
                return False
            if self._stamp != earlier:
                self._disconnect()
            return self._stamp != earlier or self.has_log

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def rest(self) -> bool:
        """Closes the file until it is next read, unless another thread is reading it now."""
        if not self._lock.acquire(blocking=False):
            return False
        self._disconnect()
        self._lock.release()
        return True

    def query(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        try:
            with self._lock:
                # The usual case, of which a rotation's first frame has thousands.
                if self._connection:
                    return self._connection.execute(sql, parameters).fetchall()
            with self.transaction() as connection:
                return connection.execute(sql, parameters).fetchall()
        except (DamageError, *_FAILURES) as error:
            self.damaged(str(error) or type(error).__name__)
            return []

    def integers(self, sql: str, *parameters: Any) -> list[int]:
        return [row[0] for row in self.query(sql, *parameters) if type(row[0]) is int]

    def rows(self, table: Table, clauses: str = "", *parameters: Any) -> list[Row]:
        """Those of the file's table of that name, as today's format has them."""
        stored = self.query(f"SELECT * FROM {table.name} {clauses}", *parameters)
        return self.each(self.format.reader(table.name), stored)

    def fact(self, field: str, kind: type[T]) -> T | None:
        """One about the whole file, as `Writer.label` stores it."""
        stored = self.rows(schema.STATES, "WHERE host = 1 AND field = ? LIMIT 1", field)
        found = self.each(lambda row: documents.loads(kind, row.value), stored)
        return found[0] if found else None

    def each(self, read: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """What `read` makes of those items that it finds whole."""
        whole = []
        for item in items:
            try:
                whole.append(read(item))
            except DamageError as error:
                self.damaged(str(error))
        return whole

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All that is read inside is of one moment. Raises DamageError."""
        with self._lock:
            if self._closed:
                raise DamageError("it has been closed")
            passing = False
            try:
                if self._connection is None:
                    self._connection, passing = self._connect()
                yield self._connection
            except _FAILURES as error:
                raise DamageError(str(error) or type(error).__name__) from None
            finally:
                # A writer can leave a single file behind only at a moment when nobody reads it.
                if passing:
                    self._disconnect()

    def check_tables(self) -> None:
        """A view in a table's place could run for ever. Raises DamageError."""
        with self.transaction() as connection:
            found = dict(connection.execute("SELECT name, sql FROM sqlite_master"))
            (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version not in FORMATS:
            raise DamageError(f"there is no format {version}")
        self.format = FORMATS[version]
        for table in self.format.tables.values():
            if found.get(table.name) != table.definition:
                raise DamageError(f"its table {table.name} is missing or altered")

    def check_everything(self) -> None:
        """Reads the whole file. Raises DamageError."""
        if not system.is_claimed(self._path):
            with self.transaction() as connection:
                (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise DamageError(str(verdict).splitlines()[-1])
        hosts, outlines = (self.format.tables[t.name] for t in (schema.HOSTS, schema.OUTLINES))
        for table in (hosts, *self.format.logs, outlines):
            for number, row in enumerate(self._all_rows(table), 1):
                if table is not outlines and row.id != number:
                    raise DamageError(f"row {number} of {table.name} is missing")

    def _all_rows(self, table: Table) -> Iterator[Row]:
        """In order, a few at a time so that no writer is kept waiting. Raises DamageError."""
        sql = f"SELECT * FROM {table.name} WHERE id > ? ORDER BY id LIMIT ?"
        last_id, most = 0, 32 if "data" in table.columns else 1024
        while True:
            with self.transaction() as connection:
                found = list(map(table.verified, connection.execute(sql, (last_id, most))))
            if not found:
                return
            if found[-1].id <= last_id:
                raise DamageError(f"the rows of {table.name} are out of order")
            last_id = found[-1].id
            yield from found

    def _connect(self) -> tuple[sqlite3.Connection, bool]:
        """Also says whether the connection goes through a log, and so must not be kept."""
        tries_left, cache = _TRIES, ""
        if self._among:
            self._among.add(self)
            cache = f" PRAGMA cache_size = {_PAGES_OF_ONE_AMONG_MANY};"
        while True:
            try:
                if os.stat(self._path).st_ino != self._inode:
                    raise DamageError("another file has taken its place")
            except FileNotFoundError:
                raise DamageError("it has been removed") from None
            logged = self.has_log
            # Plain read-only mode would make a log and its index, or fail where it cannot.
            mode = "mode=ro&readonly_shm=1" if logged else "mode=ro&immutable=1"
            # With its separators escaped too, or SQLite would refuse a network share as a host.
            uri = f"file:{quote(os.fsencode(self._path), safe='')}?{mode}"
            connection = sqlite3.connect(
                uri,
                timeout=1,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
                cached_statements=_QUERIES_OF_ONE_AMONG_MANY if self._among else _QUERIES_KEPT,
            )
            try:
                connection.executescript(
                    "PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON;"
                    f"{cache} BEGIN; SELECT 1 FROM sqlite_master LIMIT 1"
                )
                return connection, logged
            except _FAILURES as error:
                connection.close()
                tries_left -= 1
                if not (tries_left and any(words in str(error) for words in _PASSING)):
                    raise
            time.sleep(_RETRY_S)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _current_stamp(self) -> _Stamp | None:
        """None once the name no longer leads to this file."""
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        same = status.st_ino == self._inode
        return (status.st_size, status.st_mtime_ns, self.has_log) if same else None
