"""Whether a GPU has work that is worth fine readings."""

from __future__ import annotations

from collections.abc import Sequence

from glmon.model.clock import SECOND, boot_ns
from glmon.providers.base import Spec
from glmon.providers.gpu import families
from glmon.providers.gpu.counters.cupti.nvml import NvmlGlance
from glmon.providers.gpu.counters.stream import CounterReading

_IDLE_AFTER_NS = 2 * SECOND
#: A program takes memory well before its first kernel, which NVML would show only later.
_AFTER_ALLOCATION_NS = 6 * SECOND
# The least mean of each that is work. On an idle H100, all of them are 0.
_ANY_WORK = {families.EU_ACTIVE: 0.001, families.MEMORY_READ: 5e8, families.MEMORY_WRITE: 5e8}
# A screen is read out of memory all the time.
_BESIDE_DISPLAY = {**_ANY_WORK, families.MEMORY_READ: 2e10, families.MEMORY_WRITE: 2e10}
#: A desktop stays below this share, where a game does not.
_DESKTOP_PERCENT = 25
_BEYOND_DESKTOP = {**_BESIDE_DISPLAY, families.EU_ACTIVE: _DESKTOP_PERCENT}


class WorkDetector:
    """It starts out expecting work.

    On a GPU that drives a screen, light use is work only while a compute program has the GPU open.
    """

    def __init__(self, nvml: NvmlGlance, specs: Sequence[Spec]) -> None:
        """`specs` are those of a reading's values."""
        self._nvml = nvml
        self._specs = specs
        self._drives_display = nvml.drives_display()
        self._used_bytes = nvml.used_bytes()
        self._until_ns = boot_ns() + _IDLE_AFTER_NS

    @property
    def is_working(self) -> bool:
        return boot_ns() < self._until_ns

    def consider(self, readings: Sequence[CounterReading]) -> None:
        if self._shows_work(readings):
            self._expect_work(_IDLE_AFTER_NS)

    def ask_nvml(self) -> None:
        before, self._used_bytes = self._used_bytes, self._nvml.used_bytes()
        grown = (self._used_bytes or 0) - (before or 0)
        busy = self._nvml.busy_percent() or 0
        if busy > _DESKTOP_PERCENT or ((busy or grown) and not self._is_only_desktop()):
            self._expect_work(_AFTER_ALLOCATION_NS if grown > 0 else _IDLE_AFTER_NS)

    def _expect_work(self, for_ns: int) -> None:
        self._until_ns = max(self._until_ns, boot_ns() + for_ns)

    def _shows_work(self, readings: Sequence[CounterReading]) -> bool:
        least = _BESIDE_DISPLAY if self._drives_display else _ANY_WORK
        if self._is_only_desktop():
            least = _BEYOND_DESKTOP
        lengths = [end_ns - start_ns for start_ns, end_ns, _ in readings]
        return any(
            sum([reading.values[column] * ns for reading, ns in zip(readings, lengths)])
            > least[spec] * sum(lengths)
            for column, spec in enumerate(self._specs)
            if spec in least
        )

    def _is_only_desktop(self) -> bool:
        return self._drives_display and not self._nvml.has_compute_process()
