"""The traced programs, each with how it ended, what it used and what it held."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmon.analysis import sites
from glmon.analysis.device_memory import Holding, holdings
from glmon.analysis.kernels import Rows, total_ns
from glmon.analysis.study import Study
from glmon.model.batch import Outcome
from glmon.model.calls import Allocation, Life, Site
from glmon.model.endings import signal_name
from glmon.model.events import NEVER_NS, Kind
from glmon.model.frozen import frozen
from glmon.model.labels import label_of
from glmon.model.quantities import UNKNOWN, counted, format_duration, short
from glmon.model.timeline import Timeline
from glmon.report.columns import Notation, ReportColumn, format_bytes

_MOST_ROWS = 8


class KernelTime(NamedTuple):
    total_ns: float
    #: Of all kernels' time. None where no kernel took any.
    share: float | None
    estimated: bool


@frozen
class ProgramRow:
    """Its kernel time and `held` are of the view's range. The rest is of its whole life."""

    name: str
    pid: int | None
    #: None for the program under `glmon run`, if it was not traced itself.
    life: Life | None = None
    #: Only the program under `glmon run` has one.
    outcome: Outcome | None = None
    exit_status: int | None = None
    signal: int | None = None
    crash_site: Site | None = None
    #: The label of the life's unfinished command.
    unfinished: str = ""
    unfinished_site: Site | None = None
    kernels: KernelTime | None = None
    #: The largest first. One with no kind is what the recording has no allocations of.
    held: tuple[Holding, ...] = ()
    #: Exact, also where those are estimates.
    held_bytes: int | None = None
    #: Whether the range ends before what is last known of it.
    outlasts_range: bool = False
    #: Whether `held` is only what was allocated in one phase.
    in_phase: bool = False

    @property
    def label(self) -> str:
        return f"{short(self.name)} (pid {self.pid})"

    @property
    def has_ended(self) -> bool:
        told = self.exit_status is not None or self.signal is not None
        return told or bool(self.life and self.life.end_ns)

    @property
    def failed(self) -> bool:
        return bool(self.exit_status or self.signal)

    @property
    def ending(self) -> str:
        if self.signal is not None:
            return signal_name(self.signal)
        if self.exit_status is not None:
            return f"status {self.exit_status}"
        return "unknown" if self.has_ended or (self.outcome and self.outcome.loss) else "running"

    @property
    def held_when(self) -> str:
        """Never "leaked": many programs leave their memory for the driver to free."""
        if self.outlasts_range:
            return "at the end of the range"
        return "until it ended" if self.has_ended else "when last seen"


def program_rows(scope: Study, outcome: Outcome | None) -> list[ProgramRow]:
    """That under `glmon run` first, and then the others as they started."""
    timeline, lives = scope.timeline, scope.lives
    # One process has a life for each program that it becomes, and ends as the last.
    own = [s for s in timeline.subjects.values() if isinstance(s, Life)] if outcome else []
    own = [life for life in own if outcome and life.pid == outcome.pid]
    first = max(own, key=lambda life: life.start_ns, default=None)
    if first:
        lives = [first, *(life for life in lives if life is not first)]
    numbers = {(life.pid, life.name): number for number, life in enumerate(lives)}
    owners = {q.id: numbers.get((q.pid, q.program), -1) for q in timeline.queues.values()}
    kernels = scope.durations.compress(scope.is_of_kind(scope.durations["operation"], Kind.KERNEL))
    timings = _by_owner(kernels, owners, len(lives))
    counts = _by_owner(timeline.counts(None, scope.limits[1]), owners, len(lives))
    all_ns = total_ns(scope.of_kind(Kind.KERNEL))
    # Of thousands of programs, a timeline's totals tell only the latest apart.
    some_forgotten = sum(map(len, timings)) < len(kernels)
    rows = []
    for life, timed, its in zip(lives, timings, counts, strict=True):
        outlasts = (scope.limits[1] or NEVER_NS) < min(life.end_ns or NEVER_NS, scope.last_ns)
        held, held_bytes = _held(timeline, life, its, whole=not outlasts and scope.phase is None)
        rows.append(
            ProgramRow(
                life.name,
                life.pid,
                life,
                exit_status=life.exit_status,
                signal=life.signal,
                crash_site=sites.site_of(timeline.subjects, life.crash_site),
                unfinished=life.unfinished and label_of(life.unfinished, timeline.operations),
                unfinished_site=sites.site_of(timeline.subjects, life.unfinished_site),
                kernels=_kernel_time(timed, all_ns) if len(timed) or not some_forgotten else None,
                held=held,
                held_bytes=held_bytes,
                outlasts_range=outlasts,
                in_phase=scope.phase is not None,
            )
        )
    if outcome:
        rows.insert(0, _with(outcome, rows.pop(0) if first else ProgramRow(outcome.name, None)))
    return rows


