"""A file that takes its name, and any earlier file's place, only once it is worth keeping."""

from __future__ import annotations

import os
import shutil
import stat
import sys
from contextlib import suppress


class Draft:
    """An empty file at `path`, open to nobody to whom the one at `target` is closed."""

    def __init__(self, target: str) -> None:
        """Raises OSError."""
        self.target = target
        self.path = os.path.join(os.path.dirname(target), f".glmon-{os.urandom(8).hex()}.part")
        replaces = os.path.exists(target)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        os.close(os.open(self.path, flags, 0o600 if replaces else 0o666))
        if replaces:
            # Some file systems have no modes to set, and then there is none to keep.
            with suppress(OSError):
                _copy_permissions(target, self.path)

    def publish(self) -> None:
        """What was written must be on the disk already, or a power cut could lose both files."""
        os.replace(self.path, self.target)
        # Not every system can sync a folder.
        with suppress(OSError):
            folder = os.open(os.path.dirname(self.target), os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def discard(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)


def _copy_permissions(old_path: str, new_path: str) -> None:
    old = os.stat(old_path)
    if sys.platform != "win32":
        for owner in (-1, old.st_uid):
            with suppress(OSError):
                os.chown(new_path, owner, old.st_gid)
    # With the access control list, which is an extended attribute.
    shutil.copystat(old_path, new_path)
    if os.stat(new_path).st_gid != old.st_gid:
        os.chmod(new_path, stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
