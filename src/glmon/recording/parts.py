"""One host's part of one file, and the times for which it has rows."""

from __future__ import annotations

from functools import cached_property
from operator import itemgetter

from glmon.history import levels
from glmon.history.levels import FOREVER, Level, Shape
from glmon.history.names import MAX_SUBJECTS
from glmon.model.calls import Life
from glmon.model.clock import SECOND
from glmon.recording import documents, schema
from glmon.recording.opened_file import OpenedFile
from glmon.recording.tables import Row, Table

#: A first and a last instant.
Reach = tuple[int, int]

ALWAYS: Reach = 0, FOREVER
NEVER: Reach = FOREVER, -1

_NOT_OUTLINED = (levels.EVENTS, levels.BURSTS, schema.LATE_REFINEMENTS)
#: These are in `chunks` only if the file starts with the history of a live screen.
_OF_HISTORY = (levels.ROLLUPS[-1], levels.LAUNCHES[-1])
_OF_LEVEL = "FROM chunks WHERE host = ?1 AND shape = ?2 AND width_ns = ?3"
# SQLite compiles each query anew for each file. That takes longer than listing so many chunks.
_FEW_CHUNKS = 256
# Each comes straight from an index, however large the file.
_BOUNDS = "SELECT " + ", ".join(
    f"(SELECT {figure} {_OF_LEVEL})"
    for figure in ("min(end_ns)", "max(end_ns - start_ns)", "max(end_ns)")
)


class FilePart:
    """As of one moment."""

    def __init__(self, file: OpenedFile, host: Row, *, continues: bool) -> None:
        """`continues` says that it is known for a later file of a rotation."""
        self._continues = continues
        self._known_bounds: dict[Level, Reach] = {}
        self.file, self.database, self.moment = file, file.database, file.moment
        self._last_ids = dict(self.moment.last_ids)
        self.host, self.number = host, int(host.id)
        span = host.first_ns, host.last_ns
        self.span: Reach | None = span if None not in span and 0 <= span[0] <= span[1] else None

    def last_id(self, table: Table) -> int:
        if table.name not in self._last_ids:
            found = self.database.integers(f"SELECT max(id) FROM {table.name}")
            self._last_ids[table.name] = max(found, default=0)
        return self._last_ids[table.name]

    @property
    def is_all_outlined(self) -> bool:
        heading = self.moment.heading
        last_ids = self.last_id(schema.SAMPLE_ROWS), self.last_id(schema.CHUNKS)
        return (heading.outlined_sample, heading.outlined_chunk) == last_ids

    def reach(self, level: Level) -> Reach:
        """Its samples, or its chunks of that level, lie within this. Rows may come late."""
        if not self._outlines_tell:
            return ALWAYS
        if level in _NOT_OUTLINED:
            return self._bounds(level)
        if level in schema.OUTLINED:
            return NEVER
        return self._outlined(Shape.ROLLUPS if level == levels.SAMPLES else level.shape)

    def chunk_ids(self, level: Level, feeds_ns: int) -> list[int]:
        """In order, of all at that level which feed one that wide."""
        return sorted(number for number, _, _, feeds in self._chunks(level) if feeds >= feeds_ns)

    @cached_property
    def whole_reach(self) -> Reach:
        """Of every level."""
        reaches = [self.reach(level) for level in (*_NOT_OUTLINED, levels.SAMPLES, *schema.BASES)]
        return min(first for first, _ in reaches), max(last for _, last in reaches)

    @cached_property
    def last_lives(self) -> list[tuple[int, int]]:
        """Each life's id, and that of the row which last told of it. The latest first."""
        table, condition = self.database.format.definitions(documents.DEFINITION_TYPES[Life])
        if table is not schema.DEFINITIONS:
            return []
        sql = (
            f"SELECT number, max(id) FROM definitions WHERE host = ? AND {condition} AND +id <= ?"
            " GROUP BY number"
        )
        most = MAX_SUBJECTS[Life]
        key = self.number, self.moment.last_ids.get(table.name, FOREVER), most
        # SQLite would sort even none in a temporary table, which costs thrice the rest.
        if len(found := self.database.query(f"{sql} LIMIT ?", *key)) < most:
            return sorted(found, key=itemgetter(1), reverse=True)
        return self.database.query(f"{sql} ORDER BY 2 DESC LIMIT ?", *key)

    @cached_property
    def sampled(self) -> Reach | None:
        """From the start of its first sample to the end of its last."""
        if self._outlines_tell:
            found = self._outlined(Shape.ROLLUPS)
            return None if found == NEVER else found
        clauses = "WHERE host = ? AND +id <= ? ORDER BY end_ns {} LIMIT 1"
        key = self.number, self.last_id(schema.SAMPLE_ROWS)
        first, last = (
            self.database.rows(schema.SAMPLE_ROWS, clauses.format(order), *key)
            for order in ("ASC", "DESC")
        )
        return (first[0].start_ns, last[0].end_ns) if first and last else None

    @cached_property
    def _outlines_tell(self) -> bool:
        """Whether they take in all of its samples and summaries."""
        if self.moment.heading.ending is None:
            return False
        return self._continues or all(self._bounds(level) == NEVER for level in _OF_HISTORY)

    def _outlined(self, shape: Shape) -> Reach:
        found = NEVER
        for place in self.moment.outlines_of(self.number, Level(shape, 100 * SECOND)):
            found = min(found[0], place.start_ns), max(found[1], place.end_ns)
        return found

    def _chunks(self, level: Level) -> list[tuple[int, ...]]:
        sql = f"SELECT id, start_ns, end_ns, feeds_ns {_OF_LEVEL} AND +id <= ?4"
        key = self.number, level.shape.value, level.width_ns, self.last_id(schema.CHUNKS)
        found = self.database.query(sql, *key)
        return [a for a in found if type(a[0]) is type(a[1]) is type(a[2]) is type(a[3]) is int]

    def _bounds(self, level: Level) -> Reach:
        if level not in self._known_bounds:
            self._known_bounds[level] = self._read_bounds(level)
        return self._known_bounds[level]

    def _read_bounds(self, level: Level) -> Reach:
        if self.last_id(schema.CHUNKS) <= _FEW_CHUNKS:
            if not (listed := self._chunks(level)):
                return NEVER
            return max(min(each[1] for each in listed), 0), max(each[2] for each in listed)
        found = self.database.query(_BOUNDS, self.number, level.shape.value, level.width_ns)
        first_end, longest, last_end = found[0] if found else (None,) * 3
        whole = type(first_end) is type(longest) is type(last_end) is int
        return (max(first_end - longest, 0), last_end) if whole else NEVER
