"""Sites, failures, allocations, pauses, lives, phases and builds come back as they were told."""

import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from glmon.analysis.failures import failure_times
from glmon.analysis.scope import Scope
from glmon.model.clock import SECOND
from glmon.recording.reader import Recording
from glmon.recording.writer import Writer
from glmon.wire import frames
from glmon.wire.messages import Decoder, Encoder
from tests.support import faults
from tests.support.recordings import all_events, digests_of, hosted, record, whole
from tests.support.scenes import EPOCH, history_of

BATCHES = faults.batches()


def summed(*timelines):
    totals = Counter()
    for rows in (timeline.counts() for timeline in timelines):
        for row in rows[["subject", "operation", "variant", "queue", "number", "amount"]].tolist():
            totals[row[:4], "number"] += row[4]
            totals[row[:4], "amount"] += row[5]
    return dict(totals)


def marks(timeline):
    return sorted(
        (failure.name, *row)
        for failure, rows in failure_times(timeline)
        for row in rows[["start_ns", "end_ns", "number"]].tolist()
    )


def assert_same_calls(found):
    live = history_of(BATCHES)
    assert set(found.subjects.values()) >= {faults.TRAINER, faults.SOLVER, faults.BAD_BUILD}
    assert (found.subjects, found.variants) == (live.subjects, live.variants)
    assert (found.operations, found.queues) == (live.operations, live.queues)
    assert all_events(found) == all_events(live)
    assert summed(found) == summed(live)
    assert marks(found) == marks(live)
    for limits in (None, None), (EPOCH + 5 * SECOND, EPOCH + 13 * SECOND):
        expected, got = Scope(live, *limits), Scope(found, *limits)
        for part in "sites", "failures", "builds", "lives":
            assert getattr(got, part) == getattr(expected, part)
        assert got.held_by(faults.TRAINER) == expected.held_by(faults.TRAINER)


@pytest.mark.parametrize("compress", [False, True])
def test_over_the_wire(compress):
    encoder, decoder, reader = Encoder(compress=compress), Decoder(), frames.FrameReader()
    reader.feed(b"".join(map(encoder.frame, BATCHES)))
    assert [decoder.decode(payload) for payload in iter(reader.next_payload, None)] == BATCHES


@pytest.mark.parametrize("ending", ["closed", None])
def test_in_a_recording(tmp_path, ending):
    with whole(record(tmp_path / "r", BATCHES, ending=ending)) as recording:
        assert_same_calls(recording.timeline())


@pytest.mark.parametrize("late", [2, 10, len(BATCHES)])
def test_in_a_recording_that_starts_late(tmp_path, late):
    live = history_of(BATCHES[:late])
    writer = Writer(str(tmp_path / "r"), ["box"], [])
    writer.write_backlogs({"box": live.backlog()})
    for batch in hosted(BATCHES[late:]):
        writer.write([live.add(batch)])
    writer.close("closed")
    with whole(writer.path) as recording:
        assert_same_calls(recording.timeline())


def test_in_what_is_salvaged(tmp_path):
    with closing(sqlite3.connect(path := record(tmp_path / "r", BATCHES))) as connection:
        connection.execute("PRAGMA user_version = 0")
    warnings = []
    with Recording(path, warn=warnings.append) as recording:
        assert "Salvaged" in warnings[0]
        assert_same_calls(recording.timeline())


def test_each_file_of_a_rotation_names_its_own_and_together_they_hold_all(tmp_path):
    digests, handover = digests_of(BATCHES), None
    for name, part in ("a", digests[:15]), ("b", digests[15:]):
        writer = Writer(str(tmp_path / name), ["box"], [])
        if handover:
            writer.write_backlogs(handover)
        writer.write(part)
        handover = writer.handover()
        writer.close("rotated")
    live = history_of(BATCHES)
    with whole(tmp_path / "a") as a, whole(tmp_path / "b") as b:
        first, second = a.timeline(), b.timeline()
        assert summed(first, second) == summed(live)
        assert sorted(marks(first) + marks(second)) == marks(live)
        assert sorted(all_events(first) + all_events(second)) == all_events(live)
        assert {**first.subjects, **second.subjects} == live.subjects
        assert second.variants == live.variants
        later = Scope(second)
        assert later.lives == [faults.TRAINER]
        (failed,) = later.failures
        assert (failed.site, failed.phases) == (faults.SITES["bad launch"], ("train", "step"))
        assert [each.site for each in later.held_by(faults.TRAINER)] == [faults.SITES["leak"]]
