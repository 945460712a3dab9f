"""What `glmon diff` prints."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from glmon.analysis.comparison import Change, Comparison, OperationChange
from glmon.analysis.wording import listed, short
from glmon.export.tables import table
from glmon.model.clock import SECOND
from glmon.model.events import Kind
from glmon.model.metrics import ALWAYS_LISTED, ONE_CPU, Unit
from glmon.model.quantities import UNKNOWN, format_duration, format_energy, format_value

_MOST_ROWS = 30
_MAIN_METRICS = {metric.id for metric in ALWAYS_LISTED}


def comparison_lines(comparison: Comparison, limit: float | None) -> list[str]:
    operations = comparison.operations
    whole = [_row("Run's length", comparison.length_ns._replace(noise=math.inf), format_duration)]
    if operations:
        whole.append(_row("Device time, at best", comparison.device_ns, format_duration))
    whole += [
        _row(f"Energy of {short(n)}", c, format_energy) for n, c in comparison.energy_j.items()
    ]
    whole += [
        _row(f"  {short(item.name)}", item.energy_j, format_energy)
        for item in operations[:_MOST_ROWS]
        if item.energy_j.relative is not None
    ]
    metrics = [
        _row(metric_id, change, partial(format_value, unit=unit or Unit.RATIO))
        for metric_id, (unit, change) in comparison.metrics.items()
        if metric_id in _MAIN_METRICS or (change.real and not ONE_CPU.match(metric_id))
    ]
    blocks = [
        _operation_table("Kernel", [item for item in operations if item.kind is Kind.KERNEL]),
        _operation_table("Transfer", [item for item in operations if item.kind is not Kind.KERNEL]),
        table(("Whole", "A", "B", "Change", ""), whole),
        table(("Metric (mean)", "A", "B", "Change", ""), metrics) if metrics else [],
        [*comparison.notes, *_conclusion(comparison, limit)],
    ]
    return [line for block in blocks if block for line in ("", *block)][1:]


def comparison_json(comparison: Comparison, limit: float | None) -> dict[str, Any]:
    operations = comparison.operations
    failures = comparison.failures(limit) if limit is not None else []
    return {
        "fail_over": limit,
        "failed": bool(failures),
        "failures": [{"name": name, "change": change} for name, change in failures],
        "undecided": comparison.doubts(limit) if limit is not None else [],
        "duration_s": _plain_json(comparison.length_ns, SECOND),
        "device_time_s": _change_json(comparison.device_ns, SECOND),
        "kernels": [_operation_json(item) for item in operations if item.kind is Kind.KERNEL],
        "transfers": [_operation_json(item) for item in operations if item.kind is not Kind.KERNEL],
        "energy_j": {name: _change_json(change) for name, change in comparison.energy_j.items()},
        "metrics": {name: _change_json(change) for name, (_, change) in comparison.metrics.items()},
        "notes": comparison.notes,
    }


def describe_failures(failures: list[tuple[str, float]]) -> str:
    shown = [f"{short(name)} ({change:+.0%})" for name, change in failures[:5]]
    return ", ".join(shown) + f" and {len(failures) - 5} more" * (len(failures) > 5)


def _operation_table(heading: str, items: list[OperationChange]) -> list[str]:
    shown = [item for rank, item in enumerate(items) if rank < _MOST_ROWS or not item.minor]
    rows = [
        (
            short(item.name),
            item.verdict,
            _counts(item.launches),
            *_figures(item.best_ns, format_duration),
            *_figures(item.mean_ns, format_duration),
        )
        for item in shown
    ]
    columns = (
        heading,
        "Verdict",
        "Launches",
        "Best A",
        "Best B",
        "Change",
        "Mean A",
        "Mean B",
        "Change",
    )
    more = [f"and {len(items) - len(shown):,} smaller; --json has them all"] * (
        len(shown) < len(items)
    )
    return table(columns, rows, text_columns=2) + more if rows else []


def _row(name: str, change: Change, spell: Callable[[float | None], str]) -> tuple[str, ...]:
    direction = "higher" if (change.b or 0) > (change.a or 0) else "lower"
    return name, *_figures(change, spell), direction if change.real else ""


def _figures(change: Change, spell: Callable[[float | None], str]) -> tuple[str, str, str]:
    relative, text = change.relative, UNKNOWN
    if relative is not None and change.a:
        text = f"{round(relative, 2) or 0:+.0%}"
        if change.noise < 10 * abs(change.a):
            text += f" ±{change.noise / abs(change.a):.0%}"
    return spell(change.a), spell(change.b), text


def _counts(launches: Change) -> str:
    a, b = (f"{count or 0:.0f}" for count in launches[:2])
    return a if a == b else f"{a} -> {b}"


def _conclusion(comparison: Comparison, limit: float | None) -> list[str]:
    if not comparison.operations:
        return ["Neither side has any kernel or transfer."]
    lines = ["Best is a launch's time going by the fastest tenth; ± is what noise could explain."]
    if limit is not None and not comparison.failures(limit):
        over = f"over {100 * limit:g}% slower"
        if doubts := comparison.doubts(limit):
            lines.append(f"UNDECIDED: cannot tell whether {listed(doubts, 3, 'or')} is {over}.")
            lines.append("Against noise, use a quieter machine, more launches or several runs.")
        else:
            lines.append(f"Nothing is {over}.")
    return lines


def _operation_json(item: OperationChange) -> dict[str, Any]:
    return {
        "name": item.name,
        "verdict": item.verdict,
        "launches": _plain_json(item.launches),
        "total_s": _plain_json(item.total_ns, SECOND),
        "best_s": _change_json(item.best_ns, SECOND),
        "mean_s": _change_json(item.mean_ns, SECOND),
        "energy_j": _change_json(item.energy_j),
    }


def _plain_json(change: Change, unit: float = 1) -> dict[str, Any]:
    a, b = (None if value is None else value / unit for value in change[:2])
    return {"a": a, "b": b, "change": change.relative}


def _change_json(change: Change, unit: float = 1) -> dict[str, Any]:
    known = change.a and change.b is not None and math.isfinite(change.noise)
    noise = change.noise / abs(change.a) if known and change.a else None
    return {**_plain_json(change, unit), "noise": noise, "beyond_noise": change.real}
