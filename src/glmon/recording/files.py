"""Choosing, making and removing a recording's files."""

from __future__ import annotations

import os
import re
import stat
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

from glmon.model.errors import GlmonError
from glmon.model.frozen import frozen
from glmon.recording import system
from glmon.recording.ranks import JobRank
from glmon.recording.schema import APPLICATION_ID

#: What SQLite keeps beside a file while it writes, and how each starts if not with zeros.
_COMPANIONS = {
    "-wal": (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83"),
    "-shm": ((3007000).to_bytes(4, sys.byteorder),),
    "-journal": (b"\xd9\xd5\x05\xf9",),
}
_MAGIC = b"SQLite format 3\0"
_HEADER = struct.Struct(">16sHB9xI28xi4xi28x")
HEADER_BYTES = _HEADER.size


@frozen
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
    #: Of the recorder, if a launcher started it as one of a job's.
    rank: JobRank | None = None

    @property
    def rotates(self) -> bool:
        return bool(self.rotate_bytes or self.rotate_ns)


class FileHeader(NamedTuple):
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

    @property
    def log_in_use(self) -> bool:
        """It was not closed, or was copied before that."""
        return self.write_version == 2


def read_header(path: str) -> FileHeader:
    """What a short file lacks reads as zeros."""
    with open(path, "rb") as file:
        return FileHeader(*_HEADER.unpack(file.read(HEADER_BYTES).ljust(HEADER_BYTES, b"\0")))


def is_recording(path: str) -> bool:
    return os.path.isfile(path) and read_header(path).application_id == APPLICATION_ID


def is_companion(path: str) -> bool:
    """Whether SQLite keeps, or would keep, a file of that name beside a recording."""
    name = os.path.normcase(path)
    return any(name.endswith(end) and is_recording(path[: -len(end)]) for end in _COMPANIONS)


def is_part_of(plan: Plan, path: str) -> bool:
    """Whether the plan will write a file of that name, which need not exist yet."""
    stem, suffix = map(re.escape, os.path.splitext(os.path.normcase(_target(plan))))
    number = r"\.[0-9]{4,}" if plan.rotates else ""
    pattern = f"{stem}{number}{suffix}({'|'.join(_COMPANIONS)})?"
    return bool(re.fullmatch(pattern, os.path.normcase(os.path.realpath(path))))


def check(plan: Plan) -> None:
    """Raises GlmonError if the plan cannot work. Changes nothing."""
    if objection := system.why_no_file_name(plan.path):
        raise GlmonError(f"cannot record to {plan.path}: {objection}")
    path, target = plan.path, _target(plan)
    folder = os.path.dirname(target)
    if not os.path.basename(path) or os.path.isdir(path):
        raise GlmonError(f"cannot record to {path!r}: it is a folder, not the name of a file")
    if not os.path.isdir(folder):
        raise GlmonError(f"cannot record to {path}: there is no folder {folder}")
    if not system.may_add_to(folder):
        raise GlmonError(f"cannot record to {path}: the folder {folder} is not writable")
    if plan.rotates:
        return
    if is_companion(target):
        raise GlmonError(f"cannot record to {path}: that name belongs to the recording beside it")
    check_companions(target)
    if os.path.exists(path):
        _check_replaceable(plan)


def check_exportable(path: str) -> None:
    """Raises GlmonError if an export must not be written there, or OSError."""
    if not system.may_be_examined(path):
        return
    if not os.path.basename(path):
        raise GlmonError(f"cannot write {path!r}: it is not the name of a file")
    if objection := system.why_no_file_name(path):
        raise GlmonError(f"cannot write {path}: {objection}")
    part = "part of " if is_companion(os.path.realpath(path)) else ""
    if part or is_recording(path):
        raise GlmonError(
            f"{path} is {part}a recording, which the export would destroy\nChoose another name."
        )
    # Renaming over it would ask only whether its folder may be written.
    if os.path.isfile(path) and not system.may_write(path):
        raise GlmonError(f"cannot replace {path}: it is read-only")


def check_companions(path: str) -> None:
    """SQLite overwrites and removes whatever has those names. Raises GlmonError."""
    for suffix, openings in _COMPANIONS.items():
        other = path + suffix
        with suppress(FileNotFoundError):
            if stat.S_ISREG(os.lstat(other).st_mode):
                # A buffer would reach SQLite's locks in the -shm, which Windows enforces.
                with open(other, "rb", buffering=0) as file:
                    opening = file.read(4)
                if opening in openings or not any(opening):
                    continue
            raise GlmonError(
                f"cannot record to {path}: that would destroy {other}\nChoose another name."
            )


def remove(path: str) -> None:
    for suffix in ("", *_COMPANIONS):
        with suppress(FileNotFoundError):
            system.remove(path + suffix)


def taken(plan: Plan) -> GlmonError:
    problem = f"cannot record to {plan.path}: another program is recording to it or has it open"
    return GlmonError(problem + _advice_for_ranks(plan))


def _advice_for_ranks(plan: Plan) -> str:
    is_shared = plan.rank and plan.rank.size != 1 and f"-rank{plan.rank.number}" not in plan.path
    return "\nWith --per-rank, each rank of a job has a file of its own." if is_shared else ""


def _target(plan: Plan) -> str:
    if not plan.rotates:
        return os.path.realpath(plan.path)
    folder, name = os.path.split(plan.path)
    return os.path.join(os.path.realpath(folder), name)


def _check_replaceable(plan: Plan) -> None:
    path = plan.path
    if not os.path.isfile(path):
        raise GlmonError(f"cannot record to {path}: a recording must be an ordinary file")
    # An empty file, as mktemp makes, has nothing to lose.
    if os.path.getsize(path) and not is_recording(path):
        raise GlmonError(
            f"{path} already exists, and is not a recording\n"
            "Choose another name: even --force replaces only a recording."
        )
    if not plan.force:
        raise GlmonError(
            f"{path} already exists\nChoose another name, or add --force to replace it."
            + _advice_for_ranks(plan)
        )
    if not system.may_write(path):
        raise GlmonError(f"cannot replace {path}: it is read-only")
    if system.is_open_elsewhere(os.path.realpath(path), patiently=True):
        raise taken(plan)
