"""What `glmon diff` prints."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from glmon.analysis.change import Change
from glmon.analysis.comparison import Comparison, OperationChange
from glmon.analysis.gate import LEAST_SHARE, Doubt, GateFailure, Judgement
from glmon.model.clock import SECOND
from glmon.model.events import Kind
from glmon.model.metrics import ALWAYS_LISTED, ONE_CPU, Unit
from glmon.model.quantities import (
    UNKNOWN,
    format_duration,
    format_energy,
    format_value,
    listed,
    short,
)
from glmon.report.tables import spaced, table

_MOST_ROWS = 30
_MOST_REASONS = 5
_MAIN_METRICS = {metric.id for metric in ALWAYS_LISTED}


def comparison_lines(comparison: Comparison, judgement: Judgement | None) -> list[str]:
    operations = comparison.operations
    length = "Run's length", *_figures(comparison.length_ns, format_duration), ""
    whole: list[tuple[str, ...]] = [length]
    if operations:
        whole.append(_row("Device time, at best", comparison.device_best.change, format_duration))
        whole.append(_row("Device time, in all", comparison.device_total.change, format_duration))
    if (unexplained := comparison.unexplained.change).a or unexplained.b:
        whole.append(_row("  unexplained", unexplained, format_duration))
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
        table([("Whole", "A", "B", "Change", ""), *whole]),
        table([("Metric (mean)", "A", "B", "Change", ""), *metrics]) if metrics else [],
        [*comparison.notes, *_conclusion(comparison, judgement)],
    ]
    return spaced(blocks)[1:]


def comparison_json(comparison: Comparison, judgement: Judgement | None) -> dict[str, Any]:
    operations = comparison.operations
    failures, doubts = (judgement.failures, judgement.doubts) if judgement else ([], [])
    return {
        "fail_over": judgement and judgement.limit,
        "failed": bool(judgement and judgement.failed),
        "faults": list(judgement.faults) if judgement else [],
        "failures": [{"name": item.name, "change": item.change} for item in failures],
        "undecided": list(dict.fromkeys(doubt.name for doubt in doubts)),
        "undecided_reasons": [doubt._asdict() for doubt in doubts],
        "duration_s": _plain_json(comparison.length_ns, SECOND),
        "device_time_s": _change_json(comparison.device_best.change, SECOND),
        "device_total_s": _change_json(comparison.device_total.change, SECOND),
        "unexplained_s": _change_json(comparison.unexplained.change, SECOND),
        "kernels": [_operation_json(item) for item in operations if item.kind is Kind.KERNEL],
        "transfers": [_operation_json(item) for item in operations if item.kind is not Kind.KERNEL],
        "energy_j": {name: _change_json(change) for name, change in comparison.energy_j.items()},
        "metrics": {name: _change_json(change) for name, (_, change) in comparison.metrics.items()},
        "notes": comparison.notes,
    }


def objection(judgement: Judgement) -> str:
    """Why it is no pass, for standard error. Empty if it is one."""
    over = _over(judgement)
    lines = [f"cannot judge: {fault}" for fault in _some(judgement.faults)]
    if judgement.failures:
        lines.append(f"slower by {over}: {_describe_failures(judgement.failures)}")
    if not lines and judgement.doubts:
        lines = [f"undecided: could not judge {listed(_names(judgement.doubts))}"]
        lines += _reasons(judgement.doubts)
    return "\n".join(lines)


def _over(judgement: Judgement) -> str:
    return f"over {100 * judgement.limit:g}%"


def _some(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MOST_REASONS
    return [*lines[:_MOST_REASONS], f"and {more:,} more"] if more > 0 else list(lines)


def _describe_failures(failures: Sequence[GateFailure]) -> str:
    described = [
        f"{short(name)} ({change:+.0%}{': ' if detail else ''}{detail})"
        for name, change, detail in failures
    ]
    return ", ".join(_some(described))


def _names(doubts: Sequence[Doubt]) -> list[str]:
    return list(dict.fromkeys(doubt.name for doubt in doubts))


def _reasons(doubts: Sequence[Doubt]) -> list[str]:
    reasons = _some([f"{short(doubt.name)}: {doubt.why}." for doubt in doubts])
    remedies = dict.fromkeys(doubt.remedy for doubt in doubts)
    return [f"  {line}" for line in reasons] + [f"To decide it: {remedy}" for remedy in remedies]


def _operation_table(heading: str, items: list[OperationChange]) -> list[str]:
    shown = items[:_MOST_ROWS] + [item for item in items[_MOST_ROWS:] if item.share >= LEAST_SHARE]
    rows = [
        (
            short(item.name),
            item.verdict,
            _counts(item.launches),
            *_figures(item.best.change, format_duration),
            *_figures(item.mean.change, format_duration),
            _percent(item.worst) if _known(item.worst) else UNKNOWN,
        )
        for item in shown
    ]
    best, mean = ((f"{name} A", f"{name} B", "Change") for name in ("Best", "Mean"))
    lines = table([(heading, "Verdict", "Launches", *best, *mean, "At most"), *rows], 2)
    if len(shown) < len(items):
        lines.append(f"and {len(items) - len(shown):,} smaller; --json has them all")
    return lines if rows else []


def _row(name: str, change: Change, spell: Callable[[float | None], str]) -> tuple[str, ...]:
    direction = "higher" if (change.b or 0) > (change.a or 0) else "lower"
    return name, *_figures(change, spell), direction if change.real else ""


def _figures(change: Change, spell: Callable[[float | None], str]) -> tuple[str, str, str]:
    return spell(change.a), spell(change.b), _change_text(change)


def _change_text(change: Change) -> str:
    relative = change.relative
    if relative is None or not change.a:
        return UNKNOWN
    noise = change.noise / abs(change.a)
    # Nothing falls by over 100%, so a range that reaches so far would be nonsense.
    if round(noise, 2) < 1 + min(round(relative, 2), 0):
        return f"{_percent(relative)} ±{noise:.0%}" if noise else _percent(relative)
    return _percent(relative) if change.real else "unclear"


def _percent(share: float | None) -> str:
    return f"{round(share or 0, 2) or 0:+.0%}"


def _known(share: float | None) -> bool:
    return share is not None and math.isfinite(share)


def _counts(launches: Change) -> str:
    a, b = (f"{count or 0:.0f}" for count in launches[:2])
    return a if a == b else f"{a} -> {b}"


def _conclusion(comparison: Comparison, judgement: Judgement | None) -> list[str]:
    lines = ["Neither side has any kernel or transfer."]
    if comparison.operations:
        lines = [
            "Best is a launch's time going by the fastest tenth; ± is what noise could explain;",
            "At most is the slowdown that noise could hide.",
        ]
    if judgement is None:
        return lines
    over = _over(judgement)
    lines += [f"CANNOT JUDGE: {fault}." for fault in _some(judgement.faults)]
    if judgement.failures:
        lines.append(f"SLOWER by {over}: {_describe_failures(judgement.failures)}.")
    elif judgement.doubts:
        names = listed(_names(judgement.doubts), 3, "or")
        lines.append(f"UNDECIDED: cannot tell whether {names} is {over} slower.")
        lines += _reasons(judgement.doubts)
    elif judgement.spared and not judgement.faults:
        lines.append(
            f"The device's work is not {over} slower. These are, but each has under"
            f" {LEAST_SHARE:.0%} of its time: {_describe_failures(judgement.spared)}."
        )
    elif not judgement.faults:
        lines.append(f"Nothing is {over} slower.")
    return lines


def _operation_json(item: OperationChange) -> dict[str, Any]:
    return {
        "name": item.name,
        "verdict": item.verdict,
        "launches": _plain_json(item.launches),
        "total_s": _plain_json(item.total_ns, SECOND),
        "best_s": _change_json(item.best.change, SECOND),
        "mean_s": _change_json(item.mean.change, SECOND),
        "at_most": item.worst if _known(item.worst) else None,
        "energy_j": _change_json(item.energy_j),
    }


def _plain_json(change: Change, unit: float = 1) -> dict[str, Any]:
    a, b = (None if value is None else value / unit for value in change[:2])
    return {"a": a, "b": b, "change": change.relative}


def _change_json(change: Change, unit: float = 1) -> dict[str, Any]:
    known = change.a and change.b is not None and math.isfinite(change.noise)
    noise = change.noise / abs(change.a) if known and change.a else None
    return {**_plain_json(change, unit), "noise": noise, "beyond_noise": change.real}
