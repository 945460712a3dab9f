"""The file that keeps a program's output while the screen has the terminal."""

from __future__ import annotations

import io
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

from glmon.config.folders import make_own_folder, state_folder
from glmon.launch import system
from glmon.model.errors import GlmonError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from glmon.recording.files import Plan

MOST_LOGS = 1000
MOST_FOLDER_BYTES = 1_000_000_000
MOST_LOG_BYTES = 250_000_000
_DEFAULT_NAME = re.compile(r"[\w.-]+-[0-9]{8}-[0-9]{6}-[0-9]+\.log")


def check_chosen_log(path: str, command: Sequence[str], plan: Plan | None) -> None:
    """Raises GlmonError if adding to it would spoil another file."""
    from glmon.recording import files

    try:
        if (plan and files.is_part_of(plan, path)) or files.is_companion(os.path.realpath(path)):
            cause = "a recording needs that name"
        elif not (os.path.isfile(path) and os.path.getsize(path)):
            return
        elif _holds_data(path):
            cause = "it is not a text file"
        elif _is_among(path, [shutil.which(command[0]) or "", *command[1:]]):
            cause = "it is the program, or one of its arguments"
        else:
            return
    except OSError as error:
        cause = str(error.strerror)
    raise GlmonError(f"will not add the log to {path!r}: {cause}")


def open_log(chosen_path: str | None, program: str) -> BinaryIO:
    if chosen_path:
        try:
            return open(chosen_path, "ab")
        except OSError as error:
            raise GlmonError(f"cannot write the log {chosen_path!r}: {error.strerror}") from None
    stem = re.sub(r"[^\w.-]", "_", os.path.basename(program))[:48]
    name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
    folder = os.path.join(state_folder(), "logs")
    try:
        return DefaultLog(os.path.join(make_own_folder(folder), name))
    except OSError:
        # A home that is missing or read-only, as in many containers, must not stop the run.
        return DefaultLog(os.path.join(tempfile.mkdtemp(prefix="glmon-"), name))


class DefaultLog(io.BufferedWriter):
    """One that nobody asked for, so neither it nor its folder may fill the disk."""

    def __init__(self, path: str) -> None:
        super().__init__(io.FileIO(path, "a+"))
        self.dropped_bytes = 0
        self._note_bytes = 0
        # It lasts while anything can write to the log, even after glmon was killed.
        with suppress(OSError):
            system.mark_in_use(self)
        _prune(os.path.dirname(path))

    def write(self, data: ReadableBuffer, /) -> int:
        if self.tell() + memoryview(data).nbytes > MOST_LOG_BYTES:
            self._drop_the_middle()
        return super().write(data)

    def tidy_up(self) -> bool:
        """When the program has ended. Returns whether the log was empty, and so is gone."""
        _prune(os.path.dirname(self.name))
        with suppress(OSError):
            if os.fstat(self.fileno()).st_size == 0:
                # Windows removes no file that is open.
                self.close()
                os.unlink(self.name)
                return True
        return False

    def _drop_the_middle(self) -> None:
        """How a program began and how it ended are what people look for."""
        self.flush()
        size, start_bytes, end_bytes = self.tell(), MOST_LOG_BYTES // 2, MOST_LOG_BYTES // 25
        with open(self.name, "rb") as log:
            log.seek(size - end_bytes)
            end = log.read(end_bytes)
        self.dropped_bytes += size - start_bytes - self._note_bytes - end_bytes
        note = f"\n[glmon: {self.dropped_bytes} bytes are left out here]\n".encode()
        self._note_bytes = len(note)
        self.truncate(start_bytes)
        self.seek(start_bytes)
        super().write(note + end)


def _prune(folder: str) -> None:
    """Removes finished logs, oldest first, until the folder is within its bounds."""
    logs = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            # Another run may be pruning too.
            with suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                if _DEFAULT_NAME.fullmatch(entry.name) and stat.S_ISREG(status.st_mode):
                    logs.append((status.st_mtime_ns, status.st_size, entry.path))
    count, total_bytes = len(logs), sum(size for _, size, _ in logs)
    for _, size, path in sorted(logs):
        if count <= MOST_LOGS and total_bytes <= MOST_FOLDER_BYTES:
            break
        if _remove_if_finished(path):
            count, total_bytes = count - 1, total_bytes - size


def _remove_if_finished(path: str) -> bool:
    try:
        system.remove_unless_in_use(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def _holds_data(path: str) -> bool:
    """As a recording does."""
    with open(path, "rb") as file:
        return b"\0" in file.read(16)


def _is_among(path: str, words: Sequence[str]) -> bool:
    return any(os.path.exists(word) and os.path.samefile(word, path) for word in words)
