"""The screen's terminal and the standard streams, on the console API that Wine has."""

import _winapi
import ctypes
import msvcrt
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import pytest

import glmon
from glmon.console import messages, streams
from glmon.console import windows as console_calls
from glmon.launch import system
from glmon.model import windows_console
from glmon.tui.draw.times import local_time
from glmon.tui.event_loop import EventLoop
from glmon.tui.terminal import ENTER, LEAVE, windows
from glmon.tui.terminal.abilities import suitable_glyphs
from glmon.tui.terminal.system import Terminal
from tests.support.waiting import wait_for

ECHO_LINES_AND_CTRL_C, QUICK_EDIT, EXTENDED, ESCAPES_IN, ESCAPES_OUT = 0x7, 0x40, 0x80, 0x200, 0x4
#: As Windows does it: on a new thread, through the list of handlers.
WITH_AN_EVENT = """
import _thread, ctypes, os, sys, time
from glmon.__main__ import main

def deliver(event):
    while not os.path.exists("now"):
        time.sleep(0.05)
    ctypes.windll.kernel32.CtrlRoutine(event)
    if event == 2:
        os._exit(99)

_thread.start_new_thread(deliver, (int(sys.argv.pop(1)),))
sys.exit(main())
"""


@contextmanager
def redirected(**targets):
    saved = {getattr(streams, name): os.dup(getattr(streams, name)) for name in targets}
    try:
        for stream, target in zip(saved, targets.values(), strict=True):
            os.dup2(target, stream)
        yield
    finally:
        for stream, copy in saved.items():
            os.dup2(copy, stream)
            os.close(copy)


class Listener:
    def __init__(self, terminal):
        self.typed, self.sizes, self.repaints, self.ends = b"", [], 0, 0
        self._terminal = terminal

    def received(self, data):
        self.typed += data

    def resized(self):
        self.sizes.append(tuple(self._terminal.size()))

    def repaint(self):
        self.repaints += 1

    def ended(self):
        self.ends += 1


@contextmanager
def attached(console, first=""):
    """A terminal, its listener, and a `wait_for` that runs the event loop."""
    with (
        redirected(STDERR=console.output),
        closing(EventLoop()) as loop,
        closing(Terminal("utf-8")) as terminal,
    ):
        terminal.show_first(first)
        terminal.attach(loop, listener := Listener(terminal))

        def until(condition):
            wait_for(lambda: loop.call_soon(int) or loop.turn() or condition())

        yield terminal, listener, until


def test_keys_the_mouse_and_a_new_size_arrive_and_text_shows(console):
    console.press(0x26)
    with attached(console, "µ⣿é") as (terminal, heard, until):
        console.press(0x43, "\x03")
        console.turn_wheel_down(4, 2)
        until(lambda: heard.typed == b"\x1b[A\x03\x1b[<65;5;3M")
        console.resize(61, 17)
        until(lambda: heard.sizes[-1] == (61, 17))
        terminal.write("\r\nsecond frame")
        until(lambda: "second frame" in console.text())
        assert "µ⣿é" in console.text()
        terminal.stop_reading()
        console.turn_wheel_down(4, 2)
        assert console.unread()
    assert not console.unread()


def test_modes_are_set_and_are_put_back_after_a_crash(console):
    before, handler = console.modes(), signal.getsignal(signal.SIGINT)
    assert before[0] & QUICK_EDIT
    with pytest.raises(ZeroDivisionError), attached(console):  # noqa: PT012
        keys, text = console.modes()
        assert (
            keys & (ECHO_LINES_AND_CTRL_C | QUICK_EDIT | EXTENDED | ESCAPES_IN)
            == EXTENDED | ESCAPES_IN
        )
        assert text & ESCAPES_OUT
        raise ZeroDivisionError
    assert (console.modes(), signal.getsignal(signal.SIGINT)) == (before, handler)


def test_a_blocked_console_skips_frames_and_then_gets_the_latest(console, monkeypatch):
    sent, unblocked = [], threading.Event()

    def send(_, text):
        sent.append(text)
        assert text == ENTER or unblocked.wait(60)

    monkeypatch.setattr(Terminal, "_send", send)
    with attached(console) as (terminal, heard, until):
        terminal.write("stuck")
        until(lambda: "stuck" in sent)
        for _ in range(1000):
            terminal.write("x" * 5000)
        unblocked.set()
        until(lambda: heard.repaints)
        terminal.write("latest")
        until(lambda: "latest" in sent)
    assert sent == [ENTER, "stuck", "x" * 20_000, "latest", LEAVE]


def test_a_signal_reaches_the_earlier_handler_and_ends_the_screen_once(console):
    came = []
    earlier = signal.signal(signal.SIGBREAK, lambda number, _: came.append(number))
    try:
        with attached(console) as (_, heard, until):
            signal.raise_signal(signal.SIGBREAK)
            signal.raise_signal(signal.SIGBREAK)
            until(lambda: len(came) == 2)
            assert heard.ends == 1
    finally:
        signal.signal(signal.SIGBREAK, earlier)


