"""A remote host's boot clock, related to the monitor's by round trips."""

from __future__ import annotations

# Quartz is good to about 50 parts in a million, and there is a crystal at each end.
_DRIFT = 1e-4
# Rates are read against this clock, so unless it is proven wrong it moves by little at a time.
_LARGEST_NUDGE_NS = 200_000


class ClockMap:
    """The remote reading falls between a ping and its answer, and that bounds the offset.

    The bounds of successive trips are intersected, so one that waited behind other data does no
    harm. Where they cannot both be right, a machine has been suspended, and the newer ones hold.
    """

    def __init__(self) -> None:
        #: Added to the remote clock to give the monitor's time.
        self.offset_ns = 0
        self.round_trip_ns: int | None = None
        self._low_ns = self._high_ns = self._measured_ns = 0

    def add(self, sent_ns: int, remote_ns: int, received_ns: int, *, in_use: bool) -> None:
        low_ns, high_ns = sent_ns - remote_ns, received_ns - remote_ns
        trip_ns = received_ns - sent_ns
        if self.round_trip_ns is not None:
            drift_ns = int(_DRIFT * (received_ns - self._measured_ns))
            both = max(low_ns, self._low_ns - drift_ns), min(high_ns, self._high_ns + drift_ns)
            if both[0] <= both[1]:
                low_ns, high_ns = both
            trip_ns = min(trip_ns, self.round_trip_ns)
        self.round_trip_ns = trip_ns
        self._low_ns, self._high_ns, self._measured_ns = low_ns, high_ns, received_ns
        change_ns = (low_ns + high_ns) // 2 - self.offset_ns
        if in_use and low_ns - _LARGEST_NUDGE_NS <= self.offset_ns <= high_ns + _LARGEST_NUDGE_NS:
            change_ns = max(-_LARGEST_NUDGE_NS, min(change_ns, _LARGEST_NUDGE_NS))
        self.offset_ns += change_ns
