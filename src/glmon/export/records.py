"""A recording as CSV or JSON Lines."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterator
from typing import Any, TextIO

from glmon.export.cells import text_cell
from glmon.export.sample_lines import CsvLines, sample_json
from glmon.export.selection import (
    TIMING_NAMES,
    Recorded,
    Selection,
    has_failed,
    is_summary,
    kind_name,
    queue_of,
    work_sizes,
)
from glmon.model.clock import SECOND

EVENT_COLUMNS = (
    *("type", "host", "kind", "name", "pid", "program", "queue", "device", "start_ns", "end_ns"),
    *("duration_ns", "queued_ns", "timing", "weight", "failed", "bytes", "global_size"),
    "local_size",
)


def write_json_lines(selection: Selection, output: TextIO) -> None:
    for timeline in selection.timelines:
        output.writelines(json.dumps(line) + "\n" for line in _lines(selection, timeline))


def write_csv(selection: Selection, output: TextIO) -> None:
    if selection.rows == "events":
        writer = csv.writer(output, lineterminator="\n")
        writer.writerow(EVENT_COLUMNS)
        for timeline in selection.timelines:
            writer.writerows(map(_cell, event.values()) for event in _events(selection, timeline))
        return
    lines = CsvLines(output, warn=lambda _: None)
    for timeline in selection.timelines:
        lines.describe(timeline.host, selection.metric_ids(timeline))
    lines.write_heading()
    for timeline in selection.timelines:
        for sample in selection.samples(timeline):
            lines.write(timeline.host, sample)


def _lines(selection: Selection, timeline: Recorded) -> Iterator[dict[str, Any]]:
    host, metric_ids = timeline.host, selection.metric_ids(timeline)
    for sample in selection.samples(timeline):
        times = {"start_ns": sample.start_ns, "end_ns": sample.end_ns}
        yield {"type": "sample", **sample_json(host, sample, metric_ids), **times}
    for marker in selection.markers(timeline):
        yield {"type": "marker", "time": marker.time_ns / SECOND, "host": host, "note": marker.note}
    yield from _events(selection, timeline)


def _events(selection: Selection, timeline: Recorded) -> Iterator[dict[str, Any]]:
    host, operations = timeline.host, timeline.operations
    for events in selection.events(timeline):
        for event in events:
            operation, queue = operations[event.operation], queue_of(timeline, event.queue)
            failed = has_failed(event)
            values = (
                *("summary" if is_summary(event) else "event", host),
                *(kind_name(operation.kind), operation.name),
                *((queue.pid, queue.program, queue.number) if queue else (None, None, None)),
                queue.device.name if queue and queue.device else None,
                *(event.start_ns, event.end_ns, None if failed else event.end_ns - event.start_ns),
                *(event.queued_ns or None, TIMING_NAMES[event.timing], event.weight, failed),
                event.bytes or None,
                *(sizes or None for sizes in work_sizes(event)),
            )
            yield dict(zip(EVENT_COLUMNS, values, strict=True))


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return text_cell(value)
    if isinstance(value, list):
        return "x".join(map(str, value))
    return int(value) if isinstance(value, bool) else value
