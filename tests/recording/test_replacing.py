"""What --force, --keep and an export may replace or remove, and when."""

import os
import stat
import subprocess

import pytest

from glmon.cli.main import main
from glmon.model.clock import SECOND
from glmon.model.errors import GlmonError
from glmon.recording import files
from glmon.recording import recorder as recorder_module
from glmon.recording.files import Plan
from glmon.recording.recorder import Recorder
from tests.recording.test_interruptions import contents, samples_in
from tests.support.recordings import digests_of, record, whole, work
from tests.support.tmux import Tmux
from tests.support.tools import GLMON, glmon, require
from tests.support.waiting import wait_for


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return record(tmp_path / "old", work(6))


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("first_line", "status"),
    [("#!/no/such/python", 1), ("#!/usr/bin/env no-such-python", 127), ("print()", 1)],
)
def test_a_program_that_cannot_start_replaces_nothing(old, tmp_path, first_line, status):
    script(tmp_path / "train", f"{first_line}\n")
    before = contents(tmp_path)
    done = glmon("run", "--record", "old", "--force", "./train")
    assert (done.returncode, "Recorded" in done.stderr) == (status, False)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("options", [["--theme", "nosuch"], ["--log", "no/folder"]])
def test_a_screen_that_cannot_open_replaces_nothing(old, tmp_path, options):
    before = contents(tmp_path)
    with Tmux([*GLMON, "run", "--record", "old", "--force", *options, "true"]) as terminal:
        assert terminal.wait_for_exit() != 0
        terminal.wait_for(options[1])
    assert contents(tmp_path) == before


def test_a_false_start_leaves_no_file_and_costs_no_numbered_one(old, tmp_path):
    rotating = ["run", "--record", "r", "--rotate-every", "1h", "--keep", "1"]
    assert glmon(*rotating, "true").returncode == 0
    script(tmp_path / "train", "#!/no/such/python\n")
    before = contents(tmp_path)
    assert glmon(*rotating, "./train").returncode == 1
    assert contents(tmp_path) == before
    assert glmon(*rotating, "true").returncode == 0
    assert sorted(os.listdir()) == ["old", "r.0002", "train"]


def test_a_recorder_that_never_hears_from_a_host_replaces_nothing(old, tmp_path):
    before, notices = contents(tmp_path), []
    Recorder(Plan("old", force=True), ["box"], notices.append).close()
    assert (notices, contents(tmp_path)) == (
        ["Nothing was recorded: sampling never began."],
        before,
    )


@pytest.mark.parametrize(
    ("name", "other"), [("train.py", "train.py"), ("link", "train.py"), ("notes", "notes-journal")]
)
def test_force_destroys_nothing_that_is_not_a_recording(old, tmp_path, capsys, name, other):
    (tmp_path / other).write_text("precious")
    (tmp_path / "link").symlink_to(other)
    before = contents(tmp_path)
    assert main(["run", "--force", "--record", name, "true"]) == 1
    assert "Choose another name" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_a_replaced_recording_keeps_its_mode_and_its_link_from_the_start(old, tmp_path):
    old.chmod(0o640)
    (tmp_path / "link").symlink_to("old")
    command = [*GLMON, "run", "-i", "100ms", "--record", "link", "--force", "cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, umask=0o022) as run:
        wait_for(lambda: os.path.exists("old-shm") and samples_in("old"))
        assert {mode(name) for name in os.listdir()} == {0o640}
    assert (run.returncode, sorted(os.listdir()), mode(old)) == (0, ["link", "old"], 0o640)
    with whole(old) as recording:
        assert recording.timeline().state().outcome.name == "cat"


def test_a_file_that_takes_the_name_during_the_start_is_left_alone(tmp_path):
    notices = []
    recorder = Recorder(Plan(str(tmp_path / "r"), force=True), ["box"], notices.append)
    (tmp_path / "r").write_text("precious")
    recorder.add(digests_of(work(1))[0])
    recorder.close()
    assert "is not a recording" in notices[0]
    assert contents(tmp_path) == {"r": b"precious"}


@pytest.mark.parametrize("force", [False, True])
def test_of_two_recorders_that_both_found_the_name_free_one_wins(tmp_path, monkeypatch, force):
    monkeypatch.setattr(files, "check", lambda _: None)
    plan = Plan(str(tmp_path / "r"), force=force)
    winner = Recorder(plan, ["box"], pytest.fail)
    with pytest.raises(GlmonError, match="another program is recording"):
        Recorder(plan, ["box"], pytest.fail)
    for digest in digests_of(work(3)):
        winner.add(digest)
    winner.close()
    assert (os.listdir(tmp_path), samples_in(tmp_path / "r")) == (["r"], 3)


def test_of_several_commands_started_together_one_records(old):
    command = [*GLMON, "record", "old", "--force", "-i", "100ms"]
    racers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(3)]
    try:
        wait_for(lambda: [racer.poll() for racer in racers].count(1) == 2 and samples_in(old) > 6)
    finally:
        for racer in racers:
            racer.terminate()
    assert sorted(racer.wait() for racer in racers) == [0, 1, 1]
    assert os.listdir() == ["old"]


