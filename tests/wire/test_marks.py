"""The pipes between `glmon mark` and running monitors."""

import os
from pathlib import Path

import pytest

from glmon.model.clock import boot_ns
from glmon.model.errors import GlmonError
from glmon.wire import marks
from glmon.wire.marks import Delivery, Mark, MarkListener, new_pipe_name, send_mark


@pytest.fixture
def folder():
    return Path(os.environ["GLMON_RING_DIR"])


def listen():
    return MarkListener(new_pipe_name(), os.environ)


def heard_by(listener):
    listener.stop()
    return list(listener)


def test_every_listener_gets_each_mark_with_its_own_time_and_leaves_nothing(folder):
    listeners, sent = [listen(), listen()], [Mark(5, "one"), Mark(7, "")]
    assert [send_mark(mark, os.environ) for mark in sent] == [Delivery(reached=2)] * 2
    assert list(map(heard_by, listeners)) == [sent, sent]
    assert (send_mark(sent[0], os.environ), os.listdir(folder)) == (Delivery(), [])


def test_a_note_stays_one_bounded_line_of_text():
    listener = listen()
    send_mark(Mark(1, "a\n2 b\x1b[2J\udcff"), os.environ)
    send_mark(Mark(2, "😀" * 100_000), os.environ)
    assert heard_by(listener) == [Mark(1, "a\\n2 b\\x1b[2J\ufffd"), Mark(2, "😀" * 199 + "…")]


def test_what_is_no_mark_is_passed_over_and_none_is_in_the_future(folder):
    listener = listen()
    (pipe,) = folder.iterdir()
    pipe.write_bytes(b"\xff" * 9000 + b"\n-1 x\n" + b"9" * 19 + b" \x1blate\n")
    ((time_ns, note),) = heard_by(listener)
    assert (note, time_ns <= boot_ns()) == ("\\x1blate", True)


@pytest.mark.parametrize("finder", [lambda: send_mark(Mark(1, ""), os.environ), listen])
def test_a_killed_monitors_pipe_is_removed(folder, finder):
    os.mkfifo(left := folder / new_pipe_name())
    found = finder()
    assert not left.exists()
    assert (found == Delivery()) if isinstance(found, Delivery) else heard_by(found) == []


def test_nothing_but_a_pipe_is_written_to(folder, tmp_path):
    (plain := folder / new_pipe_name()).touch()
    (elsewhere := tmp_path / "file").touch()
    (folder / new_pipe_name()).symlink_to(elsewhere)
    assert send_mark(Mark(1, "x"), os.environ) == Delivery()
    assert plain.read_text() == elsewhere.read_text() == ""


def test_a_monitor_that_does_not_read_holds_nobody_up():
    listener = listen()
    deliveries = [send_mark(Mark(1, "x" * 200), os.environ) for _ in range(6000)]
    assert deliveries[-1] == Delivery(full=1)
    assert len(heard_by(listener)) == deliveries.count(Delivery(reached=1)) > 100


def test_a_folder_that_others_can_write_is_not_used(folder):
    folder.chmod(0o777)
    listener = listen()
    with pytest.raises(GlmonError, match="only you can write"):
        send_mark(Mark(1, "x"), os.environ)
    assert (os.listdir(folder), heard_by(listener)) == ([], [])


def test_a_pipe_that_was_cleared_away_is_made_again(folder, monkeypatch):
    listener = listen()
    (pipe,) = folder.iterdir()
    pipe.unlink()
    folder.rmdir()
    monkeypatch.setattr(marks, "_CHECK_EVERY_S", 0)
    wait = listener._wait
    monkeypatch.setattr(listener, "_wait", lambda: send_mark(Mark(1, "x"), os.environ) and wait())
    assert next(iter(listener)) == Mark(1, "x")
