"""The page's text and tables, which can be read without its script."""

from __future__ import annotations

from collections.abc import Iterator

from glmon.analysis.detail import Detail
from glmon.analysis.findings import Finding
from glmon.analysis.kernels import OperationStats
from glmon.analysis.study import Study
from glmon.model.clock import SECOND
from glmon.model.events import Kind, Operation
from glmon.model.metrics import Quality, Unavailable, Unit
from glmon.model.quantities import UNKNOWN, counted, format_duration, format_value
from glmon.report import explanation, unexplained
from glmon.report.html.charts import coloured, details_of
from glmon.report.html.markup import Cell, Markup, table, tag, together
from glmon.report.summary import caveats, marked
from glmon.report.text import host_facts, metrics_of, unavailable_in

_MOST_ROWS = 1000
_MOST_STALLS = 50
_FILTER_FROM_ROWS = 12
_CHART_HELP = "Drag to zoom, double-click to see it all. Each chart is tinted by what was running."


def host_section(study: Study) -> Markup:
    facts = (
        tag("div", tag("dt", title), tag("dd", fact)) for title, fact in host_facts(study) if fact
    )
    colours = coloured(study)
    parts = {
        "Findings": [tag("ol", *(_finding(study, f) for f in study.findings))]
        * bool(study.findings),
        "Timeline": [
            _note(_CHART_HELP),
            tag("div", class_="timeline"),
            tag("div", class_="chooser", role="group", aria_label="Metrics to chart"),
        ],
        "Kernels": [*_kernels(study, colours), *map(_note, caveats(study))],
        "Unexplained time": list(_unexplained(study)),
        "Energy": list(_energy(study, colours)),
        "Timings": [_detail(detail, colours) for detail in details_of(study)],
        "Transfers and host calls": list(_others(study, colours)),
        "Metrics": list(_metrics(study)),
        "Missing metrics": list(_missing(study)),
    }
    sections = (tag("section", tag("h2", name), *body) for name, body in parts.items() if body)
    return tag("article", tag("dl", *facts), *sections, class_="host")


def _finding(study: Study, finding: Finding) -> Markup:
    start_s, end_s = ((ns - study.first_ns) / SECOND for ns in (finding.start_ns, finding.end_ns))
    when = explanation.time_range(study, finding)
    zoom = tag("button", when, title="Zoom the charts to it", data_start=start_s, data_end=end_s)
    evidence = tag("ul", *(tag("li", fact) for fact in finding.evidence))
    return tag("li", tag("p", finding.message, " ", zoom), evidence, class_="finding")


def _kernels(study: Study, colours: dict[Operation, int]) -> Iterator[Markup]:
    kernels = study.of_kind(Kind.KERNEL)
    whole_ns = sum(item.total_ns or 0 for item in kernels)
    metered = any(device.rows for device in study.attribution.devices)

    def row(item: OperationStats) -> list[Cell]:
        share = f"{item.total_ns / whole_ns:.1%}" if item.total_ns else UNKNOWN
        cells = [*_counts(item, colours), Cell(share, item.total_ns)]
        times_ns = (item.mean_ns, item.p50_ns, item.p95_ns, item.max_ns)
        cells += [Cell(marked(item, ns), ns) for ns in times_ns]
        if metered:
            cost = study.attribution.of(item.operation)
            estimates = (cost.energy_j, cost.watts, cost.bytes_per_second)
            reasons = (cost.why_no_energy, cost.why_no_energy, cost.why_no_bandwidth)
            for shown, estimate, why in zip(
                explanation.cost_cells(cost)[1:], estimates, reasons, strict=True
            ):
                cells.append(Cell(shown, estimate.value if estimate else None, why))
        return cells

    if len(kernels) >= _FILTER_FROM_ROWS:
        yield tag("input", type="search", placeholder="Filter by name", aria_label="Filter by name")
    if kernels:
        heading = ("Kernel", "Launches", "Total", "Share", "Mean", "Median", "p95", "Max")
        costs = explanation.COST_HEADING[1:] * metered
        yield table((*heading, *costs), map(row, kernels[:_MOST_ROWS]), "sortable kernels")
    if len(kernels) > _MOST_ROWS:
        yield _note(f"The {len(kernels) - _MOST_ROWS:,} with the least time are left out.")


