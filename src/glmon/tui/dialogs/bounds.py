"""The plot of memory against compute: how near each main kernel comes to the device's limits."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from glmon.analysis.costs import NEAR_LIMIT, Bound
from glmon.model.quantities import listed
from glmon.report import columns as shared
from glmon.report.answer import NO_KERNEL_RAN, why_no_points
from glmon.report.breakdown import Breakdown, CostRow, PlotScale, Point
from glmon.tui.dialogs.costs import cost_table, verdict_lines
from glmon.tui.dialogs.dialog import CLOSE, WAITING, Page, PageContent, paragraph
from glmon.tui.draw import ink as inks
from glmon.tui.draw.scatter import AXIS_ROWS, SCALE_WIDTH, Dot, Scatter
from glmon.tui.draw.text import Line, line_width

_TITLE = "Memory against compute"
_HINTS = CLOSE, ("down", "↑↓", "choose"), ("enter", "enter", "detail")
_STEPS = {"up": -1, "left": -1, "down": 1, "right": 1}
_GAP = 2
#: Narrower than this, the list of kernels goes under the plot.
_SIDE_BY_SIDE = 70
_FOOT_ROWS, _LEAST_ROWS, _MOST_ROWS = 4, 8, 31
#: Where each region is named: the shares of compute and of memory.
_REGIONS = {Bound.MEMORY: (0.3, 0.85), Bound.COMPUTE: (0.86, 0.55), Bound.NEITHER: (0.3, 0.55)}
_LISTED = (
    (shared.of_launches(shared.SHARE), 3),
    (shared.MEMORY, 1),
    (shared.COMPUTE, 2),
    (shared.BOUND, 4),
)
_HOW_TO_READ = (
    "Shares of the memory's bandwidth, and of the peak rate of the busiest compute unit. Past a"
    " dotted line, that limit bounds a kernel."
)


class BoundsPlot(Page):
    """Over the time that the kernel table covers. It shares the table's choice of a kernel."""

    widest = 170
    closed_by = ("b",)

    def press(self, key: str) -> None:
        table, plotted = self.screen.tables["kernels"], self.screen.layout.choices
        if key in _STEPS and plotted:
            at = plotted.index(table.chosen) + _STEPS[key] if table.chosen in plotted else 0
            table.chosen = plotted[at % len(plotted)]
        elif key == "enter" and plotted:
            from glmon.tui.dialogs.detail import KernelDetail

            table.chosen = table.chosen if table.chosen in plotted else plotted[0]
            self.screen.dialog = KernelDetail(self.screen)
        else:
            super().press(key)

    def content(self, width: int, height: int) -> PageContent:
        inspection, timeline = self.screen.inspection, self.screen.timeline
        ranking = inspection.ranking(timeline)
        if ranking and not ranking.stats:
            # Analysis would say the same, once it had loaded.
            lines = paragraph(NO_KERNEL_RAN, width)
            return PageContent(f"{_TITLE}, {ranking.stretch.name}", lines, [CLOSE])
        breakdown = inspection.costs(timeline, ranking.stretch) if ranking else None
        if ranking is None or breakdown is None:
            return PageContent(_TITLE, WAITING, [CLOSE])
        title = f"{_TITLE}, {ranking.stretch.name}"
        chosen = self.screen.chosen_operation
        if not (points := breakdown.points(chosen)):
            why = why_no_points(breakdown, timeline.state().catalogue)
            return PageContent(title, paragraph(why, width), [CLOSE])
        picked = breakdown.row(chosen) if chosen else None
        foot = self._foot(breakdown, points, picked, width)
        rows = min(max(height - 3 - AXIS_ROWS - _FOOT_ROWS, _LEAST_ROWS), _MOST_ROWS)
        lines = self._plot_and_list(points, picked, width, rows)
        padding: list[Line] = [[]] * (_FOOT_ROWS - len(foot))
        return PageContent(
            title, [*lines, *foot, *padding], _HINTS, [p.operation.id for p in points]
        )

    def _plot_and_list(
        self, points: Sequence[Point], picked: CostRow | None, width: int, rows: int
    ) -> list[Line]:
        legend, beside = self.screen.legend, width >= _SIDE_BY_SIDE
        chosen = picked.operation if picked else None
        room = min(max(width * 45 // 100, 36), 70) if beside else width
        listing = cost_table([p.row for p in points], _LISTED, room, legend, chosen)
        across = width - max(map(line_width, listing)) - _GAP if beside else width
        scale = PlotScale.for_points(points)
        scatter = Scatter(across - SCALE_WIDTH, rows, NEAR_LIMIT, scale.power)
        scatter.plot(
            [
                Dot(compute, memory, legend.letter(op), op.label, legend.colour(op), op == chosen)
                for _, op, memory, compute in points
            ]
        )
        for bound, place in _REGIONS.items():
            scatter.caption(f"({bound.value})", *place)
        axes = "↑ memory  → compute" + ("" if scale.power == 1 else "  (root scale)")
        plot: list[Line] = [[(axes, inks.MUTED)], *scatter.lines(scale.ticks)]
        if not beside:
            return [*plot, *listing]
        if len(listing) > len(plot):
            # It follows the choice, and gives its last line to saying that there are more.
            at = next((i for i, point in enumerate(points) if point.operation == chosen), 0)
            first, count = max(at + 3 - len(plot), 0), len(plot) - 2
            more = f"    {first + 1}-{first + count} of {len(points)}"
            listing = [listing[0], *listing[1 + first :][:count], [(more, inks.MUTED)]]
        return [
            [*left, (" " * (across + _GAP - line_width(left)), inks.TEXT), *right]
            for left, right in zip_longest(plot, listing, fillvalue=())
        ]

    def _foot(
        self, breakdown: Breakdown, points: Sequence[Point], picked: CostRow | None, width: int
    ) -> list[Line]:
        if picked and (lines := verdict_lines(picked, width, named=True)):
            return lines
        plotted = {point.operation for point in points}
        absent = [row.name for row in breakdown.large if row.operation not in plotted]
        note = f" No point for {listed(absent, 3, 'or')}: the detail says why." if absent else ""
        return [[], *paragraph(_HOW_TO_READ + note, width, inks.MUTED)]
