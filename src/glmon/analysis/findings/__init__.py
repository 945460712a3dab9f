"""A few plain sentences about a run, each with its evidence. docs/analysis.md lists the rules."""

from __future__ import annotations

from collections import Counter

from glmon.analysis.attribution import Attribution
from glmon.analysis.findings import device, host, timings, work_groups
from glmon.analysis.findings.clues import Clues, Finding, paces_of
from glmon.analysis.launches import Launches
from glmon.analysis.occupancy import Occupancy
from glmon.analysis.scope import Scope

__all__ = ["Finding", "find"]

_RULES = (
    host.device_waited,
    host.small_launches,
    host.transfers_dominate,
    host.builds_dominate,
    device.bandwidth_bound,
    device.slowed_down,
    device.quota_ran_out,
    timings.slow_first_launch,
    timings.irregular_timings,
    work_groups.work_group_size,
)
_MOST = 8
_MOST_OF_A_KIND = 3


def find(
    scope: Scope, occupancy: Occupancy, attribution: Attribution, launches: Launches
) -> list[Finding]:
    """The most time at stake first."""
    clues = Clues(scope, occupancy, attribution, launches, list(paces_of(scope, launches)))
    seen: Counter[str] = Counter()
    kept = []
    for finding in sorted((f for rule in _RULES for f in rule(clues)), key=lambda f: -f.stake_ns):
        seen[finding.id] += 1
        if seen[finding.id] <= _MOST_OF_A_KIND:
            kept.append(finding)
    return kept[:_MOST]
