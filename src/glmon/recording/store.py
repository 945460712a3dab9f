"""Adding rows to a new file. The writer and the salvager both do."""

from __future__ import annotations

import operator
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from glmon.history import folding, rows
from glmon.history.level_store import totals_within
from glmon.history.levels import FOREVER, Level, Shape
from glmon.history.rows import Rows
from glmon.recording import chunks, schema
from glmon.recording.tables import Table

# An outline is written again with each addition until it is this large, so that a day is a few.
_SEAL_BYTES = 128 * 1024
_TOTALS_BYTES = 4 << 20


class Store:
    def __init__(self, path: str, glmon_version: str, command: str) -> None:
        #: What the `recording` row says of how the file was made.
        self.origin = glmon_version, command
        self.connect(path)
        #: Of rows that the outlines do not yet take in.
        self.waiting_bytes = 0
        self._last_ids: Counter[Table] = Counter()
        self._waiting: dict[tuple[int, Shape], list[Rows]] = defaultdict(list)
        self._waiting_totals: dict[tuple[int, Shape], list[Rows]] = defaultdict(list)
        self._unsealed: dict[tuple[int, Level], tuple[list[int], Rows]] = {}
        try:
            self.connection.execute("PRAGMA synchronous = OFF")
            schema.create(self.connection)
        except sqlite3.Error:
            self.connection.close()
            raise

    def connect(self, path: str) -> None:
        """Again, once the file has been closed and moved."""
        self.connection = sqlite3.connect(
            path, timeout=0, isolation_level=None, check_same_thread=False
        )
        self.connection.execute("PRAGMA secure_delete = OFF")

    def put(self, table: Table, row: Sequence[Any]) -> None:
        """Adds or replaces the row with that id."""
        self.connection.execute(table.insert, table.with_checksum(row))
        self._last_ids[table] = max(self._last_ids[table], row[0])

    def add(self, table: Table, *values: Any) -> int:
        self.put(table, (self._last_ids[table] + 1, *values))
        return self._last_ids[table]

    def add_all(self, table: Table, new_rows: Iterable[Sequence[Any]]) -> None:
        numbered = enumerate(new_rows, self._last_ids[table] + 1)
        stored = [table.with_checksum((number, *values)) for number, values in numbered]
        self.connection.executemany(table.insert, stored)
        self._last_ids[table] += len(stored)

    def feed_outlines(
        self, host: int, shape: Shape, new_rows: Rows, totals: Rows | None = None
    ) -> None:
        """`totals` are the same work in more detail, for the level that does not grow with time."""
        totals = new_rows if totals is None else totals
        self._waiting[host, shape].append(new_rows)
        self._waiting_totals[host, shape].append(totals)
        self.waiting_bytes += totals.nbytes

    def update_outlines(self, ending: str | None = None) -> None:
        """Takes in all that they were fed, and says so in the `recording` row."""
        for (host, shape), pieces in self._waiting.items():
            news, totals = rows.join(pieces), self._waiting_totals[host, shape]
            detailed = any(map(operator.is_not, pieces, totals))
            if shape is Shape.SAMPLES:
                shape, news = Shape.ROLLUPS, folding.rollups_of(news)
            for level in schema.OUTLINED:
                if level.shape is shape:
                    if detailed and level.width_ns == FOREVER:
                        news = rows.join(totals)
                    news = rows.merge(news, level.width_ns)
                    self._extend_outline(host, level, news)
        self._waiting.clear()
        self._waiting_totals.clear()
        self.waiting_bytes = 0
        outlined = self._last_ids[schema.SAMPLE_ROWS], self._last_ids[schema.CHUNKS]
        (id_sum,) = self.connection.execute(schema.OUTLINE_ID_SUM).fetchone()
        self.put(schema.RECORDING, (1, *self.origin, ending, *outlined, id_sum))

    def _extend_outline(self, host: int, level: Level, news: Rows) -> None:
        old_ids, old_rows = self._unsealed.pop((host, level), ([], news[:0]))
        merged = rows.merge(rows.join([old_rows, news]), level.width_ns)
        totals = level.width_ns == FOREVER
        if totals:
            merged = totals_within(merged, _TOTALS_BYTES)
        sealed = not totals and merged.nbytes >= _SEAL_BYTES
        # First, so that the new rows take their pages.
        self.connection.executemany("DELETE FROM outlines WHERE id = ?", zip(old_ids))
        new_ids = [
            self.add(
                schema.OUTLINES,
                *(host, level.shape.value, level.width_ns, *rows.extent(piece), int(sealed)),
                *chunks.pack(level.shape, piece),
            )
            for piece in chunks.pieces(merged)
        ]
        if not sealed:
            self._unsealed[host, level] = new_ids, merged
