"""Whether the `-wal` that a dead recorder left beside its file can be trusted.

SQLite lays a log over its file without asking which is newer. After a power cut, or a copy that
took them at different times, an old log would hide the newer part of the file.
"""

from __future__ import annotations

import os
import struct
from contextlib import closing

from glmon.recording import files, schema
from glmon.recording.database import Database
from glmon.recording.tables import DamageError

# https://www.sqlite.org/fileformat2.html, section 4.1: the salts; a frame's page, the file's size
# in pages if it ends a commit, and the salts again.
_LOG_HEADER = struct.Struct(">16x8s8x")
_FRAME_HEADER = struct.Struct(">II8s8x")


def log_differs(path: str) -> bool:
    """Whether it has a log with a page that is not the same in the file."""
    try:
        return os.path.isfile(path + "-wal") and _has_other_pages(path)
    except FileNotFoundError:
        return False


def why_ignore_log(path: str) -> str | None:
    """For a log that differs: what is wrong with it, if the file must be read without it."""
    if not files.read_header(path).log_in_use:
        return "is from before the file was closed, or from another file"
    if not os.path.exists(path + "-shm"):
        return "cannot be read without its -shm"
    # In this order, so that a writer at work can only add to the second.
    alone, logged = _progress(path, use_log=False), _progress(path, use_log=True)
    if any(figure > logged.get(key, -1) for key, figure in alone.items()):
        return "is older than the file, or damaged"
    return None


def _has_other_pages(path: str) -> bool:
    offsets: dict[int, int] = {}
    with open(path + "-wal", "rb") as log, open(path, "rb") as file:
        size = os.fstat(log.fileno()).st_size
        (salts,) = _LOG_HEADER.unpack(log.read(_LOG_HEADER.size).ljust(_LOG_HEADER.size))
        frame_bytes = _FRAME_HEADER.size + schema.PAGE_BYTES
        uncommitted = {}
        for offset in range(_LOG_HEADER.size, size - frame_bytes + 1, frame_bytes):
            log.seek(offset)
            heading = log.read(_FRAME_HEADER.size).ljust(_FRAME_HEADER.size)
            page, commits, own_salts = _FRAME_HEADER.unpack(heading)
            if own_salts != salts or not page:
                break
            uncommitted[page] = offset + _FRAME_HEADER.size
            if commits:
                offsets |= uncommitted
                uncommitted = {}
        for page, offset in offsets.items():
            log.seek(offset)
            file.seek((page - 1) * schema.PAGE_BYTES)
            if log.read(schema.PAGE_BYTES) != file.read(schema.PAGE_BYTES):
                return True
    return False


def _progress(path: str, *, use_log: bool) -> dict[object, int]:
    """Figures that only grow as a file is written, as far as they can be read."""
    figures: dict[object, int] = {}
    with closing(Database(path, lambda _: None, use_log=use_log)) as database:
        try:
            database.check_tables()
        except DamageError:
            return figures
        for table in (*database.format.logs, schema.OUTLINES):
            for row in database.rows(table, "ORDER BY id DESC LIMIT 1"):
                figures[table.name] = row.id
        for host in database.rows(schema.HOSTS, "LIMIT ?", schema.MAX_HOSTS):
            figures[host.id] = host.last_ns or 0
        for heading in database.rows(schema.RECORDING, "WHERE id = 1"):
            figures["closed"] = heading.ending is not None
    return figures
