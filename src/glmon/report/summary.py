"""What the traced programs did, as text."""

from __future__ import annotations

from collections.abc import Sequence

from glmon.analysis.kernels import OperationStats
from glmon.analysis.study import Study
from glmon.model.events import Kind, Timing
from glmon.model.metrics import Unit
from glmon.model.quantities import UNKNOWN, counted_were, format_duration, format_value
from glmon.model.timeline import Timeline
from glmon.report import unexplained
from glmon.report.explanation import explanation_lines
from glmon.report.tables import table

_MOST_STALLS = 10
_TIMING_WORDS = {
    Timing.ANCHORED: "each event is placed from its own enqueue time",
    Timing.HOST: "times are bounds seen from the host",
}


def summary_lines(
    timeline: Timeline, start_ns: int | None = None, end_ns: int | None = None
) -> list[str]:
    return study_lines(Study(timeline, start_ns, end_ns))


def study_lines(study: Study, *, damaged: bool = False) -> list[str]:
    """Blocks of lines, with an empty one before each."""
    kernels, transfers = study.of_kind(Kind.KERNEL), study.of_kind(Kind.TRANSFER)
    others = study.of_kind(Kind.OTHER, Kind.BUILD, Kind.WAIT)
    blocks = [
        _kernel_table(kernels) if kernels else [],
        _unexplained(study),
        _transfer_table(transfers) if transfers else [],
        _other_table(others) if others else [],
        caveats(study, damaged=damaged),
    ]
    return [line for block in blocks if block for line in ("", *block)] + explanation_lines(study)


def _kernel_table(kernels: Sequence[OperationStats]) -> list[str]:
    whole_ns = sum(item.total_ns or 0 for item in kernels)
    rows = [
        (
            item.operation.name,
            str(item.launches),
            marked(item, item.total_ns),
            f"{item.total_ns / whole_ns:.1%}" if item.total_ns else UNKNOWN,
            *(marked(item, ns) for ns in (item.mean_ns, item.p95_ns, item.max_ns)),
        )
        for item in kernels
    ]
    return table(("Kernel", "Launches", "Total", "Share", "Mean", "p95", "Max"), rows)


def _unexplained(study: Study) -> list[str]:
    if not study.unexplained_ns:
        return []
    rows = unexplained.stall_rows(study, _MOST_STALLS)
    listing = table(unexplained.HEADING, rows, text_columns=2) if rows else []
    return [unexplained.introduction(study, len(rows)), *listing]


def _transfer_table(transfers: Sequence[OperationStats]) -> list[str]:
    rows = [
        (
            item.operation.name,
            str(item.launches),
            marked(item, item.total_ns),
            format_value(item.bytes or None, Unit.BYTES),
            format_value(item.bytes_per_second, Unit.BYTES_PER_SECOND),
        )
        for item in transfers
    ]
    return table(("Transfer", "Count", "Total", "Bytes", "Rate"), rows)


def _other_table(others: Sequence[OperationStats]) -> list[str]:
    rows = [
        (
            item.operation.name,
            "device" if item.operation.kind.on_device else "host",
            str(item.launches),
            marked(item, item.total_ns),
        )
        for item in others
    ]
    return table(("Other", "On", "Count", "Total"), rows, text_columns=2)


def marked(item: OperationStats, time_ns: float | None) -> str:
    """One of the item's times, with "~" if it comes from a sample."""
    return "~" * bool(item.estimated and item.timed) + format_duration(time_ns)


def caveats(study: Study, *, damaged: bool = False) -> list[str]:
    """What a reader of the tables must know: what is missing from them, and what is a guess."""
    timeline = study.timeline
    none_seen = "" if study.of_kind(Kind.KERNEL) else "No kernels were seen."
    notes = list(filter(None, [study.state.trace_notice or none_seen]))
    if damaged and study.stats:
        notes.append(
            "The file is damaged: counts and times are only of what survived, and may disagree."
        )
    elif estimated := [item for item in study.stats if 0 < item.timed < item.launches]:
        timed, launches = sum(s.timed for s in estimated), sum(s.launches for s in estimated)
        exact = "" if study.uncounted else " Counts are exact."
        notes.append(f"~ is an estimate: {timed} of those {launches} were timed.{exact}")
    notes += [f"Counts are incomplete: {gap.cause}." for gap in study.uncounted]
    losses = timeline.losses(*study.limits)
    if losses.lost_events:
        notes.append(f"{counted_were(losses.lost_events, 'event')} lost before being read.")
    if losses.shed_events:
        notes.append(f"{counted_were(losses.shed_events, 'event')} kept only as summaries.")
    if losses.dropped_samples:
        notes.append(f"{counted_were(losses.dropped_samples, 'sample')} dropped.")
    clocks = {
        f"{queue.device.name}: {queue.clock_note or 'its clock could not be fitted'};"
        f" {_TIMING_WORDS[queue.timing]}."
        for queue in timeline.queues.values()
        if queue.device and queue.timing is not Timing.ALIGNED
    }
    return notes + sorted(clocks)
