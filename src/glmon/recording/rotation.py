"""The numbered files of `--rotate-size` and `--rotate-every`, and which `--keep` removes."""

from __future__ import annotations

import os
import re
from contextlib import closing, suppress
from dataclasses import asdict
from typing import NamedTuple
from urllib.parse import quote

from glmon.model.errors import GlmonError
from glmon.model.frozen import frozen
from glmon.recording import documents, files, schema, system
from glmon.recording.database import Database
from glmon.recording.tables import DamageError

#: Of the row of `states` that marks a member.
FIELD = "rotation"
_LOOKS = 3
_NUMBER = "[0-9]{4}|[1-9][0-9]{4,17}"


@frozen
class RotationMark:
    #: The name that the rotation gave it, as a URL spells bytes. A copy or a renamed file is not
    #: a member, since its name is another.
    file: str
    #: The same in all the files of one recorder.
    recorder: str
    #: Whether that recorder had filled another file before it.
    continues: bool = False
    #: Counts that recorder's files from 1. The numbers in their names are shared with others.
    place: int = 0


class _Member(NamedTuple):
    recorder: str
    closed: bool


class Rotation:
    def __init__(self, path: str) -> None:
        self._path = path
        self._folder, name = os.path.split(path)
        self._stem, self._suffix = os.path.splitext(name)
        self._recorder = os.urandom(8).hex()
        self._marked = 0
        #: Closed members by their inode and time, so that each is read once.
        self._closed: dict[tuple[str, int, int], _Member] = {}

    def claim_next(self) -> tuple[str, system.NameLock]:
        """A name after all that are there."""
        number = max(numbered_files(self._path), default=0)
        while True:
            number += 1
            path = os.path.join(self._folder, f"{self._stem}.{number:04}{self._suffix}")
            with suppress(BlockingIOError):
                files.check_companions(path)
                claim = system.NameLock(os.path.abspath(path))
                if not os.path.lexists(path):
                    return path, claim
                claim.release()

    def mark(self, path: str) -> tuple[str, str]:
        """The field and the value that make that file a member."""
        self._marked += 1
        mark = RotationMark(_spelled(path), self._recorder, self._marked > 1, self._marked)
        return FIELD, documents.dumps(asdict(mark))

    def prune(self, present: str, keep: int) -> None:
        """`present` is being written, and is one of those kept."""
        closed = self._removable(present)
        for path in closed[: max(len(closed) - (keep - 1), 0)]:
            # One that cannot be removed is no reason to stop recording.
            with suppress(OSError, GlmonError):
                files.check_companions(path)
                if system.may_write(path) and not system.is_open_elsewhere(path):
                    files.remove(path)

    def _removable(self, present: str) -> list[str]:
        """Oldest first. Another recorder's files are its own until it has ended."""
        for _ in range(_LOOKS):
            earlier, self._closed = self._closed, {}
            numbered = numbered_files(self._path)
            members = {
                path: member
                for _, path in sorted(numbered.items())
                # Closing any descriptor of a file would drop this process's SQLite locks on it.
                if path != present and (member := self._member(path, earlier))
            }
            at_work = {
                member.recorder
                for path, member in members.items()
                if not member.closed and system.is_claimed(path)
            }
            # One that moved on to a new file meanwhile would seem to have ended.
            if numbered_files(self._path) == numbered:
                return [p for p, m in members.items() if m.closed and m.recorder not in at_work]
        return []

    def _member(self, path: str, known: dict[tuple[str, int, int], _Member]) -> _Member | None:
        try:
            status = os.lstat(path)
            key = path, status.st_ino, status.st_mtime_ns
            member = known.get(key) or _read_member(path)
        except (OSError, DamageError):
            return None
        if member and member.closed:
            self._closed[key] = member
        return member


def numbered_files(path: str) -> dict[int, str]:
    """By number, the files that are named as a rotation to `path` names its own."""
    folder, name = os.path.split(path)
    stem, suffix = map(re.escape, os.path.splitext(os.path.normcase(name)))
    pattern = re.compile(rf"{stem}\.({_NUMBER}){suffix}")
    found = {each: pattern.fullmatch(os.path.normcase(each)) for each in os.listdir(folder or ".")}
    return {int(match[1]): os.path.join(folder, each) for each, match in found.items() if match}


def name_and_number(path: str) -> tuple[str, int] | None:
    """The reverse: "run.0007.glmon" gives "run.glmon" and 7."""
    folder, name = os.path.split(path)
    match = re.fullmatch(rf"(.+)\.({_NUMBER})(\.[^.]*|)", name, re.DOTALL)
    return (os.path.join(folder, match[1] + match[3]), int(match[2])) if match else None


def _read_member(path: str) -> _Member | None:
    if os.path.islink(path) or not files.is_recording(path):
        return None
    with closing(Database(os.path.realpath(path), lambda _: None)) as database:
        database.check_tables()
        headings = database.rows(schema.RECORDING, "WHERE id = 1")
        mark = database.fact(FIELD, RotationMark)
    if not (headings and mark):
        return None
    closed = headings[0].ending is not None
    return _Member(mark.recorder, closed) if mark.file == _spelled(path) else None


def _spelled(path: str) -> str:
    return quote(os.fsencode(os.path.basename(path)))
