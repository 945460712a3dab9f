"""Which of a timeline's rows belong to a phase."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from glmon.analysis.kernels import Rows
from glmon.model.events import Kind
from glmon.model.timeline import Timeline

Mask = NDArray[np.bool_]


def range_ids(timeline: Timeline) -> dict[str, int]:
    """By a phase's name, the id of the operation whose events are its ranges."""
    return {o.name: o.id for o in timeline.operations.values() if o.kind is Kind.PHASE}


def phase_names(timeline: Timeline) -> list[str]:
    """In the order in which they first appeared."""
    enclosing = (name for variant in timeline.variants.values() for name in variant.phases)
    return list(dict.fromkeys([*range_ids(timeline), *enclosing]))


def variant_phases(timeline: Timeline, variant_id: int) -> tuple[str, ...]:
    variant = timeline.variants.get(variant_id)
    return variant.phases if variant else ()


def phase_sets(timeline: Timeline) -> NDArray[np.int64]:
    """By variant id, the first variant with the same phases. Look ids up with `mode="clip"`."""
    firsts: dict[tuple[str, ...], int] = {(): 0}
    table = np.zeros(max(timeline.variants) + 2, np.int64)
    for variant in timeline.variants.values():
        table[variant.id] = firsts.setdefault(variant.phases, variant.id)
    return table


class Membership:
    """Of all these phases at once. A range belongs to its own phase, and to those around it."""

    def __init__(self, timeline: Timeline, *names: str) -> None:
        self.names = names
        ids, variants = range_ids(timeline), timeline.variants.values()
        self._phases = [
            (ids.get(name, -1), [variant.id for variant in variants if name in variant.phases])
            for name in names
        ]

    def of(self, rows: Rows) -> Mask:
        chosen = np.ones(len(rows), bool)
        for operation, variants in self._phases:
            chosen &= np.isin(rows["variant"], variants) | (
                rows["operation"].astype(int) == operation
            )
        return chosen

    def ranges(self, rows: Rows) -> Mask:
        """Only its own, and not those of other phases inside them."""
        return self.of(rows) & np.isin(rows["operation"], [i for i, _ in self._phases])

    def kept(self, rows: Rows) -> Rows:
        return rows.compress(self.of(rows))
