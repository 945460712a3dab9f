"""Textual's driver for a POSIX terminal, made to survive what terminals do.

The stock one spins when input ends, leaves the terminal raw on SIGTERM, blocks on a slow link, and
wakes ten times a second to poll. This one has no threads, and waits in the event loop.
"""

from __future__ import annotations

import asyncio
import os
import signal
from collections.abc import Callable, Iterable
from typing import Any

from textual import events
from textual.app import App
from textual.driver import Driver
from textual.geometry import Size

from glmon.tui.terminal.keyboard import Keyboard
from glmon.tui.terminal.takeover import ENDING, TerminalTakeover


def driver_for(held: TerminalTakeover) -> type[Driver]:
    """Textual takes a class, and makes the driver itself."""

    class HeldDriver(TerminalDriver):
        hold = held

    return HeldDriver


class TerminalDriver(Driver):
    hold: TerminalTakeover

    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        self._device = self.hold.device
        self._keyboard = Keyboard()
        self._keyboard_timer: asyncio.TimerHandle | None = None
        self._earlier_handlers = self.hold.earlier_handlers
        self._unsent = b""
        self._missed_frames = False
        self._active = False
        self._ending = False

    def start_application_mode(self) -> None:
        handlers: dict[int, Callable[[int], None]] = {
            **dict.fromkeys(ENDING, self._end),
            signal.SIGWINCH: lambda _: self._send_size(),
            signal.SIGTSTP: lambda _: self._suspend(os.getpid()),
            signal.SIGCONT: lambda _: self._resume(),
        }
        for number in self._earlier_handlers:
            self._loop.add_signal_handler(number, handlers[number], number)
        for number in self.hold.waiting_signals:
            self._loop.call_soon(handlers[number], number)
        self._active = True
        self._loop.add_reader(self._device.descriptor, self._read)
        self._send_size()

    def disable_input(self) -> None:
        self._loop.remove_reader(self._device.descriptor)
        if self._keyboard_timer:
            self._keyboard_timer.cancel()

    def stop_application_mode(self) -> None:
        self.disable_input()
        self._leave()
        for number in self._earlier_handlers:
            self._loop.remove_signal_handler(number)
        self.hold.restore_handlers()

    def write(self, data: str) -> None:
        if not self._active:
            return
        if self._unsent:
            # On a slow link, skip frames and then draw the latest, instead of falling behind.
            self._missed_frames = True
            return
        self._unsent = self._device.write(data.encode(self.hold.encoding, "replace"))
        if self._unsent:
            self._loop.add_writer(self._device.descriptor, self._send_rest)

    def _send_rest(self) -> None:
        self._unsent = self._device.write(self._unsent)
        if not self._unsent:
            self._loop.remove_writer(self._device.descriptor)
            if self._missed_frames:
                self._repaint()

    def _repaint(self) -> None:
        self._missed_frames = False
        self._app.call_later(self._app.refresh, layout=True)

    def _read(self) -> None:
        data = self._device.read()
        if data is None:
            # No SIGHUP comes under `sudo su`, or once the shell has gone.
            self.disable_input()
            self._end(signal.SIGHUP)
            return
        if self._keyboard_timer:
            self._keyboard_timer.cancel()
        self._deliver(self._keyboard.feed(data))
        if patience_s := self._keyboard.patience_s:
            self._keyboard_timer = self._loop.call_later(
                patience_s, lambda: self._deliver(self._keyboard.give_up())
            )

    def _deliver(self, incoming: Iterable[events.Event]) -> None:
        for event in incoming:
            if isinstance(event, events.Key) and event.key == "ctrl+z":
                self._suspend(whom=0)
            elif isinstance(event, events.Key) and event.key == "ctrl+l":
                self._repaint()
            else:
                self.process_message(event)

    def _send_size(self) -> None:
        size = Size(*self._device.size())
        self.send_message(events.Resize(size, size))

    def _leave(self) -> None:
        self._active, self._unsent = False, b""
        self._loop.remove_writer(self._device.descriptor)
        self._device.leave()

    def _suspend(self, whom: int) -> None:
        """`whom` is a process id, or 0 for the whole job, as the terminal itself would have it."""
        if signal.SIGTSTP not in self._earlier_handlers:
            return
        self._leave()
        ours = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        # With no job control this does nothing, where SIGSTOP would stop glmon for good.
        os.kill(whom, signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, ours)
        self._resume()

    def _resume(self) -> None:
        if self._earlier_handlers and not self._ending:
            self._device.enter()
            self._active = True
            self._send_size()
            self._repaint()

    def _end(self, number: int) -> None:
        # `glmon run` has a handler that passes the signal on to its program.
        earlier = self._earlier_handlers.get(number)
        if callable(earlier) and earlier is not signal.default_int_handler:
            earlier(number, None)
        if not self._ending:
            self._ending = True
            self._app.call_later(self._app.exit)
