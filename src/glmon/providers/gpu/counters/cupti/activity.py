"""Whether a GPU has work that is worth fine readings."""

from __future__ import annotations

from collections.abc import Sequence

from glmon.providers.base import Spec
from glmon.providers.gpu import families
from glmon.providers.gpu.counters.cupti.nvml import NvmlGlance
from glmon.providers.gpu.counters.stream import CounterReading

# The least mean of each that is work. An idle H100 has no active SM, and moves some 50 MB/s.
_ANY_WORK = {families.EU_ACTIVE: 0.001, families.MEMORY_READ: 5e8, families.MEMORY_WRITE: 5e8}
# A screen is read out of memory all the time.
_BESIDE_DISPLAY = {**_ANY_WORK, families.MEMORY_READ: 2e10, families.MEMORY_WRITE: 2e10}
#: A desktop stays below this share, where a game does not.
_DESKTOP_PERCENT = 25
_BEYOND_DESKTOP = {**_BESIDE_DISPLAY, families.EU_ACTIVE: _DESKTOP_PERCENT}


class WorkDetector:
    """On a GPU that drives a screen, light use is work only while a compute program has it open."""

    def __init__(self, nvml: NvmlGlance, specs: Sequence[Spec]) -> None:
        """`specs` are those of a reading's values."""
        self._nvml = nvml
        self._specs = specs
        self._drives_display = nvml.drives_display()
        self._used_bytes: int | None = None

    def shows_work(self, readings: Sequence[CounterReading]) -> bool:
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

    def begin_watching(self) -> None:
        self._used_bytes = self._nvml.used_bytes()

    def expects_work(self) -> bool:
        """A program takes memory well before its first kernel, which NVML shows only later."""
        before, self._used_bytes = self._used_bytes, self._nvml.used_bytes()
        busy = self._nvml.busy_percent() or 0
        if busy > _DESKTOP_PERCENT:
            return True
        return (busy > 0 or self._used_bytes != before) and not self._is_only_desktop()

    def _is_only_desktop(self) -> bool:
        return self._drives_display and not self._nvml.has_compute_process()
