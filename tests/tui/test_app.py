"""The screen on its event loop, given the bytes that a terminal sends."""

import threading

import pytest
from rich.color import ColorSystem

from glmon.history import History
from glmon.model.batch import Batch, Marker
from glmon.model.clock import SECOND
from glmon.model.errors import GlmonError
from glmon.tui import app as application
from glmon.tui.actions.keymap import KEYMAP
from glmon.tui.frame import StateUpdater
from glmon.tui.state import inspection
from tests.support.scenes import EPOCH, sample_batch
from tests.support.tools import REPOSITORY
from tests.tui import hosts
from tests.tui.driving import StandInProgram, state_for
from tests.tui.running import running

ALL_KEYS = {key for group in KEYMAP.values() for e in group for a in e.actions for key in a.keys}

# Each tour is one run of the application. A step is a key and what the screen shows after it,
# and did not before; "!" is for what it no longer shows.
TOURS = {
    "dialogs": [
        *[("?", "this help"), ("?", "!this help"), ("f1", "this help"), ("escape", "!this help")],
        *[("d", "perf_event_paranoid"), ("d", "!perf_event_paranoid")],
        *[("a", "type to search"), ("escape", "!type to search")],
        *[("f", "Findings, in view"), ("f", "!Findings, in view")],
        *[("t", "Theme: light"), ("p", "probe on"), ("r", " REC "), ("r", "! REC ")],
        *[("C", "no counters"), ("C", "!no counters"), ("b", "The plot"), ("b", "!The plot")],
        *[("m", "Marker"), ("x", "Marker x"), ("enter", "!Marker")],
    ],
    "time": [
        *[(" ", "paused"), (" ", "live"), ("+", "10.4 s in view"), ("=", "5.20 s in view")],
        *[("-", "10.4 s in view"), ("_", "20.8 s in view"), ("left", "08:00:37  ■ paused")],
        *[("right", "08:00:40  ● live"), ("home", "08:00:20  ■ paused"), (".", "08:00:21  ■")],
        *[(",", "08:00:20  ■"), ("end", "live"), ("z", "40.0 s in view"), ("]", " 08:00:10.0 ")],
        *[("]", " 08:00:30.0 "), ("[", " 08:00:10.0 "), ("g", "Go to"), ("7", "Go to 7")],
        ("enter", " 08:00:07.0 "),
    ],
    "inspect": [
        *[("c", "at the cursor"), ("shift+left", "selected 400 ms"), ("{", "selected 600 ms")],
        *[("shift+right", "selected 400 ms"), ("}", "selected 200 ms"), ("escape", "!selected")],
        *[("c", "!at the cursor"), ("w", "all time"), ("s", "▾mean"), ("S", "▴mean")],
        *[("down", "next launch"), ("pagedown", None), ("enter", "read buffer, all time")],
        *[("escape", "!read buffer, all"), ("n", "at the cursor: read buffer")],
        *[("N", None), ("pageup", None), ("down", None), ("up", None)],
        *[("enter", "reduce_residual, all time"), ("escape", "!reduce_residual, all")],
        *[("/", "Filter"), ("8", "filter 8"), ("enter", "!Filter")],
    ],
    "layout": [
        *[("1", "!CPU load"), ("2", "!2 Power"), ("3", "!3 Memory"), ("4", "!4 GPU")],
        *[
            ("5", "!Kernels"),
            ("6", "Processes"),
            ("0", "!only root"),
            ("9", "only under glmon run"),
        ],
        *[("7", None), ("8", None), ("1", "CPU load"), ("e", "!Processes"), ("tab", "2 Power")],
        ("shift+tab", "CPU load"),
    ],
    "programs": [
        *[("x", "only probing"), ("x", "!only probing"), ("X", "× CL_BUILD_PROGRAM_FAILURE")],
        *[("P", "busiest kernel"), ("P", "!busiest kernel"), ("u", "grid_new"), ("u", "!grid_new")],
        *[("B", "[build program]"), ("B", "!Builds and waits"), ("v", "program   launches")],
        *[("V", "only train.py"), ("U", "!U train.py")],
    ],
    "processes": [
        *[("T", "└─"), ("down", "k signal"), ("left", "systemd +4"), ("*", "!systemd +4")],
        *[("G", "GPU users only"), ("k", "saved files")],
    ],
    "replay": [(">", "end 2×"), ("<", "!2×"), (" ", "▶ 1×"), (" ", "paused")],
    "fleet": [("enter", "glmon  node01"), ("h", "glmon  node02"), ("H", "glmon  node01")],
    "run": [("i", "your keys go to"), ("escape", "!your keys go to"), ("q", "is still running")],
}
TESTED_ALONE = {":", "ctrl+p", "ctrl+c"}


def marked_workstation():
    history = hosts.workstation(40)
    markers = tuple(Marker(EPOCH + second * SECOND) for second in (10, 30))
    history.add(Batch(EPOCH, markers=markers))
    return history


@pytest.mark.parametrize("name", TOURS)
def test_keys(name, fleet):
    timelines = fleet if name == "fleet" else [marked_workstation()]
    timelines = [hosts.faulty()] if name == "programs" else timelines
    program, replay = StandInProgram() if name == "run" else None, name in ("replay", "programs")
    with running(state_for(*timelines, replay=replay, program=program)) as user:
        for key, wanted in TOURS[name]:
            before = user.app.canvas
            assert wanted is None or not user.sees(wanted), f"{wanted!r} was true before {key}"
            user.press(key)
            user.wait_for(wanted or (lambda b=before: user.app.canvas.changed_rows(b)))


