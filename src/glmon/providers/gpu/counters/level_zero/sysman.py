"""A card's memory reads and writes, from the totals that Sysman takes from its telemetry."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import byref, c_void_p

from glmon.model.clock import MILLISECOND, SECOND, boot_ns
from glmon.model.metrics import Unavailable
from glmon.model.platform import Gpu
from glmon.providers.gpu import families
from glmon.providers.gpu.counters.level_zero import obstacles
from glmon.providers.gpu.counters.level_zero.api import LevelZeroError, ZeLoader, ZesMemBandwidth
from glmon.providers.gpu.counters.stream import CounterReading, ObstacleError

# The shortest that Intel recommends.
_PERIOD_NS = 100 * MILLISECOND
# The totals grow in steps, so a reading that is cut short to end with a sample must not be tiny.
_SHORTEST_NS = 30 * MILLISECOND
# A total is a sum over channels, and in a longer time its growth could hide the wrap of one.
_LONGEST_NS = 250 * MILLISECOND
_NOTE = (
    "at the card's memory, the display's reads too; ten readings a second; not checked on hardware"
)


class SysmanTraffic:
    """Making one raises `LevelZeroError` where the card has no such totals."""

    def __init__(
        self, loader: ZeLoader, gpu: Gpu, modules: Sequence[c_void_p], no_streamer: Unavailable
    ) -> None:
        traffic = (families.MEMORY_READ, families.MEMORY_WRITE, families.MEMORY_BANDWIDTH)
        self.metrics = (
            *(
                spec.metric(gpu.number, source="Level Zero (Sysman)", note=_NOTE)
                for spec in traffic
            ),
            families.EU_ACTIVE.metric(gpu.number, unavailable=no_streamer),
        )
        self._loader, self._modules = loader, modules
        self._readings: list[CounterReading] = []
        self._taken_ns, self._totals = self._take()

    def keep_up(self) -> int:
        if (wait_ns := self._taken_ns + _PERIOD_NS - boot_ns()) > 0:
            return wait_ns
        self._advance()
        return _PERIOD_NS

    def read(self, *, last: bool = False) -> list[CounterReading]:
        if boot_ns() - self._taken_ns >= (_SHORTEST_NS if last else _PERIOD_NS):
            self._advance()
        readings, self._readings = self._readings, []
        return readings

    def close(self) -> None:
        """Sysman's handles are the driver's, and hold nothing open."""

    def _advance(self) -> None:
        start_ns, before = self._taken_ns, self._totals
        try:
            self._taken_ns, self._totals = self._take()
        except LevelZeroError as error:
            raise ObstacleError(obstacles.stopped(error)) from None
        grown = [now - then for now, then in zip(self._totals, before)]
        length_ns = self._taken_ns - start_ns
        # How far a total falls when one of its channels wraps is not published.
        if 0 < length_ns <= _LONGEST_NS and min(grown) >= 0:
            read, written = (sum(grown[first::2]) * SECOND / length_ns for first in (0, 1))
            values = (read, written, read + written)
            self._readings.append(CounterReading(start_ns, self._taken_ns, values))

    def _take(self) -> tuple[int, list[int]]:
        """The time, and each module's bytes read and written.

        Sysman's own timestamp is of no use: its unit differs between releases of the driver.
        """
        totals: list[int] = []
        for module in self._modules:
            counters = ZesMemBandwidth()
            self._loader.call("zesMemoryGetBandwidth", module, byref(counters))
            totals += (counters.readCounter, counters.writeCounter)
        return boot_ns(), totals
