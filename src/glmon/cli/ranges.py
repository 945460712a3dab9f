"""`--from` and `--to`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from glmon.model.errors import UsageError
from glmon.model.instants import parse_instant
from glmon.model.quantities import format_duration

if TYPE_CHECKING:
    from glmon.model.timeline import Timeline

#: A start and an end in nanoseconds, each None for no limit.
Limits = tuple[int | None, int | None]


def add_range_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "range",
        "T is a time from the start (90, 1m30s) or before the end (end-30s), a time of day\n"
        "(14:03:20), a date and time (2026-03-01T14:03), a Unix time, or a marker's note.",
    )
    group.add_argument("--from", dest="start", metavar="T", help="leave out what came before T")
    group.add_argument("--to", dest="end", metavar="T", help="leave out what came from T on")


def chosen_range(arguments: argparse.Namespace, timelines: Sequence[Timeline]) -> Limits:
    if arguments.start is None and arguments.end is None:
        return None, None
    spans = [span for timeline in timelines if (span := timeline.span())]
    if not spans:
        raise UsageError("the recording holds nothing, so it has no range to choose from")
    span = min(first for first, _ in spans), max(last for _, last in spans)
    markers = {m.note: m.time_ns for timeline in timelines for m in reversed(timeline.markers())}
    start_ns, end_ns = (
        None if text is None else _instant(flag, text, span, markers)
        for flag, text in (("--from", arguments.start), ("--to", arguments.end))
    )
    if start_ns is not None and end_ns is not None and start_ns >= end_ns:
        raise UsageError(f"--from {arguments.start} is not before --to {arguments.end}")
    if (start_ns is not None and start_ns >= span[1]) or (end_ns is not None and end_ns <= span[0]):
        lasts = format_duration(span[1] - span[0])
        raise UsageError(f"that range is outside the recording, which lasts {lasts}")
    return start_ns, end_ns


def _instant(flag: str, text: str, span: tuple[int, int], markers: dict[str, int]) -> int:
    with suppress(ValueError):
        return parse_instant(text, *span)
    if text in markers:
        return markers[text]
    raise UsageError(
        f"{flag} {text!r} is neither a time nor a marker's note\n"
        "Try 90, 1m30s, end-30s, 14:03:20 or 2026-03-01T14:03."
    )
