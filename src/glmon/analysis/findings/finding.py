"""What a finding is, and what the rules that make them are given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from glmon.analysis.attribution import Attribution
from glmon.analysis.findings.pace import Pace
from glmon.analysis.kernels import OperationStats, Rows
from glmon.analysis.launches import Launches
from glmon.analysis.occupancy import Occupancy
from glmon.analysis.scope import Scope
from glmon.model.events import Kind, Operation

_MOST_KERNELS = 8
_LEAST_SHARE = 0.05


@dataclass(frozen=True)
class Finding:
    #: Stable, for scripts: "device_waited". Several findings may share one.
    id: str
    #: One or two plain sentences.
    message: str
    #: Never empty. Each is a short sentence of figures.
    evidence: tuple[str, ...]
    start_ns: int
    end_ns: int
    #: About how much time is at stake, by which findings are ranked.
    stake_ns: float
    operation: Operation | None = None


class Clues(NamedTuple):
    scope: Scope
    occupancy: Occupancy
    attribution: Attribution
    launches: Launches
    paces: list[Pace]

    def main_kernels(self) -> list[OperationStats]:
        """Those that take enough of the time to be worth a reader's attention."""
        kernels = self.scope.of_kind(Kind.KERNEL)
        least_ns = _LEAST_SHARE * total_ns(kernels)
        # Id 0 is many kernels under one name.
        return [
            item
            for item in kernels[:_MOST_KERNELS]
            if item.operation.id and item.total_ns and item.total_ns >= least_ns
        ]


def total_ns(stats: list[OperationStats]) -> float:
    return sum(item.total_ns or 0 for item in stats)


def extent(rows: Rows) -> tuple[int, int]:
    return int(rows["start_ns"].min()), int(rows["end_ns"].max())
