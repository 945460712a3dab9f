"""The readings that a device took between samples, in each export and in Python."""

from dataclasses import replace

import numpy as np
import pytest

from glmon.export.selection import Selection
from glmon.model.clock import SECOND
from glmon.recording.writer import Writer
from tests.export.test_records import csv_rows, json_lines
from tests.export.test_traces import from_perfetto, from_trace_events
from tests.support.fine_readings import READ, counter_batches, readings_in
from tests.support.recordings import digests_of, opening, record, whole
from tests.support.scenes import EPOCH, history_of

TRACK = f"box/{READ} [bytes_per_second]"


def only_reads(seconds, interval_ns=SECOND):
    batches = counter_batches(seconds, interval_ns)
    return [replace(batch, bursts=batch.bursts[:1]) for batch in batches]


def held_at(marks, times_ns):
    starts = [mark.start_ns for mark in marks]
    assert starts == sorted(starts)
    return [marks[at].name for at in np.searchsorted(starts, times_ns, "right") - 1]


def test_rows_hold_each_reading_once_with_the_time_that_it_stands_for():
    batches = only_reads(22)
    times, values = (column.tolist() for column in readings_in(batches))
    expected = list(zip([times[0], *times], times, values, strict=False))
    lines, rows = json_lines(batches, rows="readings"), csv_rows(batches, "readings")
    assert [(line["start_ns"], line["end_ns"], line["value"]) for line in lines] == expected
    assert rows == [{key: str(value) for key, value in line.items()} for line in lines]
    assert list(rows[0].items())[:3] == [("type", "reading"), ("host", "box"), ("metric", READ)]
    assert json_lines(batches, times[7], times[9], rows="readings") == lines[7:9]


def test_python_has_them_as_arrays(tmp_path):
    batches = only_reads(2)
    times, values = readings_in(batches)
    with whole(record(tmp_path / "a.glmon", batches)) as recording:
        found = recording.fine_series(READ, times[5], times[900])
        assert [*map(list, found)] == [*map(list, (times[4:899], times[5:900], values[5:900]))]
        assert len(recording.fine_series("gpu.0.power").values) == 0
        with pytest.raises(KeyError):
            recording.fine_series("no.such")


@pytest.mark.parametrize(
    ("read", "interval_s"), [(from_perfetto, 1), (from_perfetto, 22), (from_trace_events, 1)]
)
def test_a_counter_track_follows_them_unless_only_samples_are_asked_for(read, interval_s):
    batches = only_reads(22, interval_s * SECOND)
    times, values = readings_in(batches)
    marks = read(Selection([history_of(batches)]))[TRACK]
    assert held_at(marks, times[1:] - 1000) == values[1:].tolist()
    assert len(read(Selection([history_of(batches)], rows="samples"))[TRACK]) == len(batches)


def test_past_the_size_limit_a_track_goes_on_with_samples_and_rows_say_what_is_missing(tmp_path):
    batches, writer = only_reads(12), Writer(str(tmp_path / "a.glmon"), ["box"], ["glmon"])
    digests = digests_of(batches)
    writer.write(digests[:6])
    writer.write(digests[6:], events_over=True)
    writer.close("closed")
    times, values = readings_in(batches[:4])
    with whole(tmp_path / "a.glmon") as recording:
        marks = from_perfetto(Selection(recording.timelines))[TRACK]
        (note,) = Selection(recording.timelines, rows="readings").omissions()
    assert held_at(marks, times[1:] - 1000) == values[1:].tolist()
    later = [batch.sample for batch in batches[6:]]
    assert held_at(marks, [s.start_ns for s in later]) == [s.values[READ] for s in later]
    assert marks[-1].start_ns == EPOCH + 12 * SECOND
    assert note.startswith("Some fine readings are not in the export")


def test_a_recording_without_any_says_so():
    (note,) = Selection([history_of([opening()])], rows="readings").omissions()
    assert "no fine readings" in note
