"""The file that keeps a program's output while the screen has the terminal."""

from __future__ import annotations

import os
import re
import tempfile
import time
from contextlib import suppress
from typing import BinaryIO

from glmon.config.folders import state_folder
from glmon.model.errors import GlmonError


def open_log(chosen_path: str | None, program: str) -> BinaryIO:
    if chosen_path:
        try:
            if _holds_data(chosen_path):
                raise GlmonError(f"will not add the log to {chosen_path!r}: it is not a text file")
            return open(chosen_path, "ab")
        except OSError as error:
            raise GlmonError(f"cannot write the log {chosen_path!r}: {error.strerror}") from None
    stem = re.sub(r"[^\w.-]", "_", os.path.basename(program))[:64]
    name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
    folder = state_folder() / "logs"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return open(folder / name, "ab")
    except OSError:
        # A home that is missing or read-only, as in many containers, must not stop the run.
        return open_log(os.path.join(tempfile.mkdtemp(prefix="glmon-"), name), program)


def _holds_data(path: str) -> bool:
    """As a recording does, that of this very run included."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return b"\0" in file.read(16)


def discard_if_empty(log: BinaryIO) -> bool:
    with suppress(OSError):
        if os.fstat(log.fileno()).st_size == 0:
            os.unlink(log.name)
            return True
    return False
