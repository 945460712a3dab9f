"""Memory in use, from /proc/meminfo."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from glmon.model.metrics import Metric, Unit
from glmon.providers.base import Checked, Provider, Reading, Readings, Spec
from glmon.providers.checks import is_possible
from glmon.providers.reasons import unreadable

USED = Spec(
    "memory.used",
    Unit.BYTES,
    "Memory used",
    "Installed memory minus available memory. Caches count as available.",
)
SWAP_USED = Spec("memory.swap_used", Unit.BYTES, "Swap used", "Swap space in use, if there is any.")

_LINE = re.compile(rb"\n(Mem\w+|Buffers|Cached|Swap\w+|AnonPages|GPUReclaim): *(\d+) kB")
_ZFS_CACHE = "proc/spl/kstat/zfs/arcstats"
_ZFS_LINE = re.compile(rb"\n(size|c_min) +\d+ +(\d+)")


class MemoryUsage(Provider):
    name = "memory"
    source = "/proc/meminfo"
    specs = (USED, SWAP_USED)
    checked = Checked.HARDWARE
    synthetic_only = "ZFS's cache and GPU page pools"
    watches = ("proc/spl/kstat",)

    def discover(self) -> Iterator[Metric]:
        root = self.machine.root
        self._file = root.file("proc/meminfo")
        try:
            sizes = self._read()
        except OSError:
            sizes = {}
        self._totals = _totals(sizes)
        # The kernel's caches are the host's, and no part of what a container is told that it uses.
        self._of_host = not self.machine.is_masked("proc/meminfo")
        self._zfs = root.file(_ZFS_CACHE) if self._of_host and root.exists(_ZFS_CACHE) else None
        note = "without ZFS's cache" if self._zfs else ""
        if not self._of_host:
            note = "of this container, not of the host"
        yield USED.metric(maximum=sizes.get(b"MemTotal"), note=note)
        if sizes.get(b"SwapTotal"):
            yield SWAP_USED.metric(maximum=sizes[b"SwapTotal"])

    def sample(self) -> Readings:
        try:
            sizes = self._read()
        except OSError as error:
            return {USED.id: unreadable(error)}
        if b"MemTotal" not in sizes:
            return {}
        self.outdated = _totals(sizes) != self._totals
        readings: dict[str, Reading] = {}
        if (available := _available(sizes)) is not None:
            used = sizes[b"MemTotal"] - available
            cached = self._uncounted_caches(sizes) if self._of_host else 0
            # Caches larger than all that is used are another machine's. Newer ZFS has the kernel
            # count a part of its cache, which must not eat into what programs hold.
            least = min(used, sizes.get(b"AnonPages", 0))
            readings[USED.id] = max(least, used - cached) if cached < used else used
        if b"SwapTotal" in sizes and b"SwapFree" in sizes:
            readings[SWAP_USED.id] = sizes[b"SwapTotal"] - sizes[b"SwapFree"]
        return readings

    def _uncounted_caches(self, sizes: dict[bytes, int]) -> int:
        """What is given back on demand, yet is missing from MemAvailable: ZFS's and GPUs' pools."""
        zfs: dict[bytes, int] = {}
        if self._zfs:
            with suppress(OSError):
                zfs = {key: int(size) for key, size in _ZFS_LINE.findall(b"\n" + self._zfs.read())}
        return max(0, zfs.get(b"size", 0) - zfs.get(b"c_min", 0)) + sizes.get(b"GPUReclaim", 0)

    def _read(self) -> dict[bytes, int]:
        return {key: int(size) * 1024 for key, size in _LINE.findall(b"\n" + self._file.read())}


def _available(sizes: dict[bytes, int]) -> int | None:
    total, free, available = sizes[b"MemTotal"], sizes.get(b"MemFree"), sizes.get(b"MemAvailable")
    if free is None:
        return available
    # Kernels before 3.14 lack the figure, and some give 0 beside plenty that is free.
    if available is None or (available == 0 and free > total // 4):
        available = free + sizes.get(b"Buffers", 0) + sizes.get(b"Cached", 0)
    # In a container, the cache that went into it can be more than the container's own.
    return available if is_possible(available, Unit.BYTES, total) else free


def _totals(sizes: dict[bytes, int]) -> tuple[int | None, int | None]:
    return sizes.get(b"MemTotal"), sizes.get(b"SwapTotal")
