"""The page's text and tables, which can be read without its script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from glmon.analysis.detail import Detail
from glmon.analysis.findings import Finding
from glmon.model.events import Operation
from glmon.model.quantities import counted, format_duration
from glmon.report import columns
from glmon.report.answer import (
    SHARES_NOTE,
    VERDICTS,
    WRITES_NOTE,
    answer,
    cost_notes,
    counters_remedy,
)
from glmon.report.breakdown import CostRow
from glmon.report.columns import Notation, ReportColumn, Row, cells
from glmon.report.html.charts import coloured, details_of
from glmon.report.html.markup import Cell, Markup, table, tag, together
from glmon.report.missing import Same, group_missing
from glmon.report.view import RunView

Colours = dict[Operation, int]

_NOTATION = Notation(whole_number="{:,}".format)
_CALLS = *columns.TRANSFER_COLUMNS, columns.PLACE
_MOST_NAMES = 12
_MOST_ROWS = 1000
_MOST_STALLS = 50
_FILTER_FROM_ROWS = 12
_CHART_HELP = "Drag to zoom, double-click to see it all. Each chart is tinted by what was running."


def host_section(view: RunView) -> Markup:
    facts = (tag("div", tag("dt", title), tag("dd", fact)) for title, fact in view.heading)
    findings = [_finding(view, finding) for finding in view.findings]
    colours = coloured(view)
    lead = (tag("p", line, class_="answer") for line in answer(view, view.breakdown))
    kernels = [view.breakdown.row(row.operation) for row in view.kernels[:_MOST_ROWS]]
    large = {row.operation for row in view.breakdown.large}
    parts = {
        "Findings": [tag("ol", *findings)] if findings else [],
        "Timeline": [
            _note(_CHART_HELP),
            tag("div", class_="timeline"),
            tag("div", class_="chooser", role="group", aria_label="Metrics to chart"),
        ],
        "Kernels": list(_kernels(view, kernels, colours)),
        "Memory and compute": list(_bounds(view, kernels, colours)),
        "Unexplained time": list(_unexplained(view)),
        "Timings": [_detail(d, colours, d.stats.operation in large) for d in details_of(view)],
        "Transfers and host calls": list(_calls(view, colours)),
        "Metrics": list(_metrics(view)),
        "Missing metrics": list(_missing(view)),
    }
    sections = (tag("section", tag("h2", name), *body) for name, body in parts.items() if body)
    return tag("article", tag("dl", *facts), *lead, *sections, class_="host")


def _finding(view: RunView, finding: Finding) -> Markup:
    start_s, end_s = map(view.elapsed_s, (finding.start_ns, finding.end_ns))
    when = view.time_range(finding)
    zoom = tag("button", when, title="Zoom the charts to it", data_start=start_s, data_end=end_s)
    evidence = tag("ul", *(tag("li", fact) for fact in finding.evidence))
    return tag("li", tag("p", finding.message, " ", zoom), evidence, class_="finding")


def _kernels(view: RunView, kernels: Sequence[CostRow], colours: Colours) -> Iterator[Markup]:
    breakdown = view.breakdown
    if kernels:
        costs, _ = columns.cost_columns([*kernels, *breakdown.totals(kernels)])
        shown = [*map(columns.of_launches, columns.KERNEL_COLUMNS), *costs]
        yield from _cost_table(view, shown, kernels, colours, "kernels")
    if left_out := len(view.kernels) - len(kernels):
        yield _note(f"The {left_out:,} with the least time are left out.")
    yield from map(_note, view.caveats)
    when_folded, when_all = (cost_notes(breakdown, rows) for rows in (breakdown.kernels, kernels))
    for note in dict.fromkeys((*when_folded, *when_all)):
        part = "minor" if note not in when_folded else "folded" if note not in when_all else ""
        yield tag("p", tag("span", note, class_=part), class_="note")
    if kernels and (remedy := counters_remedy(breakdown, view.catalogue)):
        yield _note(remedy)


def _bounds(view: RunView, kernels: Sequence[CostRow], colours: Colours) -> Iterator[Markup]:
    breakdown = view.breakdown
    if breakdown.points():
        yield _note(f"{SHARES_NOTE} A point's area is its kernel's time.")
        yield tag("div", class_="bounds")
    _, traffic = columns.cost_columns([*kernels, *breakdown.totals(kernels)])
    if kernels and traffic:
        yield from _cost_table(view, traffic, kernels, colours, "traffic")
        yield from [_note(WRITES_NOTE)] if columns.WRITTEN in traffic else []
    verdicts = [
        tag(
            "li",
            tag("p", _label(row, colours), f": {VERDICTS[verdict.bound].lower()}"),
            tag("ul", *(tag("li", fact) for fact in verdict.evidence)),
            class_="verdict",
        )
        for row in breakdown.main
        if (verdict := row.cost.verdict)
    ]
    if verdicts:
        yield tag("ol", *verdicts, class_="verdicts")


def _cost_table(
    view: RunView,
    shown: Sequence[ReportColumn[CostRow]],
    kernels: Sequence[CostRow],
    colours: Colours,
    kind: str,
) -> Iterator[Markup]:
    """The style sheet hides the minor kernels, or their folded row, as the reader asks."""
    breakdown = view.breakdown
    folded = [breakdown.folded] if breakdown.folded else []
    main = {row.operation for row in breakdown.main}

    def line(row: CostRow, part: str = "") -> list[str | Cell]:
        label = _label(row, colours)
        return [tag("span", label, class_=part) if part else label, *_cells(shown, row)]

    body = [line(row, "" if row.operation in main else "minor") for row in kernels]
    always = {row.name for row in breakdown.totals(breakdown.kernels)}
    foot = [line(row, "folded") for row in folded]
    foot += [
        line(r, "" if r.name in always else "minor") for r in breakdown.totals([*kernels, *folded])
    ]
    if len(body) >= _FILTER_FROM_ROWS:
        yield tag("input", type="search", placeholder="Filter by name", aria_label="Filter by name")
    if folded:
        yield tag("label", tag("input", type="checkbox"), " All kernels", class_="unfold")
    yield table([("Kernel", *(c.heading for c in shown)), *body], f"sortable {kind}", foot)


def _unexplained(view: RunView) -> Iterator[Markup]:
    if view.unexplained_ns:
        sentence, stalls = view.unexplained(_MOST_STALLS)
        yield _note(sentence)
        yield table(cells(columns.STALL_COLUMNS, stalls))


def _detail(detail: Detail, colours: Colours, large: bool) -> Markup:
    summary = (
        f"{counted(detail.stats.timed, 'timed launch', 'timed launches')} on {detail.device.name}."
    )
    if delay := detail.delay:
        summary += f" Each waited {format_duration(delay.mean_ns)} in its queue, on average."
    if not detail.launches.complete:
        summary += " The dots are excerpts."
    sizes = cells(columns.size_columns(detail.stats), detail.work_sizes)
    return tag(
        "div",
        tag("h3", _name(detail.stats.operation, colours)),
        _note(summary),
        tag("div", class_="timings"),
        table(sizes) if large and len(detail.work_sizes) > 1 else "",
        class_="detail",
    )


def _calls(view: RunView, colours: Colours) -> Iterator[Markup]:
    rows: list[list[str | Cell]] = [["Call", *(column.heading for column in _CALLS)]]
    rows += [[_name(r.operation, colours), *_cells(_CALLS, r)] for r in view.calls[:_MOST_ROWS]]
    if view.calls:
        yield table(rows, "sortable")


def _metrics(view: RunView) -> Iterator[Markup]:
    rows = [
        (together((row.metric.label, row.qualifier, " ", tag("code", row.metric.id))), *row.figures)
        for row in view.metrics
        if row.summary
    ]
    if rows:
        listing = table([("Metric", "Min", "Mean", "Max"), *rows])
        yield tag("details", tag("summary", counted(len(rows), "metric")), listing)


def _missing(view: RunView) -> Iterator[Markup]:
    for why, metrics in group_missing(view.catalogue.values(), Same.EVIDENCE):
        shown = ", ".join(metric.label for metric in metrics[:_MOST_NAMES])
        if len(metrics) > _MOST_NAMES:
            shown += f" and {len(metrics) - _MOST_NAMES} more"
        yield tag(
            "details",
            tag("summary", tag("b", shown), f": {why.summary} ", tag("code", why.reason.value)),
            tag("p", why.explanation) if why.detail else "",
            tag("ul", *(tag("li", fact) for fact in why.evidence)),
            tag("p", tag("b", "Remedy: "), why.remedy) if why.remedy else "",
            class_="missing",
        )


def _cells(shown: Sequence[ReportColumn[Row]], row: Row) -> list[Cell]:
    """For a table that can be sorted."""
    return [Cell(c.text(row, _NOTATION), c.number(row), c.why_none(row)) for c in shown]


def _label(row: CostRow, colours: Colours) -> str:
    return _name(row.operation, colours) if row.operation else row.name


def _name(operation: Operation, colours: Colours) -> Markup:
    colour = f"colour-{colours[operation]}" if operation in colours else ""
    return together((tag("span", class_=f"swatch {colour}".strip()), operation.name))


def _note(note: str) -> Markup:
    return tag("p", note, class_="note")
