"""`--phase`."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from glmon.model.errors import UsageError
from glmon.model.quantities import short
from glmon.model.text import printable

if TYPE_CHECKING:
    from glmon.cli.ranges import Limits
    from glmon.model.timeline import Timeline

T = TypeVar("T", bound="Timeline")

_MOST_LISTED = 20


def add_phase_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--phase",
        metavar="NAME",
        # As the names in a recording are spelled.
        type=printable,
        help="only what was enqueued in the program's NVTX ranges of this name",
    )


def hosts_with(
    phase: str | None, timelines: Sequence[T], path: str, limits: Limits = (None, None)
) -> Sequence[T]:
    """Those on which the phase was under way within the limits. Without a phase, all."""
    if phase is None:
        return timelines
    from glmon.analysis.membership import phase_names
    from glmon.analysis.phase_time import phase_time

    if not (found := [timeline for timeline in timelines if phase in phase_names(timeline)]):
        names = dict.fromkeys(name for timeline in timelines for name in phase_names(timeline))
        raise UsageError(_no_such_phase(printable(path), phase, list(names)))
    if any(limits) and not (found := [t for t in found if phase_time(t, phase, *limits).length_ns]):
        raise UsageError(f"the phase '{short(phase)}' was not under way in that range")
    return found


def _no_such_phase(path: str, phase: str, names: list[str]) -> str:
    if not names:
        return f"{path} has no phases\nA program names them with NVTX, as in nvtx.annotate(NAME)."
    problem = f"{path} has no phase '{short(phase)}'"
    if (folded := re.sub(r"\d+", "#", phase)) in names:
        return f"{problem}\nIt has so many names that numbers were left out. Try '{short(folded)}'."
    shown = ", ".join(f"'{short(name)}'" for name in names[:_MOST_LISTED])
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return f"{problem}; choose from: {shown}{more}"
