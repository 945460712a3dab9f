"""A few plain sentences about a run, each with its evidence. docs/analysis.md lists the rules."""

from __future__ import annotations

from collections import Counter

from glmon.analysis.attribution import Attribution
from glmon.analysis.findings import (
    compiling,
    device,
    gaps,
    growth,
    overhead,
    timings,
    transfers,
    work_groups,
)
from glmon.analysis.findings.clues import Clues, Finding
from glmon.analysis.launches import Launches
from glmon.analysis.occupancy import Occupancy
from glmon.analysis.scope import Scope

__all__ = ["Finding", "find"]

_RULES = (
    gaps.idle_device,
    overhead.small_launches,
    transfers.costly_transfers,
    compiling.costly_compiling,
    growth.memory_growth,
    device.bandwidth_bound,
    device.slowed_down,
    device.quota_ran_out,
    timings.irregular_timings,
    work_groups.work_group_size,
)
_MOST = 8
_MOST_OF_A_KIND = 3


def find(
    scope: Scope,
    occupancy: Occupancy,
    attribution: Attribution,
    launches: Launches,
    surroundings: Scope,
) -> list[Finding]:
    """The most time at stake first, but irregular timings last: the others often explain them."""
    clues = Clues(scope, occupancy, attribution, launches, surroundings)
    ranked = sorted(
        (finding for rule in _RULES for finding in rule(clues)),
        key=lambda finding: (finding.id == timings.IRREGULAR_TIMINGS, -finding.stake_ns),
    )
    # Every kind has a place before any has a second.
    seen: Counter[str] = Counter()
    turns = []
    for place, finding in enumerate(ranked):
        seen[finding.id] += 1
        if seen[finding.id] <= _MOST_OF_A_KIND:
            turns.append((seen[finding.id] > 1, place))
    return [ranked[place] for place in sorted(place for _, place in sorted(turns)[:_MOST])]
