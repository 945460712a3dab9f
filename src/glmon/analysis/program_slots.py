"""Whose the values of a `program.N` metric are over a range, given that slots are used again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from glmon.analysis.scope import Scope
from glmon.model.metrics import Metric
from glmon.model.program_metrics import FIGURES, PROGRAM_METRIC, Owner, owner_of, program_metric

#: A stretch of no more samples than this is read, and a longer one halved.
_FEW_SAMPLES = 256


def slot_owners(scope: Scope) -> dict[int, Owner | None]:
    """For each slot that has values in the scope: its one program, or None if it had several."""
    by_slot: dict[int, list[str]] = {}
    for metric_id in scope.summaries:
        if match := PROGRAM_METRIC.match(metric_id):
            by_slot.setdefault(int(match[1]), []).append(metric_id)
    owners = {}
    for slot, metric_ids in by_slot.items():
        first, last = (_outermost_owner(scope, metric_ids, last=last) for last in (False, True))
        owners[slot] = first if first == last else None
    return owners


def with_true_owners(scope: Scope, catalogue: Mapping[str, Metric]) -> dict[str, Metric]:
    """Programs' metrics are labelled for the whole scope, and left out if they tell nothing."""
    found = {
        metric_id: metric
        for metric_id, metric in catalogue.items()
        if not PROGRAM_METRIC.match(metric_id) or metric.unavailable
    }
    for slot, owner in sorted(slot_owners(scope).items()):
        for figure, (unit, words) in FIGURES.items():
            if (metric_id := f"program.{slot}.{figure}") in scope.summaries:
                label = f"Several programs (slot {slot}) {words}"
                label = program_metric(slot, figure, owner).label if owner else label
                source = catalogue[metric_id].source if metric_id in catalogue else ""
                found[metric_id] = Metric(metric_id, unit, label, source=source)
    return found


def comparable_names(scope: Scope, metric_ids: Iterable[str]) -> dict[str, str]:
    """By id, names that mean the same in another run: "program.train.py.cpu" for a slot's.

    There is none for a slot that had several programs, or a name that several programs had.
    """
    owners = slot_owners(scope)
    uses = Counter(owner.name for owner in owners.values() if owner)
    names = {}
    for metric_id in metric_ids:
        if not (match := PROGRAM_METRIC.match(metric_id)):
            names[metric_id] = metric_id
        elif (owner := owners.get(int(match[1]))) and uses[owner.name] == 1:
            names[metric_id] = f"program.{owner.name}.{match[2]}"
    return names


def _outermost_owner(scope: Scope, metric_ids: list[str], *, last: bool) -> Owner | None:
    """Of the first sample that has any of those values, or of the last."""
    timeline, start_ns, end_ns = scope.whole, scope.start_ns, scope.end_ns
    while end_ns - start_ns > _FEW_SAMPLES * max(scope.state.interval_ns, 1):
        middle_ns = (start_ns + end_ns) // 2
        halves = (start_ns, middle_ns), (middle_ns, end_ns)
        outer, inner = reversed(halves) if last else halves
        start_ns, end_ns = outer if timeline.summaries(*outer, metric_ids) else inner
    ends = [
        time_ns
        for metric_id in metric_ids
        for time_ns in timeline.readings(metric_id, start_ns, end_ns).end_ns.tolist()
    ]
    if not ends:
        return None
    # A catalogue applies to the sample that it came with, and has the time of that sample's end.
    metric = timeline.state(max(ends) if last else min(ends)).catalogue.get(metric_ids[0])
    return owner_of(metric) if metric else None
