"""Limits, rotation, and a disk that stalls."""

import os
import threading

import pytest

from glmon.analysis.kernels import operation_stats
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.errors import GlmonError
from glmon.model.timeline import Window
from glmon.recording import recorder as recorder_module
from glmon.recording.files import Plan
from glmon.recording.recorder import Recorder
from glmon.recording.writer import Writer
from tests.support.recordings import all_events, digests_of, record, whole, work
from tests.support.scenes import EPOCH, history_of
from tests.support.waiting import wait_for


@pytest.fixture
def step_by_step(monkeypatch):
    """Records batches with a commit for each, and returns the notices and where they went."""
    monkeypatch.setattr(recorder_module, "_COMMIT_EVERY_S", 0)
    written, write = threading.Semaphore(0), Recorder._write
    monkeypatch.setattr(Recorder, "_write", lambda *args: (write(*args), written.release()))

    def run(plan, batches):
        notices = []
        recorder = Recorder(plan, ["box"], notices.append)
        for digest in digests_of(batches):
            recorder.add(digest)
            assert written.acquire(timeout=60), notices
        recorder.close()
        return notices, recorder.where

    return run


@pytest.fixture
def stalled_disk(monkeypatch):
    released, write = threading.Event(), Writer.write
    monkeypatch.setattr(Writer, "write", lambda *a, **k: (released.wait(), write(*a, **k)))
    yield released
    released.set()


def assert_only_raw_events_are_missing(path, batches):
    live = history_of(batches)
    with whole(path) as recording:
        timeline = recording.timeline()
        kept = len(recording.events())
        assert 0 < kept < len(all_events(live))
        assert kept + timeline.losses().shed_events == len(all_events(live))
        assert list(timeline.samples()) == list(live.samples())
        assert operation_stats(timeline) == operation_stats(live)
        # Close up, the last second is drawn from its summary and is not blank.
        window = Window(live.span()[1] - SECOND, 10 * MILLISECOND, 100)
        assert timeline.activity(window).busy.sum() == pytest.approx(
            live.activity(window).busy.sum()
        )


def test_past_the_size_limit_samples_and_summaries_go_on(tmp_path, step_by_step):
    batches = work(20, events_a_second=2000)
    notices, _ = step_by_step(Plan(str(tmp_path / "r"), max_bytes=200_000), batches)
    assert len(notices) == 1
    assert "only samples and summaries go on" in notices[0]
    assert_only_raw_events_are_missing(tmp_path / "r", batches)


def test_a_stalled_disk_holds_up_nobody_and_costs_only_raw_events(
    tmp_path, stalled_disk, monkeypatch
):
    monkeypatch.setattr(recorder_module, "_MAX_WAITING_EVENT_BYTES", 2000)
    recorder = Recorder(Plan(str(tmp_path / "r")), ["box"], pytest.fail)
    for digest in digests_of(work(10)):
        recorder.add(digest)
    stalled_disk.set()
    recorder.close()
    assert_only_raw_events_are_missing(tmp_path / "r", work(10))


def test_a_disk_that_stalls_for_too_long_stops_the_recording(tmp_path, stalled_disk, monkeypatch):
    monkeypatch.setattr(recorder_module, "_MAX_WAITING_DIGESTS", 5)
    notices = []
    recorder = Recorder(Plan(str(tmp_path / "r")), ["box"], notices.append)
    for digest in digests_of(work(10)):
        recorder.add(digest)
    assert not recorder.active
    stalled_disk.set()
    recorder.close()
    assert "could not keep up" in notices[0]
    with whole(tmp_path / "r") as recording:
        assert recording.ending == "disk too slow"


def test_removing_the_file_is_noticed(tmp_path):
    notices = []
    recorder = Recorder(Plan(str(tmp_path / "r")), ["box"], notices.append)
    os.unlink(tmp_path / "r")
    recorder.add(digests_of(work(1))[0])
    assert wait_for(lambda: notices) == ["Recording stopped: the file was moved or removed."]


@pytest.mark.parametrize("limit", [{"rotate_ns": 5 * SECOND}, {"rotate_bytes": 100_000}])
def test_rotated_files_each_open_alone_and_together_hold_everything(tmp_path, step_by_step, limit):
    batches = work(14, events_a_second=1000)
    said = step_by_step(Plan(str(tmp_path / "run.glmon"), **limit), batches)
    names = sorted(os.listdir(tmp_path))
    assert said == ([], f"{tmp_path / names[0]} to {tmp_path / names[-1]}")
    assert names[:3] == ["run.0001.glmon", "run.0002.glmon", "run.0003.glmon"]
    live, samples, events = history_of(batches), [], []
    for name in names:
        with whole(tmp_path / name) as recording:
            timeline = recording.timeline()
            assert recording.ending == ("closed" if name == names[-1] else "rotated")
            assert timeline.state().catalogue == live.state().catalogue
            assert timeline.state().platform == live.state().platform
            assert (timeline.operations, timeline.queues) == (live.operations, live.queues)
            assert (timeline.span()[0] > EPOCH) == (name != names[0])
            samples += timeline.samples()
            events += all_events(timeline)
    assert (samples, events) == (list(live.samples()), all_events(live))


def test_only_the_newest_recordings_are_kept_and_nothing_else_is_removed(tmp_path, step_by_step):
    (tmp_path / "run.0001.glmon").write_text("someone's notes")
    record(tmp_path / "run.0007.glmon", work(1))
    record(tmp_path / "other.0002.glmon", work(1))
    plan = Plan(str(tmp_path / "run.glmon"), rotate_ns=5 * SECOND, keep=2)
    _, where = step_by_step(plan, work(14))
    assert where.replace(f"{tmp_path}/", "") == "run.0009.glmon to run.0010.glmon"
    kept = ["other.0002.glmon", "run.0001.glmon", "run.0009.glmon", "run.0010.glmon"]
    assert sorted(os.listdir(tmp_path)) == kept


@pytest.mark.parametrize(
    ("name", "force", "cause"),
    [
        ("taken", False, "already exists"),
        ("folder", True, "is a folder"),
        ("new/", True, "is a folder"),
        ("nowhere/r", True, "there is no folder"),
        ("pipe", True, "ordinary file"),
    ],
)
def test_a_file_that_cannot_be_made_gets_its_cause(tmp_path, name, force, cause):
    (tmp_path / "taken").write_text("precious")
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(GlmonError, match=cause):
        Recorder(Plan(f"{tmp_path}/{name}", force=force), ["box"], pytest.fail)
    assert sorted(os.listdir(tmp_path)) == ["folder", "pipe", "taken"]
    assert (tmp_path / "taken").read_text() == "precious"


def test_names_that_mean_something_to_sqlite_are_just_names(tmp_path, monkeypatch, step_by_step):
    monkeypatch.chdir(tmp_path)
    for name in (":memory:", "file:a?mode=memory#%20 é", os.fsdecode(b"\xff")):
        step_by_step(Plan(name), work(1))
        with whole(name) as recording:
            assert len(recording.events()) == 20
