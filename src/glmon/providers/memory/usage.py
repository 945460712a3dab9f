"""Memory in use, from /proc/meminfo."""

from __future__ import annotations

import re
from collections.abc import Iterator

from glmon.model.metrics import Metric, Unit
from glmon.providers.base import Checked, Provider, Reading, Readings, Spec
from glmon.providers.reasons import unreadable

USED = Spec(
    "memory.used",
    Unit.BYTES,
    "Memory used",
    "Installed memory less what programs could still get without swapping.",
)
SWAP_USED = Spec("memory.swap_used", Unit.BYTES, "Swap used", "Where there is swap space.")

_LINE = re.compile(rb"\n(Mem\w+|Buffers|Cached|Swap\w+): *(\d+) kB")


class MemoryUsage(Provider):
    name = "memory"
    source = "/proc/meminfo"
    specs = (USED, SWAP_USED)
    checked = Checked.HARDWARE

    def discover(self) -> Iterator[Metric]:
        self._file = self.machine.root.file("proc/meminfo")
        try:
            sizes = self._read()
        except OSError:
            sizes = {}
        self._totals = _totals(sizes)
        yield USED.metric(maximum=sizes.get(b"MemTotal"))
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
        available = sizes.get(b"MemAvailable")
        if available is None and b"MemFree" in sizes:  # Before Linux 3.14.
            available = sizes[b"MemFree"] + sizes.get(b"Buffers", 0) + sizes.get(b"Cached", 0)
        if available is not None:
            readings[USED.id] = max(0, sizes[b"MemTotal"] - available)
        if b"SwapTotal" in sizes and b"SwapFree" in sizes:
            readings[SWAP_USED.id] = sizes[b"SwapTotal"] - sizes[b"SwapFree"]
        return readings

    def _read(self) -> dict[bytes, int]:
        return {key: int(size) * 1024 for key, size in _LINE.findall(b"\n" + self._file.read())}


def _totals(sizes: dict[bytes, int]) -> tuple[int | None, int | None]:
    return sizes.get(b"MemTotal"), sizes.get(b"SwapTotal")