@pytest.mark.parametrize("event", [1, 2], ids=["Ctrl-Break", "closing the window"])
def test_a_console_event_closes_the_recording_and_restores_the_console(console, tmp_path, event):
    before = console.modes()
    command = [
        sys.executable,
        "-c",
        WITH_AN_EVENT,
        str(event),
        "-i",
        "100ms",
        "--record",
        "a.glmon",
    ]
    with open(tmp_path / "errors", "wb") as errors:
        child = subprocess.Popen(
            command, cwd=tmp_path, stdin=subprocess.DEVNULL, stdout=console.output, stderr=errors
        )
    try:
        wait_for(lambda: console.modes() != before or child.poll() is not None)
        (tmp_path / "now").touch()
        assert child.wait(90) == 0, (tmp_path / "errors").read_text()
    finally:
        child.kill()
    assert console.modes() == before
    assert "Recorded to a.glmon" in (tmp_path / "errors").read_text()
    with glmon.open_recording(tmp_path / "a.glmon") as recording:
        assert recording.ending == "closed"


def test_nul_is_no_terminal_and_the_screen_borrows_the_console(console):
    with open(os.devnull, "r+b") as file:
        nul = file.fileno()
        with redirected(STDIN=nul, STDOUT=nul, STDERR=nul):
            assert os.isatty(streams.STDOUT)
            assert streams.why_no_screen() == "there is no terminal"
        with redirected(STDIN=nul, STDOUT=nul, STDERR=console.output):
            assert streams.why_no_screen() is None
            with streams.streams_on_terminal():
                assert tuple(map(console_calls.mode_of, (0, 1))) == console.modes()
            assert streams.terminal_streams() == [streams.STDERR]


@pytest.mark.parametrize(
    ("name", "words"),
    [("msys-1888ae32e00d56aa-pty{}-to-master", "use Windows Terminal"), ("a{}", "goes to a pipe")],
)
def test_git_bashs_pipe_is_told_from_another(console, name, words):
    path = r"\\.\pipe" + "\\" + name.format(os.getpid())
    handle = _winapi.CreateNamedPipe(path, _winapi.PIPE_ACCESS_DUPLEX, 0, 1, 64, 64, 0, 0)
    with (
        open(msvcrt.open_osfhandle(handle, 0), "rb"),
        open(path, "wb") as pipe,
        redirected(STDOUT=pipe.fileno(), STDERR=console.output),
    ):
        assert words in streams.why_no_screen()


def test_a_legacy_console_gets_no_screen_and_no_status_line(console, monkeypatch):
    before = console.modes()
    with (
        redirected(STDOUT=console.output, STDERR=console.output),
        open(streams.STDERR, "w", closefd=False) as stderr,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stderr", stderr)
        with monkeypatch.context() as legacy:
            legacy.setattr(windows_console, "_set_mode", lambda _, mode: not mode & ESCAPES_OUT)
            assert "Use legacy console" in streams.why_no_screen()
            assert not messages.can_redraw()
        at_exit = []
        patch.setattr(console_calls.atexit, "register", lambda *call: at_exit.append(call))
        assert messages.can_redraw()
        assert console.modes()[1] & ESCAPES_OUT
    ((restore, *arguments),) = at_exit
    restore(*arguments)
    assert console.modes() == before


def test_glyphs_go_by_the_window_and_its_code_page(console, monkeypatch):
    assert suitable_glyphs({"WT_SESSION": "inherited"}) == "block"
    kernel32 = windows._kernel32
    before = kernel32.GetConsoleOutputCP()
    assert kernel32.SetConsoleOutputCP(932)
    try:
        assert suitable_glyphs({}) == "ascii"
        monkeypatch.setattr(windows, "is_classic_console", lambda: False)
        assert suitable_glyphs({}) == "braille"
    finally:
        kernel32.SetConsoleOutputCP(before)


def test_a_time_before_1970_has_a_label():
    assert local_time(-40 * 86_400 * 10**9)[:2] == (1969, 11)


def test_keys_for_a_program_are_read_as_text_whatever_the_code_page(console):
    kernel32 = ctypes.windll.kernel32
    before = console.modes(), kernel32.GetConsoleCP(), kernel32.GetConsoleOutputCP()
    with system.passing_keys(console.input):
        assert kernel32.GetConsoleCP() == before[1] != 65001, "Windows 10 cannot read in UTF-8"
        for character in "é日":
            console.press(0, character)
            assert system.is_readable(console.input, 60)
            assert system.read_keys(console.input) == character.encode()
    assert (console.modes(), kernel32.GetConsoleCP(), kernel32.GetConsoleOutputCP()) == before
