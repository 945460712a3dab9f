"""Energy, work-group sizes and findings, as text and as JSON."""

from __future__ import annotations

import re
import textwrap
from typing import Any

from glmon.analysis.attribution import Cost, DeviceCosts
from glmon.analysis.detail import WorkSize
from glmon.analysis.findings import Finding
from glmon.analysis.metering import Estimate
from glmon.analysis.study import Study
from glmon.analysis.wording import short, with_uncertainty
from glmon.model.clock import SECOND
from glmon.model.events import Kind, Operation
from glmon.model.metrics import Unit
from glmon.model.quantities import UNKNOWN, format_duration, format_energy, format_value
from glmon.model.text import capitalised
from glmon.report.tables import table

COST_HEADING = ("Time", "Energy", "Power", "Bandwidth")
SIZE_HEADING = ("Work-group", "Launches", "Median", "Relative", "p5", "p95", "Max")

_WIDTH = 96
_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=[^\W\d]{1,3}\b)")
_MOST_SWEPT_KERNELS = 5
_MOST_NOTES = 4


def explanation_lines(study: Study) -> list[str]:
    """Blocks of lines, with an empty one before each."""
    blocks = [
        *(_device_lines(study, device) for device in study.attribution.devices),
        *(
            [f"{short(kernel.name)} by work-group size", *table(SIZE_HEADING, size_rows(sizes))]
            for kernel, sizes in swept_kernels(study)[:_MOST_SWEPT_KERNELS]
        ),
        _finding_lines(study),
    ]
    return [line for block in blocks if block for line in ("", *block)]


def kernel_json(study: Study, operation: Operation) -> dict[str, Any]:
    sizes = study.work_sizes.get(operation.id, []) if operation.kind is Kind.KERNEL else []
    return {
        **_cost_json(study.attribution.of(operation)),
        "by_work_size": [_size_json(size) for size in sizes],
    }


def explanation_json(study: Study) -> dict[str, Any]:
    return {
        "energy": [_device_json(device) for device in study.attribution.devices],
        "findings": [_finding_json(finding) for finding in study.findings],
    }


def swept_kernels(study: Study) -> list[tuple[Operation, list[WorkSize]]]:
    """Those launched with more than one work-group size, the busiest first."""
    kernels = (item.operation for item in study.of_kind(Kind.KERNEL) if item.operation.id)
    return [(k, sizes) for k in kernels if len(sizes := study.work_sizes.get(k.id, [])) > 1]


def size_rows(sizes: list[WorkSize]) -> list[tuple[str, ...]]:
    best_ns = min(size.p50_ns for size in sizes)
    return [
        (
            size.label,
            str(size.launches),
            format_duration(size.p50_ns),
            f"{size.p50_ns / best_ns:.1f}" if best_ns else UNKNOWN,
            *map(format_duration, (size.p5_ns, size.p95_ns, size.max_ns)),
        )
        for size in sizes
    ]


def cost_cells(cost: Cost) -> tuple[str, ...]:
    return (
        format_duration(cost.busy_ns or None),
        with_uncertainty(cost.energy_j, format_energy),
        with_uncertainty(cost.watts, lambda watts: format_value(watts, Unit.WATTS)),
        with_uncertainty(cost.bytes_per_second, lambda b: format_value(b, Unit.BYTES_PER_SECOND)),
    )


def cost_notes(study: Study, device: DeviceCosts) -> list[str]:
    """What the figures are, and why any are missing for the device or for its main kernels."""
    whole, notes = device.whole, []
    if whole.energy_j:
        sensors = " + ".join(device.hardware.power.metric_ids)
        notes.append(f"Energy is all of {sensors} during a row's time; ± is a 95% interval.")
    else:
        on = f" on {whole.name}" * (len(study.attribution.devices) > 1)
        notes.append(f"No energy figures{on}. {capitalised(whole.why_no_energy)}.")
    if whole.why_no_bandwidth and device.rows:
        notes.append(f"No bandwidth figures. {capitalised(whole.why_no_bandwidth)}.")
    unclear = [
        cost
        for operation_id, cost in study.attribution.costs.items()
        if whole.energy_j
        and not cost.energy_j
        and cost.busy_ns > whole.busy_ns / 100
        and study.hardware_running(operation_id) is device.hardware
    ]
    return notes + [
        f"No energy for {short(cost.name)} alone: {cost.why_no_energy}."
        for cost in unclear[:_MOST_NOTES]
    ]


