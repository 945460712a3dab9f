"""Where in a program its calls were made."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from glmon.analysis.kernels import Rows
from glmon.model.calls import Frame, Site, Subject
from glmon.model.timeline import Timeline

S = TypeVar("S", bound=Subject)


class SiteShare(NamedTuple):
    #: Of the sites that share its frame, the one with the most calls.
    site: Site
    #: Of the operation's calls, as estimated from a sample. The rest have no known site.
    share: float


def site_of(subjects: Mapping[int, Subject], site_id: int) -> Site | None:
    found = subjects.get(site_id)
    return found if isinstance(found, Site) else None


def place_of(site: Site) -> Frame:
    """The same for two calls on one line, or in one function that has no lines."""
    frame = site.frame
    if frame.file:
        return Frame(frame.file, frame.line, frame.function)
    return Frame(function=frame.function, module=frame.module) if frame.function else frame


def counted(
    kind: type[S], subjects: Mapping[int, Subject], counts: Rows
) -> Iterator[tuple[S, Rows]]:
    """Each subject of that type, with its rows."""
    counts = counts.take(np.argsort(counts["subject"], kind="stable"))
    ids, firsts = np.unique(counts["subject"], return_index=True)
    for subject_id, its in zip(ids.tolist(), np.split(counts, firsts[1:]), strict=False):
        if isinstance(subject := subjects.get(subject_id), kind):
            yield subject, its


def counts_of_subjects(
    timeline: Timeline, ids: Sequence[int], start_ns: int | None, end_ns: int | None
) -> Iterator[Rows]:
    """Their rows of `Timeline.counts_over_time`. Without any subject, nothing is read."""
    for chunk in timeline.counts_over_time(start_ns, end_ns) if ids else ():
        yield chunk.compress(np.isin(chunk["subject"], ids))


def sites_by_operation(subjects: Mapping[int, Subject], counts: Rows) -> dict[int, list[SiteShare]]:
    """The most frequent first. Give it only some rows for the sites of a phase or a program."""
    calls: dict[int, Counter[int]] = defaultdict(Counter)
    for operation, site_id, number in counts[["operation", "subject", "number"]].tolist():
        # A site past the limit on names has no operation. An unknown subject is an unknown site.
        if operation and number > 0 and isinstance(subjects.get(site_id), Site | None):
            calls[operation][site_id] += number
    return {operation: _shares(subjects, its) for operation, its in calls.items()}


class UsualSites:
    """Where most calls came from: of those most like a command, that had their stacks taken."""

    def __init__(self, timeline: Timeline) -> None:
        self._subjects = timeline.subjects
        self._calls: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        fields = ["operation", "queue", "variant", "subject", "number"]
        for operation, queue, variant, site_id, number in timeline.counts()[fields].tolist():
            if operation and number > 0:
                for key in (operation, queue, variant), (operation, queue):
                    self._calls[key][site_id] += number

    def of(self, operation: int, variant: int, queue: int) -> SiteShare | None:
        calls = self._calls.get((operation, queue, variant)) or self._calls.get((operation, queue))
        return next(iter(_shares(self._subjects, calls)), None) if calls else None


def _shares(subjects: Mapping[int, Subject], calls: Counter[int]) -> list[SiteShare]:
    sites: dict[Frame, Site] = {}
    by_place: Counter[Frame] = Counter()
    for site_id, number in calls.most_common():
        if site := site_of(subjects, site_id):
            sites.setdefault(place_of(site), site)
            by_place[place_of(site)] += number
    total = calls.total()
    return [SiteShare(sites[place], number / total) for place, number in by_place.most_common()]
