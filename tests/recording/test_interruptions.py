"""Kills, signals, full disks, and reading while another writes."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import numpy as np
import pytest

from glmon.model.errors import GlmonError
from glmon.recording import reader
from glmon.recording.reader import Recording
from glmon.recording.writer import Writer
from tests.recording import victims
from tests.support.recordings import assert_same_contents, digests_of, record, whole, work
from tests.support.scenes import history_of
from tests.support.tools import GLMON, REPOSITORY, glmon, require
from tests.support.waiting import wait_for


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def samples_in(path):
    with suppress(GlmonError), Recording(path, warn=lambda _: None) as recording:
        return len(recording.series("cpu.load").values) if recording.timeline().summaries() else 0
    return 0


@contextmanager
def recording_to(path):
    command = [*GLMON, "record", str(path), "--interval", "100ms"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: samples_in(path) >= 3)
            yield process
        finally:
            process.kill()


def in_own_mounts(script, *arguments):
    """Runs a shell script that may mount, with `glmon` defined."""
    script = f'glmon() {{ "{sys.executable}" -m glmon "$@"; }}; {script}'
    # With processes of its own too, so that none outlives the script.
    unshare = [require("unshare"), "-rmp", "--kill-child"]
    command = [*unshare, "sh", "-ec", script, "sh", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=REPOSITORY)


def test_after_each_of_fifty_kills_the_file_alone_holds_all_that_was_written(tmp_path):
    command = [sys.executable, "-m", "tests.recording.victims", tmp_path, "50"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True)
    live = history_of(work(victims.SECONDS, victims.EVENTS_A_SECOND))
    starts = np.concatenate([chunk["start_ns"] for chunk in live.events()])
    loads = live.readings("cpu.load").values
    written = list(map(int, done.stdout.split()))
    assert len(written) == 50
    for number, seconds in enumerate(written):
        shutil.copy(tmp_path / str(number), tmp_path / "alone")
        count = seconds * victims.EVENTS_A_SECOND
        for recording in (whole(tmp_path / str(number)), Recording(tmp_path / "alone", warn=print)):
            with recording:
                assert recording.ending is None
                assert list(recording.series("cpu.load").values[:seconds]) == list(loads[:seconds])
                assert np.array_equal(recording.events()["start_ns"][:count], starts[:count])
                timed = recording.timeline().durations()["timed"].sum()
                assert timed in (count, count + victims.EVENTS_A_SECOND)


def test_a_killed_recorder_leaves_a_file_that_reading_does_not_change(tmp_path):
    with recording_to(tmp_path / "r") as process:
        process.kill()
    before = contents(tmp_path)
    report = json.loads(glmon("report", "--json", tmp_path / "r").stdout)
    assert report["metrics"]["cpu.load"]["samples"] >= 3
    assert report["recording"]["ending"] is None
    assert contents(tmp_path) == before
    assert glmon("record", tmp_path / "r", "--force", "--duration", "60ms").returncode == 0
    assert os.listdir(tmp_path) == ["r"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_closes_the_file_cleanly(tmp_path, number):
    # A shell starts its background jobs, this suite perhaps among them, with SIGINT ignored.
    earlier = signal.signal(number, lambda *_: None)
    try:
        with recording_to(tmp_path / "r") as process:
            process.send_signal(number)
            assert process.wait() == 0
            said = process.stderr.read()
    finally:
        signal.signal(number, earlier)
    assert os.listdir(tmp_path) == ["r"]
    assert f"{samples_in(tmp_path / 'r')} samples" in said
    with whole(tmp_path / "r") as recording:
        assert recording.ending == "closed"


def test_a_file_is_followed_as_it_grows_and_is_not_replaced_meanwhile(tmp_path):
    path = tmp_path / "r"
    with recording_to(path) as process, whole(path, follow=True) as followed, whole(path) as fixed:
        span = fixed.timeline().span()
        refused = glmon("record", path, "--force")
        assert (refused.returncode, "another program" in refused.stderr) == (1, True)
        wait_for(lambda: followed.timeline().span()[1] > span[1])
        process.terminate()
        assert process.wait() == 0
        wait_for(lambda: followed.timeline().span() and followed.ending == "closed")
        assert os.listdir(tmp_path) == ["r"]
        with whole(path) as finished:
            assert_same_contents(finished.timeline(), followed.timeline())
        assert fixed.timeline().span() == span
        assert fixed.series("cpu.load").end_ns[-1] <= span[1]


def test_a_follower_agrees_with_the_live_history_at_every_step(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_FOLLOW_EVERY_S", 0)
    batches = work(240, events_a_second=4)
    digests, writer = digests_of(batches), Writer(str(tmp_path / "r"), ["box"], [])
    with whole(writer.path, follow=True) as followed:
        for end in range(40, len(batches), 40):
            writer.write(digests[end - 40 : end])
            assert_same_contents(history_of(batches[:end]), followed.timeline())
    writer.close("closed")


def test_a_reader_who_never_leaves_stops_neither_writing_nor_closing(tmp_path, monkeypatch):
    monkeypatch.setattr("glmon.recording.writer._PATIENCE_WITH_READERS_MS", 40)
    digests, writer = digests_of(work(4)), Writer(str(tmp_path / "r"), ["box"], [])
    writer.write(digests[:3])
    with closing(sqlite3.connect(writer.path)) as user:
        user.executescript("BEGIN; SELECT * FROM samples")
        writer.write(digests[3:])
        writer.close("closed")
        with whole(writer.path) as recording:
            assert_same_contents(history_of(work(4)), recording.timeline())


def test_reading_works_from_a_read_only_folder(tmp_path):
    record(tmp_path / "closed", work(3))
    writer = Writer(str(tmp_path / "open"), ["box"], [])
    writer.write(digests_of(work(3)))
    for suffix in ("", "-wal", "-shm"):
        subprocess.run(["cp", f"{writer.path}{suffix}", tmp_path / f"killed{suffix}"], check=True)
    subprocess.run(["cp", writer.path, tmp_path / "alone"], check=True)
    done = in_own_mounts(
        'mount --bind "$1" "$1"; mount -o remount,ro,bind "$1"; ! touch "$1/x" 2>/dev/null\n'
        'for name in closed open killed alone; do glmon export "$1/$name" --format csv -o -; done',
        tmp_path,
    )
    writer.close("closed")
    assert (done.returncode, done.stderr) == (0, "")
    assert len(done.stdout.splitlines()) == 4 * 4


FILL = """
mount -t tmpfs -o size=2m none "$1"
fill() {
    until glmon export "$1/r" --format jsonl -o - 2>/dev/null | grep -q cpu.load; do sleep 0.3; done
    cat /dev/zero >"$1/filler" 2>/dev/null || true
}
"""


def test_a_full_disk_stops_the_recording_and_leaves_it_readable(tmp_path):
    script = 'fill "$1" & glmon record "$1/r" -i 100ms || echo $? >&2; glmon report --json "$1/r"'
    done = in_own_mounts(FILL + script, tmp_path)
    assert "Recording stopped: the disk is full" in done.stderr
    assert done.stderr.endswith("\n1\n")
    assert json.loads(done.stdout)["metrics"]["cpu.load"]["samples"] > 0


def test_the_program_under_glmon_run_outlives_a_full_disk(tmp_path):
    (tmp_path / "disk").mkdir()
    program = 'until grep -q "disk is full" "$0"; do sleep 0.1; done; exit 7'
    script = (
        'fill "$1" & glmon run --record "$1/r" -i 100ms -- sh -c "$2" "$3" 2>"$3" || echo $?\n'
        'glmon report "$1/r"'
    )
    done = in_own_mounts(FILL + script, tmp_path / "disk", program, tmp_path / "said")
    assert done.stdout.startswith("7\n")
    assert "cpu.load" in done.stdout
    assert "Recorded to" not in (tmp_path / "said").read_text()


def test_a_disk_that_fills_in_the_middle_of_a_commit_loses_only_that_commit(tmp_path):
    code = """if 1:
        import contextlib, sqlite3, sys
        from glmon.recording.writer import Writer
        from tests.support.recordings import digests_of, work
        Writer._require_room = lambda *_: None
        digests, writer = digests_of(work(20, 2000)), Writer(sys.argv[1], ["box"], [])
        try:
            for second in range(20):
                writer.write(digests[1 + 2 * second :][:2])
        except sqlite3.Error as error:
            print(second, error, file=sys.stderr)
            with contextlib.suppress(sqlite3.Error):
                writer.close(None)
    """
    script = (
        'mount -t tmpfs -o size=400k none "$1"; "$2" -c "$3" "$1/r"; glmon report --json "$1/r"'
    )
    done = in_own_mounts(script, tmp_path, sys.executable, code)
    seconds, message = done.stderr.split(" ", 1)
    assert message == "database or disk is full\n"
    samples = json.loads(done.stdout)["metrics"]["cpu.load"]["samples"]
    assert 0 < int(seconds) <= samples <= int(seconds) + 1
