"""One kernel up close: its figures, its durations, and its timings by work-group size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from glmon.analysis.kernels import OperationStats
from glmon.model.metrics import Unit
from glmon.model.quantities import counted, format_value
from glmon.report import columns as shared
from glmon.tui.dialogs.detail_charts import duration_charts, work_size_table
from glmon.tui.dialogs.dialog import CLOSE, Page, heading, paragraph
from glmon.tui.dialogs.findings import finding_lines
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.table import Row
from glmon.tui.draw.text import Line, Span, line_width, shorten_name
from glmon.tui.panels.kernel_columns import NOTATION

if TYPE_CHECKING:
    from glmon.analysis.attribution import Cost
    from glmon.analysis.detail import Detail

_LEAD = 11
_Figure = tuple[str, str]


class KernelDetail(Page):
    """Of the kernel that is chosen in the table, over the time that the table covers."""

    widest = 140
    hints = (CLOSE, ("right", "←→", "other kernels"), ("down", "↑↓", "scroll"))
    _chart_rows = 4

    def draw(self, canvas: Canvas, area: Rect) -> None:
        self._chart_rows = min(max(area.height // 5, 3), 10)
        super().draw(canvas, area)

    def press(self, key: str) -> None:
        if key in ("left", "right"):
            self.session.tables["kernels"].move(1 if key == "right" else -1)
        else:
            super().press(key)

    def lines(self, width: int) -> Sequence[Line]:
        session = self.session
        inspection, timeline = session.inspection, session.timeline
        operation, ranking = session.chosen_operation, inspection.ranking(timeline)
        if operation is None or ranking is None:
            return [[("Analysing…", inks.MUTED)]]
        self.title = f"{shorten_name(operation.name, width - 24)}, {ranking.stretch.name}"
        stats = next((row for row in ranking.stats if row.operation.id == operation.id), None)
        if stats is None or not stats.timed:
            return paragraph("No launch of it has been timed in this stretch.", width, inks.MUTED)
        detail = inspection.detail(timeline, ranking.stretch, operation.id)
        if detail is None:
            return [[("Analysing…", inks.MUTED)]]
        costs = inspection.costs(timeline, ranking.stretch)
        colour, glyphs = session.legend.colour(operation), session.appearance.glyphs

        lines = paragraph(operation.name, width) if operation.name not in self.title else []
        cost = costs.of(operation) if costs else None
        lines += _figures(detail, cost, width)
        sizes = detail.device.memories(timeline.state().platform).items()
        facts = [(name, format_value(size, Unit.BYTES)) for name, size in sizes]
        lines += _row("Device", [("", detail.device.name), *facts], width)
        lines += [[], *duration_charts(detail, width, self._chart_rows, colour, glyphs)]
        if detail.work_sizes:
            lines += [[], *heading("Timings by work-group size", width)]
            lines += work_size_table(detail.work_sizes, width, colour)
        for finding in inspection.findings(timeline, ranking.stretch) or ():
            if finding.operation and finding.operation.id == operation.id:
                lines += [[], *finding_lines(finding, width, "▶ ")]
        return lines


def _figures(detail: Detail, cost: Cost | None, width: int) -> Iterator[Line]:
    stats, delay = detail.stats, detail.delay
    yield from _row("Ran", _amounts(stats), width)
    spread = shared.MEAN, shared.MEDIAN, shared.P95, shared.MAX
    yield from _row("Duration", (_named(column, stats) for column in spread), width)
    if delay:
        waits = {"mean": delay.mean_ns, "median": delay.p50_ns, "p95": delay.p95_ns}
        mark = NOTATION.mark
        known = [
            (name, shared.marked(stats, ns, mark)) for name, ns in waits.items() if ns is not None
        ]
        yield from _row("Queued for", known, width)
    if cost:
        known = [_named(column, cost) for column in shared.measured_costs(cost)]
        reasons = {"energy": cost.why_no_energy, "bandwidth": cost.why_no_bandwidth}
        yield from _row("Cost", known, width)
        for index, (name, why) in enumerate(item for item in reasons.items() if item[1]):
            lead = ("" if known or index else "Cost").ljust(_LEAD)
            yield from paragraph(f"no {name}: {why}", width, inks.MUTED, lead, inks.ACCENT)


def _amounts(stats: OperationStats) -> Iterator[_Figure]:
    yield "", counted(stats.launches, "time")
    if stats.estimated:
        yield "timed", f"{stats.timed:,}"
    yield _named(shared.TOTAL, stats)
    if stats.share is not None:
        yield _named(shared.SHARE, stats)
    if stats.bytes:
        yield "moved", shared.BYTES.text(stats, NOTATION)
    if stats.bytes_per_second:
        yield "at", shared.RATE.text(stats, NOTATION)


def _named(column: shared.ReportColumn[Row], row: Row) -> _Figure:
    return column.heading.lower(), column.text(row, NOTATION)


def _row(label: str, figures: Iterable[_Figure], width: int) -> list[list[Span]]:
    lines: list[list[Span]] = []
    for name, value in figures:
        spans = [(f"{name} " if name else "", inks.MUTED), (value, inks.TEXT | inks.BOLD)]
        if not lines or line_width([*lines[-1], *spans]) > width:
            lines.append([(("" if lines else label).ljust(_LEAD), inks.ACCENT)])
        lines[-1] += [*spans, ("   ", inks.TEXT)]
    return [line[:-1] for line in lines]
