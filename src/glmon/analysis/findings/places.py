"""Where in a program a finding lies: its call site, and its phases."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glmon.analysis.findings.paces import union_of
from glmon.analysis.kernels import Rows
from glmon.analysis.launches import enqueued_ns, pids_of
from glmon.analysis.membership import variant_phases
from glmon.analysis.readings import Integers, amount_within, lengths_ns
from glmon.analysis.scope import Scope
from glmon.analysis.sites import SiteShare, counted, place_of, sites_by_operation
from glmon.model.calls import Frame, Site
from glmon.model.clock import MILLISECOND
from glmon.model.events import Kind
from glmon.model.timeline import Readings

#: A site or a phase is the one concerned if it has this share.
NEARLY_ALL = 0.9
_MOST_SITES = 3
#: Between a call's own time and its command's enqueue time, which is from the device's clock.
_SLACK_NS = MILLISECOND


class Whereabouts(NamedTuple):
    site: Site | None = None
    phases: tuple[str, ...] = ()
    #: A sentence, where it is shared by several sites.
    evidence: tuple[str, ...] = ()


def place_of_calls(scope: Scope, rows: Rows, weights: NDArray[np.number]) -> Whereabouts:
    """Of events or histogram rows, by the sites of all calls in their programs and phases."""
    counts = _site_counts(scope, rows, scope.counts)
    if not len(counts) and any(scope.limits):
        counts = _site_counts(scope, rows, scope.timeline.counts())
    totals = np.bincount(rows["operation"], weights)
    sites: dict[Frame, SiteShare] = {}
    for operation, shares in sites_by_operation(scope.timeline.subjects, counts).items():
        for site, share in shares:
            known = sites.get(place_of(site), SiteShare(site, 0))
            part = share * totals[operation] / max(totals.sum(), 1)
            sites[place_of(site)] = known._replace(share=known.share + part)
    ranked = sorted(sites.values(), key=lambda each: -each.share)
    phases = phases_of(scope, rows, weights)
    if not ranked:
        return Whereabouts(None, phases)
    # A rare site may still be the very one that a few chosen launches came from.
    if ranked[0].share >= NEARLY_ALL and (len(ranked) == 1 or _are_most_calls(scope, rows)):
        return Whereabouts(ranked[0].site, phases)
    named = [f"{site} ({share:.0%})" for site, share in ranked[:_MOST_SITES]]
    more = ", and elsewhere" * (len(ranked) > _MOST_SITES or len(ranked) == 1)
    return Whereabouts(None, phases, (f"Such calls come from {', '.join(named)}{more}.",))


def place_of_events(scope: Scope, events: Rows, weights: NDArray[np.number]) -> Whereabouts:
    """Of some of an operation's commands, by the sites that were called as they were enqueued."""
    place = place_of_calls(scope, events, weights)
    if not place.evidence:
        return place
    from_ns, to_ns = _call_times(scope, events)
    limits = int(from_ns.min()), int(to_ns.max())
    chunks = [_site_counts(scope, events, c) for c in scope.timeline.counts_over_time(*limits)]
    counts = np.concatenate([scope.counts[:0], *chunks])
    choices = [counts]
    if scope.is_of_kind(events["operation"], Kind.TRANSFER).all() and events["bytes"].all():
        # Lines that take turns are told apart by what they move.
        least, most = int(events["bytes"].min()), int(events["bytes"].max())
        each = counts["amount"] / np.maximum(counts["number"], 1)
        alike, enough = (each >= least) & (each <= most), counts["amount"] >= least
        choices = [counts[alike], counts[enough], counts]
    for choice in choices:
        if site := _called_then(scope, choice, events, weights):
            return Whereabouts(site, place.phases)
    return place