def time_range(study: Study, finding: Finding) -> str:
    """In seconds from the start, as --from and --to take them."""
    start_s, end_s = ((ns - study.first_ns) / SECOND for ns in (finding.start_ns, finding.end_ns))
    places = 1 if end_s - start_s >= 1 else 3
    return f"{start_s:.{places}f}s to {end_s:.{places}f}s"


def _device_lines(study: Study, device: DeviceCosts) -> list[str]:
    rows = [(short(row.name), *cost_cells(row)) for row in device.rows]
    if rows:
        rows.append(("(whole)", *cost_cells(device.whole)))
    lines = table((short(device.whole.name), *COST_HEADING), rows) if rows else []
    return lines + [line for note in cost_notes(study, device) for line in _wrapped(note, "", "  ")]


def _finding_lines(study: Study) -> list[str]:
    lines = []
    for number, finding in enumerate(study.findings, 1):
        lines += _wrapped(f"{finding.message} [{time_range(study, finding)}]", f"{number}. ", "   ")
        lines += [line for fact in finding.evidence for line in _wrapped(fact, "   - ", "     ")]
    return ["Findings", *lines] if lines else []


def _wrapped(text: str, first: str, later: str) -> list[str]:
    # Printable text has no NUL, so one can hold a number to its unit meanwhile.
    lines = textwrap.wrap(
        _BEFORE_A_UNIT.sub("\0", text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def _cost_json(cost: Cost) -> dict[str, Any]:
    def pair(key: str, uncertainty_key: str, estimate: Estimate | None) -> dict[str, Any]:
        return dict(zip((key, uncertainty_key), estimate or (None, None), strict=True))

    return {
        **pair("energy_j", "energy_uncertainty_j", cost.energy_j),
        **pair("power_w", "power_uncertainty_w", cost.watts),
        "why_no_energy": None if cost.energy_j else cost.why_no_energy,
        **pair("bandwidth_bytes_per_s", "bandwidth_uncertainty_bytes_per_s", cost.bytes_per_second),
        "why_no_bandwidth": cost.why_no_bandwidth or None,
    }


def _device_json(device: DeviceCosts) -> dict[str, Any]:
    return {
        "device": device.whole.name,
        "power_metrics": list(device.hardware.power.metric_ids),
        "bandwidth_metrics": list(device.hardware.bandwidth.metric_ids),
        "sensor_period_s": _seconds(device.period_ns),
        "sensor_lag_s": _seconds(device.lag_ns),
        **_cost_json(device.whole),
        "rows": [
            {
                "name": row.name,
                "operations": [operation.name for operation in row.operations],
                "time_s": _seconds(row.busy_ns),
                **_cost_json(row),
            }
            for row in device.rows
        ],
    }


def _size_json(size: WorkSize) -> dict[str, Any]:
    figures = ("total", "mean", "p5", "p50", "p95", "max")
    return {
        "local_size": list(size.local) or None,
        "launches": size.launches,
        "timed": size.timed,
        **{f"{name}_s": _seconds(getattr(size, f"{name}_ns")) for name in figures},
    }


def _finding_json(finding: Finding) -> dict[str, Any]:
    return {
        "id": finding.id,
        "message": finding.message,
        "evidence": list(finding.evidence),
        "start_time": _seconds(finding.start_ns),
        "end_time": _seconds(finding.end_ns),
        "operation": finding.operation.name if finding.operation else None,
    }


def _seconds(nanoseconds: float | None) -> float | None:
    return None if nanoseconds is None else nanoseconds / SECOND
