"""What a finding is, and the facts about a run that the rules which make findings share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmon.analysis.attribution import Attribution
from glmon.analysis.builds import build_label
from glmon.analysis.findings.late_compiles import LateCompiles, late_compiles
from glmon.analysis.findings.paces import Pace, paces_of
from glmon.analysis.findings.places import Whereabouts, place_of_calls
from glmon.analysis.hardware import Hardware
from glmon.analysis.kernels import OperationStats, Rows, total_ns
from glmon.analysis.launches import Launches, groups_of, read_launches, work_items
from glmon.analysis.occupancy import Occupancy
from glmon.analysis.readings import Integers
from glmon.analysis.rebuilds import build_keys
from glmon.analysis.scope import DEVICE_WORK, Scope
from glmon.model.calls import Site
from glmon.model.clock import MILLISECOND
from glmon.model.cuda_words import shared_api, worded
from glmon.model.events import Kind, Operation, Timing
from glmon.model.frozen import frozen
from glmon.model.quantities import short

#: Less time than this is nobody's problem.
WORTH_SAYING_NS = 50 * MILLISECOND
CACHE_MISSES = "cpu.cache_misses"
_MOST_KERNELS = 8
#: Of the kernels' time, and of all the device's work.
_LEAST_SHARE, _LEAST_SHARE_OF_WORK = 0.05, 0.01
_MOST_SETS = 8
#: Global sizes this close are one problem, padded to different work-group sizes.
_PADDING = 1.1


@frozen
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
    #: The one place in the program that it is about. Where several are, the evidence names them.
    site: Site | None = None
    #: The named ranges that it all but wholly lies in, the outermost first.
    phases: tuple[str, ...] = ()

    def at(self, place: Whereabouts) -> Finding:
        evidence = self.evidence + place.evidence
        return replace(self, evidence=evidence, site=place.site, phases=place.phases)


class Alike(NamedTuple):
    """Launches of one build of a kernel on one device, over about as many work-items each."""

    operation: Operation
    hardware: Hardware
    launches: Launches
    #: The kernel's, with what says which launches these are where it has others.
    name: str


@dataclass
class Clues:
    scope: Scope
    occupancy: Occupancy
    attribution: Attribution
    launches: Launches
    #: The scope itself, or for one phase, all that happened from its start to its end.
    surroundings: Scope

    @cached_property
    def everything(self) -> Launches:
        """Those of `surroundings`."""
        return (
            self.launches if self.surroundings is self.scope else read_launches(self.surroundings)
        )

    @cached_property
    def paces(self) -> list[Pace]:
        return list(paces_of(self.scope, self.launches, self.everything))

    @cached_property
    def late(self) -> LateCompiles:
        return late_compiles(self.scope, self.launches, self.paces)

    @cached_property
    def build_keys(self) -> Integers:
        """One for each of `launches`."""
        return build_keys(self.scope, self.launches.events)

    def running_ns(self, *kinds: Kind) -> float:
        """The time of these kinds of work, without the compiling that hid in kernels."""
        hidden_ns = float(self.late.hidden_ns.sum()) if Kind.KERNEL in kinds else 0
        return max(total_ns(self.scope.of_kind(*kinds)) - hidden_ns, 0)

    def main_kernels(self) -> list[OperationStats]:
        """Those that take enough of the time to be worth a reader's attention."""
        least_ns = max(
            _LEAST_SHARE * self.running_ns(Kind.KERNEL),
            _LEAST_SHARE_OF_WORK * self.running_ns(*DEVICE_WORK),
            1,
        )
        # Id 0 is many kernels under one name.
        return [
            item
            for item in self.scope.of_kind(Kind.KERNEL)
            if item.operation.id and (item.total_ns or 0) >= least_ns
            if (item.total_ns or 0) - self.late.hidden_in(item.operation.id) >= least_ns
        ][:_MOST_KERNELS]

    def api_of(self, rows: Rows) -> str:
        """Empty unless their operations are all of one."""
        operations = self.scope.timeline.operations
        return shared_api(operations[each].api for each in np.unique(rows["operation"]).tolist())

    def rows_of(self, *operations: Operation) -> Rows:
        durations = self.scope.durations
        return durations[np.isin(durations["operation"], [each.id for each in operations])]

    def place_of(self, launches: Launches) -> Whereabouts:
        events = launches.events
        return place_of_calls(self.scope, events, launches.durations_ns * events["weight"])

    @property
    def among(self) -> str:
        """Follows a figure that was added up from `launches`."""
        return "" if self.launches.complete else " in excerpts from across the run"


def extent(rows: Rows) -> tuple[int, int]:
    return int(rows["start_ns"].min()), int(rows["end_ns"].max())


def alike_launches(clues: Clues, operation: Operation, compiling: bool = False) -> Iterator[Alike]:
    """The sets that took the most time first. A larger problem taking longer is no finding.

    Launches with late compiling inside them are left out, unless `compiling`.
    """
    every = clues.launches.events
    wanted = (every["operation"] == operation.id) & (every["timing"] != Timing.HOST.value)
    if not compiling:
        wanted &= ~clues.late.inflates(every)
    launches, builds = clues.launches.where(wanted), clues.build_keys[wanted]
    events = launches.events
    if not len(events):
        return
    sizes, size_of_event = np.unique(work_items(events), return_inverse=True)
    firsts = [0]
    while (largest_alike := sizes[firsts[-1]] * _PADDING) < sizes[-1]:
        firsts.append(int(np.searchsorted(sizes, largest_alike, "right")))
    devices = clues.scope.hardware_index(events["queue"])
    sets = groups_of(devices, builds, np.searchsorted(firsts, size_of_event, "right"))
    times_ns = np.bincount(sets, launches.durations_ns * events["weight"])
    items = worded("work-items", operation.api)
    for number in np.argsort(-times_ns, kind="stable")[:_MOST_SETS].tolist():
        chosen = sets == number
        name = short(operation.label)
        if len(firsts) > 1:
            name += f" over {sizes[size_of_event[chosen]].min():,.0f} {items}"
        if np.ptp(builds):
            name += _which_build(clues.scope, operation, int(events["variant"][chosen][0]))
        hardware = clues.scope.hardware[devices[chosen][0]]
        yield Alike(operation, hardware, launches.where(chosen), name)


def why_unmeasured(scope: Scope, metric_id: str) -> str:
    """Empty if the metric has readings that could show something."""
    if len(scope.readings(metric_id).values):
        return ""
    metric = scope.state.catalogue.get(metric_id)
    if metric and metric.unavailable:
        return metric.unavailable.summary
    return "only a nominal value" if metric_id in scope.summaries else "not measured"


def _which_build(scope: Scope, operation: Operation, variant: int) -> str:
    for stats in scope.builds.get(operation.id, ()):
        if variant in stats.variants:
            return f" (build {build_label(stats.build)})"
    return " (in one of its builds)"
