"""All that the screen needs of Windows: a console's modes, its input records and its events.

Textual's own driver there writes only to standard output, polls, blocks on a slow link, and does
not hear that the window is closing.
"""

from __future__ import annotations

import ctypes
import msvcrt
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ctypes.wintypes import BOOL, DWORD, HANDLE, HWND, LPCWSTR, LPDWORD, LPVOID, LPWSTR, UINT
from typing import Literal

from glmon.console import windows as console
from glmon.console.streams import STDERR, STDIN
from glmon.model.win32 import close_handle, declare, system_library
from glmon.model.windows_console import INPUT_AS_ESCAPES, OBEYS_ESCAPES, mode_of, set_mode
from glmon.tui.event_loop import EventLoop
from glmon.tui.terminal import ENTER, LEAVE, TerminalListener
from glmon.tui.terminal.windows_input import RECORD, RecordTranslator

assert sys.platform == "win32"

#: ENABLE_WINDOW_INPUT and ENABLE_MOUSE_INPUT. With no other, Ctrl-C is a key and nothing echoes.
_RAW_INPUT = 0x8 | 0x10
#: Insert mode, automatic position, and the flag that makes these and Quick Edit count. Leaving out
#: Quick Edit frees the mouse. A mode without that flag hides all three, so they could not be put
#: back, and are left alone.
_KEPT_SETTINGS = 0x20 | 0x100 | 0x80
#: DISABLE_NEWLINE_AUTO_RETURN: writing the last cell does not scroll.
_DELAYED_WRAP = 0x8
_INFINITE = 0xFFFFFFFF
_RECORDS_AT_ONCE = 1024
#: In characters: the most for one call, and the most to keep waiting behind it.
_LONGEST_WRITE = _LONGEST_BACKLOG = 16_000
_STALLED_S = 5.0

_kernel32 = system_library("kernel32")
_write_console = declare(_kernel32, "WriteConsoleW", BOOL, HANDLE, LPVOID, DWORD, LPDWORD, LPVOID)
_read_records = declare(_kernel32, "ReadConsoleInputW", BOOL, HANDLE, LPVOID, DWORD, LPDWORD)
_count_records = declare(_kernel32, "GetNumberOfConsoleInputEvents", BOOL, HANDLE, LPDWORD)
_drop_records = declare(_kernel32, "FlushConsoleInputBuffer", BOOL, HANDLE)
_new_event = declare(_kernel32, "CreateEventW", HANDLE, LPVOID, BOOL, BOOL, LPCWSTR)
_set_event = declare(_kernel32, "SetEvent", BOOL, HANDLE)
_wait_for_any = declare(_kernel32, "WaitForMultipleObjects", DWORD, DWORD, LPVOID, BOOL, DWORD)


def is_classic_console() -> bool:
    """Not by WT_SESSION, which other windows inherit, and Windows 11's default terminal lacks."""
    class_of = declare(system_library("user32"), "GetClassNameW", ctypes.c_int, HWND, LPWSTR, UINT)
    name = ctypes.create_unicode_buffer(64)
    class_of(declare(_kernel32, "GetConsoleWindow", HWND)(), name, len(name))
    return name.value != "PseudoConsoleWindow"


def has_east_asian_font() -> bool:
    """The classic console takes one for these code pages. Its lines and blocks fill two cells."""
    return declare(_kernel32, "GetConsoleOutputCP", UINT)() in (932, 936, 949, 950)