def _held(
    timeline: Timeline, life: Life, counts: Rows, *, whole: bool
) -> tuple[tuple[Holding, ...], int | None]:
    """By site, and in all. `whole` says that no range or phase has cut its counts short."""
    held = holdings(timeline, counts, np.unique(counts["queue"]).tolist())
    allocations = sites.counted(Allocation, timeline.subjects, counts)
    counted_bytes = max(sum(int(its["amount"].sum()) for _, its in allocations), 0)
    if life.device_bytes is None or not whole:
        return tuple(held), counted_bytes if held or life.device_bytes is not None else None
    # A later file of a rotation lacks the earlier allocations.
    if (rest := life.device_bytes - sum(each.bytes for each in held)) > 0:
        held.append(Holding("", None, 0, rest, False, (), ()))
    held.sort(key=lambda each: -each.bytes)
    return tuple(held) if life.device_bytes else (), life.device_bytes


def _kernel_time(durations: Rows, all_ns: float) -> KernelTime:
    time_ns = float(durations["total_ns"].sum())
    sampled = bool((durations["timed"] < durations["weight"]).any())
    return KernelTime(time_ns, time_ns / all_ns if all_ns else None, sampled)


def _with(outcome: Outcome, row: ProgramRow) -> ProgramRow:
    """Its parent saw how it ended. The tracer may have seen a signal that it went on to survive."""
    row = replace(row, pid=outcome.pid, outcome=outcome)
    if outcome.exit_status is None and outcome.signal is None:
        return row
    crash_site = None if outcome.signal is None else row.crash_site
    return replace(
        row, exit_status=outcome.exit_status, signal=outcome.signal, crash_site=crash_site
    )


def _by_owner(rows: Rows, owners: dict[int, int], count: int) -> list[Rows]:
    """`owners` numbers each queue's program, or has -1."""
    queues, queue_of_row = np.unique(rows["queue"], return_inverse=True)
    numbers = np.array([owners.get(queue, -1) for queue in queues.tolist()], int)[queue_of_row]
    order = np.argsort(numbers, kind="stable")
    return np.split(rows.take(order), np.searchsorted(numbers[order], np.arange(count)))[1:]


class ProgramGroup(NamedTuple):
    """A row of the table: one program, or several as one."""

    label: str
    members: Sequence[ProgramRow]

    @property
    def ending(self) -> str:
        endings = {each.ending for each in self.members}
        if len(endings) == 1:
            return endings.pop()
        failed = sum(each.failed for each in self.members)
        running = sum(not each.has_ended for each in self.members)
        return f"{failed:,} failed" if failed else f"{running:,} running" if running else "various"


def each_alone(rows: Iterable[ProgramRow]) -> list[ProgramGroup]:
    return [ProgramGroup(row.label, [row]) for row in rows]


def folded(rows: Sequence[ProgramRow]) -> list[ProgramGroup]:
    """A few rows for any number of programs: those of one name as one, and then the least."""
    if len(rows) <= _MOST_ROWS:
        return each_alone(rows)
    first = each_alone(row for row in rows if row.outcome)
    by_name: dict[str, list[ProgramRow]] = defaultdict(list)
    for row in rows[len(first) :]:
        by_name[row.name].append(row)
    groups = [
        ProgramGroup(f"{short(name)} ({len(its):,} processes)" if its[1:] else its[0].label, its)
        for name, its in by_name.items()
    ]
    groups.sort(key=lambda g: (-(KERNEL_TIME.number(g) or 0), -(CPU_TIME.number(g) or 0)))
    if len(groups := first + groups) > _MOST_ROWS:
        rest = [row for group in groups[_MOST_ROWS - 1 :] for row in group.members]
        groups[_MOST_ROWS - 1 :] = [ProgramGroup(f"({counted(len(rest), 'other program')})", rest)]
    return groups


