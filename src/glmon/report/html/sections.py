"""The page's text and tables, which can be read without its script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from glmon.analysis.detail import Detail
from glmon.analysis.findings import Finding
from glmon.model.events import Operation
from glmon.model.quantities import counted, format_duration
from glmon.report import columns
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
    parts = {
        "Findings": [tag("ol", *findings)] if findings else [],
        "Timeline": [
            _note(_CHART_HELP),
            tag("div", class_="timeline"),
            tag("div", class_="chooser", role="group", aria_label="Metrics to chart"),
        ],
        "Kernels": [*_kernels(view, colours), *map(_note, view.caveats)],
        "Unexplained time": list(_unexplained(view)),
        "Energy": list(_energy(view, colours)),
        "Timings": [_detail(detail, colours) for detail in details_of(view)],
        "Transfers and host calls": list(_calls(view, colours)),
        "Metrics": list(_metrics(view)),
        "Missing metrics": list(_missing(view)),
    }
    sections = (tag("section", tag("h2", name), *body) for name, body in parts.items() if body)
    return tag("article", tag("dl", *facts), *sections, class_="host")


def _finding(view: RunView, finding: Finding) -> Markup:
    start_s, end_s = map(view.elapsed_s, (finding.start_ns, finding.end_ns))
    when = view.time_range(finding)
    zoom = tag("button", when, title="Zoom the charts to it", data_start=start_s, data_end=end_s)
    evidence = tag("ul", *(tag("li", fact) for fact in finding.evidence))
    return tag("li", tag("p", finding.message, " ", zoom), evidence, class_="finding")


def _kernels(view: RunView, colours: Colours) -> Iterator[Markup]:
    costs = columns.COST_COLUMNS if any(device.rows for device in view.attribution.devices) else ()
    heading = ["Kernel", *(c.heading for c in columns.KERNEL_COLUMNS), *(c.heading for c in costs)]
    rows: list[list[str | Cell]] = [
        [_name(r.operation, colours), *_cells(columns.KERNEL_COLUMNS, r), *_cells(costs, r.cost)]
        for r in view.kernels[:_MOST_ROWS]
    ]
    if len(rows) >= _FILTER_FROM_ROWS:
        yield tag("input", type="search", placeholder="Filter by name", aria_label="Filter by name")
    if rows:
        yield table([heading, *rows], "sortable kernels")
    if left_out := len(view.kernels) - len(rows):
        yield _note(f"The {left_out:,} with the least time are left out.")


def _unexplained(view: RunView) -> Iterator[Markup]:
    if view.unexplained_ns:
        sentence, stalls = view.unexplained(_MOST_STALLS)
        yield _note(sentence)
        yield table(cells(columns.STALL_COLUMNS, stalls))


def _energy(view: RunView, colours: Colours) -> Iterator[Markup]:
    for device in view.attribution.devices:
        rows = columns.energy_cells(device)
        for row, cost in zip(rows[1:-1], device.rows, strict=True):
            if len(cost.operations) == 1:
                row[0] = _name(cost.operations[0], colours)
        if device.rows:
            yield table(rows, "totalled")
        yield from map(_note, view.energy_notes(device))


def _detail(detail: Detail, colours: Colours) -> Markup:
    summary = (
        f"{counted(detail.stats.timed, 'timed launch', 'timed launches')} on {detail.device.name}."
    )
    if delay := detail.delay:
        summary += f" Each waited {format_duration(delay.mean_ns)} in its queue, on average."
    if not detail.launches.complete:
        summary += " The dots are excerpts."
    return tag(
        "div",
        tag("h3", _name(detail.stats.operation, colours)),
        _note(summary),
        tag("div", class_="timings"),
        table(cells(columns.SIZE_COLUMNS, detail.work_sizes)) if len(detail.work_sizes) > 1 else "",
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


def _name(operation: Operation, colours: Colours) -> Markup:
    colour = f"colour-{colours[operation]}" if operation in colours else ""
    return together((tag("span", class_=f"swatch {colour}".strip()), operation.name))


def _note(note: str) -> Markup:
    return tag("p", note, class_="note")
