"""Which launches of one name ran the same build, also in a recording that does not say."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from glmon.analysis.builds import build_numbers
from glmon.analysis.kernels import Rows
from glmon.analysis.launches import enqueued_ns, groups_of, local_keys, pids_of
from glmon.analysis.readings import Integers
from glmon.analysis.scope import Scope
from glmon.model.events import Kind


def build_keys(scope: Scope, events: Rows) -> Integers:
    """For each event, a number that it shares with the launches of its name and its build.

    Positive where the build is known. Otherwise it counts down from 0 at each evident rebuild,
    which takes the events of all operations, in order of starting.
    """
    keys = build_numbers(scope.timeline, events["variant"]).astype(np.int64)
    unknown = np.flatnonzero((keys == 0) & scope.is_of_kind(events["operation"], Kind.KERNEL))
    builds = scope.is_of_kind(events["operation"], Kind.BUILD)
    if len(unknown) and builds.any():
        keys[unknown] = -_rebuilds_before(scope, events[unknown], events[builds])
    return keys


def builds_before(scope: Scope, launches: Rows, builds: Rows) -> Integers:
    """How many of its own program's builds had ended when each launch was enqueued."""
    counts = np.zeros(len(launches), np.int64)
    pids, builders = pids_of(scope, launches), pids_of(scope, builds)
    at_ns = enqueued_ns(launches)
    for pid in np.unique(builders).tolist():
        mine = pids == pid
        counts[mine] = np.sort(builds["end_ns"][builders == pid]).searchsorted(at_ns[mine], "right")
    return counts


def firsts_of(*columns: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Marks the first row with each combination of values."""
    firsts = np.zeros(len(columns[0]), bool)
    firsts[np.unique(groups_of(*columns), return_index=True)[1]] = True
    return firsts


def _rebuilds_before(scope: Scope, launches: Rows, builds: Rows) -> Integers:
    """A program that builds its kernels one by one rebuilds none of them, so a build is not enough.

    This name must have a new work-group size after it. Or else the build brought no new name, and
    this one was launched first, or has sizes that could be taken for the build's doing.
    """
    pids = pids_of(scope, launches)
    names = groups_of(pids, launches["operation"])
    stretches = groups_of(pids, builds_before(scope, launches, builds))
    is_new, resized = firsts_of(names), firsts_of(names, local_keys(launches))
    brought_a_name = np.bincount(stretches, is_new)[stretches] > 0
    suspect = firsts_of(stretches) | (np.bincount(names, resized)[names] > 1)
    rebuilt = firsts_of(names, stretches) & ~is_new & (resized | (suspect & ~brought_a_name))
    order = np.argsort(names, kind="stable")
    so_far = np.cumsum(rebuilt[order])
    counts = np.empty(len(launches), np.int64)
    counts[order] = so_far - np.maximum.accumulate(np.where(is_new[order], so_far, 0))
    return counts
