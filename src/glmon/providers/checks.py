"""What a provider hands over, made safe to send.

A plugin's mistake must fail that plugin here, and not the encoder or the screen later. Text from
devices and processes is made printable on the way.
"""

from __future__ import annotations

import math
import re
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

from glmon.model.metrics import Burst, Metric, Process, Quality, Reason, Unavailable, Unit
from glmon.model.text import printable
from glmon.providers.plausible import is_possible

_ID = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")
_Number = TypeVar("_Number", int, float)


def id_part(text: str) -> str:
    """Any name, made fit to stand between two dots of a metric id."""
    return re.sub("[^a-z0-9]+", "_", text.lower()).strip("_")[:40] or "unnamed"


def checked_metric(metric: Metric, default_source: str, of_plugin: bool) -> Metric:
    if len(metric.id) > 200 or not _ID.fullmatch(metric.id):
        raise ValueError(f"{metric.id!r} is not a dotted metric id")
    return Metric(
        metric.id,
        Unit(metric.unit),
        printable(metric.label, 200),
        Quality(metric.quality),
        printable(metric.source or default_source, 200),
        _finite(metric.maximum, float),
        printable(metric.note),
        metric.unavailable and checked_reason(metric.unavailable, of_plugin),
    )


def checked_reason(reason: Unavailable, of_plugin: bool) -> Unavailable:
    evidence = (reason.evidence,) if isinstance(reason.evidence, str) else tuple(reason.evidence)
    if evidence is not reason.evidence:
        reason = replace(reason, evidence=evidence)
    # A plugin may give the advice in words alone, since it need not know of `needs_sudo`.
    in_words = (
        of_plugin and reason.reason == Reason.PERMISSION and "--sudo" in (reason.remedy or "")
    )
    return _checked_reason(reason, in_words or bool(reason.needs_sudo))


# The same few come back at every sample.
@lru_cache(maxsize=256)
def _checked_reason(reason: Unavailable, needs_sudo: bool) -> Unavailable:
    return Unavailable(
        Reason(reason.reason),
        printable(reason.summary, 200),
        tuple(map(printable, reason.evidence)),
        reason.remedy and printable(reason.remedy),
        printable(reason.detail),
        needs_sudo=needs_sudo,
    )


def checked_burst(burst: Burst, metric: Metric) -> Burst:
    kept = [
        (time_ns, value)
        for time_ns, value in zip(burst.times_ns, burst.values)
        if math.isfinite(value) and is_possible(value, metric.unit, metric.maximum)
    ]
    return Burst(burst.metric, tuple(int(t) for t, _ in kept), tuple(float(v) for _, v in kept))


def checked_process(process: Process) -> Process:
    return Process(
        int(process.pid),
        printable(process.name, 100),
        printable(process.user, 100),
        printable(process.command, 300),
        _finite(process.cpu_percent, float),
        _finite(process.memory_bytes, int),
        _finite(process.gpu_percent, float),
        _finite(process.gpu_memory_bytes, int),
    )


def _finite(value: float | None, kind: type[_Number]) -> _Number | None:
    return kind(value) if value is not None and math.isfinite(value) else None
