"""What stands out in the time that the kernel table covers, and where its energy went."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from glmon.model.quantities import format_duration
from glmon.report.columns import BUSY, cells, measured_costs
from glmon.report.tables import table
from glmon.tui.dialogs.dialog import CLOSE, SCROLL, Page, PageContent, heading, paragraph
from glmon.tui.draw import ink as inks
from glmon.tui.draw.text import Line, shorten_name
from glmon.tui.draw.times import clock_label

if TYPE_CHECKING:
    from glmon.analysis.costs import DeviceCosts
    from glmon.analysis.findings import Finding

_COST_WIDTH = 16


class Findings(Page):
    closed_by = ("f",)

    def content(self, width: int, height: int) -> PageContent:
        inspection, timeline = self.screen.inspection, self.screen.timeline
        ranking = inspection.ranking(timeline)
        if ranking and not ranking.stats:
            why = "Findings are about kernels, and none ran in this time."
            return PageContent("Findings", paragraph(why, width))
        findings = inspection.findings(timeline, ranking.stretch) if ranking else None
        if ranking is None or findings is None:
            return PageContent("Findings", [[("Analysing…", inks.MUTED)]])
        digits = f"1-{len(findings)}" if len(findings) > 1 else "1"
        going = [("1", digits, "go to that finding")] if findings else []
        lines: list[Line] = []
        for number, finding in enumerate(findings, 1):
            lines += [*finding_lines(finding, width, f"{number}  "), []]
        if not findings:
            lines = [*paragraph("Nothing stands out. w looks at all time, or the view.", width), []]
        costs = inspection.costs(timeline, ranking.stretch)
        for device in costs.devices if costs else ():
            lines += [*self._energy(device, width), []]
        title = f"Findings, {ranking.stretch.name}"
        return PageContent(title, lines[:-1], [CLOSE, *going, SCROLL], findings)

    def press(self, key: str) -> None:
        listed: Sequence[Finding] = self.screen.layout.choices
        if key in map(str, range(1, len(listed) + 1)):
            finding, viewport = listed[int(key) - 1], self.screen.viewport
            viewport.cursor_ns = viewport.anchor_ns = None
            viewport.show_range(finding.start_ns, finding.end_ns)
            self.screen.tables["kernels"].chosen = finding.operation and finding.operation.id
            self.close()
        else:
            super().press(key)

    def _energy(self, device: DeviceCosts, width: int) -> Iterator[Line]:
        yield from heading(f"Energy of {device.hardware.device.name}", width)
        if device.whole.energy_j is None:
            yield from paragraph(f"Not known: {device.whole.why_no_energy}.", width, inks.MUTED)
        measured = measured_costs(device.whole)[: max((width - 30) // _COST_WIDTH, 1)]
        if not measured:
            return
        costs = (*device.rows, device.whole)
        room = min(max(width - _COST_WIDTH * len(measured) - 13, 4), 36)
        headings, *figures = cells((BUSY, *measured), costs)
        rows = [(shorten_name(c.name, room), *row) for c, row in zip(costs, figures, strict=True)]
        widths = [room, 7, *(_COST_WIDTH - 2 for _ in measured)]
        first, *lines = table([("", *map(str.lower, headings)), *rows], least_widths=widths)
        yield [("    " + first, inks.MUTED)]
        for cost, line in zip(costs, lines, strict=True):
            ink = inks.TEXT | inks.BOLD if cost is device.whole else inks.TEXT
            single = cost.operations[0] if len(cost.operations) == 1 else None
            yield [
                self.screen.legend.swatch(single) if single else ("   ", ink),
                (" " + line, ink),
            ]


def finding_lines(finding: Finding, width: int, lead: str) -> list[Line]:
    length_ns = finding.end_ns - finding.start_ns
    when = f"{format_duration(length_ns)} from {clock_label(finding.start_ns)}"
    lines = paragraph(finding.message, width, inks.TEXT | inks.BOLD, lead, inks.ACCENT | inks.BOLD)
    for text in (*finding.evidence, when):
        lines += paragraph(text, width, inks.MUTED, " " * len(lead) + "· ")
    return lines
