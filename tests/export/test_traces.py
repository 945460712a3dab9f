"""Both kinds of trace, read back as a viewer would: one by Perfetto's own message classes."""

import io
import json
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import pytest
from google.protobuf.unknown_fields import UnknownFieldSet
from hypothesis import given
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from glmon.export import tracks
from glmon.export.perfetto import PerfettoWriter
from glmon.export.selection import Selection
from glmon.export.trace_events import TraceEventWriter
from glmon.model.clock import SECOND
from glmon.model.events import Flag
from tests.support.recordings import all_events, opening, traced, work
from tests.support.scenes import EPOCH, event, history_of, sample_batch


class Mark(NamedTuple):
    """A slice, an instant with no end, or a counter's value."""

    start_ns: int
    end_ns: int | None
    name: str | float
    details: dict


def from_perfetto(selection):
    output = io.BytesIO()
    tracks.draw(selection, PerfettoWriter(output))
    names, marks = {}, defaultdict(list)
    for packet in Trace.FromString(output.getvalue()).packet:
        assert packet.trusted_packet_sequence_id
        track, item = packet.track_descriptor, packet.track_event
        assert not any(len(UnknownFieldSet(part)) for part in (packet, track, track.counter, item))
        if packet.HasField("track_descriptor"):
            unit = f" [{track.counter.unit_name}]" * track.HasField("counter")
            parent = names[track.parent_uuid] + "/" if track.parent_uuid else ""
            names[track.uuid] = parent + track.name + unit
        elif item.type == TrackEvent.TYPE_SLICE_END:
            own = marks[names[item.track_uuid]]
            own.append(own.pop()._replace(end_ns=packet.timestamp))
        else:
            details = {a.name: getattr(a, a.WhichOneof("value")) for a in item.debug_annotations}
            name = item.double_counter_value if item.type == TrackEvent.TYPE_COUNTER else item.name
            marks[names[item.track_uuid]].append(Mark(packet.timestamp, None, name, details))
    return marks


def from_trace_events(selection):
    output = io.StringIO()
    with TraceEventWriter(output, selection.first_ns) as writer:
        tracks.draw(selection, writer)
    trace = json.loads(output.getvalue())
    names, marks = {}, defaultdict(list)
    for item in trace["traceEvents"]:
        phase, pid, tid = item["ph"], item["pid"], item["tid"]
        if phase == "M":
            key = {"process_name": pid, "thread_name": (pid, tid)}[item["name"]]
            names[key] = item["args"]["name"]
            continue
        start_ns = int(trace["otherData"]["origin_unix_ns"]) + round(item["ts"] * 1000)
        if phase == "C":
            ((unit, value),) = item["args"].items()
            marks[f"{names[pid]}/{item['name']} [{unit}]"].append(Mark(start_ns, None, value, {}))
        else:
            end_ns = {"X": start_ns + round(item.get("dur", 0) * 1000), "i": None}[phase]
            mark = Mark(start_ns, end_ns, item["name"], item["args"])
            marks[f"{names[pid]}/{names[pid, tid]}"].append(mark)
    return marks


@pytest.fixture(params=[from_perfetto, from_trace_events], scope="module")
def viewed(request):
    return lambda batches: request.param(Selection([history_of(batches)]))


def test_queues_are_tracks_and_metrics_are_counters(viewed):
    marks = viewed(work(3))
    assert set(marks) == {
        "box/cpu.load [percent]",
        "box/gpu.0.power [watts]",
        "box/markers",
        "demo 77/queue 1: Test GPU",
        "demo 77/builds and waits",
    }
    watts = [((m.start_ns - EPOCH) / SECOND, m.name) for m in marks["box/gpu.0.power [watts]"]]
    # Each second has one fine reading, which follows no other and so holds for an instant.
    instants = [((n * SECOND + 19_999_999) / SECOND, 123.5) for n in range(3)]
    assert watts[1::3] == instants
    assert [watts[0], *watts[3::3]] == [(0, 100), (1, 200), (2, 100), (3, 100)]
    assert marks["box/markers"] == [Mark(EPOCH + 2 * SECOND, None, "warm", {})]
    slices = marks["demo 77/queue 1: Test GPU"] + marks["demo 77/builds and waits"]
    assert sorted(m[:2] for m in slices) == [row[:2] for row in all_events(history_of(work(3)))]
    first = slices[0]
    sizes = {"global_size": "1024", "local_size": "64"}
    assert first.name == "saxpy"
    assert first.details == {"timing": "aligned", **sizes, "queue_delay_ns": first.start_ns - EPOCH}


@given(st.lists(st.builds(event, st.integers(0, 100), st.integers(0, 40)), min_size=1, max_size=20))
def test_commands_that_overlap_or_come_late_never_share_a_stretch_of_track(viewed, events):
    marks = viewed([traced([item]) for item in events])
    assert sorted(m[:2] for own in marks.values() for m in own) == sorted(e[:2] for e in events)
    for own in marks.values():
        assert all(earlier.end_ns <= later.start_ns for earlier, later in pairwise(own))


def test_summaries_and_failures_are_not_drawn_as_kernels(viewed):
    events = [event(0, 5, flags=Flag.SUMMARY, weight=900), event(9, 5, flags=Flag.FAILED)]
    (own,) = viewed([traced(events)]).values()
    assert [m[1:3] for m in own] == [(None, "saxpy (summary of 900)"), (None, "saxpy (failed)")]


def test_gaps_are_marked_since_a_counter_cannot_show_them(viewed):
    both, one = {"cpu.load": 1.0, "gpu.0.power": 2.0}, {"cpu.load": 1.0}
    marks = viewed([opening(), sample_batch(EPOCH, both), sample_batch(EPOCH + 9 * SECOND, one)])
    assert marks["box/gaps"] == [
        Mark(EPOCH + SECOND, EPOCH + 9 * SECOND, "no samples", {}),
        Mark(EPOCH + 9 * SECOND, None, "gpu.0.power stops", {}),
    ]
