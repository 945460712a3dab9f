"""The CPU device of the `pocl` extra, which lives inside pyopencl and only pyopencl sees."""

from __future__ import annotations

import glob
import importlib.util
import os
import subprocess
from pathlib import Path

from glmon.model.errors import GlmonError

_INSTALL_A_LINKER = (
    "the embedded OpenCL device cannot link kernels without ld, libgcc and the C library's "
    "development files: install them with 'apt install gcc libc6-dev'"
)


def folder() -> Path | None:
    """Where pyopencl's own loader looks for drivers, besides the system's places."""
    spec = importlib.util.find_spec("pyopencl")
    return Path(spec.origin).resolve().parent / ".libs" if spec and spec.origin else None


def holds(library: str | None) -> bool:
    return library is not None and Path(library).parent == folder()


def check_usable(library: str | None) -> None:
    """The embedded device links each kernel with the system's `ld`, and aborts if that fails."""
    if not holds(library):
        return
    gcc_folders = glob.glob("/usr/lib*/gcc*/*/*") + glob.glob("/opt/rh/*/root/usr/lib/gcc/*/*")
    command = ["ld", "-shared", "-o", os.devnull, *(f"-L{path}" for path in gcc_folders)]
    try:
        subprocess.run([*command, "-lgcc", "-lc"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise GlmonError(_INSTALL_A_LINKER) from None
