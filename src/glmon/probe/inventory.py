"""Gathers doctor's account of OpenCL. Each library is loaded in a subprocess of its own."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from glmon.model.errors import GlmonError
from glmon.probe import child, embedded
from glmon.probe.api import PYOPENCL
from glmon.probe.child import Message
from glmon.probe.inventory_text import no_device_advice
from glmon.probe.proof import Tracer, TracingProof, prove

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_LOADER_NAME = "libOpenCL.so.1"
_SHIM = "libglmon-shim"
_USERS = {_LOADER_NAME: "programs", PYOPENCL: "pyopencl"}


@dataclass(frozen=True)
class LibraryEntry:
    #: The file or the environment variable that names the library.
    source: str
    library: str | None
    problem: str | None = None


def gather(
    environ: Mapping[str, str], tracer: Tracer, patience_s: float = child.PATIENCE_S
) -> Message:
    """The "opencl" object of `glmon doctor --json`, which docs/probe.md describes."""
    entries = registered_drivers(environ)
    drivers = _examine_entries("driver", entries, environ, patience_s)
    layers = _examine_entries("layer", registered_layers(environ), environ, patience_s)
    with _without_fatal(drivers, environ) as safe:

        def prove_with(loader: Message) -> TracingProof:
            if not any(platform["devices"] for platform in loader["platforms"]):
                return TracingProof(problem=loader["problem"] or "it lists no device")
            return prove(tracer, safe, loader["opened_as"], patience_s=patience_s)

        loaders = _examine_loaders(safe, patience_s)
        proofs = _in_parallel(prove_with, loaders)
    platforms = _platforms(drivers, loaders)
    return {
        "platforms": platforms,
        "tracing": _tracing(platforms, loaders, proofs),
        "loaders": [_loader_entry(*pair) for pair in zip(loaders, proofs, strict=True)],
        "drivers": [_driver_entry(driver) for driver in drivers],
        "layers": [_library_entry(layer) | {"name": layer.get("name")} for layer in layers],
    }


def _in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))


def _examine(task: str, library: str, environ: Mapping[str, str], patience_s: float) -> Message:
    found: Message = {"platforms": [], "problem": None, "fatal": False}
    try:
        for message in child.stream("examine", [task, library], environ, patience_s):
            found |= message
    except GlmonError as error:
        found |= {"problem": str(error), "fatal": isinstance(error, child.ChildDiedError)}
    return found


def _examine_entries(
    task: str, entries: Sequence[LibraryEntry], environ: Mapping[str, str], patience_s: float
) -> list[Message]:
    def examine(entry: LibraryEntry) -> Message:
        found = {"source": entry.source, "library": entry.library}
        if entry.problem or not entry.library:
            return found | {"platforms": [], "problem": entry.problem, "fatal": False}
        return found | _examine(task, entry.library, environ, patience_s)

    return _in_parallel(examine, entries)


def _examine_loaders(environ: Mapping[str, str], patience_s: float) -> list[Message]:
    """Those in use come first. A loader that is reached in two ways is listed once."""
    loaders: dict[str, Message] = {}
    for name in (*_USERS, *installed_loaders(environ)):
        if name in loaders:
            continue
        found = _examine("loader", name, environ, patience_s)
        path = found.get("path")
        if path is None and name == _LOADER_NAME and "No such file" in found["problem"]:
            continue
        found |= {"opened_as": name, "path": path or name, "used_by": []}
        loader = loaders.setdefault(found["path"], found)
        if name in _USERS:
            loader["used_by"].append(_USERS[name])
    return list(loaders.values())


@contextlib.contextmanager
def _without_fatal(
    drivers: Sequence[Message], environ: Mapping[str, str]
) -> Iterator[Mapping[str, str]]:
    """An environment in which no loader starts a driver that is known to crash or hang."""
    if not any(driver["fatal"] for driver in drivers):
        yield environ
        return
    with tempfile.TemporaryDirectory(prefix="glmon-") as folder:
        for number, driver in enumerate(drivers):
            if driver["platforms"] and not embedded.holds(driver["library"]):
                Path(folder, f"{number}.icd").write_bytes(os.fsencode(driver["library"]) + b"\n")
        kept = {name: value for name, value in environ.items() if name != "OCL_ICD_FILENAMES"}
        yield kept | {"OCL_ICD_VENDORS": folder + "/"}  # NVIDIA's loader needs the slash.


def _platforms(drivers: Sequence[Message], loaders: Sequence[Message]) -> list[Message]:
    platforms = [
        platform | {"source": driver["source"]}
        for driver in drivers
        for platform in driver["platforms"]
    ]
    # A loader may have a folder of its own, as conda's has, and a layer may add a platform.
    for loader in loaders:
        unmatched = [_identity(platform) for platform in platforms]
        for platform in loader["platforms"]:
            if _identity(platform) in unmatched:
                unmatched.remove(_identity(platform))
            else:
                platforms.append(platform | {"source": loader["path"]})
    seen = []
    for platform in platforms:
        platform["embedded"] = embedded.holds(platform["library"])
        platform["duplicate"] = not platform["embedded"] and _identity(platform) in seen
        if not platform["embedded"]:
            seen.append(_identity(platform))
    return platforms


def _identity(platform: Message) -> object:
    # The name alone will not do: Intel's driver gives one platform to each family of GPU.
    devices = [(d["name"], d["bus_address"], d["uuid"]) for d in platform["devices"]]
    return platform["name"], devices


def _tracing(
    platforms: Sequence[Message], loaders: Sequence[Message], proofs: Sequence[TracingProof]
) -> Message:
    """Goes by the loader that programs get, or by pyopencl's if only that one has a device."""
    in_use = [proof for loader, proof in zip(loaders, proofs, strict=True) if loader["used_by"]]
    proof = next((proof for proof in in_use if proof.device), in_use[0])
    if not any(platform["devices"] for platform in platforms):
        explanation = f"There is no OpenCL device: {no_device_advice(platforms)}."
    elif proof.traced:
        explanation = f"A test kernel on {proof.device} was traced from end to end."
        explanation += "".join(f" It could not run on {each}." for each in proof.failed_on)
    else:
        explanation = f"A test kernel could not be traced: {(proof.problem or '').rstrip('.')}."
    return {
        "available": bool(proof.traced),
        "explanation": explanation,
        "device": proof.device,
        "timing": proof.timing,
        "clock_note": proof.clock_note,
    }