def _column(
    heading: str,
    read: Callable[[ProgramRow], float | None],
    merge: Callable[[list[float]], float],
    spell: Callable[[float, Notation], str],
    estimated: Callable[[ProgramRow], bool] = lambda _: False,
) -> ReportColumn[ProgramGroup]:
    def number(group: ProgramGroup) -> float | None:
        known = [value for value in map(read, group.members) if value is not None]
        return merge(known) if known else None

    def text(group: ProgramGroup, notation: Notation) -> str:
        if (value := number(group)) is None:
            return UNKNOWN
        if any(read(row) is None for row in group.members):
            return "≥" + spell(value, notation)
        return notation.mark * any(map(estimated, group.members)) + spell(value, notation)

    return ReportColumn(heading, text, number)


def _of_life(field: str) -> Callable[[ProgramRow], float | None]:
    return lambda row: getattr(row.life, field, None)


def _duration(value: float, _: Notation) -> str:
    return format_duration(value)


def _bytes(value: float, _: Notation) -> str:
    return format_bytes(value)


KERNEL_TIME = _column(
    "Kernels",
    lambda row: row.kernels.total_ns if row.kernels else None,
    sum,
    _duration,
    lambda row: bool(row.kernels and row.kernels.estimated),
)
CPU_TIME = _column("CPU time", _of_life("cpu_ns"), sum, _duration)
#: After the label. Of several programs, a peak is the highest of any one.
PROGRAM_COLUMNS: tuple[ReportColumn[ProgramGroup], ...] = (
    ReportColumn("Ended", lambda group, _: group.ending),
    KERNEL_TIME,
    _column(
        "Share", lambda r: r.kernels.share if r.kernels else None, sum, lambda s, n: n.share(s)
    ),
    CPU_TIME,
    _column("Peak memory", _of_life("peak_memory_bytes"), max, _bytes),
    _column("Device peak", _of_life("peak_device_bytes"), max, _bytes),
    _column("Held", lambda row: row.held_bytes, sum, _bytes),
)
RANGE_NOTE = "A program's CPU time and peaks are of its whole life, not only of this part."


def usage(row: ProgramRow) -> str:
    """The table's figures as a sentence, for a program that is alone. Empty if none is known."""
    if not (life := row.life):
        return ""
    sizes = (life.peak_memory_bytes, "memory"), (life.peak_device_bytes, "device memory")
    peaks = " and ".join(f"{format_bytes(size)} of {what}" for size, what in sizes if size)
    cpu = "" if life.cpu_ns is None else f"{format_duration(life.cpu_ns)} of CPU time"
    used = ", and ".join(filter(None, (cpu, peaks and f"at most {peaks}")))
    # Killed, it left no last figures. These are from the last look at it.
    if used and life.end_ns and life.exit_status is None and life.signal is None:
        used += ", when last seen"
    if row.outcome:
        return used and f"{short(row.name)} used {used}."
    ending = {"running": "is still running", "unknown": "ended, it is not known how"}
    how = ending.get(row.ending, f"ended with {row.ending}")
    return f"{row.label} {how}." + (used and f" It used {used}.")


def limits_passed(rows: Sequence[ProgramRow]) -> list[str]:
    """Each sentence once, with whom it is of."""
    whose: dict[str, list[ProgramRow]] = defaultdict(list)
    for row in rows:
        for sentence in row.life.limits_passed if row.life else ():
            whose[sentence].append(row)
    return [f"{named(its)}: {sentence}." for sentence, its in whose.items()]


def cupti_notes(rows: Sequence[ProgramRow]) -> list[str]:
    """A sentence for each copy that a program was traced with."""
    copies = dict.fromkeys(row.life.cupti for row in rows if row.life and row.life.cupti)
    return [f"CUDA was traced with {cupti}: {cupti.path}" for cupti in copies]


def named(rows: Sequence[ProgramRow]) -> str:
    more = f" and {counted(len(rows) - 1, 'other program')}" if len(rows) > 1 else ""
    return rows[0].label + more
