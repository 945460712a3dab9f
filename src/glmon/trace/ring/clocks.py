"""Puts a device's stamps on the host's clock, trusting nothing about them.

Two host times are certain for each command: it was not queued before its enqueue call began, and
it had ended when the tracer saw that it had. They bound the offset between the clocks from below
and from above. The lower bound is tight, within microseconds for most launches, so the offset is
the largest one among the command's neighbours. No timer call is used: it fails, hangs or crashes
on most drivers.

An API need not say when a command was queued. The lower bound then comes from the command's start,
and is loose for as long as commands wait behind each other, so the offset is instead held until
a bound contradicts it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Timing

#: In place of `Stamps.queued`, from an API that has no such stamp.
NO_STAMP = -(1 << 63)
#: NVIDIA's stamps lie about 100 us outside their calls.
TOLERANCE_NS = 250_000
#: The most that NTP slews a clock, and more than any crystal drifts. A bound loosens at this rate.
_MAX_DRIFT = 500e-6
#: Stamps this small are placeholders: rusticl gives 0, 1, 2 and 3.
_MAX_PLACEHOLDER = 100
#: A clock is taken to count in other units when it is off by this factor.
_WRONG_RATE = 1.1

DRIFTS = "the device's clock drifts"
JUMPS = "the device's clock wraps or jumps"
STARTS_AT_ZERO = "every event starts at zero"
NO_STAMPS = "the driver gives no timestamps"
CONSTANT = "the driver's timestamps are constants"
ENDS_BEFORE_START = "events end before they start"
STARTS_BEFORE_QUEUED = "events start before they are queued"
IMPOSSIBLE = "the driver's timestamps are impossible"


class Stamps(NamedTuple):
    enqueued_ns: int
    #: These three are the device's.
    queued: int
    start: int
    end: int
    seen_ns: int
    #: How many commands that were not timed ran just before it.
    untimed: int = 0

    @property
    def least_offset(self) -> int:
        return self.enqueued_ns - min(self.queued, self.start)

    @property
    def greatest_offset(self) -> int:
        return self.seen_ns - self.end

    @property
    def room_ns(self) -> float:
        """The longest that the device could honestly say it had the command."""
        return (self.seen_ns - self.enqueued_ns) * (1 + _MAX_DRIFT) + TOLERANCE_NS

    def allowed(self, offset: int) -> int:
        """The offset nearest to that one which this command's bounds allow."""
        return max(self.least_offset, min(offset, self.greatest_offset))


class Placed(NamedTuple):
    start_ns: int
    end_ns: int
    timing: Timing


