"""What stands out in the time that the kernel table covers, and what its kernels cost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from glmon.model.quantities import format_duration
from glmon.report import columns as shared
from glmon.report.answer import cost_notes, counters_remedy, verdicts
from glmon.report.sites import whereabouts
from glmon.tui.dialogs.costs import cost_table
from glmon.tui.dialogs.dialog import CLOSE, SCROLL, WAITING, Page, PageContent, heading, paragraph
from glmon.tui.draw import ink as inks
from glmon.tui.draw.text import Line
from glmon.tui.draw.times import clock_label
from glmon.tui.state.by_program import Grouping

if TYPE_CHECKING:
    from glmon.analysis.findings import Finding
    from glmon.report.breakdown import Breakdown

#: Each with its rank: the highest is the first to go from a narrow table.
_COSTS = {
    shared.ENERGY: 1,
    shared.POWER: 6,
    shared.READ: 7,
    shared.WRITTEN: 8,
    shared.BANDWIDTH: 9,
    shared.MEMORY: 4,
    shared.COMPUTE: 5,
    shared.BOUND: 3,
}


class Findings(Page):
    widest = 140
    closed_by = ("f",)

    def content(self, width: int, height: int) -> PageContent:
        inspection, timeline = self.screen.inspection, self.screen.timeline
        ranking = inspection.ranking(timeline)
        if ranking and not ranking.stats:
            why = "Findings are about kernels, and none ran in this time."
            return PageContent("Findings", paragraph(why, width))
        findings = inspection.findings(timeline, ranking.stretch) if ranking else None
        if ranking is None or findings is None:
            return PageContent("Findings", WAITING)
        digits = f"1-{len(findings)}" if len(findings) > 1 else "1"
        going = [("1", digits, "go to that finding")] if findings else []
        lines: list[Line] = []
        for number, finding in enumerate(findings, 1):
            lines += [*finding_lines(finding, width, f"{number}  "), []]
        if not findings:
            lines = [*paragraph("Nothing stands out. w looks at all time, or the view.", width), []]
        if breakdown := inspection.costs(timeline, ranking.stretch):
            lines += [*self._costs(breakdown, width), []]
        title = f"Findings, {ranking.stretch.name}"
        return PageContent(title, lines[:-1], [CLOSE, *going, SCROLL], findings)

    def press(self, key: str) -> None:
        listed: Sequence[Finding] = self.screen.layout.choices
        if key in map(str, range(1, len(listed) + 1)):
            finding, viewport = listed[int(key) - 1], self.screen.viewport
            viewport.cursor_ns = viewport.anchor_ns = None
            viewport.show_range(finding.start_ns, finding.end_ns)
            # A finding is of all programs' launches.
            self.screen.group_kernels(Grouping())
            self.screen.tables["kernels"].chosen = finding.operation and finding.operation.id
            self.close()
        else:
            super().press(key)

    def _costs(self, breakdown: Breakdown, width: int) -> Iterator[Line]:
        yield from heading("What the kernels cost", width)
        for line in verdicts(breakdown):
            yield from paragraph(line, width)
        kernels = breakdown.kernels
        rows = [*kernels, *breakdown.totals(kernels)]
        if measured := shared.with_figures(_COSTS, rows):
            ranked = [(shared.of_launches(shared.TOTAL), 2), *((c, _COSTS[c]) for c in measured)]
            yield from ([], *cost_table(rows, ranked, width, self.screen.legend), [])
        remedy = counters_remedy(breakdown, self.screen.timeline.state().catalogue)
        for note in filter(None, (*cost_notes(breakdown, kernels), remedy)):
            yield from paragraph(note, width, inks.MUTED)


def finding_lines(finding: Finding, width: int, lead: str) -> list[Line]:
    length_ns = finding.end_ns - finding.start_ns
    when = f"{format_duration(length_ns)} from {clock_label(finding.start_ns)}"
    lines = paragraph(finding.message, width, inks.TEXT | inks.BOLD, lead, inks.ACCENT | inks.BOLD)
    if place := whereabouts(finding.site, finding.phases):
        lines += paragraph(place, width, inks.TEXT, " " * len(lead) + "· ")
    for text in (*finding.evidence, when):
        lines += paragraph(text, width, inks.MUTED, " " * len(lead) + "· ")
    return lines
