"""The calls that fail in one set of runs, and did not in another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from glmon.analysis.failures import FailedCalls
from glmon.analysis.profile import Profile


class FailureChange(NamedTuple):
    #: As it was in the first run of B that has it, or else of A.
    failed: FailedCalls
    #: Its calls in a run, on average. None for a side whose recordings do not tell.
    a: float | None
    b: float | None

    @property
    def is_new(self) -> bool | None:
        return None if self.a is None or self.b is None else not self.a


def failure_changes(a: Sequence[Profile], b: Sequence[Profile]) -> list[FailureChange]:
    """One for each call and error on either side, the new ones first."""
    firsts: dict[tuple[str, int], FailedCalls] = {}
    for run in *b, *a:
        for key, failed in (run.failures or {}).items():
            firsts.setdefault(key, failed)

    def calls(key: tuple[str, int], side: Sequence[Profile]) -> float | None:
        known = [run.failures for run in side if run.failures is not None]
        return sum(its[key].calls for its in known if key in its) / len(known) if known else None

    changes = [FailureChange(each, calls(key, a), calls(key, b)) for key, each in firsts.items()]
    return sorted(changes, key=lambda change: not change.is_new)