class DeviceClock:
    """What is known of the clock behind one queue."""

    def __init__(self) -> None:
        #: How most of the latest events were placed, and what is wrong with the clock.
        self.timing = Timing.ALIGNED
        self.note = ""
        self._rate = _Rate()
        self._steadiness = _Steadiness()
        self._recent: deque[tuple[Timing, str]] = deque(maxlen=15)
        self._latest_bound: tuple[int, int] | None = None
        self._has_queued_stamps = True
        self._held_offset: int | None = None
        self._last_end_ns = 0

    def fit(self, sample: Sequence[Stamps]) -> int | None:
        """One offset for a brief run of events, from a sample of them; None if none will do."""
        sample = self._with_queued_stamps(sample)
        if not self._rate.is_known or set(self._judge(sample)) != {Timing.ALIGNED}:
            return None
        return max(self._offsets(sample))

    def place(self, events: Sequence[Stamps]) -> list[Placed]:
        """Each event's place, always within its host bounds."""
        events = self._with_queued_stamps(events)
        verdicts = self._judge(events)
        sound = [event for event, timing in zip(events, verdicts) if timing == Timing.ALIGNED]
        offsets = iter(self._offsets(sound))
        placed = []
        for (timing, _), run in groupby(zip(verdicts, events), lambda at: (at[0], at[1].seen_ns)):
            together = [event for _, event in run]
            if timing == Timing.HOST:
                placed += self.place_by_host(together)
                continue
            for event in together:
                if timing == Timing.ALIGNED:
                    placed.append(self._inside(event, event.start + next(offsets), timing))
                else:
                    placed.append(self._inside(event, self._anchored_start(event), timing))
        return placed

    def place_by_host(self, events: Sequence[Stamps]) -> list[Placed]:
        """Commands that were seen to end at one time, timed or not, share the stretch equally."""
        placed = []
        for seen_ns, run in groupby(events, lambda event: event.seen_ns):
            together = list(run)
            counts = [1 + max(event.untimed, 0) for event in together]
            left = sum(counts)
            for count, event in zip(counts, together):
                start_ns = min(max(event.enqueued_ns, self._last_end_ns), seen_ns)
                each_ns = (seen_ns - start_ns) // left
                self._last_end_ns = start_ns + count * each_ns
                placed.append(Placed(self._last_end_ns - each_ns, self._last_end_ns, Timing.HOST))
                left -= count
        return placed

    def _with_queued_stamps(self, events: Sequence[Stamps]) -> Sequence[Stamps]:
        """Where there are none, starts stand in: a command is queued no later than it starts."""
        self._has_queued_stamps = any(event.queued != NO_STAMP for event in events)
        if self._has_queued_stamps:
            return events
        return [event._replace(queued=event.start) for event in events]

    def _judge(self, events: Sequence[Stamps]) -> list[Timing]:
        self._rate.observe(events)
        verdicts = [self._verdict(event) for event in events]
        self._steadiness.observe(
            event for event, (timing, _) in zip(events, verdicts) if timing == Timing.ALIGNED
        )
        self._recent.extend(verdicts)
        self.timing, note = max(sorted(set(self._recent)), key=self._recent.count)
        self.note = note or self._steadiness.note
        return [timing for timing, _ in verdicts]

    def _verdict(self, event: Stamps) -> tuple[Timing, str]:
        queued, start, end = event[1:4]
        scale, room_ns = self._rate.scale, event.room_ns
        if queued == start == end == 0:
            return Timing.HOST, NO_STAMPS
        if self._rate.is_frozen or (0 <= queued <= start <= end <= _MAX_PLACEHOLDER and scale == 1):
            return Timing.HOST, CONSTANT
        if end < start:
            return Timing.HOST, ENDS_BEFORE_START
        if (end - start) * scale > room_ns:
            return Timing.HOST, IMPOSSIBLE
        if (queued - start) * scale > TOLERANCE_NS:
            return Timing.ANCHORED, STARTS_BEFORE_QUEUED
        if (end - queued) * scale > room_ns:
            return Timing.ANCHORED, IMPOSSIBLE
        if queued == 0:
            return Timing.ANCHORED, STARTS_AT_ZERO
        if scale != 1:
            return Timing.ANCHORED, self._rate.note
        return Timing.ALIGNED, ""

    def _offsets(self, events: Sequence[Stamps]) -> list[int]:
        if not self._has_queued_stamps:
            return self._held_offsets(events)
        offsets = [event.least_offset for event in events]
        forwards = range(len(events))
        self._latest_bound = _tighten(events, offsets, forwards, self._latest_bound)
        _tighten(events, offsets, reversed(forwards), None)
        return offsets

    def _held_offsets(self, events: Sequence[Stamps]) -> list[int]:
        offset = self._held_offset
        for event in events:
            if offset is None:
                # Such APIs mostly stamp on the host's own clock, and then this is exact.
                offset = 0 if event.allowed(0) == 0 else event.least_offset
            offset = event.allowed(offset)
        self._held_offset = offset
        # Backwards, so that the first events gain from what the last ones showed.
        offsets = accumulate(reversed(events), lambda at, e: e.allowed(at), initial=offset or 0)
        return list(offsets)[:0:-1]

    def _anchored_start(self, event: Stamps) -> int:
        scale = self._rate.scale
        if event.queued <= event.start and (event.end - event.queued) * scale <= event.room_ns:
            return event.enqueued_ns + round((event.start - event.queued) * scale)
        return self._last_end_ns

    def _inside(self, event: Stamps, start_ns: int, timing: Timing) -> Placed:
        """Moves an event into its host bounds, and shortens it only if it cannot fit."""
        duration_ns = round((event.end - event.start) * self._rate.scale)
        start_ns = max(event.enqueued_ns, min(start_ns, event.seen_ns - duration_ns))
        self._last_end_ns = min(start_ns + duration_ns, event.seen_ns)
        return Placed(start_ns, self._last_end_ns, timing)


