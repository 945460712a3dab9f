"""The files of a rotation read as the one file that they would have been."""

import os
import resource
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import glmon
from glmon.cli.main import main
from glmon.history import levels
from glmon.history.names import MAX_SUBJECTS
from glmon.model.batch import Batch, LinkState, Marker, Outcome
from glmon.model.calls import Life, Subjects
from glmon.model.clock import SECOND
from glmon.model.errors import GlmonError
from glmon.model.events import Queue
from glmon.model.timeline import Window
from glmon.recording import reader, schema
from glmon.recording.reader import Recording
from tests.recording.test_round_trip import assert_same_everywhere, stories
from tests.support import faults
from tests.support.recordings import all_events, assert_same_contents, traced, whole, work
from tests.support.rotations import Recorded, assert_same_json, record_files, report_of
from tests.support.scenes import EPOCH, event, history_of
from tests.support.simulation import MS, Run, Sensor
from tests.support.tools import REPOSITORY
from tests.tui.driving import View

POWER = {"gemm": 400, "relu": 150, "idle": 60}
RELEASED = REPOSITORY / "tests" / "recording" / "formats" / "1-rotation"
#: `work(12)` in four files of three seconds.
QUARTERS = (7, 13, 19)


def powered_run(seed):
    """A sensor whose fine readings come a sample late, as a GPU's may, and sampled timing."""
    run = Run(seed=seed).phases({"gemm": 3 * MS, "relu": MS // 5}, 9).launch("gemm", 2500 * MS)
    run.phases({"relu": MS // 5}, 14)
    sensor = Sensor(POWER, delay_ms=20, noise=0.01, burst_ms=20)
    batches = list(run.batches({"gpu.0.power": sensor}, timed_one_in=4))
    late = [(), *(batch.bursts for batch in batches)]
    marker = Batch(EPOCH + 15 * SECOND, markers=(Marker(EPOCH + SECOND, "late"),))
    ended = Batch(EPOCH + 16 * SECOND, outcome=Outcome("demo", 77, exit_status=0))
    return [*(replace(b, bursts=its) for b, its in zip(batches, late, strict=False)), marker, ended]


def exported(folder, *words):
    assert main(["export", "-o", str(folder / "out"), *map(str, words)]) == 0
    return (folder / "out").read_bytes()


@pytest.mark.parametrize("seed", range(4))
def test_it_gives_the_report_and_the_exports_of_the_same_run_in_one_file(tmp_path, capsys, seed):
    random = Random(seed)
    batches = powered_run(seed) if seed % 2 else faults.batches()
    cuts = random.sample(range(1, len(batches)), random.choice([1, 4, 12]))
    (one,) = record_files(tmp_path / "one.glmon", batches)
    files = record_files(tmp_path / "night" / "run.glmon", batches, cuts)
    random.shuffle(files)
    start_s = random.uniform(0, 7)
    limits = ["--from", f"{start_s:.3f}", "--to", f"{start_s + random.uniform(0.1, 7):.3f}"]
    for options in [], limits, *([["--phase", "step"]] if seed % 2 == 0 else []):
        expected = report_of(capsys, one, *options)
        assert expected["kernels"]
        assert_same_json(report_of(capsys, *files, *options), expected)
    for form in ["jsonl"], ["csv", "--rows", "readings"], ["perfetto", *limits]:
        expected = exported(tmp_path, one, "--format", *form)
        assert exported(tmp_path, tmp_path / "night", "--format", *form) == expected


@settings(max_examples=8)
@given(stories(), st.sets(st.integers(1, 24)), st.randoms(use_true_random=True))
def test_it_holds_and_shows_what_the_live_history_did(tmp_path_factory, batches, cuts, random):
    live, folder = history_of(batches), tmp_path_factory.mktemp("night")
    record_files(folder / "run.glmon", batches, cuts, ending=random.choice(["closed", None]))
    # A replay reads less of each file as it opens.
    with whole(folder, follow=random.choice([False, True])) as recording:
        assert_same_contents(live, recording.timeline())
        assert_same_everywhere(live, recording.timeline(), random)


@pytest.mark.parametrize("few_chunks", [0, 256])
def test_a_replay_of_small_or_large_files_holds_it_all(tmp_path, monkeypatch, few_chunks):
    monkeypatch.setattr("glmon.recording.parts._FEW_CHUNKS", few_chunks)
    batches = powered_run(1)
    live = history_of(batches)
    with whole(record_files(tmp_path / "run.glmon", batches, (4, 9, 15)), follow=True) as recording:
        assert_same_contents(live, recording.timeline())
        assert_same_everywhere(live, recording.timeline(), Random(0))


@pytest.mark.parametrize("most", [3, 100])
def test_the_latest_lives_of_earlier_files_are_kept(tmp_path, monkeypatch, most):
    monkeypatch.setitem(MAX_SUBJECTS, Life, most)
    ended = [Life(number, number, "demo", EPOCH, EPOCH + 1) for number in (5, 1, 6, 2, 4, 3)]
    batches = [
        traced([event(at * SECOND, MS)], subjects=Subjects(lives=(life,)))
        for at, life in enumerate(ended)
    ]
    files = record_files(tmp_path / "run.glmon", [*batches, traced([event(9 * SECOND, MS)])], [6])
    with whole(files, follow=True) as recording:
        assert list(recording.timeline().subjects.values()) == ended[-most:]


def test_queues_that_the_last_file_has_forgotten_are_still_named(tmp_path, monkeypatch):
    for module in "host_writer", "definitions":
        monkeypatch.setattr(f"glmon.recording.{module}.MAX_QUEUES", 2)
    queues = [Queue(0, pid, "demo", 1) for pid in range(9)]
    batches = [traced([event(q.pid * SECOND, MS)], queues=(q,)) for q in queues]
    with whole(record_files(tmp_path / "run.glmon", batches, (3, 6, 8))) as recording:
        assert recording.timeline().queues == history_of(batches).queues


def test_the_size_limit_of_one_file_does_not_hide_the_events_of_the_next(tmp_path):
    recorder, batches = Recorded(tmp_path / "run.glmon"), work(6)
    recorder.write(batches[:7], events_over=True)
    recorder.rotate()
    recorder.write(batches[7:])
    with whole(recorder.close()) as recording:
        timeline = recording.timeline()
        assert not timeline.holds(levels.EVENTS, EPOCH + SECOND, EPOCH + 2 * SECOND)
        assert timeline.holds(levels.EVENTS, EPOCH + 4 * SECOND, EPOCH + 5 * SECOND)


def test_a_missing_file_is_a_gap_that_is_said_and_is_neither_zero_nor_idle(tmp_path, capsys):
    run = Run().launch("gemm", 10 * MS, 2000, jitter=0.01, delay_ns=MS)
    batches = list(run.batches({"gpu.0.power": Sensor(POWER)}))
    files = record_files(tmp_path / "run.glmon", batches, (6, 11, 16))
    files[1].unlink()
    report = report_of(capsys, tmp_path)
    assert report["uncounted"] == ["run.0002.glmon is missing (5.00 s)"]
    assert report["markers"] == [
        {"time": EPOCH / SECOND + 5, "note": "gap: run.0002.glmon is missing"}
    ]
    assert report["metrics"]["gpu.0.power"]["min"] == pytest.approx(400)
    assert report["metrics"]["gpu.0.power"]["energy_j"] == pytest.approx(400 * 15, rel=0.07)
    assert report["kernels"][0]["launches"] == pytest.approx(1500, abs=3)
    assert (report["counts_complete"], report["findings"]) == (False, [])
    assert report_of(capsys, tmp_path, "--from", "11")["counts_complete"]
    with whole(tmp_path) as recording:
        timeline = recording.timeline()
        power = timeline.series(["gpu.0.power"], Window(EPOCH, 5 * SECOND, 3))["gpu.0.power"]
        assert [value == value for value in power.mean] == [True, False, True]
        state = timeline.state(EPOCH + 7 * SECOND)
        assert (state.link.state, state.values) == (LinkState.DOWN, {})


def test_files_that_are_gone_from_either_end_are_said_to_be(tmp_path, capsys):
    files = record_files(tmp_path / "run.glmon", work(12), QUARTERS)
    report = report_of(capsys, *files[1:3])
    assert (report["recording"]["ending"], report["counts_complete"]) == ("rotated", True)
    assert "lacks what came before" in report["recording"]["remarks"][0]
    assert report["duration_s"] == 6


def test_numbers_that_another_recorder_took_are_no_gap(tmp_path, capsys):
    ours, theirs = Recorded(tmp_path / "run.glmon"), Recorded(tmp_path / "run.glmon", ["other"])
    for recorder in ours, theirs:
        recorder.write(work(4)[:5])
        recorder.rotate()
        recorder.write(work(4)[5:])
        recorder.close()
    report = report_of(capsys, tmp_path / "run.glmon")
    assert [path.name for path in ours.paths] == ["run.0001.glmon", "run.0003.glmon"]
    for host in report, *report["other_hosts"]:
        assert (host["counts_complete"], host["kernels"][0]["launches"]) == (True, 20)


def test_a_file_given_twice_or_copied_counts_once(tmp_path, capsys):
    recorder, batches = Recorded(tmp_path / "run.glmon"), work(6)
    recorder.write(batches[:4])
    shutil.copy(recorder.paths[0], tmp_path / "early copy.glmon")
    recorder.write(batches[4:7])
    recorder.rotate()
    recorder.write(batches[7:])
    first, second = recorder.close()
    expected = report_of(capsys, first, second)
    shutil.copy(second, tmp_path / "a copy.glmon")
    (tmp_path / "link.glmon").symlink_to(second)
    assert report_of(capsys, tmp_path, first, first) == expected
    warnings = []
    with Recording(tmp_path, warn=warnings.append) as recording:
        assert len(recording.files) == len(warnings) == 2
    assert all("is a copy of" in warning for warning in warnings)


@pytest.mark.parametrize("content", [b"", b"not a recording", b"SQLite format 3\0"])
def test_a_file_that_cannot_be_read_is_left_out_and_leaves_a_gap(tmp_path, capsys, content):
    files = record_files(tmp_path / "run.glmon", work(12), QUARTERS)
    files[2].write_bytes(content)
    (tmp_path / "readme.txt").write_text("not for glmon")
    assert main(["report", str(tmp_path)]) == 0
    printed = capsys.readouterr()
    assert printed.err.startswith(f"glmon: {files[2]} is ")
    assert printed.err.endswith(", so it is left out.\n")
    assert "It lacks run.0003.glmon, which could not be read." in printed.out
    assert "Counts are incomplete: run.0003.glmon is missing (3.00 s)." in printed.out


@pytest.mark.parametrize("which", [0, 3])
def test_a_damaged_file_is_salvaged_and_the_others_are_whole(tmp_path, which):
    files = record_files(tmp_path / "run.glmon", work(12), QUARTERS)
    os.truncate(files[which], files[which].stat().st_size - 2048)
    warnings = []
    with Recording(tmp_path, warn=warnings.append) as recording:
        timeline, live = recording.timeline(), history_of(work(12))
        assert (recording.damaged, timeline.operations) == (True, live.operations)
        assert 9 * 20 <= timeline.launches()["launches"].sum() <= 12 * 20
        assert 9 <= len(recording.series("cpu.load").values) <= 12
    assert [str(files[which]) in warning for warning in warnings] == [True]


@pytest.mark.parametrize("which", range(4))
def test_wherever_a_salvaged_file_lost_launches_they_are_uncounted(tmp_path, which):
    files = record_files(tmp_path / "run.glmon", work(12), QUARTERS)
    data, events = files[which].read_bytes(), set(all_events(history_of(work(12))))
    cuts = [data[:size] for size in range(len(data) - 2048, 0, -12288)]
    # Without its first tables, it no longer tells how long it was.
    spoiled, losses = [*cuts, data[:2048] + bytes(4096) + data[6144:-2048]], 0
    for content in spoiled:
        files[which].write_bytes(content)
        with Recording(tmp_path, warn=lambda _: None) as recording:
            if recording.left_out:
                continue
            timelines = recording.timelines
            gaps = [gap for timeline in timelines for gap in timeline.state().uncounted]
            assert f"{files[which].name} is damaged" in [gap.cause for gap in gaps]
            kept = {e[:2] for timeline in timelines for e in all_events(timeline)}
            lost = {e[:2] for e in events} - kept
            losses += bool(lost)
            for start_ns, end_ns in lost:
                assert any(g.start_ns <= start_ns and end_ns <= g.end_ns for g in gaps)
    assert losses


def test_a_salvaged_file_is_not_idle_and_leaves_the_others_complete(tmp_path, capsys):
    batches = list(Run().launch("gemm", 10 * MS, 2000, jitter=0.01).batches({}))
    files = record_files(tmp_path / "run.glmon", batches, (6, 11, 16))
    with closing(sqlite3.connect(files[1])) as connection, connection:
        connection.execute("UPDATE chunks SET count = count + 1")
    for path in files[1], tmp_path:
        report = report_of(capsys, path)
        assert "run.0002.glmon is damaged" in report["uncounted"]
        assert (report["counts_complete"], report["findings"]) == (False, [])
    assert report_of(capsys, tmp_path, "--from", "11")["counts_complete"]
    with Recording(tmp_path, warn=lambda _: None) as recording:
        text = View(recording.timeline(), replay=True).press("g", "7", "enter").text
    assert "at the cursor: unknown" in text


def test_damage_that_is_met_while_reporting_makes_counts_incomplete(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(reader, "_ALWAYS_CHECKED_BYTES", 0)
    files = record_files(tmp_path / "run.glmon", work(12), QUARTERS)
    with closing(sqlite3.connect(files[1])) as connection, connection:
        connection.execute("UPDATE chunks SET count = count + 1 WHERE shape = 'events'")
    with Recording(tmp_path, warn=lambda _: None) as recording:
        assert not recording.damaged
    assert report_of(capsys, tmp_path)["uncounted"] == ["run.0002.glmon is damaged"]


def test_whichever_page_is_lost_a_replay_shows_all_or_tells_of_damage(tmp_path):
    files = record_files(tmp_path / "run.glmon", work(6), (4, 8))
    data, live, told = files[1].read_bytes(), history_of(work(6)), 0
    for at in range(schema.PAGE_BYTES, len(data), schema.PAGE_BYTES):
        files[1].write_bytes(data[:at] + bytes(schema.PAGE_BYTES) + data[at + schema.PAGE_BYTES :])
        warnings = []
        with Recording(tmp_path, follow=True, warn=warnings.append) as recording:
            timeline = recording.timeline()
            shown, expected = (
                (list(t.samples()), all_events(t), t.state(EPOCH + 3 * SECOND), t.operations)
                for t in (timeline, live)
            )
        assert shown == expected or str(files[1]) in warnings[0]
        told += shown != expected
    assert told


def test_a_gap_has_one_length(tmp_path, capsys):
    unsampled_end = traced([event(13 * SECOND, MS)])
    record_files(tmp_path / "run.glmon", [*work(12), unsampled_end], QUARTERS)[1].unlink()
    assert main(["report", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert "no samples for 3.00 s" in text
    assert "is missing (3.00 s)" in text


def test_a_replay_tells_nothing_stale_of_a_rotation_that_is_being_written(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_FOLLOW_EVERY_S", 0)
    recorder, batches = Recorded(tmp_path / "night.glmon"), work(6)
    recorder.write([*batches[:7], Batch(EPOCH, outcome=Outcome("demo", 77))])
    recorder.rotate()
    recorder.write(batches[7:])
    with whole(tmp_path / "night.glmon", follow=True) as recording:
        assert recording.title == "night.glmon"
        assert "demo running" in View(recording.timeline(), replay=True).line("run.glmon")
        recorder.close(None)
        assert "demo not seen to end" in View(recording.timeline(), replay=True).line("run.glmon")


def test_keep_leaves_the_notes_of_a_file_that_it_removes(tmp_path):
    recorder = Recorded(tmp_path / "run.glmon")
    recorder.write(work(3))
    recorder.rotate()
    with whole(recorder.paths[0]) as recording:
        notes = recording.timeline().add_note(EPOCH + SECOND, "the dip")
    recorder.rotation.prune(str(recorder.paths[-1]), 1)
    assert [path.exists() for path in recorder.close()] == [False, True]
    assert "the dip" in Path(notes).read_text()


@pytest.mark.parametrize(
    ("name", "message"),
    [("", "is a folder with no"), ("run.glmon", "cannot read .*run.glmon: No such file")],
)
def test_what_names_no_recording_is_refused(tmp_path, name, message):
    with pytest.raises(GlmonError, match=message):
        glmon.open_recording(tmp_path / name)


@pytest.mark.parametrize("keep", [1, 3])
def test_it_is_followed_into_new_files_while_old_ones_are_removed(tmp_path, monkeypatch, keep):
    monkeypatch.setattr(reader, "_FOLLOW_EVERY_S", 0)
    recorder, batches = Recorded(tmp_path / "run.glmon"), work(12)
    recorder.write(batches[:3])
    with whole(tmp_path, follow=True) as recording:
        timeline = recording.timeline()
        for second in range(1, 12):
            if second % 2 == 0:
                recorder.rotate()
                recorder.rotation.prune(str(recorder.paths[-1]), keep)
            recorder.write(batches[2 * second + 1 : 2 * second + 3])
            if second not in (5, 6, 7):
                first_s = max(2 * (second // 2 + 1 - keep), 0)
                assert timeline.span() == (EPOCH + first_s * SECOND, EPOCH + (second + 1) * SECOND)
                assert timeline.launches()["launches"].sum() == 20 * (second + 1 - first_s)
                assert len(recording.series("cpu.load").values) == second + 1 - first_s
        recorder.close()
        assert (timeline.state().uncounted, recording.ending) == ((), "closed")
        assert not recording.damaged


def test_more_files_than_a_process_may_have_open(tmp_path):
    batches = work(24, events_a_second=4)
    record_files(tmp_path / "run.glmon", batches, range(3, len(batches), 2))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 16, limits[1]))
    try:
        with whole(tmp_path) as recording:
            assert len(recording.files) == 24
            assert_same_contents(history_of(batches), recording.timeline())
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_rotation_of_the_released_version(tmp_path, capsys):
    """It ran `program launch 20 1 100000000 200` on PoCL."""
    files = sorted(shutil.copytree(RELEASED, tmp_path / "night").iterdir())
    shutil.copy(files[1], tmp_path / "night" / "copy.glmon")
    files[0].rename(tmp_path / "night" / "renamed.glmon")
    report = report_of(capsys, tmp_path / "night")
    assert [(k["launches"], k["timed"]) for k in report["kernels"]] == [(20, 20)] * 2
    assert (report["counts_complete"], report["recording"]["remarks"]) == (True, [])
    files = sorted(RELEASED.iterdir())
    (cause,) = report_of(capsys, files[0], *files[2:])["uncounted"]
    assert cause.startswith("run.0002.glmon is missing")
    assert "lacks what came before" in report_of(capsys, *files[1:])["recording"]["remarks"][0]


def test_a_rotation_that_an_upgraded_glmon_went_on_with(tmp_path, capsys):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    with whole(RELEASED) as recording:
        host, platform = recording.hosts[0], recording.timeline().state().platform
    first, *rest = work(12)
    record_files(
        tmp_path / "run.glmon", [replace(first, platform=platform), *rest], QUARTERS, host=host
    )
    report = report_of(capsys, tmp_path / "run.glmon")
    found = {kernel["name"]: kernel["launches"] for kernel in report["kernels"]}
    assert found == {"spin_0": 20, "spin_1": 20, "saxpy": 60, "reduce": 60}
    assert "2 separate runs" in report["recording"]["remarks"][0]


def test_the_screen_does_not_call_a_gap_idle(tmp_path):
    record_files(tmp_path / "run.glmon", work(12), QUARTERS)[1].unlink()
    with whole(tmp_path) as recording:
        text = View(recording.timeline(), replay=True).press("g", "4", "enter").text
    assert "run.0002.glmon is missing" in text.splitlines()[0]
    assert "at the cursor: not recorded" in text
