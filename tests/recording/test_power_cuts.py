"""A file and its -wal that reached the disk, or a copy, at different moments."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from glmon.recording.reader import Recording
from glmon.recording.writer import Writer
from tests.recording.test_interruptions import contents
from tests.support.recordings import digests_of, work
from tests.support.tools import REPOSITORY, glmon, require

SECONDS = (1, 2, 3, 112, 113, 240)
CLOSED = 241


@pytest.fixture(scope="module")
def moments(tmp_path_factory):
    """The three files after each of those seconds, and once closed."""
    folder = tmp_path_factory.mktemp("moments")
    digests, writer = digests_of(work(240, 4)), Writer(str(folder / "r"), ["box"], [])
    writer.write(digests[:1])
    found = {}
    for first, last in itertools.pairwise((0, *SECONDS)):
        writer.write(digests[1 + 2 * first : 1 + 2 * last])
        found[last] = contents(folder)
    writer.close("closed")
    return found | {CLOSED: contents(folder)}


def lay_out(folder, file_of, log_of, companions=("r-wal", "r-shm")):
    for name, data in {"r": file_of["r"], **{name: log_of[name] for name in companions}}.items():
        (folder / name).write_bytes(data)


def test_an_older_log_hides_none_of_a_newer_file(moments, tmp_path):
    lay_out(tmp_path, moments[240], moments[112])
    before = contents(tmp_path)
    done = glmon("export", tmp_path / "r", "--format", "csv", "-o", "-")
    assert len(done.stdout.splitlines()) == 1 + 240
    assert "is older than the file" in done.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("companions", [("r-wal", "r-shm"), ("r-wal",)])
def test_no_pair_of_moments_gives_less_than_the_file_holds(moments, tmp_path, companions):
    for of_file, of_log in itertools.product(moments, SECONDS):
        lay_out(tmp_path, moments[of_file], moments[of_log], companions)
        warnings = []
        with Recording(tmp_path / "r", warn=warnings.append) as recording:
            seconds = len(recording.series("cpu.load").values)
            assert seconds >= min(of_file, 240), (of_file, of_log)
            assert len(recording.events()) == 4 * seconds
            assert recording.timeline().launches()["launches"].sum() == 4 * seconds
        assert warnings or seconds == min(max(of_file, of_log), 240), (of_file, of_log)
        assert not (warnings and of_file == of_log)


def test_a_new_recording_takes_nothing_from_a_log_left_under_its_name(moments, tmp_path):
    lay_out(tmp_path, moments[240], moments[112])
    assert glmon("record", tmp_path / "r", "--force", "--duration", "60ms").returncode == 0
    with Recording(tmp_path / "r", warn=pytest.fail) as recording:
        assert (len(recording.events()), os.listdir(tmp_path)) == (0, ["r"])


def test_each_commit_is_on_the_disk_in_the_file_itself(tmp_path):
    library, disk = tmp_path / "synced_copies.so", tmp_path / "disk"
    source = Path(__file__).with_name("synced_copies.c")
    subprocess.run([require("cc"), "-shared", "-fPIC", "-o", library, source], check=True)
    disk.mkdir()
    code = """if 1:
        import os, sys
        from glmon.recording.writer import Writer
        from tests.support.recordings import digests_of, whole, work
        digests, writer = digests_of(work(3)), Writer(sys.argv[1], ["box"], [])
        for end in (3, 5, 7):
            writer.write(digests[end - 2 - (end == 3) : end])
            with whole(os.environ["DISK"] + "/r") as left:
                print(len(left.series("cpu.load").values), len(left.events()))
    """
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "r"],
        env=os.environ | {"LD_PRELOAD": str(library), "DISK": str(disk)},
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines() == ["1 20", "2 40", "3 60"], done.stderr