def test_every_key_is_tested():
    assert {key for tour in TOURS.values() for key, _ in tour} >= ALL_KEYS - TESTED_ALONE


def test_every_key_has_one_meaning_and_is_in_the_manual():
    entries = [entry for group in KEYMAP.values() for entry in group]
    usual = [entry for entry in entries if not entry.takes_over]
    assert sum(len(action.keys) for e in usual for action in e.actions) == len(ALL_KEYS)
    manual = (REPOSITORY / "docs" / "screen.md").read_text("utf-8")
    assert [entry.written for entry in entries if f"| `{entry.written}` |" not in manual] == []


@pytest.mark.parametrize("key", ["q", "ctrl+c"])
def test_quitting(vm, key):
    with running(state_for(vm)) as user:
        assert not user.app.has_ended
        user.press(key)
        assert user.app.has_ended


def test_the_mouse(workstation):
    screen = state_for(workstation)
    with running(screen) as user:
        user.send("\x1b[<0;61;3M\x1b[<32;70;3M\x1b[<0;70;3m")
        user.wait_for("selected 2.00 s")
        user.send("\x1b[<64;61;3M")
        user.wait_for("10.4 s in view")


def test_a_paste_is_text_and_never_keys():
    history, program = hosts.vm(5), StandInProgram()
    with running(state_for(history, program=program)) as user:
        user.send("\x1b[200~qq\x1b[201~")
        user.press("m")
        user.send("\x1b[200~one\ntwo\x1b[201~")
        user.press("enter", "i", "y", "enter", "ctrl+d")
        assert [marker.note for marker in history.markers()] == ["onetwo"]
        assert program.typed == b"y\r\x04"


def test_a_flood_of_news_makes_few_frames_and_none_come_without_it(monkeypatch):
    history, frames = hosts.vm(5), []
    next_frame = application.next_frame
    monkeypatch.setattr(application, "next_frame", lambda *a: frames.append(a) or next_frame(*a))
    screen = state_for(history)
    with running(screen) as user:
        frames.clear()
        history.add(sample_batch(EPOCH + 5 * SECOND, {"cpu.load": 98.7}))
        flood = threading.Thread(target=lambda: [screen.monitor.changed() for _ in range(1000)])
        flood.start()
        flood.join()
        user.wait_for("98.7%")
        assert len(frames) <= 2
        assert user.app._pacer._alarm.when is None
        threading.Thread(target=screen.monitor.notice, args=["the disk is full"]).start()
        user.wait_for("the disk is full")


def test_frames_go_to_the_terminal_and_ctrl_l_sends_a_whole_one():
    history = hosts.vm(5)
    screen = state_for(history)
    with running(screen) as user:
        user.terminal.screen().erase_in_display(2)
        user.press("t")  # A new theme changes every row.
        user.wait_for("Theme: light")
        history.add(sample_batch(EPOCH + 5 * SECOND, {"cpu.load": 98.7}))
        screen.monitor.changed()
        user.wait_for("98.7%")
        assert user.terminal.text() == user.app.canvas.text()
        user.terminal.screen().erase_in_display(2)
        user.press("ctrl+l")
        assert user.terminal.text() == user.app.canvas.text()


def test_the_first_metrics_are_not_held_to_the_pace_of_data():
    history = History("late")
    updater = StateUpdater(state_for(history))
    updater.before_frame()
    history.add(Batch(EPOCH, catalogue=tuple(hosts.vm(5).state().catalogue.values())))
    assert updater.data_gap_s() == 0
    updater.before_frame()
    assert updater.data_gap_s() == 0.5


def test_a_replay_follows_a_growing_recording():
    history = hosts.vm(5)
    with running(state_for(history, replay=True)) as user:
        history.add(sample_batch(EPOCH + 5 * SECOND, {"cpu.load": 98.7}))
        user.wait_for("98.7%")


def test_keys_are_answered_while_analysis_is_stuck(workstation, monkeypatch):
    release, overlap_stats = threading.Event(), inspection.overlap_stats
    monkeypatch.setattr(
        inspection, "overlap_stats", lambda *a: release.wait() and overlap_stats(*a)
    )
    try:
        with running(state_for(workstation)) as user:
            user.press(" ")
            user.wait_for("paused")
            assert user.sees("Counting")
            release.set()
            user.wait_for("launches")
    finally:
        release.set()


def test_a_failure_in_analysis_is_shown_and_the_monitor_goes_on(workstation, monkeypatch):
    monkeypatch.setattr(inspection, "overlap_stats", lambda *_: 1 / 0)
    with running(state_for(workstation)) as user:
        user.wait_for("The analysis failed: ZeroDivisionError")
        user.press(" ")
        user.wait_for("paused")


def test_unreadable_data_ends_the_application_with_its_message():
    def damaged(*_):
        raise GlmonError("the recording is damaged")

    history = hosts.vm(5)
    with running(state_for(history, replay=True)) as user:
        history.series = damaged
        user.press("+")
        with pytest.raises(GlmonError, match=r"^the recording is damaged$"):
            user.wait_for(lambda: False)


def test_a_failure_in_drawing_ends_the_application(vm, monkeypatch):
    with running(state_for(vm)) as user:
        monkeypatch.setattr(application, "next_frame", lambda *_: 1 / 0)
        user.press("+")
        with pytest.raises(ZeroDivisionError):
            user.wait_for(lambda: False)


def test_shrinking_to_one_cell_and_back(vm):
    with running(state_for(vm, colours=ColorSystem.EIGHT_BIT)) as user:
        user.resize(1, 1)
        user.wait_for("!glmon")
        user.resize(100, 30)
        user.wait_for("CPU load")
