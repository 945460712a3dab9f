"""What the helper process asks of a vendor's library. It needs only the standard library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from glmon.model.metrics import Metric, Unavailable
from glmon.model.platform import Gpu


class CounterReading(NamedTuple):
    """Means over one period of the GPU's own. Times are those of `model.clock.boot_ns`."""

    start_ns: int
    end_ns: int
    #: One for each of the stream's metrics that is available, in their order and units.
    values: Sequence[float]


class ObstacleError(Exception):
    """Why a GPU's counters cannot be read, or can be read no longer."""

    def __init__(self, reason: Unavailable) -> None:
        super().__init__(reason.summary)
        self.reason = reason


class CounterStream(Protocol):
    """One GPU's counters, running. Any method may raise `ObstacleError`."""

    @property
    def metrics(self) -> Sequence[Metric]:
        """All that it offers, with the reason for each that this GPU lacks. They never change."""

    def keep_up(self) -> int:
        """Does what cannot wait for `read`. Returns how soon to call it again, in nanoseconds."""

    def read(self, *, last: bool = False) -> list[CounterReading]:
        """Those that have ended since the last call, oldest first.

        They follow one another, except where some were lost. An idle GPU's may be seconds long,
        and may be held back for a second unless this call is the `last`.
        """

    def close(self) -> None: ...


class CounterLibrary(Protocol):
    """A vendor's library, loaded once for all of its GPUs. Making one may raise `ObstacleError`."""

    def open(self, gpu: Gpu) -> CounterStream:
        """Raises `ObstacleError`."""