def _called_then(
    scope: Scope, counts: Rows, events: Rows, weights: NDArray[np.number]
) -> Site | None:
    """The only site of these that was being called when most of the events were enqueued."""
    times_ns = _call_times(scope, events)
    sites: dict[Frame, Site] = {}
    possible: dict[Frame, NDArray[np.bool_]] = {}
    for site, its in counted(Site, scope.timeline.subjects, counts):
        sites.setdefault(place_of(site), site)
        for operation in np.unique(its["operation"]).tolist():
            during = _during(its[its["operation"] == operation], *times_ns)
            mask = possible.setdefault(place_of(site), np.zeros(len(events), bool))
            mask |= during & (events["operation"] == operation)
    alone = sum(possible.values(), np.zeros(len(events), int)) == 1
    if weights[alone].sum() >= weights.sum() / 2:
        for frame, mask in possible.items():
            if weights[mask & alone].sum() >= NEARLY_ALL * weights[alone].sum():
                return sites[frame]
    return None


def phases_of(scope: Scope, rows: Rows, weights: NDArray[np.number]) -> tuple[str, ...]:
    """Those in which nearly all of the rows' weight was enqueued."""
    totals = np.bincount(rows["variant"], weights)
    shares: dict[str, float] = {}
    for number in np.argsort(-totals)[: np.count_nonzero(totals > 0)].tolist():
        for name in variant_phases(scope.timeline, number):
            shares[name] = shares.get(name, 0) + totals[number]
    return tuple(name for name, share in shares.items() if share >= NEARLY_ALL * totals.sum())


def phases_over(scope: Scope, pid: int, events: Rows, times: Readings) -> tuple[str, ...]:
    """Of the program's ranges among these events, those that were open nearly all of that time."""
    ranges = events[scope.is_of_kind(events["operation"], Kind.PHASE)]
    ranges = ranges[pids_of(scope, ranges) == pid]
    whole_ns = float(times.values @ lengths_ns(times))
    lengths = np.bincount(ranges["operation"], ranges["end_ns"] - ranges["start_ns"])
    depths = {}
    for operation in np.flatnonzero(lengths >= max(NEARLY_ALL * whole_ns, 1)).tolist():
        its = ranges[ranges["operation"] == operation]
        if amount_within(times, *union_of(its)[:2]).sum() >= NEARLY_ALL * whole_ns:
            depths[scope.timeline.operations[operation].name] = int(its["global_x"].min())
    return tuple(sorted(depths, key=depths.__getitem__))


def _site_counts(scope: Scope, rows: Rows, counts: Rows) -> Rows:
    """Those of the rows' operations, in their programs and phases."""
    counts = counts[np.isin(counts["operation"], np.unique(rows["operation"]))]
    counts = counts[np.isin(pids_of(scope, counts), np.unique(pids_of(scope, rows)))]
    alike = _in_same_phases(scope, np.unique(rows["variant"]).tolist())
    return counts[np.isin(counts["variant"], alike)]


def _in_same_phases(scope: Scope, ids: Collection[int]) -> list[int]:
    variants = scope.timeline.variants
    wanted = {variant_phases(scope.timeline, i) for i in ids}
    return [variant.id for variant in variants.values() if variant.phases in wanted]


def _are_most_calls(scope: Scope, rows: Rows) -> bool:
    return bool(
        rows["weight"].sum() >= _site_counts(scope, rows, scope.durations)["weight"].sum() / 2
    )


def _call_times(scope: Scope, events: Rows) -> tuple[Integers, Integers]:
    """When each one's call can have been counted. A transfer that blocks is, once it is done."""
    at_ns = enqueued_ns(events)
    may_block = scope.is_of_kind(events["operation"], Kind.TRANSFER)
    return at_ns - _SLACK_NS, np.where(may_block, events["end_ns"], at_ns) + _SLACK_NS


def _during(counts: Rows, from_ns: Integers, to_ns: Integers) -> NDArray[np.bool_]:
    begun = np.sort(counts["start_ns"]).searchsorted(to_ns, "right")
    return begun > np.sort(counts["end_ns"]).searchsorted(from_ns)
