"""Where drivers, layers and loaders are registered. It reads files and loads nothing."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from glmon.probe import embedded

LOADER_NAME = "libOpenCL.so.1"
_SHIM = "libglmon-shim"


@dataclass(frozen=True)
class Registration:
    #: The file or the environment variable that names the library.
    source: str
    library: str | None
    problem: str | None = None


def drivers(environ: Mapping[str, str]) -> list[Registration]:
    """By the rules of ocl-icd and of the Khronos loader together, and then pyopencl's own."""
    entries = _listed_in(environ, "OCL_ICD_FILENAMES")
    default = Path(environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
    chosen = environ.get("OCL_ICD_VENDORS")
    if not chosen or os.path.isdir(chosen):
        entries += _files_in(Path(chosen or default), ".icd")
    elif chosen.endswith(".icd"):
        entries.append(
            _read(default / chosen if os.path.exists(default / chosen) else Path(chosen))
        )
    elif "/" in chosen and not os.path.exists(chosen):
        return [
            *entries,
            Registration("OCL_ICD_VENDORS", chosen, "does not exist, so it hides drivers"),
        ]
    else:
        entries.append(Registration("OCL_ICD_VENDORS", chosen))
    if private := embedded.folder():
        entries += [
            Registration(
                entry.source, entry.library and str(private / entry.library), entry.problem
            )
            for entry in _files_in(private, ".icd")
        ]
    return entries


def layers(environ: Mapping[str, str]) -> list[Registration]:
    folder = Path(environ.get("OPENCL_LAYER_PATH") or "/etc/OpenCL/layers")
    return _files_in(folder, ".lay") + _listed_in(environ, "OPENCL_LAYERS")


def loaders(environ: Mapping[str, str]) -> list[str]:
    """Every loader on the library path, the one that programs get and those that it hides."""
    paths = [
        os.path.join(folder, LOADER_NAME)
        for folder in environ.get("LD_LIBRARY_PATH", "").split(":")
        if folder
    ]
    if ldconfig := shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin"):
        cache = os.fsdecode(subprocess.run([ldconfig, "-p"], capture_output=True).stdout)
        # The comma leaves out 32-bit libraries: "(libc6)" against "(libc6,x86-64)".
        paths += re.findall(rf"{re.escape(LOADER_NAME)} \(libc6,.*\) => (.*)", cache)
    files = dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isfile(path))
    return [file for file in files if not os.path.basename(file).startswith(_SHIM)]


def _listed_in(environ: Mapping[str, str], variable: str) -> list[Registration]:
    return [Registration(variable, name) for name in environ.get(variable, "").split(":") if name]


def _files_in(folder: Path, suffix: str) -> list[Registration]:
    try:
        return [_read(path) for path in sorted(folder.iterdir()) if path.name.endswith(suffix)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        return [Registration(str(folder), None, f"cannot be read: {error.strerror}")]


def _read(path: Path) -> Registration:
    try:
        # Without blocking, in case it is a pipe.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            line = file.readline(4096)
    except OSError as error:
        return Registration(str(path), None, f"cannot be read: {error.strerror}")
    name = os.fsdecode(line.removesuffix(b"\n"))
    if not name:
        return Registration(str(path), None, "names no library on its first line")
    if "\0" in name:
        return Registration(str(path), None, "is not a text file")
    if name != name.strip():
        problem = "has a space or a carriage return, which loaders take as part of the name"
        return Registration(str(path), name, problem)
    return Registration(str(path), name)
