"""The columns of the kernel table."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

from glmon.analysis.kernels import OperationStats
from glmon.analysis.wording import with_uncertainty
from glmon.model.events import Kind
from glmon.model.metrics import Unit
from glmon.model.quantities import UNKNOWN, format_duration, format_energy, format_value
from glmon.tui.draw import ink as inks
from glmon.tui.draw.table import Column, meter
from glmon.tui.draw.text import Line, telling_shortener, width_of
from glmon.tui.panels.scene import Scene
from glmon.tui.state.inspection import Ranking

if TYPE_CHECKING:
    from glmon.analysis.attribution import Attribution
    from glmon.analysis.metering import Estimate

KernelColumn = Column[OperationStats]

#: A cost's heading, its field, how it is written, and its rank among the columns.
COSTS: tuple[tuple[str, str, Callable[[float], str], int], ...] = (
    ("energy", "energy_j", format_energy, 6),
    ("power", "watts", partial(format_value, unit=Unit.WATTS), 7),
    ("bandwidth", "bytes_per_second", partial(format_value, unit=Unit.BYTES_PER_SECOND), 8),
)
_MEASURED_NAMES = 200
#: Of launches, total, share, mean and p95. A long name pushes out only the other columns.
_FIGURES_WIDTH = 47


def kernel_columns(
    scene: Scene, ranking: Ranking, costs: Attribution | None, room: int
) -> list[KernelColumn]:
    def share(row: OperationStats) -> str:
        if row.operation.kind is not Kind.KERNEL:
            return ""
        value = ranking.share_of(row)
        return format_value(value and value * 100, Unit.PERCENT)

    def bar(row: OperationStats, width: int) -> Line:
        value = ranking.share_of(row)
        colour = scene.session.legend.colour(row.operation)
        return () if value is None else meter(value, width, colour)

    columns = [
        _name(scene, ranking, room),
        Column("launches", 8, _text(lambda r: _whole(r.launches)), 2, order=attrgetter("launches")),
        Column("total", 8, _total, 1, order=attrgetter("total_ns")),
        Column("share", 5, _text(share), 3),
        Column("", 10, bar, 9, widest=48),
        _duration("mean", "mean_ns", 4),
        _duration("p95", "p95_ns", 5),
        _duration("max", "max_ns", 11),
    ]
    if last := scene.session.inspection.last_costs.get(scene.timeline.host):
        columns += [
            _cost(costs, *kind)
            for kind in COSTS
            if any(getattr(device.whole, kind[1]) for device in last.devices)
        ]
    if any(row.bytes for row in ranking.stats):
        rate = attrgetter("bytes_per_second")
        columns.append(Column("transfer", 9, _text(_rate_text), 10, order=rate))
    return columns


def _name(scene: Scene, ranking: Ranking, room: int) -> KernelColumn:
    running = {item.operation for item in scene.state.running}
    names = {row.operation.name for row in ranking.stats[:_MEASURED_NAMES]}
    widest = max(map(width_of, names)) + 6
    narrowest = min(widest, max(room - _FIGURES_WIDTH, room * 2 // 5), room * 3 // 5)

    def cell(row: OperationStats, width: int) -> Line:
        operation = row.operation
        mark = " ▶" if operation.id in running else ""
        shorten = scene.session.memo.get(
            "names", (names, width), lambda: telling_shortener(list(names), width - 4)
        )
        text = " " + shorten(operation.name, width - 4 - len(mark))
        ink = inks.TEXT if operation.kind is Kind.KERNEL else inks.MUTED
        return [scene.session.legend.swatch(operation), (text, ink), (mark, inks.GOOD)]

    return Column("name", narrowest, cell, widest=widest, order=lambda r: r.operation.name.lower())


def _total(row: OperationStats, _: int) -> Line:
    return [(marked(row, row.total_ns), inks.TEXT | inks.BOLD)]


def marked(row: OperationStats, time_ns: float | None) -> str:
    """One of the row's times, with "≈" if it comes from a sample."""
    return "≈" * (row.estimated and time_ns is not None) + format_duration(time_ns)


def _text(describe: Callable[[OperationStats], str]) -> Callable[[OperationStats, int], Line]:
    return lambda row, _: [(describe(row), inks.TEXT)]


def _duration(heading: str, field: str, rank: int) -> KernelColumn:
    read = attrgetter(field)
    return Column(heading, 8, _text(lambda row: marked(row, read(row))), rank, order=read)


def _cost(
    costs: Attribution | None, heading: str, field: str, spell: Callable[[float], str], rank: int
) -> KernelColumn:
    """The uncertainty, and why a figure is not given, are in the kernel's detail."""

    def read(row: OperationStats) -> Estimate | None:
        return getattr(costs.of(row.operation), field) if costs else None

    def cell(row: OperationStats, _: int) -> Line:
        if (estimate := read(row)) is None:
            return [(UNKNOWN if costs else "…", inks.MUTED)]
        text, has_uncertainty, _uncertainty = with_uncertainty(estimate, spell).partition(" ±")
        return [("≈" * bool(has_uncertainty) + text, inks.TEXT)]

    def order(row: OperationStats) -> float | None:
        estimate = read(row)
        return estimate.value if estimate else None

    return Column(heading, len(spell(12.3e9)) + 1, cell, rank, order=order)


def _whole(number: int) -> str:
    return f"{number:,}" if number < 10**6 else format_value(number, Unit.EVENTS_PER_SECOND)[:-2]


def _rate_text(row: OperationStats) -> str:
    if row.operation.kind is Kind.KERNEL:
        return ""
    return format_value(row.bytes_per_second, Unit.BYTES_PER_SECOND)
