"""Which OpenCL loader a program will get, and whether that one takes layers.

No loader's code is run to find out, so a broken driver cannot hang or crash the answer.
"""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from glmon.trace.compiler import LOADER

_DRIVERS = (
    *("libpocl", "libnvidia-opencl", "libamdocl", "libigdrcl", "libintelocl"),
    *("libRusticlOpenCL", "libMesaOpenCL", "liboclgrind-rt"),
)


def is_loader(path: str) -> bool:
    # Python wheels rename theirs: libOpenCL-0123abcd.so.1.0.0.
    return re.match(r"libOpenCL(-\w+)?\.so", os.path.basename(path)) is not None


def is_driver(path: str) -> bool:
    return os.path.basename(path).startswith(_DRIVERS)


@functools.lru_cache(maxsize=64)
def takes_layers(loader: str) -> bool:
    """A loader that takes layers holds the name of the variable that lists them."""
    try:
        return b"OPENCL_LAYERS" in Path(loader).read_bytes()
    except OSError:
        return True


def mapped_files(maps: str) -> list[str]:
    """The paths in the text of a /proc/PID/maps, each once."""
    return list(dict.fromkeys(re.findall(r" (/.*)", maps)))


def default_loader(environ: Mapping[str, str], name: str = LOADER) -> str | None:
    """The path that dlopen would find for a program with these variables."""
    listing = {"LD_PRELOAD": name, "LD_TRACE_LOADED_OBJECTS": "1"}
    return _path_in(_output_of(["true"], {**environ, **listing}), name)


def linked_loader(program: str, environ: Mapping[str, str]) -> str | None:
    """The loader that the program is linked with, directly or through its libraries."""
    path = shutil.which(program, path=environ.get("PATH"))
    return _path_in(_output_of(["ldd", os.path.abspath(path)], environ), LOADER) if path else None


def has_drivers(environ: Mapping[str, str]) -> bool:
    """Whether any driver is registered with the system's loaders. It may still be broken."""
    if environ.get("OCL_ICD_FILENAMES"):
        return True
    folder = environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors"
    # A folder, an .icd file in the usual folder or anywhere, or a driver's own name or path.
    chosen = environ.get("OCL_ICD_VENDORS") or os.path.join(folder, "")
    if os.path.isdir(chosen):
        return any(Path(chosen).glob("*.icd"))
    if chosen.endswith(".icd"):
        return os.path.isfile(os.path.join(folder, chosen)) or os.path.isfile(chosen)
    return os.path.isfile(chosen) or "/" not in chosen or "$" in chosen


def _path_in(listing: str, name: str) -> str | None:
    """With its links kept: a library's $ORIGIN is the folder in which it was found."""
    match = re.search(rf"^\s*{re.escape(name)} (?:=> (.*) )?\(0x", listing, re.MULTILINE)
    return str(Path(match[1] or name).absolute()) if match else None


def _output_of(command: Sequence[str], environ: Mapping[str, str]) -> str:
    try:
        result = subprocess.run(
            command,
            env={**environ, "PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(result.stdout)
