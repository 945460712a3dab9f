"""Missing metrics, grouped by cause, for the report, the page, the screen and doctor."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum

from glmon.model.metrics import Metric, Unavailable


class Same(IntEnum):
    """How far the causes in one group agree. Each level takes in those before it."""

    SUMMARY = 1  # With the reason and the remedy.
    EXPLANATION = 2
    EVIDENCE = 3


def group_missing(metrics: Iterable[Metric], same: Same) -> list[tuple[Unavailable, list[Metric]]]:
    """Each group has the cause of its first metric. They are in order of first appearance."""
    groups: dict[object, tuple[Unavailable, list[Metric]]] = {}
    for metric in metrics:
        if why := metric.unavailable:
            levels = (why.reason, why.summary, why.remedy), why.detail, why.evidence
            groups.setdefault(levels[:same], (why, []))[1].append(metric)
    return list(groups.values())
