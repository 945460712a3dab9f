"""The private folder that holds the rings, and when a dead process's ring may be removed.

layer/ring_file.c follows the same rules, for machines on which no monitor runs.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import struct
import sys
from collections.abc import Mapping
from typing import NamedTuple

from glmon.model.clock import SECOND
from glmon.model.errors import GlmonError
from glmon.trace.doorbell import Doorbell

if sys.platform == "linux":
    import fcntl

FOLDER_VARIABLE = "GLMON_RING_DIR"
TAG_VARIABLE = "GLMON_RUN_TAG"

#: A dead process's ring is kept until it is this old, so that every monitor has opened it.
GRACE_NS = 10 * SECOND
#: The monitor of `glmon run` may start after its program has ended.
TAGGED_GRACE_NS = 60 * SECOND

_NAME = re.compile(r"(\d{1,9})-(\d{1,18})-([\w-]*)\.ring", re.ASCII)


class RingName(NamedTuple):
    file: str
    pid: int
    created_ns: int
    tag: str

    def is_past_grace(self, now_ns: int) -> bool:
        # A folder on a disk can hold rings from before the last boot, which seem to be from later.
        return abs(now_ns - self.created_ns) >= (TAGGED_GRACE_NS if self.tag else GRACE_NS)


def parse_name(file: str) -> RingName | None:
    match = _NAME.fullmatch(file)
    return RingName(file, int(match[1]), int(match[2]), match[3]) if match else None


def file_tag(run_tag: str) -> str:
    """The tag as it stands in a ring's name."""
    return re.sub(r"[^\w-]", "_", run_tag, flags=re.ASCII)[:64]


def prepare_folder(environ: Mapping[str, str]) -> str:
    """Makes the folder if need be, and returns its path."""
    if sys.platform != "linux":
        raise GlmonError("OpenCL tracing works on Linux only")
    # Not XDG_RUNTIME_DIR by choice: cron jobs and many ssh sessions have none, and would
    # look for rings in another place than the user's terminals do.
    parent = "/dev/shm" if os.path.isdir("/dev/shm") else environ.get("XDG_RUNTIME_DIR", "/tmp")
    path = os.path.abspath(environ.get(FOLDER_VARIABLE) or f"{parent}/glmon-{os.geteuid()}")
    remedy = f"Set {FOLDER_VARIABLE} to a folder of your own, in memory if possible."
    try:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
        status = os.lstat(path)
    except OSError as error:
        raise GlmonError(f"tracing is off: {path}: {error.strerror}\n{remedy}") from error
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise GlmonError(
            f"tracing is off: {path} is not a folder that only you can write\n{remedy}"
        )
    return path


def writer_lives(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


class RingFolder:
    """A monitor's hold on the folder. While any has one, programs leave their rings at exit."""

    def __init__(self, environ: Mapping[str, str], *, doorbell: bool = False) -> None:
        self.path = prepare_folder(environ)
        try:
            self._descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise GlmonError(f"tracing is off: {self.path}: {error.strerror}") from error
        # Where there are no such locks, programs take it that a monitor is there.
        with contextlib.suppress(OSError):
            self._lock(fcntl.F_OFD_SETLK, fcntl.F_RDLCK)
        self.doorbell: Doorbell | None = None
        if doorbell:
            with contextlib.suppress(OSError):
                self.doorbell = Doorbell(self.path)

    def is_removed(self) -> bool:
        return os.fstat(self._descriptor).st_nlink == 0

    def is_full(self) -> bool:
        space = os.fstatvfs(self._descriptor)
        return space.f_blocks > 0 and space.f_bavail == 0

    def has_other_monitors(self) -> bool:
        try:
            return self._lock(fcntl.F_OFD_GETLK, fcntl.F_WRLCK) != fcntl.F_UNLCK
        except OSError:
            return True

    def files(self) -> list[str]:
        return os.listdir(self._descriptor)

    def open(self, file: str) -> int:
        return os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._descriptor)

    def remove_if_dead(self, file: str) -> None:
        with contextlib.suppress(OSError):  # Another monitor, or a program, was quicker.
            descriptor = self.open(file)
            try:
                if not writer_lives(descriptor):
                    os.unlink(file, dir_fd=self._descriptor)
            finally:
                os.close(descriptor)

    def close(self) -> None:
        if self.doorbell:
            self.doorbell.close()
        os.close(self._descriptor)

    def _lock(self, command: int, kind: int) -> int:
        # A struct flock starts with the kind; the zeros after it mean the whole file.
        answer = fcntl.fcntl(self._descriptor, command, struct.pack("h62x", kind))
        return int(struct.unpack_from("h", answer)[0])
