"""Failed calls, call sites, allocations, builds and programs, as flat records."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from glmon.analysis.membership import variant_phases
from glmon.analysis.sites import site_of
from glmon.analysis.study import Study
from glmon.export.selection import counts_of, kind_name, queue_of
from glmon.model.calls import Allocation, Count, Failure, Frame, Site
from glmon.model.timeline import Timeline

_WHO = ("pid", "program")
_FRAME = ("file", "line", "function", "module", "address")
_BUILD_FACTS = (
    *("local_memory_bytes", "private_memory_bytes", "registers", "spill_bytes"),
    *("work_group_multiple", "largest_work_group"),
)
_LIFE = ("start_ns", "end_ns", "exit_status", "signal", "cpu_ns", "peak_memory_bytes")


class RecordTable(NamedTuple):
    record_type: str
    #: Those after `type` and `host`.
    columns: tuple[str, ...]
    rows: Callable[[Study], Iterator[tuple[Any, ...]]]


def _failures(study: Study) -> Iterator[tuple[Any, ...]]:
    timeline, logged = study.timeline, set()
    for failure, count in counts_of(Failure, study):
        log = "" if failure.id in logged else "\n".join(failure.log)
        logged.add(failure.id)
        yield (
            *_when_and_who(timeline, count),
            *(failure.call, failure.code, failure.name or None, count.number),
            *(failure.kernel or None, failure.probing),
            *_place(site_of(timeline.subjects, failure.site)),
            log or None,
        )


def _allocations(study: Study) -> Iterator[tuple[Any, ...]]:
    timeline = study.timeline
    for allocation, count in counts_of(Allocation, study):
        yield (
            *_when_and_who(timeline, count),
            *(allocation.kind, count.number, count.amount),
            *_place(site_of(timeline.subjects, allocation.site)),
        )


def _sites(study: Study) -> Iterator[tuple[Any, ...]]:
    for operation in (item.operation for item in study.stats):
        for site, share in study.sites.get(operation.id, ()):
            yield operation.name, kind_name(operation.kind), share, *_place(site)


def _builds(study: Study) -> Iterator[tuple[Any, ...]]:
    for operation in (item.operation for item in study.stats):
        for each in study.builds.get(operation.id, ()):
            total_ns = None if each.total_ns is None else round(each.total_ns)
            yield (
                *(operation.name, each.build.digest, each.build.options),
                *(each.launches, each.timed, total_ns),
                *(getattr(each.build, fact) for fact in _BUILD_FACTS),
            )


def _programs(study: Study) -> Iterator[tuple[Any, ...]]:
    for life in study.lives:
        yield (
            *(life.pid, life.name, *(getattr(life, field) for field in _LIFE)),
            *(life.peak_device_bytes, life.device_bytes, life.unfinished or None),
            *_place(site_of(study.timeline.subjects, life.crash_site)),
        )


def _when_and_who(timeline: Timeline, count: Count) -> tuple[Any, ...]:
    queue = queue_of(timeline, count.queue)
    who = (queue.pid, queue.program) if queue else (None, None)
    return *who, count.start_ns, count.end_ns, variant_phases(timeline, count.variant)


def _place(site: Site | None) -> list[str | int | None]:
    frame = site.frame if site else Frame()
    return [getattr(frame, field) or None for field in _FRAME]


_COUNTED = (*_WHO, "start_ns", "end_ns", "phases")
#: By what `--rows` calls each. None has a kernel as its `name`: scripts count launches by that.
TABLES: Mapping[str, RecordTable] = {
    "programs": RecordTable(
        "program",
        (*_WHO, *_LIFE, "peak_device_bytes", "unreleased_device_bytes", "unfinished", *_FRAME),
        _programs,
    ),
    "failures": RecordTable(
        "failure",
        (*_COUNTED, "call", "code", "name", "count", "kernel", "probing", *_FRAME, "log"),
        _failures,
    ),
    "allocations": RecordTable(
        "allocation", (*_COUNTED, "kind", "objects", "bytes", *_FRAME), _allocations
    ),
    "sites": RecordTable("site", ("operation", "operation_kind", "share", *_FRAME), _sites),
    "builds": RecordTable(
        "build",
        ("kernel", "build", "build_options", "launches", "timed", "total_ns", *_BUILD_FACTS),
        _builds,
    ),
}
