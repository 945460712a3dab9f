"""Format 1 as it was released, and how its rows become those of format 2. This never changes."""

from __future__ import annotations

import json
from typing import Any

from glmon.recording.tables import BLOB, INTEGER, TEXT, DamageError, Table

_LEVEL = {"host": INTEGER, "shape": TEXT, "width_ns": INTEGER}
_RANGE = {"start_ns": INTEGER, "end_ns": INTEGER}
_PACKED = {"count": INTEGER, "codec": TEXT, "data": BLOB}

# fmt: off
TABLES = (
    Table(
        "recording", glmon_version=TEXT, command=TEXT, ending="TEXT", outlined_sample=INTEGER,
        outlined_chunk=INTEGER, outline_id_sum=INTEGER,
    ),
    Table("hosts", name=TEXT, first_ns="INTEGER", last_ns="INTEGER", running=TEXT),
    Table("states", host=INTEGER, time_ns=INTEGER, field=TEXT, value=TEXT),
    Table(
        "catalogue", host=INTEGER, time_ns=INTEGER, metric=TEXT, unit=TEXT, label=TEXT,
        quality=TEXT, source=TEXT, maximum="REAL", note=TEXT, reason="TEXT", summary="TEXT",
        evidence="TEXT", remedy="TEXT", detail="TEXT",
    ),
    Table("metrics", host=INTEGER, position=INTEGER, metric=TEXT),
    Table("operations", host=INTEGER, operation=INTEGER, kind=TEXT, name=TEXT),
    Table(
        "queues", host=INTEGER, queue=INTEGER, pid=INTEGER, program=TEXT, number=INTEGER,
        device="TEXT", timing=INTEGER, clock_note=TEXT,
    ),
    Table("markers", host=INTEGER, time_ns=INTEGER, note=TEXT),
    Table("holes", **_LEVEL, **_RANGE),
    Table("sample_rows", host=INTEGER, **_RANGE, feeds_ns=INTEGER, readings=TEXT),
    Table("chunks", **_LEVEL, **_RANGE, feeds_ns=INTEGER, **_PACKED),
    Table("outlines", **_LEVEL, **_RANGE, sealed=INTEGER, **_PACKED),
    Table(
        "operation_rows", host=INTEGER, time=INTEGER, operation=INTEGER, queue=INTEGER,
        launches=INTEGER, bytes=INTEGER, timed=INTEGER, total_ns=INTEGER, max_ns=INTEGER,
    ),
)
# fmt: on

#: Each type of definition had a table of its own.
DEFINITION_TABLES = {"metric": "catalogue", "operation": "operations", "queue": "queues"}

_RECORD_BYTES = {
    "events": 64,
    "spans": 40,
    "launches": 40,
    "durations": 80,
    "bursts": 28,
    "losses": 40,
    "rollups": 16,
}
_ROLLUP_BYTES_A_METRIC = 40
# Three tables become one. States refer to the catalogue's ids, so it is the others that move.
_FIRST_IDS = {"catalogue": 0, "operations": 1 << 40, "queues": 2 << 40}
_REASON_KEYS = ("reason", "summary", "evidence", "remedy", "detail")


def upgrade(table: str, row: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The table of format 2 that the row belongs in, and its values there. Raises DamageError."""
    if table in _FIRST_IDS:
        try:
            return "definitions", _definition(table, row)
        except (ValueError, TypeError, RecursionError):
            raise DamageError(f"row {row['id']} of {table} is malformed") from None
    if table in ("chunks", "outlines"):
        metrics = int.from_bytes(row["data"][:4], "little")
        size = _RECORD_BYTES.get(row["shape"], 0) + metrics * _ROLLUP_BYTES_A_METRIC
        return table, row | {"record_bytes": size}
    return table, row


def _definition(table: str, row: dict[str, Any]) -> dict[str, Any]:
    (type_name,) = (name for name, its_table in DEFINITION_TABLES.items() if its_table == table)
    value = dict(row)
    place = {"id": _FIRST_IDS[table] + row["id"], "host": value.pop("host"), "type": type_name}
    value["id"] = value.pop(type_name)
    if table == "catalogue":
        place |= {"number": None, "time_ns": value.pop("time_ns")}
        why = {key: value.pop(key) for key in _REASON_KEYS}
        if why["reason"] is not None:
            value["unavailable"] = why | {"evidence": json.loads(why["evidence"])}
    else:
        place |= {"number": value["id"], "time_ns": None}
        # No other API could be traced.
        value["api"] = "opencl"
        if value.get("device") is not None:
            value["device"] = json.loads(value["device"])
    return place | {"value": json.dumps(value)}
