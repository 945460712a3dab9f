"""perf_event_open, and the sysfs files that describe what it can count.

The privileged opener runs this module's source as root, so it imports the standard library alone.
"""

from __future__ import annotations

import errno
import os
import re
import struct
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, Optional

PMU_FOLDER = "sys/bus/event_source/devices"
TYPE_HARDWARE = 0

#: Gives the stripped text of a file such as "sys/...", or None.
ReadText = Callable[[str], Optional[str]]

# type, size, config, sample_period, sample_type, read_format, flags, two unused, config1, config2
_ATTRIBUTES = struct.Struct("=IIQQQQQ8xQQ")
_READ_BOTH_TIMES = 3
_INHERIT_BIT, _EXCLUDE_KERNEL_BIT, _EXCLUDE_HYPERVISOR_BIT, _EXCLUDE_GUEST_BIT = 1, 5, 6, 20
_CLOSE_ON_EXEC = 8
_CONFIG_FIELDS = ("config", "config1", "config2")
_MOST_CPUS = 1 << 16

# For a 32-bit and a 64-bit interpreter: the number follows its ABI, not the kernel's.
_SYSCALLS = {
    "x86_64|i.86": (336, 298),
    "aarch64|arm": (364, 241),
    "riscv|loongarch": (241, 241),
    "ppc": (319, 319),
    "s390": (331, 331),
    "sparc": (327, 327),
    "mips": (4333, 5292),
}


class PerfEvent(NamedTuple):
    type: int
    config: int
    config1: int = 0
    config2: int = 0
    #: Some PMUs insist on this, and many refuse it.
    exclude_guest: bool = False

    def key(self, cpu: int) -> str:
        """Names the system-wide counter among the descriptors that the opener hands over."""
        return "perf:" + ":".join(map(str, (*self[:4], cpu)))


class Pmu:
    """One folder of /sys/bus/event_source/devices."""

    def __init__(self, read_text: ReadText, name: str) -> None:
        self.name = name
        self.folder = f"{PMU_FOLDER}/{name}"
        self._read_text = read_text
        number = self._read("type") or ""
        #: Assigned at boot; None where there is no such PMU.
        self.type = int(number) if number.isdecimal() else None

    def cpus(self) -> list[int]:
        """Where to open its events. Opening one on more CPUs than these multiplies the count."""
        listed = self._read("cpumask") or self._read("cpus")
        return parse_cpu_list(listed or self._read_text("sys/devices/system/cpu/online") or "0")

    def event(self, name: str, **terms: int) -> PerfEvent | None:
        """The event that it lists under `name`, with `terms` added; None if it lists none."""
        description = self._read(f"events/{name}")
        if not description:
            return None
        listed = {}
        for term in description.split(","):
            key, _, value = term.strip().partition("=")
            if value != "?":  # Left for the caller to fill in.
                try:
                    listed[key] = int(value or "1", 0)
                except ValueError:
                    return None
        return self.encode({**listed, **terms})

    def encode(self, terms: Mapping[str, int]) -> PerfEvent | None:
        """Places each term in the bits that its format file gives; None if one has none."""
        fields = dict.fromkeys(_CONFIG_FIELDS, 0)
        for term, value in terms.items():
            layout = f"{term}:0-63" if term in fields else self._read(f"format/{term}") or ""
            field, _, bits = layout.partition(":")
            if field not in fields:
                return None
            for position, bit in enumerate(parse_cpu_list(bits)):
                fields[field] |= (value >> position & 1) << bit
        config, config1, config2 = fields.values()
        return None if self.type is None else PerfEvent(self.type, config, config1, config2)

    def scale(self, name: str) -> float:
        """What one count of a listed event is worth, in `unit(name)`."""
        try:
            return float(self._read(f"events/{name}.scale") or 1)
        except ValueError:
            return 1.0

    def unit(self, name: str) -> str:
        return self._read(f"events/{name}.unit") or ""

    def _read(self, path: str) -> str | None:
        return self._read_text(f"{self.folder}/{path}")


def parse_cpu_list(text: str | None) -> list[int]:
    """The numbers in "0-3,8" or "0 1 2"."""
    numbers: list[int] = []
    for first, last in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", text or ""):
        numbers += range(int(first), min(int(last or first) + 1, _MOST_CPUS))
    return numbers


def open_event(event: PerfEvent, cpu: int, pid: int = -1) -> int:
    """A descriptor that counts everything on one CPU. Raises OSError.

    With a `pid`, and -1 for `cpu`, it counts that thread and those that it goes on to start, in
    user space only: the one form that needs no privilege.
    """
    import ctypes

    bits = [] if pid < 0 else [_INHERIT_BIT, _EXCLUDE_KERNEL_BIT, _EXCLUDE_HYPERVISOR_BIT]
    if event.exclude_guest:
        bits.append(_EXCLUDE_GUEST_BIT)
    flags = sum(1 << (bit if sys.byteorder == "little" else 63 - bit) for bit in bits)
    attributes = _ATTRIBUTES.pack(
        event.type, _ATTRIBUTES.size, event.config, 0, 0, _READ_BOTH_TIMES, flags, *event[2:4]
    )
    descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(
        ctypes.c_long(_syscall_number()),
        ctypes.create_string_buffer(attributes),
        *map(ctypes.c_long, (pid, cpu, -1, _CLOSE_ON_EXEC)),
    )
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def allow_many_descriptors() -> None:
    """Several files and counters stay open for each CPU, and the usual limit is 1,024."""
    if sys.platform != "linux":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))


def _syscall_number() -> int:
    for architectures, numbers in _SYSCALLS.items():
        if sys.platform == "linux" and re.match(architectures, os.uname().machine):
            return numbers[sys.maxsize > 1 << 32]
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
