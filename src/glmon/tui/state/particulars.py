"""All that the detail of one kernel, transfer, build or wait shows, other than its costs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmon.analysis.detail import Detail
from glmon.analysis.membership import variant_phases
from glmon.analysis.sites import SiteShare
from glmon.analysis.study import Study
from glmon.report.builds import BuildRow, build_rows


@dataclass(frozen=True, eq=False)
class Particulars:
    #: None if no launch was timed.
    detail: Detail | None
    sites: list[SiteShare]
    builds: list[BuildRow]
    #: Its time by the phases that it was enqueued in, the largest share first. Empty if none.
    phases: list[tuple[tuple[str, ...], float]]


def particulars_of(study: Study, operation: int) -> Particulars:
    if detail := study.detail(operation):
        # The sizes of its builds come from these. A reading of all kernels may miss a rare one.
        study.launches = detail.launches
    builds = build_rows(study).get(operation, []) if operation in study.builds else []
    return Particulars(detail, study.sites.get(operation, []), builds, _phases(study, operation))


def _phases(study: Study, operation: int) -> list[tuple[tuple[str, ...], float]]:
    mine = study.durations[study.durations["operation"] == operation]
    totals = np.bincount(mine["variant"], mine["total_ns"])
    times: dict[tuple[str, ...], float] = {}
    for number in np.flatnonzero(totals).tolist():
        phases = variant_phases(study.timeline, number)
        times[phases] = times.get(phases, 0) + float(totals[number] / totals.sum())
    return sorted(times.items(), key=lambda item: -item[1]) if any(times) else []