def _tighten(
    events: Sequence[Stamps], offsets: list[int], order: Iterable[int], best: tuple[int, int] | None
) -> tuple[int, int] | None:
    """Raises each offset to the best bound before it, unless the clock has jumped in between.

    A bound is an offset and the host time at which it held. Returns the best at the end.
    """
    for index in order:
        event = events[index]
        if best is not None:
            offset = best[0] - int(abs(event.enqueued_ns - best[1]) * _MAX_DRIFT)
            if offsets[index] < offset <= event.greatest_offset:
                offsets[index] = offset
                continue
        best = offsets[index], event.enqueued_ns
    return best


class _Rate:
    """Whether the clock counts nanoseconds, judged from events that lie well apart in time."""

    def __init__(self) -> None:
        #: Nanoseconds in one of the device's units.
        self.scale: float = 1
        self.note = ""
        self.is_known = self.is_frozen = False
        self._marks: deque[Stamps] = deque(maxlen=10)

    def observe(self, events: Iterable[Stamps]) -> None:
        marks = self._marks
        for event in events:
            if event.queued == 0:
                continue
            if marks:
                # Wider and wider gaps: an early answer first, and then an exact one.
                gap_ns = min(SECOND, (marks[-1].enqueued_ns - marks[0].enqueued_ns) // 4)
                if event.enqueued_ns < marks[-1].seen_ns + max(gap_ns, MILLISECOND):
                    continue
            marks.append(event)
            self._estimate()

    def _estimate(self) -> None:
        marks = list(self._marks)
        self.is_frozen = len(marks) > 1 and len({mark[1:4] for mark in marks}) == 1
        # A wrap or a step spoils one pair; wrong units spoil most of them.
        scales = sorted(
            _scale_between(earlier, later)
            for earlier, later in zip(marks, marks[1:])
            if _shows_wrong_rate(earlier, later)
        )
        self.is_known = len(marks) >= (4 if scales else 2)
        if len(scales) < max(2, len(marks) // 2):
            self.scale = 1
            return
        scale = scales[len(scales) // 2]
        if not _is_near_one(scale / self.scale):
            rounded = float(f"{scale:.2g}")
            self.note = f"the device's clock counts in units of about {rounded:,g} ns"
        self.scale = scale


def _scale_between(earlier: Stamps, later: Stamps) -> float:
    return (later.enqueued_ns - earlier.enqueued_ns) / (later.queued - earlier.queued)


def _is_near_one(ratio: float) -> bool:
    return 1 / _WRONG_RATE < ratio < _WRONG_RATE


def _shows_wrong_rate(earlier: Stamps, later: Stamps) -> bool:
    """Whether the device's time between two events cannot be the host's, whatever the delays."""
    # Where the queued stamps keep pace with the host, an end that does not is simply garbage.
    if later.queued <= earlier.queued or _is_near_one(_scale_between(earlier, later)):
        return False
    least_ns, most_ns = later.enqueued_ns - earlier.seen_ns, later.seen_ns - earlier.enqueued_ns
    too_slow = (later.queued - earlier.end) * _WRONG_RATE + TOLERANCE_NS < least_ns
    return too_slow or later.end - earlier.queued > most_ns * _WRONG_RATE + TOLERANCE_NS


class _Steadiness:
    """Notices when no single offset fits all events. That changes the label and nothing else."""

    def __init__(self) -> None:
        self.note = ""
        self._least = self._greatest = 0
        self._since_ns: int | None = None

    def observe(self, events: Iterable[Stamps]) -> None:
        for event in events:
            least = max(self._least, event.least_offset)
            greatest = min(self._greatest, event.greatest_offset)
            excess_ns = least - greatest - TOLERANCE_NS
            if self._since_ns is None or excess_ns > 0:
                if self._since_ns is not None and self.note != JUMPS:
                    gradual = excess_ns < 2 * _MAX_DRIFT * (event.seen_ns - self._since_ns)
                    self.note = DRIFTS if gradual else JUMPS
                least, greatest = event.least_offset, event.greatest_offset
                self._since_ns = event.enqueued_ns
            self._least, self._greatest = least, greatest