def _loader_entry(loader: Message, proof: TracingProof) -> Message:
    return {
        "path": loader["path"],
        "name": loader.get("name"),
        "version": loader.get("version"),
        "used_by": loader["used_by"],
        "platforms": [platform["name"] for platform in loader["platforms"]],
        "honours_layers": proof.honours_layers,
        "traced": proof.traced,
        "shim": proof.shim,
        "problem": proof.problem,
    }


def _library_entry(found: Message) -> Message:
    return {key: found[key] for key in ("source", "library", "problem", "fatal")}


def _driver_entry(driver: Message) -> Message:
    entry = _library_entry(driver)
    if not (driver["problem"] or driver["platforms"]):
        entry["problem"] = "offers no platform: its device or kernel module may be absent"
    return entry


def registered_drivers(environ: Mapping[str, str]) -> list[LibraryEntry]:
    """By the rules of ocl-icd and of the Khronos loader together, and then pyopencl's own."""
    entries = _listed_in(environ, "OCL_ICD_FILENAMES")
    default = Path(environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
    chosen = environ.get("OCL_ICD_VENDORS")
    if not chosen or os.path.isdir(chosen):
        entries += _files_in(Path(chosen or default), ".icd")
    elif chosen.endswith(".icd"):
        entries.append(
            _read_entry(default / chosen if os.path.exists(default / chosen) else Path(chosen))
        )
    elif "/" in chosen and not os.path.exists(chosen):
        return [
            *entries,
            LibraryEntry("OCL_ICD_VENDORS", chosen, "does not exist, so it hides drivers"),
        ]
    else:
        entries.append(LibraryEntry("OCL_ICD_VENDORS", chosen))
    if private := embedded.folder():
        entries += [
            LibraryEntry(
                entry.source, entry.library and str(private / entry.library), entry.problem
            )
            for entry in _files_in(private, ".icd")
        ]
    return entries


def registered_layers(environ: Mapping[str, str]) -> list[LibraryEntry]:
    folder = Path(environ.get("OPENCL_LAYER_PATH") or "/etc/OpenCL/layers")
    return _files_in(folder, ".lay") + _listed_in(environ, "OPENCL_LAYERS")


def installed_loaders(environ: Mapping[str, str]) -> list[str]:
    """Every loader on the library path, the one that programs get and those that it hides."""
    paths = [
        os.path.join(folder, _LOADER_NAME)
        for folder in environ.get("LD_LIBRARY_PATH", "").split(":")
        if folder
    ]
    if ldconfig := shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin"):
        cache = os.fsdecode(subprocess.run([ldconfig, "-p"], capture_output=True).stdout)
        # The comma leaves out 32-bit libraries: "(libc6)" against "(libc6,x86-64)".
        paths += re.findall(rf"{re.escape(_LOADER_NAME)} \(libc6,.*\) => (.*)", cache)
    files = dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isfile(path))
    return [file for file in files if not os.path.basename(file).startswith(_SHIM)]


def _listed_in(environ: Mapping[str, str], variable: str) -> list[LibraryEntry]:
    return [LibraryEntry(variable, name) for name in environ.get(variable, "").split(":") if name]


def _files_in(folder: Path, suffix: str) -> list[LibraryEntry]:
    try:
        return [
            _read_entry(path) for path in sorted(folder.iterdir()) if path.name.endswith(suffix)
        ]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        return [LibraryEntry(str(folder), None, f"cannot be read: {error.strerror}")]


def _read_entry(path: Path) -> LibraryEntry:
    try:
        # Without blocking, in case it is a pipe.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            line = file.readline(4096)
    except OSError as error:
        return LibraryEntry(str(path), None, f"cannot be read: {error.strerror}")
    name = os.fsdecode(line.removesuffix(b"\n"))
    if not name:
        return LibraryEntry(str(path), None, "names no library on its first line")
    if "\0" in name:
        return LibraryEntry(str(path), None, "is not a text file")
    if name != name.strip():
        problem = "has a space or a carriage return, which loaders take as part of the name"
        return LibraryEntry(str(path), name, problem)
    return LibraryEntry(str(path), name)
