"""Limits, rotation, and a disk that stalls."""

import os
import shutil
import threading
from dataclasses import replace
from random import Random

import pytest

from glmon.analysis.kernels import operation_stats
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.errors import GlmonError
from glmon.model.events import EVENT, Event
from glmon.model.timeline import Window
from glmon.recording import recorder as recorder_module
from glmon.recording.files import Plan
from glmon.recording.recorder import Recorder
from glmon.recording.writer import Writer
from tests.support.recordings import all_events, digests_of, opening, record, whole, work
from tests.support.scenes import EPOCH, event, history_of, sample_batch, trace_batch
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


def thousands_of_kernels(seconds, count=3000):
    """Each runs every second, the first for the longest."""
    random, names = Random(0), [f"r_{n}_16_32_4_generated" for n in range(count)]
    batches = [opening()]
    for second in range(seconds):
        events = [
            event(
                second * SECOND + n * (SECOND // count),
                random.randrange(1000, 100_000) + 100_000 * (n == 0),
                operation=n,
            )
            for n in range(count)
        ]
        batches += [
            sample_batch(EPOCH + second * SECOND, {"cpu.load": 50.0}),
            trace_batch(events, names=() if second else names),
        ]
    return batches


def test_the_size_limit_holds_with_thousands_of_kernels(tmp_path, step_by_step):
    batches = thousands_of_kernels(30)
    step_by_step(Plan(str(tmp_path / "r"), max_bytes=3_000_000), batches)
    assert os.path.getsize(tmp_path / "r") < 3_000_000
    with whole(tmp_path / "r") as recording:
        timeline = recording.timeline()
        totals = operation_stats(timeline)
        assert [item.launches for item in totals] == [30] * 3000
        truth_ns = sum(e.end_ns - e.start_ns for b in batches if b.trace for e in events_of(b))
        assert sum(item.total_ns for item in totals) == pytest.approx(truth_ns)
        late = operation_stats(timeline, EPOCH + 20 * SECOND, EPOCH + 25 * SECOND)
        launches = {item.operation.name: item.launches for item in late}
        assert launches.pop("(other kernels)") == 5 * (3000 - 32)
        assert (set(launches.values()), "r_0_16_32_4_generated" in launches) == ({5}, True)
        assert ["(other kernels)" in marker.note for marker in timeline.markers()] == [True]


def events_of(batch):
    return [Event(*fields) for fields in EVENT.iter_unpack(batch.trace.events)]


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
    first, second, _ = digests_of(work(1))
    recorder.add(first)
    wait_for(lambda: recorder.has_begun)
    os.unlink(tmp_path / "r")
    recorder.add(second)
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
            assert recording.continues == (name != names[0])
            assert timeline.state().catalogue == live.state().catalogue
            assert timeline.state().platform == live.state().platform
            assert (timeline.operations, timeline.queues) == (live.operations, live.queues)
            assert (timeline.span()[0] > EPOCH) == (name != names[0])
            samples += timeline.samples()
            events += all_events(timeline)
    assert (samples, events) == (list(live.samples()), all_events(live))


def test_keep_removes_the_oldest_of_its_rotation_and_nothing_else(tmp_path, step_by_step):
    plan = Plan(str(tmp_path / "run.glmon"), rotate_ns=5 * SECOND)
    step_by_step(plan, work(14))
    os.rename(tmp_path / "run.0002.glmon", tmp_path / "run.0005.glmon")
    shutil.copy(tmp_path / "run.0001.glmon", tmp_path / "run.0006.glmon")
    (tmp_path / "run.0007.glmon").symlink_to("run.0003.glmon")
    (tmp_path / "run.0008.glmon").write_text("someone's notes")
    record(tmp_path / "run.2025.glmon", work(1))
    record(tmp_path / "other.0002.glmon", work(1))
    others = set(os.listdir(tmp_path)) - {"run.0001.glmon", "run.0003.glmon"}
    _, where = step_by_step(replace(plan, keep=2), work(14))
    assert where.replace(f"{tmp_path}/", "") == "run.2027.glmon to run.2028.glmon"
    assert set(os.listdir(tmp_path)) == others | {"run.2027.glmon", "run.2028.glmon"}


def test_many_names_do_not_make_every_commit_a_new_file(tmp_path, step_by_step):
    names = [f"kernel_{n}_{'x' * 100}" for n in range(2000)]
    batches = work(10)
    batches.insert(1, trace_batch([event(0, 1000)], names=names))
    step_by_step(Plan(str(tmp_path / "r"), rotate_bytes=100_000), batches)
    assert sorted(os.listdir(tmp_path)) == ["r.0001", "r.0002"]


@pytest.mark.parametrize(
    ("name", "force", "cause"),
    [
        ("taken", False, "already exists"),
        ("taken", True, "is not a recording"),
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
