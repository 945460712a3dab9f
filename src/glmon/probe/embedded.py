"""The CPU device of the `pocl` extra, which lives inside pyopencl and only pyopencl sees."""

from __future__ import annotations

import ctypes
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
_INSTALL_A_DRIVER = (
    "the embedded OpenCL device's compiler does not know this CPU, so only glmon's probe can build "
    "kernels on it: run 'apt install pocl-opencl-icd' and 'pip uninstall pocl-binary-distribution'"
)
#: By CPU flag, the targets that PoCL's libraries of built-in functions were compiled for. A kernel
#: must have the same target as the library that PoCL picks, or they pass vectors differently.
_TARGETS = {"AVX512F": b"skylake-avx512", "AVX2": b"haswell", "AVX": b"sandybridge"}
_BASELINE_TARGET = b"athlon64"
_DEVICE_BYTES_SEARCHED = 4096
_POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)


def folder() -> Path | None:
    """Where pyopencl's own loader looks for drivers, besides the system's places."""
    spec = importlib.util.find_spec("pyopencl")
    return Path(spec.origin).resolve().parent / ".libs" if spec and spec.origin else None


def holds(library: str | None) -> bool:
    return library is not None and Path(library).parent == folder()


def check(library: str | None, device_version: str | None) -> None:
    """Raises GlmonError if this is the embedded device and other programs cannot build on it."""
    if holds(library):
        # PoCL ends the version with LLVM's name for the CPU.
        if (device_version or "").endswith("-generic"):
            raise GlmonError(_INSTALL_A_DRIVER)
        _check_linker()


def prepare(library: str | None, device: int) -> None:
    """Lets this process build kernels on a device, if it is the embedded one. Not for doctor."""
    if holds(library):
        _check_linker()
        _name_unknown_cpu(device)


def _target_field(device: int) -> ctypes.c_char_p | None:
    """`llvm_cpu` in PoCL's own record of a device, found as the field after the target triple."""
    # Through this file, a word that is no pointer gives an error rather than a crash.
    with open("/proc/self/mem", "rb", buffering=0) as memory:

        def read(address: int, size: int) -> bytes:
            try:
                return os.pread(memory.fileno(), size, address)
            except (OSError, OverflowError):
                return b""

        for field in range(device, device + _DEVICE_BYTES_SEARCHED, _POINTER_BYTES):
            pointer = int.from_bytes(read(field, _POINTER_BYTES), "little")
            if read(pointer, 32).startswith(b"x86_64-unknown-linux-gnu\0"):
                return ctypes.c_char_p.from_address(field + _POINTER_BYTES)
    return None


def _name_unknown_cpu(device: int) -> None:
    """The extra's PoCL 3.0 builds nothing on a CPU that its LLVM 14 does not know, such as Zen 5.

    LLVM calls that CPU "generic", and then refuses the name as a target. POCL_LLVM_CPU_NAME
    came with PoCL 5.0, no build option sets the target, and there is no later wheel, so the name is
    replaced in this process's memory.
    """
    field = _target_field(device)
    if field is None or field.value != b"generic":
        return
    # numpy asks the CPU itself, as PoCL does. Under an emulator, /proc/cpuinfo is of another CPU.
    from numpy._core._multiarray_umath import __cpu_features__ as has

    # These are constants, so their bytes outlive the device.
    field.value = next((name for flag, name in _TARGETS.items() if has[flag]), _BASELINE_TARGET)


def _check_linker() -> None:
    """The embedded device links each kernel with the system's `ld`, and aborts if that fails."""
    gcc_folders = glob.glob("/usr/lib*/gcc*/*/*") + glob.glob("/opt/rh/*/root/usr/lib/gcc/*/*")
    command = ["ld", "-shared", "-o", os.devnull, *(f"-L{path}" for path in gcc_folders)]
    try:
        subprocess.run([*command, "-lgcc", "-lc"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise GlmonError(_INSTALL_A_LINKER) from None