def _unexplained(study: Study) -> Iterator[Markup]:
    if study.unexplained_ns:
        rows = unexplained.stall_rows(study, _MOST_STALLS)
        yield _note(unexplained.introduction(study, len(rows)))
        yield table(unexplained.HEADING, rows)


def _energy(study: Study, colours: dict[Operation, int]) -> Iterator[Markup]:
    for device in study.attribution.devices:
        rows = [
            (
                _name(cost.operations[0], colours) if len(cost.operations) == 1 else cost.name,
                *explanation.cost_cells(cost),
            )
            for cost in device.rows
        ]
        if rows:
            whole = ("(whole)", *explanation.cost_cells(device.whole))
            yield table((device.whole.name, *explanation.COST_HEADING), [*rows, whole], "totalled")
        yield from map(_note, explanation.cost_notes(study, device))


def _detail(detail: Detail, colours: dict[Operation, int]) -> Markup:
    summary = (
        f"{counted(detail.stats.timed, 'timed launch', 'timed launches')} on {detail.device.name}."
    )
    if delay := detail.delay:
        summary += f" Each waited {format_duration(delay.mean_ns)} in its queue, on average."
    if not detail.launches.complete:
        summary += " The dots are excerpts."
    sizes = explanation.size_rows(detail.work_sizes)
    return tag(
        "div",
        tag("h3", _name(detail.stats.operation, colours)),
        _note(summary),
        tag("div", class_="timings"),
        table(explanation.SIZE_HEADING, sizes) if len(sizes) > 1 else "",
        class_="detail",
    )


def _others(study: Study, colours: dict[Operation, int]) -> Iterator[Markup]:
    def row(item: OperationStats) -> list[Cell]:
        rate = item.bytes_per_second
        return [
            *_counts(item, colours),
            Cell(format_value(item.bytes or None, Unit.BYTES), item.bytes),
            Cell(format_value(rate, Unit.BYTES_PER_SECOND), rate),
            Cell("device" if item.operation.kind.on_device else "host"),
        ]

    if others := study.of_kind(Kind.TRANSFER, Kind.OTHER, Kind.BUILD, Kind.WAIT):
        heading = ("Call", "Count", "Total", "Bytes", "Rate", "On")
        yield table(heading, map(row, others[:_MOST_ROWS]), "sortable")


def _metrics(study: Study) -> Iterator[Markup]:
    rows = []
    for metric_id, metric in metrics_of(study).items():
        if summary := study.summaries.get(metric_id):
            unit = metric.unit if metric else Unit.RATIO
            label = metric.label if metric else metric_id
            if metric and metric.quality is not Quality.MEASURED:
                label += f" ({metric.quality.value})"
            figures = (summary.minimum, summary.mean, summary.maximum)
            name = together((label, " ", tag("code", metric_id)))
            rows.append((name, *(format_value(figure, unit) for figure in figures)))
    if rows:
        listing = table(("Metric", "Min", "Mean", "Max"), rows)
        yield tag("details", tag("summary", counted(len(rows), "metric")), listing)


def _missing(study: Study) -> Iterator[Markup]:
    labels = metrics_of(study)
    alike: dict[Unavailable, list[str]] = {}
    for metric_id, why in unavailable_in(study).items():
        metric = labels[metric_id]
        alike.setdefault(why, []).append(metric.label if metric else metric_id)
    for why, names in alike.items():
        shown = ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)
        yield tag(
            "details",
            tag("summary", tag("b", shown), f": {why.summary} ", tag("code", why.reason.value)),
            tag("p", why.explanation) if why.detail else "",
            tag("ul", *(tag("li", fact) for fact in why.evidence)),
            tag("p", tag("b", "Remedy: "), why.remedy) if why.remedy else "",
            class_="missing",
        )


def _counts(item: OperationStats, colours: dict[Operation, int]) -> list[Cell]:
    return [
        Cell(_name(item.operation, colours)),
        Cell(f"{item.launches:,}", item.launches),
        Cell(marked(item, item.total_ns), item.total_ns),
    ]


def _name(operation: Operation, colours: dict[Operation, int]) -> Markup:
    colour = f"colour-{colours[operation]}" if operation in colours else ""
    return together((tag("span", class_=f"swatch {colour}".strip()), operation.name))


def _note(note: str) -> Markup:
    return tag("p", note, class_="note")
