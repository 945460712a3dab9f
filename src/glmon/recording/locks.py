"""Who may record to a name.

A recorder locks the name's `-wal` from before its file exists until that is closed. SQLite puts no
lock of its own on that file, so the two cannot disturb each other on any file system.
Windows needs none of this to keep a live file: there an open file cannot be replaced or removed.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress

if sys.platform != "win32":
    import fcntl


class NameLock:
    def __init__(self, path: str) -> None:
        """Changes nothing that is there. Raises BlockingIOError if another has the name."""
        self._path = path
        self._log: int | None = None
        while self._log is None and sys.platform != "win32":
            log = os.open(path + "-wal", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                os.close(log)
                raise
            # Its last holder may have removed it since it was opened.
            if self._is_the_log(log):
                self._log = log
            else:
                os.close(log)

    def forget_earlier_file(self) -> None:
        """What SQLite left beside an earlier file of this name would be read into the new one."""
        for suffix in ("-shm", "-journal"):
            with suppress(FileNotFoundError):
                os.unlink(self._path + suffix)
        with suppress(FileNotFoundError):
            os.truncate(self._path + "-wal", 0)
        if self._log is not None:
            os.fsync(self._log)

    def release(self) -> None:
        if self._log is None:
            return
        unused = not (os.fstat(self._log).st_size or os.path.exists(self._path + "-shm"))
        if unused and self._is_the_log(self._log):
            with suppress(OSError):
                os.unlink(self._path + "-wal")
        os.close(self._log)
        self._log = None

    def _is_the_log(self, descriptor: int) -> bool:
        try:
            return os.path.samestat(os.fstat(descriptor), os.stat(self._path + "-wal"))
        except FileNotFoundError:
            return False


def is_claimed(path: str) -> bool:
    """Whether a recorder is at work on it."""
    if sys.platform == "win32" or not os.path.isfile(path + "-wal"):
        return False
    try:
        with open(path + "-wal", "rb") as log:
            fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def is_open_elsewhere(path: str) -> bool:
    """Whether another process has it open through its log.

    Asking SQLite would copy the log into the file, and an old log spoils a newer file.
    """
    if sys.platform == "win32" or not os.path.exists(path + "-shm"):
        return False
    with open(path, "r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
    return False
