"""A moment of a timeline, as people type it."""

from __future__ import annotations

import re
from datetime import datetime, timedelta

from glmon.model.clock import SECOND
from glmon.model.quantities import parse_duration

# No timeline lasts thirty years, so a bare number past this is a Unix time.
_LEAST_UNIX_NS = 1_000_000_000 * SECOND
_CALENDAR = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)?"
    r"(?:(?(date)[ T])(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d)?)(?:\.(?P<fraction>\d{1,9}))?"
    r"(?P<zone>Z|[-+]\d\d:\d\d)?)?",
    re.ASCII,
)


def parse_instant(text: str, first_ns: int, last_ns: int) -> int:
    """Raises ValueError. The result may lie outside the timeline, which has those two ends.

    It takes a time from the start (90, 1m30s) or before the end (-30s, end-30s), a Unix time, a
    date and time, or a time of day, which is its first in the timeline.
    """
    text = text.strip()
    if text and (match := _CALENDAR.fullmatch(text)):
        try:
            return _by_the_calendar(match, first_ns, last_ns)
        except (OverflowError, OSError) as error:
            raise ValueError(str(error)) from None
    if text.startswith(("end-", "-")):
        return last_ns - parse_duration(text.partition("-")[2])
    offset_ns = parse_duration(text.lstrip("+"))
    return offset_ns if offset_ns >= _LEAST_UNIX_NS else first_ns + offset_ns


def _by_the_calendar(match: re.Match[str], first_ns: int, last_ns: int) -> int:
    """Local time, unless a zone follows a date and time."""
    first, last = (datetime.fromtimestamp(time_ns / SECOND) for time_ns in (first_ns, last_ns))
    clock = f"{int(match['hour'] or 0):02}{match['rest'] or ':00'}"
    if match["date"]:
        zone = (match["zone"] or "").replace("Z", "+00:00")
        moment = datetime.fromisoformat(f"{match['date']}T{clock}{zone}")
    else:
        moment, day = datetime.fromisoformat(f"{first.date()}T{clock}"), timedelta(days=1)
        if first - moment > max(moment + day - last, timedelta(seconds=1)):
            moment += day
    return round(moment.timestamp()) * SECOND + int((match["fraction"] or "").ljust(9, "0"))
