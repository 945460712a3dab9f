"""The columns of the kernel table."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from glmon.analysis.kernels import OperationStats
from glmon.model.events import Kind
from glmon.model.metrics import Unit
from glmon.model.quantities import format_decimal, format_value
from glmon.report import columns as shared
from glmon.report.columns import Notation, ReportColumn
from glmon.tui.draw import ink as inks
from glmon.tui.draw.table import Column, Row, meter
from glmon.tui.draw.text import Line, telling_shortener, width_of
from glmon.tui.panels.scene import Scene
from glmon.tui.state.inspection import Ranking

if TYPE_CHECKING:
    from glmon.report.breakdown import Breakdown, CostRow

KernelColumn = Column[OperationStats]

#: As the screen writes figures where it has room.
NOTATION = Notation("≈", "{:,}".format, lambda share: format_value(100 * share, Unit.PERCENT))
# The uncertainty, and why a figure is not given, are in the kernel's detail.
_BRIEF = NOTATION._replace(
    whole_number=lambda n: f"{n:,}" if n < 10**6 else format_decimal(n), uncertainty=False
)
#: The heading, the width and the rank of each cost that the table shows.
_COSTS = {
    shared.ENERGY: ("energy", 8, 6),
    shared.POWER: ("power", 8, 11),
    shared.READ: ("read", 9, 19),
    shared.WRITTEN: ("written", 9, 19),
    shared.READ_EACH: ("read/launch", 11, 9),
    shared.WRITTEN_EACH: ("written/launch", 14, 10),
    shared.BANDWIDTH: ("bandwidth", 10, 14),
    shared.MEMORY: ("memory", 7, 7),
    shared.COMPUTE: ("compute", 7, 8),
    shared.BOUND: ("bound", 7, 5),
}
_MEASURED_NAMES = 200
#: Of launches, total, share, mean and p95. A long name pushes out only the other columns.
_FIGURES_WIDTH = 47


def kernel_columns(
    scene: Scene, ranking: Ranking, costs: Breakdown | None, room: int
) -> list[KernelColumn]:
    def share(row: OperationStats, _: int) -> Line:
        is_kernel = row.operation.kind is Kind.KERNEL
        return [(shared.SHARE.text(row, _BRIEF), inks.TEXT)] if is_kernel else ()

    def bar(row: OperationStats, width: int) -> Line:
        colour = scene.screen.legend.colour(row.operation)
        return () if row.share is None else meter(row.share, width, colour)

    def rate(row: OperationStats, _: int) -> Line:
        is_kernel = row.operation.kind is Kind.KERNEL
        return () if is_kernel else [(shared.RATE.text(row, _BRIEF), inks.TEXT)]

    last = scene.screen.inspection.last_costs.get(scene.timeline.host)
    measured = shared.with_figures(_COSTS, [*last.main, *last.wholes]) if last else []
    columns: list[KernelColumn] = [
        _name(scene, ranking, room),
        fitted(shared.LAUNCHES, 8, 2, _BRIEF),
        replace(fitted(shared.TOTAL, 8, 1, ink=inks.TEXT | inks.BOLD), name="total"),
        Column("share", 5, share, 3),
        Column("", 10, bar, 16, widest=48),
        fitted(shared.MEAN, 8, 4),
        fitted(shared.P95, 8, 13 if shared.READ in measured else 4),
        fitted(shared.MAX, 8, 18),
    ]
    columns += [_cost(costs, each, *_COSTS[each]) for each in measured]
    if any(row.bytes for row in ranking.stats):
        columns.append(Column("transfer", 9, rate, 17, order=shared.RATE.number))
    return columns


def fitted(
    column: ReportColumn[Row],
    width: int,
    rank: int,
    notation: Notation = NOTATION,
    ink: inks.Ink = inks.TEXT,
) -> Column[Row]:
    """A report's column, for one of the screen's tables."""

    def cell(row: Row, _: int) -> Line:
        return [(column.text(row, notation), ink)]

    return Column(column.heading.lower(), width, cell, rank, order=column.number)


def _name(scene: Scene, ranking: Ranking, room: int) -> KernelColumn:
    running = {item.operation for item in scene.state.running}
    names = {row.operation.name for row in ranking.stats[:_MEASURED_NAMES]}
    widest = max(map(width_of, names)) + 6
    narrowest = min(widest, max(room - _FIGURES_WIDTH, room * 2 // 5), room * 3 // 5)

    def cell(row: OperationStats, width: int) -> Line:
        operation = row.operation
        mark = " ▶" if operation.id in running else ""
        shorten = scene.screen.memo.get(
            "names", (names, width), lambda: telling_shortener(list(names), width - 4)
        )
        text = " " + shorten(operation.name, width - 4 - len(mark))
        ink = inks.TEXT if operation.kind is Kind.KERNEL else inks.MUTED
        return [scene.screen.legend.swatch(operation), (text, ink), (mark, inks.GOOD)]

    return Column("name", narrowest, cell, widest=widest, order=lambda r: r.operation.name.lower())


def _cost(
    costs: Breakdown | None, column: ReportColumn[CostRow], heading: str, width: int, rank: int
) -> KernelColumn:
    def order(row: OperationStats) -> float | None:
        return column.number(costs.row(row.operation)) if costs else None

    def cell(row: OperationStats, _: int) -> Line:
        if costs is None:
            return [("…", inks.MUTED)]
        cost = costs.row(row.operation)
        return [
            (column.text(cost, _BRIEF), inks.MUTED if column.number(cost) is None else inks.TEXT)
        ]

    return Column(heading, width, cell, rank, order=order)
