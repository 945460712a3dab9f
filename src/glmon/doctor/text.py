"""Doctor's findings as text: the platform, a table, and each distinct reason once."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from glmon.doctor.diagnosis import Diagnosis
from glmon.model.metrics import ONE_CPU, Metric, Unavailable
from glmon.model.platform import Gpu, Platform
from glmon.model.quantities import counted, format_value
from glmon.model.text import printable
from glmon.probe import inventory_text

_HEADINGS = ("METRIC", "STATE", "NOW", "SOURCE", "REASON OR NOTE")
_NARROWEST_NOTE = 36
_NARROW_SOURCE = 24
_WIDEST_PROSE = 100


def describe(diagnosis: Diagnosis, width: int) -> list[str]:
    families = _families(diagnosis.metrics)
    prose_width = max(40, min(width, _WIDEST_PROSE))
    lines = [*_platform(diagnosis.host, diagnosis.platform), ""]
    lines += _table([_row(name, family, diagnosis.values) for name, family in families], width)
    lines += _reasons(families, prose_width)
    if diagnosis.opencl["examined"]:
        lines += ["", *inventory_text.describe(diagnosis.opencl)]
    else:
        explanation = diagnosis.opencl["tracing"]["explanation"]
        lines += ["", "OpenCL", *_wrapped("  ", explanation, prose_width)]
    return [printable(line.rstrip()) for line in lines]


def _platform(host: str, platform: Platform) -> Iterator[str]:
    count = platform.cpu_count
    cpu = (platform.cpu, platform.generation, count and counted(count, "CPU"))
    facts = [("Host", _listed(host, platform.system)), ("CPU", _listed(*cpu))]
    facts += [(f"GPU {gpu.number}", _gpu(gpu)) for gpu in platform.gpus] or [("GPU", "none found")]
    if platform.hypervisor:
        facts.append(("Virtual", f"a virtual machine (hypervisor: {platform.hypervisor})"))
    if platform.container:
        facts.append(("Container", platform.container))
    if platform.limits:
        facts.append(("Limits", f"{platform.limits.describe()}, set by a control group"))
    return (f"{title:<11}{text}" for title, text in facts)


def _gpu(gpu: Gpu) -> str:
    generation = None if (gpu.generation or "") in gpu.name else gpu.generation
    driver = f"driver {gpu.driver}" if gpu.driver else "no driver"
    return _listed(gpu.name, generation, gpu.integrated and "integrated", driver, gpu.bus_address)


def _listed(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def _families(metrics: Sequence[Metric]) -> list[tuple[str, list[Metric]]]:
    """Single CPUs' metrics share a row while all that is said of them is the same."""
    groups: dict[object, list[Metric]] = {}
    for metric in metrics:
        family = ONE_CPU.sub("cpu.N.", metric.id)
        groups.setdefault((family, metric.quality, metric.source, metric.unavailable), []).append(
            metric
        )
    return [
        (
            group[0].id
            if len(group) == 1
            else f"{ONE_CPU.sub('cpu.N.', group[0].id)} ({len(group)})",
            group,
        )
        for group in groups.values()
    ]


def _row(name: str, family: Sequence[Metric], values: dict[str, float]) -> tuple[str, ...]:
    metric = family[0]
    if missing := metric.unavailable:
        return name, "missing", "", metric.source, f"{missing.reason.value}: {missing.summary}"
    now = format_value(values.get(metric.id), metric.unit) if len(family) == 1 else ""
    return name, metric.quality.value, now, metric.source, metric.note


def _table(rows: Sequence[tuple[str, ...]], width: int) -> Iterator[str]:
    """In a narrow terminal long sources are cut short, and notes go below their row."""
    rows = [_HEADINGS, *rows]
    widths = [max(len(row[column]) for row in rows) + 2 for column in range(len(_HEADINGS) - 1)]
    if width - sum(widths) < _NARROWEST_NOTE:
        widths[-1] = min(widths[-1], _NARROW_SOURCE + 2)
    for *cells, note in rows:
        cells[-1] = printable(cells[-1], widths[-1] - 2)
        start = "".join(cell.ljust(size) for cell, size in zip(cells, widths, strict=True))
        if note and width - sum(widths) >= _NARROWEST_NOTE:
            yield from _wrapped(start, note, width)
        else:
            yield start
            if note and note != _HEADINGS[-1]:
                yield from _wrapped("    ", note, max(width, _NARROWEST_NOTE))


def _reasons(families: Sequence[tuple[str, list[Metric]]], width: int) -> Iterator[str]:
    alike: dict[tuple[str, str, str | None], list[tuple[str, Unavailable]]] = {}
    for name, (metric, *_) in families:
        if missing := metric.unavailable:
            key = missing.reason.value, missing.explanation, missing.remedy
            alike.setdefault(key, []).append((name, missing))
    for (reason, explanation, remedy), members in alike.items():
        yield ""
        yield from _wrapped("Missing: ", ", ".join(name for name, _ in members), width)
        yield from _wrapped("  Reason:   ", f"{reason}. {explanation}", width)
        evidence = dict.fromkeys(fact for _, missing in members for fact in missing.evidence)
        for index, fact in enumerate(evidence):
            yield from _wrapped(("" if index else "  Evidence:").ljust(12), fact, width)
        if remedy:
            # Left whole, since it may hold a command to be copied.
            yield f"  Remedy:   {remedy}"


def _wrapped(start: str, text: str, width: int) -> list[str]:
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )
