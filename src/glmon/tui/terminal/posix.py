"""All that the screen needs of Linux or macOS: a terminal's modes, its bytes and signals."""

from __future__ import annotations

import os
import select
import signal
import termios
import tty
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE
from typing import Any

from glmon.tui.event_loop import Alarm, EventLoop
from glmon.tui.terminal import ENTER, LEAVE, TerminalListener

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_SIGNALS = (*_ENDING, signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT)
_STDERR = 2
_STALLED_S = 5.0
#: `kill %1` continues a stopped job in the background, where taking the terminal would stop it
#: again before it had acted on the signal.
_BACKGROUND_GRACE_S = 0.5


class PosixTerminal:
    """Owns the terminal and its signals, from before the first frame until after the last.

    Until `attach`, keys wait in the terminal and signals wait here. It never raises once it is
    open, since a terminal can vanish at any moment.
    """

    can_suspend = True
    _loop: EventLoop
    _listener: TerminalListener
    _resuming: Alarm

    def __init__(self, encoding: str) -> None:
        self._encoding, self._descriptor = encoding, _own_descriptor(_STDERR)
        self._earlier_attributes: list[Any] | None = None
        self._unsent = b""
        self._missed_frames = self._writable = self._ending = False
        self._waiting_signals: list[int] = []
        self._pass_on: Callable[[int], object] = self._waiting_signals.append
        #: A signal that was being ignored, as under nohup, stays ignored and is not here.
        self._earlier_handlers: dict[int, Any] = {
            number: signal.signal(number, lambda came, _: self._pass_on(came))
            for number in _SIGNALS
            if signal.getsignal(number) != signal.SIG_IGN
        }
        for number in self._earlier_handlers:
            # In the background, entering waits for `fg`, whose SIGCONT must not cut it short.
            signal.siginterrupt(number, False)

    def size(self) -> tuple[int, int]:
        columns = rows = 0
        with suppress(OSError):
            columns, rows = os.get_terminal_size(self._descriptor)
        # A serial line does not know its size.
        return columns or 80, rows or 24

    def show_first(self, frame: str) -> None:
        self._enter()
        self._write_all(frame)

    def attach(self, loop: EventLoop, listener: TerminalListener) -> None:
        """From here on it waits in the event loop, with no thread and no polling."""
        self._loop, self._listener, self._writable = loop, listener, True
        self._resuming = loop.alarm(self._resume)
        self._pass_on = partial(loop.call_soon, self._on_signal)
        for number in self._waiting_signals:
            loop.call_soon(self._on_signal, number)
        loop.watch(self._descriptor, EVENT_READ, self._read)
        listener.resized()

    def write(self, frame: str) -> None:
        """Never blocks. On a slow link it skips frames, and then asks for the latest."""
        if self._unsent:
            self._missed_frames = True
        elif self._writable:
            self._unsent = self._write_some(frame.encode(self._encoding, "replace"))
            if self._unsent:
                self._loop.watch(self._descriptor, EVENT_WRITE, self._send_rest)

    def suspend(self, pid: int = 0) -> None:
        """Stops that process, or with 0 the whole job as Ctrl-Z does. Returns after `fg`."""
        if signal.SIGTSTP not in self._earlier_handlers:
            return
        self._stop_writing()
        ours = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        # With no job control this does nothing, where SIGSTOP would stop glmon for good.
        os.kill(pid, signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, ours)
        self._resume_soon()

    def close(self) -> None:
        self._leave()
        os.close(self._descriptor)
        self._restore_handlers()

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGWINCH:
            self._listener.resized()
        elif number == signal.SIGTSTP:
            self.suspend(os.getpid())
        elif number == signal.SIGCONT:
            self._resume_soon()
        else:
            # `glmon run` has a handler that passes the signal on to its program.
            earlier = self._earlier_handlers.get(number)
            if callable(earlier) and earlier is not signal.default_int_handler:
                earlier(number, None)
            if not self._ending:
                self._ending = True
                self._listener.ended()

    def _restore_handlers(self) -> None:
        while self._earlier_handlers:
            signal.signal(*self._earlier_handlers.popitem())

    def _resume_soon(self) -> None:
        is_in_background = False
        with suppress(OSError):
            is_in_background = os.tcgetpgrp(self._descriptor) != os.getpgrp()
        self._resuming.set_after(_BACKGROUND_GRACE_S if is_in_background else 0)

    def _resume(self) -> None:
        if self._earlier_handlers and not self._ending:
            self._enter()
            self._writable, self._missed_frames = True, False
            self._listener.resized()
            self._listener.repaint()

    def _enter(self) -> None:
        """In the background this stops the process, as any program's would, until `fg`."""
        with suppress(termios.error):
            termios.tcdrain(self._descriptor)
            attributes = termios.tcgetattr(self._descriptor)
            self._earlier_attributes = self._earlier_attributes or attributes
            raw = termios.tcgetattr(self._descriptor)
            raw[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
            raw[tty.IFLAG] &= ~(termios.IXON | termios.ICRNL | termios.INLCR | termios.IGNCR)
            raw[tty.CC][termios.VMIN], raw[tty.CC][termios.VTIME] = 1, 0
            termios.tcsetattr(self._descriptor, termios.TCSANOW, raw)
        self._write_all(ENTER)

    def _leave(self) -> None:
        if self._earlier_attributes is None:
            return
        self._write_all(LEAVE)
        with suppress(termios.error):
            termios.tcsetattr(self._descriptor, termios.TCSANOW, self._earlier_attributes)
            # Mouse reports that are still unread would be typed at the shell.
            termios.tcflush(self._descriptor, termios.TCIFLUSH)
        self._earlier_attributes = None

    def _stop_writing(self) -> None:
        self._writable, self._unsent = False, b""
        self._loop.watch(self._descriptor, EVENT_WRITE, None)
        self._leave()

    def _read(self) -> None:
        try:
            data = os.read(self._descriptor, 4096)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._listener.received(data)
        else:
            # The terminal has gone. No SIGHUP says so under `sudo su`, or once the shell has gone.
            self._loop.watch(self._descriptor, EVENT_READ, None)
            self._on_signal(signal.SIGHUP)

    def _send_rest(self) -> None:
        self._unsent = self._write_some(self._unsent)
        if not self._unsent:
            self._loop.watch(self._descriptor, EVENT_WRITE, None)
            if self._missed_frames:
                self._missed_frames = False
                self._listener.repaint()

    def _write_some(self, data: bytes) -> bytes:
        """Returns what the terminal would not take yet."""
        try:
            return data[os.write(self._descriptor, data) :]
        except BlockingIOError:
            return data
        except OSError:
            return b""

    def _write_all(self, text: str) -> None:
        """Gives up on a terminal that has stalled."""
        data = text.encode(self._encoding, "replace")
        while data := self._write_some(data):
            if not select.select([], [self._descriptor], [], _STALLED_S)[1]:
                return


def _own_descriptor(stream: int) -> int:
    """One that can be made non-blocking without making the shell's so too."""
    # After `su` the terminal belongs to the first user, and opens only as /dev/tty.
    for name in (os.ttyname, lambda _: "/dev/tty"):
        with suppress(OSError):
            return os.open(name(stream), os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    return os.dup(stream)
