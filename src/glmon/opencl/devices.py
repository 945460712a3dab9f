"""Finding OpenCL devices and choosing one. For subprocesses only."""

from __future__ import annotations

import ctypes
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pyopencl as cl

from glmon.model.errors import GlmonError, UsageError
from glmon.opencl.advice import NO_DRIVER, NO_LINKER

_KINDS = {
    cl.device_type.GPU: "gpu",
    cl.device_type.ACCELERATOR: "accelerator",
    cl.device_type.CPU: "cpu",
}


@dataclass(frozen=True)
class Candidate:
    #: "PLATFORM:DEVICE", by position in pyopencl's lists.
    id: str
    device: cl.Device
    #: Comes from the `pocl` extra, not from the system.
    embedded: bool

    @property
    def name(self) -> str:
        return text_of(self.device, "name")


def platforms() -> list[cl.Platform]:
    try:
        return list(cl.get_platforms())
    except cl.LogicError as error:
        if error.code == cl.status_code.PLATFORM_NOT_FOUND_KHR:
            return []
        raise


def candidates() -> list[Candidate]:
    found = []
    for number, platform in enumerate(platforms()):
        try:
            devices = platform.get_devices()
        except cl.Error:
            continue  # One platform's fault must not hide the others. Doctor reports it.
        embedded = is_embedded(library_of(platform))
        found += [Candidate(f"{number}:{n}", device, embedded) for n, device in enumerate(devices)]
    return found


def choose(wanted: str | None = None) -> Candidate:
    """The best device of those that match an id, a kind or a part of a name."""
    found = candidates()
    if not found:
        raise GlmonError(NO_DRIVER)
    matching = [c for c in found if wanted is None or _matches(c, wanted.lower())]
    if not matching:
        listing = ", ".join(f"{c.id} ({c.name})" for c in found)
        raise UsageError(f"no OpenCL device matches {wanted!r}\nThe devices are {listing}.")
    best = min(matching, key=_rank)
    if best.embedded and not can_link():
        raise GlmonError(NO_LINKER)
    return best


def kind_of(device: cl.Device) -> str:
    return next((name for bit, name in _KINDS.items() if device.type & bit), "other")


def text_of(holder: cl.Platform | cl.Device, attribute: str) -> str:
    """A name or version, which some drivers pad and some give in another encoding than UTF-8."""
    try:
        return str(getattr(holder, attribute)).strip()
    except UnicodeDecodeError as error:
        return error.object.decode("utf-8", "replace").strip()


def library_of(platform: cl.Platform) -> str | None:
    """The driver's file. Under cl_khr_icd a platform starts with a pointer to its functions."""
    table = ctypes.POINTER(ctypes.c_void_p).from_address(platform.int_ptr)
    get_platform_info = ctypes.c_void_p(table[1])
    info = (ctypes.c_char_p * 4)()  # Dl_info, whose first member is the path.
    if not ctypes.CDLL(None).dladdr(get_platform_info, info):
        return None
    return os.path.realpath(os.fsdecode(info[0]))


def is_embedded(library: str | None) -> bool:
    return library is not None and Path(cl.__file__).resolve().parent in Path(library).parents


def can_link() -> bool:
    """The embedded device runs `ld` on each kernel, and aborts the process if that fails."""
    return shutil.which("ld") is not None


def _matches(candidate: Candidate, wanted: str) -> bool:
    if wanted in _KINDS.values():
        return wanted == kind_of(candidate.device)
    if wanted.replace(":", "").isdigit() and ":" in wanted:
        return wanted == candidate.id
    names = f"{candidate.name} {text_of(candidate.device.platform, 'name')}"
    return wanted in names.lower()


def _rank(candidate: Candidate) -> tuple[bool, int, bool, bool]:
    """Usable before unusable, a GPU before a CPU, discrete before integrated."""
    device = candidate.device
    return (
        not (device.available and device.compiler_available),
        [*_KINDS.values(), "other"].index(kind_of(device)),
        candidate.embedded,
        bool(device.host_unified_memory),
    )
