"""The private folder in which one user's monitors, traced programs and `glmon mark` meet."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Mapping

from glmon.model.errors import GlmonError

FOLDER_VARIABLE = "GLMON_RING_DIR"


def folder_for(environ: Mapping[str, str]) -> str:
    """The path for a process of this user that has those variables."""
    # Not XDG_RUNTIME_DIR by choice: cron jobs and many ssh sessions have none, and would
    # look for rings in another place than the user's terminals do.
    parent = "/dev/shm" if os.path.isdir("/dev/shm") else environ.get("XDG_RUNTIME_DIR", "/tmp")
    return os.path.abspath(environ.get(FOLDER_VARIABLE) or f"{parent}/glmon-{os.geteuid()}")


def make_private_folder(environ: Mapping[str, str]) -> str:
    """Makes it if need be, and returns its path. Raises GlmonError if it cannot be trusted."""
    path = folder_for(environ)
    remedy = f"Set {FOLDER_VARIABLE} to a folder of your own, in memory if possible."
    try:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
        status = os.lstat(path)
    except OSError as error:
        raise GlmonError(f"{path}: {error.strerror}\n{remedy}") from error
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise GlmonError(f"{path} is not a folder that only you can write\n{remedy}")
    return path
