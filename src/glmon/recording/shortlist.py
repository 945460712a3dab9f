"""Keeps a second's rows small past `--max-size`, however many kernels ran in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from glmon.history import rows
from glmon.history.levels import Level
from glmon.history.names import OVERFLOW
from glmon.history.rows import Rows
from glmon.model.clock import SECOND
from glmon.model.events import Kind, Operation

MOST_KERNELS = 32
OVERFLOW_NOTE = f"size limit: all but {MOST_KERNELS} kernels are now (other kernels)"
# A kernel keeps its place while it runs, so that its seconds are not named only now and then.
_IDLE_NS = 100 * SECOND
_DETAILS = frozenset(("operation", "variant", "local_x", "local_y", "local_z", "subject"))


class Shortlist:
    """The kernels that each second's rows still name. The others count as "(other kernels)"."""

    def __init__(self) -> None:
        #: When a kernel first found no place.
        self.overflowed_ns: int | None = None
        self._last_seen_ns: dict[int, int] = {}

    def fold(
        self, held: Mapping[Level, Rows], operations: Sequence[Operation]
    ) -> dict[Level, Rows]:
        named = {level: found for level, found in held.items() if "operation" in rows.fields(found)}
        if not named:
            return dict(held)
        kernels = [item.id for item in operations if item.kind is Kind.KERNEL]
        self._update(list(named.values()), set(kernels))
        unlisted = np.setdiff1d(kernels, list(self._last_seen_ns))
        return {**held, **{level: _folded(found, unlisted) for level, found in named.items()}}

    def _update(self, pieces: Sequence[Rows], kernels: set[int]) -> None:
        now_ns = max(rows.extent(piece)[1] for piece in pieces)
        seen, places = np.unique(
            np.concatenate([piece["operation"] for piece in pieces]), return_inverse=True
        )
        busy_ns = [
            piece["busy_ns"] if "busy_ns" in rows.fields(piece) else np.zeros(len(piece))
            for piece in pieces
        ]
        busiest = seen[np.argsort(-np.bincount(places, np.concatenate(busy_ns)), kind="stable")]
        running = dict.fromkeys((n for n in busiest.tolist() if n in kernels), now_ns)
        listed = {
            number: running.get(number, last_ns)
            for number, last_ns in self._last_seen_ns.items()
            if number in running or now_ns - last_ns < _IDLE_NS
        }
        newcomers = [number for number in running if number not in listed]
        if self.overflowed_ns is None and len(listed) + len(newcomers) > MOST_KERNELS:
            self.overflowed_ns = min(rows.extent(piece)[0] for piece in pieces)
        self._last_seen_ns = listed | dict.fromkeys(newcomers[: MOST_KERNELS - len(listed)], now_ns)


def _folded(found: Rows, unlisted: Rows) -> Rows:
    others = np.isin(found["operation"], unlisted)
    if not others.any():
        return found
    rest = found[others]
    for name in _DETAILS & set(rows.fields(rest)):
        rest[name] = OVERFLOW
    return rows.join([found[~others], rows.merge(rest, SECOND)])
