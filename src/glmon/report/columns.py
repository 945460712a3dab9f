"""The columns of a run's tables. Text, the page and the screen only lay out their cells."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from glmon.model.metrics import Unit
from glmon.model.quantities import (
    UNKNOWN,
    format_duration,
    format_energy,
    format_rate,
    format_value,
    listed,
    with_uncertainty,
)

if TYPE_CHECKING:
    from glmon.analysis.costs import Cost, DeviceCosts, Estimate
    from glmon.analysis.detail import WorkSize
    from glmon.analysis.kernels import OperationStats
    from glmon.analysis.launches import Stall
    from glmon.report.view import KernelRow

Row = TypeVar("Row")
Row_contra = TypeVar("Row_contra", contravariant=True)


class Notation(NamedTuple):
    """How one output writes its figures. The defaults are those of plain text."""

    #: Goes before an estimate.
    mark: str = "~"
    whole_number: Callable[[int], str] = str
    share: Callable[[float], str] = "{:.1%}".format
    #: Whether there is room for "±3%". If not, the mark stands for it.
    uncertainty: bool = True


_PLAIN = Notation()


@dataclass(frozen=True, eq=False)
class ReportColumn(Generic[Row_contra]):
    heading: str
    text: Callable[[Row_contra, Notation], str]
    #: What it sorts by. None where that is unknown.
    number: Callable[[Row_contra], float | None] = lambda _: None
    #: Why a row has no figure.
    why_none: Callable[[Row_contra], str] = lambda _: ""


def marked(row: OperationStats, time_ns: float | None, mark: str) -> str:
    """One of the row's times, with the mark if it comes from a sample."""
    return (mark if row.estimated and time_ns is not None else "") + format_duration(time_ns)


def cells(columns: Sequence[ReportColumn[Row]], rows: Iterable[Row]) -> list[list[str]]:
    """The headings, and then each row, in the notation of plain text."""
    body = ([column.text(row, _PLAIN) for column in columns] for row in rows)
    return [[column.heading for column in columns], *body]


def measured_costs(*costs: Cost) -> list[ReportColumn[Cost]]:
    """The columns in which any of these has a figure."""
    return [c for c in COST_COLUMNS if any(c.number(cost) is not None for cost in costs)]


def energy_cells(device: DeviceCosts) -> list[list[str]]:
    """The headings, each of the device's rows, and the whole."""
    names = [device.whole.name, *(cost.name for cost in device.rows), "(whole)"]
    figures = cells((BUSY, *COST_COLUMNS), (*device.rows, device.whole))
    return [[name, *row] for name, row in zip(names, figures, strict=True)]


def _time(
    heading: str, read: Callable[[OperationStats], float | None]
) -> ReportColumn[OperationStats]:
    return ReportColumn(heading, lambda row, notation: marked(row, read(row), notation.mark), read)


def _duration(heading: str, read: Callable[[Row], float | None]) -> ReportColumn[Row]:
    return ReportColumn(heading, lambda row, _: format_duration(read(row)))


def _count(heading: str) -> ReportColumn[OperationStats | WorkSize]:
    return ReportColumn(
        heading, lambda row, n: n.whole_number(row.launches), lambda row: row.launches
    )


def _cost(
    heading: str,
    read: Callable[[Cost], Estimate | None],
    spell: Callable[[float], str],
    why_none: Callable[[Cost], str],
) -> ReportColumn[Cost]:
    return ReportColumn(
        heading,
        lambda cost, n: with_uncertainty(read(cost), spell, "" if n.uncertainty else n.mark),
        lambda cost: estimate.value if (estimate := read(cost)) else None,
        why_none,
    )


_watts = partial(format_value, unit=Unit.WATTS)

LAUNCHES, COUNT = _count("Launches"), _count("Count")
TOTAL = _time("Total", lambda row: row.total_ns)
SHARE: ReportColumn[OperationStats] = ReportColumn(
    "Share",
    lambda row, notation: UNKNOWN if row.share is None else notation.share(row.share),
    TOTAL.number,
)
MEAN = _time("Mean", lambda row: row.mean_ns)
MEDIAN = _time("Median", lambda row: row.p50_ns)
P95 = _time("p95", lambda row: row.p95_ns)
MAX = _time("Max", lambda row: row.max_ns)
BYTES: ReportColumn[OperationStats] = ReportColumn(
    "Bytes", lambda row, _: format_value(row.bytes or None, Unit.BYTES), lambda row: row.bytes
)
RATE: ReportColumn[OperationStats] = ReportColumn(
    "Rate", lambda row, _: format_rate(row.bytes_per_second), lambda row: row.bytes_per_second
)
PLACE: ReportColumn[OperationStats] = ReportColumn(
    "On", lambda row, _: "device" if row.operation.kind.on_device else "host"
)

BUSY: ReportColumn[Cost] = _duration("Time", lambda cost: cost.busy_ns or None)
ENERGY = _cost("Energy", lambda c: c.energy_j, format_energy, lambda c: c.why_no_energy)
POWER = _cost("Power", lambda c: c.watts, _watts, lambda c: c.why_no_energy)
BANDWIDTH = _cost(
    "Bandwidth", lambda c: c.bytes_per_second, format_rate, lambda c: c.why_no_bandwidth
)

SIZE_MEDIAN: ReportColumn[WorkSize] = _duration("Median", lambda size: size.p50_ns)
SIZE_P95: ReportColumn[WorkSize] = _duration("p95", lambda size: size.p95_ns)
SIZE_MAX: ReportColumn[WorkSize] = _duration("Max", lambda size: size.max_ns)

#: After the kernel's name, which each output shortens and colours in its own way.
KERNEL_COLUMNS: tuple[ReportColumn[KernelRow], ...] = LAUNCHES, TOTAL, SHARE, MEAN, MEDIAN, P95, MAX
TRANSFER_COLUMNS = COUNT, TOTAL, BYTES, RATE
#: Of what a sensor measured, for a kernel or for a row of a device's energy.
COST_COLUMNS = ENERGY, POWER, BANDWIDTH
SIZE_COLUMNS: tuple[ReportColumn[WorkSize], ...] = (
    ReportColumn("Work-group", lambda size, _: size.label),
    LAUNCHES,
    SIZE_MEDIAN,
    ReportColumn("Relative", lambda size, _: f"{size.relative:.1f}" if size.relative else UNKNOWN),
    _duration("p5", lambda size: size.p5_ns),
    SIZE_P95,
    SIZE_MAX,
)
STALL_COLUMNS: tuple[ReportColumn[Stall], ...] = (
    ReportColumn("Could be", lambda stall, _: listed(stall.operation.suspects, 6, "or")),
    ReportColumn(
        "Queue", lambda s, _: f"{s.queue.program} {s.queue.number}" if s.queue else UNKNOWN
    ),
    ReportColumn("At", lambda stall, _: f"{stall.elapsed_s:.3f}s"),
    ReportColumn("Length", lambda stall, n: n.mark + format_duration(stall.length_ns)),
)