class WindowsTerminal:
    """Owns the console, from before the first frame until after the last.

    Until `attach`, keys wait in the console and signals wait here. A console cannot be waited on
    in the event loop, so one thread reads it and another writes.
    """

    can_suspend: Literal[False] = False
    _listener: TerminalListener

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._input, self._output = map(console.open_terminal, (STDIN, STDERR))
        self._loop: EventLoop | None = None
        self._writer = _FrameWriter(self._send, lambda: self._soon(self._listener.repaint))
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reading_ends = _new_event(None, True, False, None)
        self._early_signals: list[int] = []
        self._has_ended = False
        #: Puts back all that has been changed, the latest first.
        self._changes = ExitStack()
        self._earlier_handlers = {}
        for number in (signal.SIGINT, signal.SIGBREAK, signal.SIGTERM):
            if (earlier := signal.getsignal(number)) != signal.SIG_IGN:
                self._earlier_handlers[int(number)] = earlier
                self._changes.callback(signal.signal, number, earlier)
                signal.signal(number, lambda came, _: self._take_signal(came))
        console.hear_of_closing()

    def size(self) -> tuple[int, int]:
        """Of the window, which may show only part of the classic console's buffer."""
        try:
            return os.get_terminal_size(STDERR)
        except OSError:
            return 80, 24

    def show_first(self, frame: str) -> None:
        input_mode, output_mode = mode_of(self._input), mode_of(self._output)
        if input_mode is None or output_mode is None:
            return
        self._changes.callback(set_mode, self._input, input_mode)
        self._changes.callback(set_mode, self._output, output_mode)
        # Mouse reports that are still unread would be typed at the shell.
        self._changes.callback(_drop_records, msvcrt.get_osfhandle(self._input))
        self._changes.callback(self._writer.finish, LEAVE)
        raw = _RAW_INPUT | input_mode & _KEPT_SETTINGS
        if not set_mode(self._input, raw | INPUT_AS_ESCAPES):
            set_mode(self._input, raw)
        set_mode(self._output, output_mode | OBEYS_ESCAPES | _DELAYED_WRAP)
        self._writer.start(ENTER + frame)

    def attach(self, loop: EventLoop, listener: TerminalListener) -> None:
        self._listener, self._loop = listener, loop
        for number in self._early_signals:
            self._take_signal(number)
        self._changes.callback(self.stop_reading)
        self._reader.start()
        listener.resized()

    def write(self, frame: str) -> None:
        """Never blocks. If the console is slow it skips frames, and then asks for the latest."""
        self._writer.add(frame)

    def stop_reading(self) -> None:
        if self._reader.is_alive():
            _set_event(self._reading_ends)
            self._reader.join(_STALLED_S)

    def close(self) -> None:
        self._changes.close()
        close_handle(self._reading_ends)
        os.close(self._input)
        os.close(self._output)

    def _soon(self, function: Callable[..., object], *arguments: object) -> None:
        if self._loop:
            self._loop.call_soon(function, *arguments)

    def _take_signal(self, number: int) -> None:
        if self._loop:
            self._soon(self._end, number)
        else:
            self._early_signals.append(number)

    def _end(self, number: int) -> None:
        # Under `glmon run`, the program must have it too.
        handler = self._earlier_handlers.get(number)
        if handler is not signal.default_int_handler and callable(handler):
            handler(number, None)
        had_ended, self._has_ended = self._has_ended, True
        if not had_ended:
            self._listener.ended()

    def _read(self) -> None:
        handle, count = msvcrt.get_osfhandle(self._input), DWORD()
        awaited = (HANDLE * 2)(self._reading_ends, handle)
        records = ctypes.create_string_buffer(_RECORDS_AT_ONCE * RECORD.size)
        translator = RecordTranslator()
        while woken := _wait_for_any(len(awaited), awaited, False, _INFINITE):
            # Another program on this console may have taken them, and reading would then block.
            is_there = woken == 1 and _count_records(handle, count)
            if is_there and not count.value:
                continue
            if not (is_there and _read_records(handle, records, _RECORDS_AT_ONCE, count)):
                self._soon(self._end, signal.SIGTERM)
                return
            typed, resized = translator.translate(records.raw[: count.value * RECORD.size])
            if resized:
                self._soon(self._listener.resized)
            if typed:
                self._soon(self._listener.received, typed)

    def _send(self, text: str) -> None:
        """In UTF-16, so the console's code page neither matters nor has to be changed."""
        text = text.encode(self._encoding, "replace").decode(self._encoding)
        written = DWORD()
        with suppress(OSError):
            handle = msvcrt.get_osfhandle(self._output)
            for start in range(0, len(text), _LONGEST_WRITE):
                units = text[start : start + _LONGEST_WRITE].encode("utf-16-le")
                while units:
                    sent = _write_console(handle, units, len(units) // 2, written, None)
                    if not (sent and written.value):
                        return
                    units = units[2 * written.value :]


class _FrameWriter:
    """A write to a console blocks while the user selects text, or while ssh's link is slow."""

    def __init__(self, send: Callable[[str], None], caught_up: Callable[[], None]) -> None:
        self._send, self._caught_up = send, caught_up
        self._changed = threading.Condition()
        self._backlog = ""
        self._is_open = self._is_sending = self._has_skipped = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._first = ""

    def start(self, first: str) -> None:
        self._first, self._is_open = first, True
        self._thread.start()

    def add(self, frame: str) -> None:
        with self._changed:
            if self._has_skipped or (self._is_sending and len(self._backlog) > _LONGEST_BACKLOG):
                self._has_skipped = True
            elif self._is_open:
                self._backlog += frame
                self._changed.notify()

    def finish(self, last: str) -> None:
        """Gives up on a console that has stalled."""
        with self._changed:
            self._backlog, self._is_open = last, False
            self._changed.notify()
        self._thread.join(_STALLED_S)

    def _run(self) -> None:
        text = self._first
        while text:
            self._send(text)
            with self._changed:
                self._is_sending = False
                if self._has_skipped and self._is_open and not self._backlog:
                    self._has_skipped = False
                    self._caught_up()
                self._changed.wait_for(lambda: self._backlog or not self._is_open)
                text, self._backlog, self._is_sending = self._backlog, "", True
