"""The one way in: everything that can be said of a stretch of one timeline."""

from __future__ import annotations

from functools import cached_property
from typing import Protocol

from glmon.analysis.attribution import Attribution, attribute
from glmon.analysis.detail import Detail, WorkSize, detail_of, work_sizes
from glmon.analysis.findings import Finding, find
from glmon.analysis.launches import Launches, read_launches
from glmon.analysis.occupancy import Occupancy
from glmon.analysis.scope import Scope


class Origin(Protocol):
    """What a recording says of itself. Ask it last, since reading it may find damage."""

    path: str
    command: tuple[str, ...]
    damaged: bool

    @property
    def ending(self) -> str | None: ...

    @property
    def continues(self) -> bool: ...


class Study(Scope):
    """`Study(timeline, start_ns, end_ns)`. Parts are worked out when first read, and kept."""

    @cached_property
    def attribution(self) -> Attribution:
        return attribute(self, self._occupancy)

    @cached_property
    def findings(self) -> list[Finding]:
        return find(self, self._occupancy, self.attribution, self.launches)

    @cached_property
    def work_sizes(self) -> dict[int, list[WorkSize]]:
        """By operation id."""
        return work_sizes(self.durations, self.launches)

    @cached_property
    def launches(self) -> Launches:
        return read_launches(self)

    def detail(self, operation_id: int) -> Detail | None:
        """None if no launch of it was timed."""
        return detail_of(self, operation_id)

    def excerpted_detail(self, operation_id: int) -> Detail | None:
        """For many kernels at once: it shares one reading of events, which may miss a rare one."""
        return detail_of(self, operation_id, self.launches)

    @cached_property
    def _occupancy(self) -> Occupancy:
        return Occupancy(self)