def test_keep_leaves_the_files_of_a_live_recorder_and_of_a_killed_one(tmp_path, monkeypatch):
    def record_briefly():
        plan = Plan(str(tmp_path / "r"), rotate_ns=SECOND, keep=1)
        recorder = Recorder(plan, ["box"], pytest.fail)
        for digest in digests_of(work(2)):
            recorder.add(digest)
        recorder.close()
        return {os.path.basename(recorder.path)}

    def numbered():
        return {path.name for path in tmp_path.glob("r.????")}

    monkeypatch.setattr(recorder_module, "_COMMIT_EVERY_S", 0)
    command = [*GLMON, "record", tmp_path / "r", "-i", "100ms", "--rotate-every", "1s"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as other:
        try:
            wait_for(lambda: samples_in(tmp_path / "r.0002"))
            theirs = numbered()
            record_briefly()
            assert theirs <= numbered()
        finally:
            other.kill()
    unclosed = {p.name.removesuffix("-shm") for p in tmp_path.glob("r.*-shm")}
    ours = record_briefly()
    assert unclosed
    assert unclosed | ours <= numbered()
    assert "r.0001" not in numbered()


@pytest.mark.parametrize("name", ["t.csv", "link.csv"])
def test_a_replaced_export_keeps_its_mode_and_its_link(old, tmp_path, name):
    (tmp_path / "t.csv").write_text("earlier")
    (tmp_path / "t.csv").chmod(0o600)
    (tmp_path / "link.csv").symlink_to("t.csv")
    assert main(["export", "old", "-o", name]) == 0
    assert (mode("t.csv"), os.readlink("link.csv")) == (0o600, "t.csv")
    assert (tmp_path / "t.csv").read_text().startswith("time,")


def test_an_export_that_fails_leaves_what_a_link_leads_to(old, tmp_path):
    (tmp_path / "earlier").write_text("earlier")
    (tmp_path / "t.jsonl").symlink_to("earlier")
    before = contents(tmp_path)
    limited = ["sh", "-c", 'ulimit -f 4; exec "$@"', "sh", *GLMON, "export", old, "-o", "t.jsonl"]
    assert subprocess.run(limited, capture_output=True).returncode == 1
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_an_export_to_a_descriptor_adds_to_what_is_there(old, tmp_path, name):
    with open("all.csv", "a") as output:
        print("earlier", file=output, flush=True)
        subprocess.run([*GLMON, "export", old, "--format", "csv", "-o", name], stdout=output)
    assert (tmp_path / "all.csv").read_text().startswith("earlier\ntime,")


@pytest.mark.parametrize("name", ["link", "old-wal"])
def test_an_export_spares_its_input_by_any_name(old, tmp_path, capsys, name):
    (tmp_path / "link").symlink_to("old")
    before = contents(tmp_path)
    assert main(["export", "old", "--format", "csv", "-o", name]) == 1
    assert "a recording" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize("words", ["export old -o t.csv", "record old --force --duration 60ms"])
def test_a_read_only_file_is_not_replaced(old, tmp_path, words):
    (tmp_path / "t.csv").write_text("earlier")
    for path in tmp_path.iterdir():
        path.chmod(0o444)
    before = contents(tmp_path)
    # As the files' owner, but without root's leave to write anything.
    command = [require("unshare"), "--map-user=1000", *GLMON, *words.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "it is read-only" in done.stderr) == (1, True)
    assert contents(tmp_path) == before
