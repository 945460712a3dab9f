"""A recording summed up as text."""

from __future__ import annotations

import shlex
import textwrap
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from glmon.analysis.study import Study
from glmon.model.batch import Marker
from glmon.model.clock import SECOND
from glmon.model.endings import describe_outcome
from glmon.model.metrics import ONE_CPU, Metric, Quality, Unavailable, Unit
from glmon.model.quantities import counted, format_duration, format_energy, format_value
from glmon.model.text import printable
from glmon.report.summary import study_lines
from glmon.report.tables import table

_MOST_ROWS_OF_SINGLE_CPUS = 16
_WIDTH = 96
_ENDINGS = {
    None: "It has not been closed: it is still being written, or its recorder was killed.",
    "closed": "",
    "rotated": "It goes on in the next numbered file.",
}


class Origin(Protocol):
    """What a recording says of itself. Ask it last, since reading it may find damage."""

    path: str
    command: tuple[str, ...]
    damaged: bool

    @property
    def ending(self) -> str | None: ...


def report_lines(origin: Origin, studies: Sequence[Study]) -> list[str]:
    lines = []
    for study in studies:
        facts = _facts(*host_facts(study))
        blocks = (facts, _metric_table(study), _missing(study), _marker_table(study))
        lines += [line for block in blocks if block for line in ("", *block)]
        lines += study_lines(study, damaged=origin.damaged)
    ending = _ENDINGS.get(origin.ending, f"It stopped early: {origin.ending}.")
    heading = _facts(
        ("Recording", printable(origin.path)),
        ("Command", shlex.join(origin.command)),
        ("Note", "It is damaged: this is what was salvaged." if origin.damaged else ending),
    )
    return heading + lines


def metrics_of(study: Study) -> dict[str, Metric | None]:
    """All that were listed or had a value in the range; None for one that is not listed."""
    earlier = study.timeline.state(study.start_ns).catalogue
    known = {**earlier, **study.state.catalogue}
    return {name: known.get(name) for name in (*study.state.catalogue, *earlier, *study.summaries)}


def unavailable_in(study: Study) -> dict[str, Unavailable]:
    """As they stood at the end of the range."""
    return {m.id: m.unavailable for m in metrics_of(study).values() if m and m.unavailable}


def energy_j(study: Study, metric: Metric | None) -> float | None:
    """Over the time for which a power metric has values. A nominal figure measures nothing."""
    summary = study.summaries.get(metric.id) if metric else None
    if not (metric and summary and metric.unit is Unit.WATTS) or metric.quality is Quality.NOMINAL:
        return None
    # A device's own figure takes in the readings between samples, and a report must have just one.
    for device in study.attribution.devices:
        if device.hardware.power.metric_ids == (metric.id,) and device.whole.energy_j:
            return device.whole.energy_j.value
    return summary.mean * summary.covered_ns / SECOND


def sampled_ns(study: Study) -> int:
    return max((summary.covered_ns for summary in study.summaries.values()), default=0)


def markers_in(study: Study) -> list[Marker]:
    start_ns, end_ns = study.limits
    return [
        marker
        for marker in study.timeline.markers()
        if marker.time_ns >= (start_ns or 0) and (end_ns is None or marker.time_ns < end_ns)
    ]


def _facts(*facts: tuple[str, str]) -> list[str]:
    return [f"{title:<11}{text}" for title, text in facts if text]


def host_facts(study: Study) -> list[tuple[str, str]]:
    """Each is a title and a text."""
    state, host = study.state, study.timeline.host
    platform = state.platform
    facts = [("Host", f"{host}, {platform.system}" if platform and platform.system else host)]
    if platform:
        count = f", {counted(platform.cpu_count, 'CPU')}" if platform.cpu_count else ""
        facts.append(("CPU", platform.cpu + count))
        facts += [(f"GPU {gpu.number}", gpu.name) for gpu in platform.gpus]
        if platform.limits:
            facts.append(("Limits", platform.limits.describe()))
    if outcome := study.timeline.state().outcome:
        facts.append(("Program", describe_outcome(outcome)))
    if study.length_ns:
        began = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(study.start_ns // SECOND))
        every = format_duration(state.interval_ns)
        facts.append(("Time", f"{format_duration(study.length_ns)} from {began}, every {every}"))
    # Starting and stopping leave a little that no sample covers, which is no gap.
    if (unsampled_ns := study.length_ns - sampled_ns(study)) > 2 * max(state.interval_ns, SECOND):
        facts.append(("Gaps", f"no samples for {format_duration(unsampled_ns)}"))
    return facts + [("Link", state.link.message)] * bool(state.link.message)


def _metric_table(study: Study) -> list[str]:
    metrics = {name: m for name, m in metrics_of(study).items() if name in study.summaries}
    if not metrics:
        return ["No samples are in this range." if any(study.limits) else "There are no samples."]
    singles = set(filter(ONE_CPU.match, metrics))
    hidden = singles if len(singles) > _MOST_ROWS_OF_SINGLE_CPUS else set()
    rows = []
    for name, metric in metrics.items():
        if name not in hidden:
            summary, joules = study.summaries[name], energy_j(study, metric)
            unit = metric.unit if metric else Unit.RATIO
            figures = (summary.minimum, summary.mean, summary.maximum)
            quality = metric.quality if metric else Quality.MEASURED
            rows.append(
                (
                    name if quality is Quality.MEASURED else f"{name} ({quality.value})",
                    *(format_value(figure, unit) for figure in figures),
                    str(summary.samples),
                    "" if joules is None else format_energy(joules),
                )
            )
    energy = "Energy" * any(row[-1] for row in rows)
    lines = table(("Metric", "Min", "Mean", "Max", "Samples", energy), rows)
    return lines + [f"--json also has {len(hidden)} metrics of single CPUs."] * bool(hidden)


def _missing(study: Study) -> list[str]:
    alike: dict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)
    for name, why in unavailable_in(study).items():
        shown = ONE_CPU.sub("cpu.N.", name) + " (at the end)" * (name in study.summaries)
        alike[f"{why.reason.value}: {why.summary}", why.remedy][shown] = None
    lines = []
    for (cause, remedy), names in alike.items():
        lines += textwrap.wrap(
            ", ".join(names), _WIDTH, initial_indent="  ", subsequent_indent="  "
        )
        lines += [f"    {cause}", *[f"    Remedy: {remedy}"] * bool(remedy)]
    return ["Unavailable", *lines] if lines else []


def _marker_table(study: Study) -> list[str]:
    rows = [
        (marker.note or "(no note)", f"{(marker.time_ns - study.first_ns) / SECOND:.3f}s")
        for marker in markers_in(study)
    ]
    return table(("Marker", "At"), rows) if rows else []
