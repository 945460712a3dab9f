"""Choosing, making and removing a recording's files."""

from __future__ import annotations

import os
import re
import sqlite3
import struct
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NamedTuple

from glmon.model.errors import GlmonError
from glmon.recording.schema import APPLICATION_ID

#: What SQLite keeps beside a file while it writes.
_COMPANIONS = ("-wal", "-shm", "-journal")
_MAGIC = b"SQLite format 3\0"
_HEADER = struct.Struct(">16sHB9xI28xi4xi28x")
HEADER_BYTES = _HEADER.size


@dataclass(frozen=True)
class Plan:
    """Where to record, and within what limits."""

    path: str
    command: tuple[str, ...] = ()
    force: bool = False
    #: Past this size of one file, raw events stop.
    max_bytes: int | None = None
    #: With either of these, files are numbered, and `keep` says how many stay.
    rotate_bytes: int | None = None
    rotate_ns: int | None = None
    keep: int | None = None

    @property
    def rotates(self) -> bool:
        return bool(self.rotate_bytes or self.rotate_ns)


class Header(NamedTuple):
    """The first hundred bytes of an SQLite file."""

    magic: bytes
    page_bytes: int
    write_version: int
    pages: int
    version: int
    application_id: int

    @property
    def is_sqlite(self) -> bool:
        return self.magic == _MAGIC


def read_header(path: str) -> Header:
    """What a short file lacks reads as zeros."""
    with open(path, "rb") as file:
        return Header(*_HEADER.unpack(file.read(HEADER_BYTES).ljust(HEADER_BYTES, b"\0")))


def is_recording(path: str) -> bool:
    return os.path.isfile(path) and read_header(path).application_id == APPLICATION_ID


def check(plan: Plan) -> None:
    """Raises GlmonError if the plan cannot work. Changes nothing."""
    path = plan.path
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.basename(path) or os.path.isdir(path):
        raise GlmonError(f"cannot record to {path!r}: it is a folder, not the name of a file")
    if not os.path.isdir(folder):
        raise GlmonError(f"cannot record to {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise GlmonError(f"cannot record to {path}: the folder {folder} is not writable")
    if plan.rotates or not os.path.exists(path):
        return
    if not os.path.isfile(path):
        raise GlmonError(f"cannot record to {path}: a recording must be an ordinary file")
    if not plan.force:
        raise GlmonError(
            f"{path} already exists\nChoose another name, or add --force to replace it."
        )
    if _in_use(os.path.realpath(path)):
        raise GlmonError(
            f"cannot replace {path}: another program is recording to it or has it open"
        )


def create_next(plan: Plan) -> str:
    """Makes the plan's next file, empty, and returns its name."""
    path = plan.path
    if plan.rotates:
        stem, suffix = os.path.splitext(path)
        path = f"{stem}.{max(numbered_files(plan), default=0) + 1:04}{suffix}"
    target = os.path.realpath(path)
    if plan.force or not os.path.exists(target):
        # A log left by an earlier file of this name would be replayed into the new one.
        remove(target, companions_only=not plan.force)
    os.close(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
    return path


def numbered_files(plan: Plan) -> dict[int, str]:
    """A rotating plan's files, those of earlier runs too."""
    folder, name = os.path.split(plan.path)
    stem, suffix = map(re.escape, os.path.splitext(name))
    found = (re.fullmatch(rf"{stem}\.([0-9]{{4,}}){suffix}", n) for n in os.listdir(folder or "."))
    return {int(match[1]): os.path.join(folder, match[0]) for match in found if match}


def remove(path: str, *, companions_only: bool = False) -> None:
    for suffix in _COMPANIONS if companions_only else ("", *_COMPANIONS):
        with suppress(FileNotFoundError):
            os.unlink(path + suffix)


def _in_use(path: str) -> bool:
    if not os.path.exists(path + "-wal"):
        return False
    try:
        with closing(sqlite3.connect(path, timeout=0)) as connection:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN IMMEDIATE; ROLLBACK")
    except sqlite3.Error as error:
        return "locked" in str(error)
    return False
