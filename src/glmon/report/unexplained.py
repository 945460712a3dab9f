"""Unexplained time in words, for the summary and the page."""

from __future__ import annotations

from glmon.analysis.scope import Scope
from glmon.analysis.unexplained import Stall, longest_stalls
from glmon.analysis.wording import listed
from glmon.model.clock import SECOND
from glmon.model.events import Kind
from glmon.model.quantities import UNKNOWN, counted, format_duration

HEADING = ("Could be", "Queue", "At", "Length")


def introduction(scope: Scope, shown: int) -> str:
    count = sum(item.launches for item in scope.of_kind(Kind.UNEXPLAINED))
    return (
        f"Unexplained: ~{format_duration(scope.unexplained_ns)} in"
        f" {counted(count, 'stretch', 'stretches')} that '--timing all' would explain."
    ) + " The longest:" * (shown < count)


def stall_rows(scope: Scope, most: int) -> list[tuple[str, ...]]:
    return [_row(scope, stall) for stall in longest_stalls(scope, most)]


def _row(scope: Scope, stall: Stall) -> tuple[str, ...]:
    return (
        listed(stall.operation.suspects, most=6, last="or"),
        f"{stall.queue.program} {stall.queue.number}" if stall.queue else UNKNOWN,
        f"{(stall.start_ns - scope.first_ns) / SECOND:.3f}s",
        "~" + format_duration(stall.length_ns),
    )
