"""The terminal and its signals, from before the first frame until after the last."""

from __future__ import annotations

import signal
from typing import Any

from glmon.tui.terminal.device import Tty

ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_SIGNALS = (*ENDING, signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT)
_STDERR = 2


class TerminalTakeover:
    """Until a driver takes over, keys wait in the terminal and signals wait here."""

    def __init__(self, encoding: str) -> None:
        self.encoding = encoding
        self.device = Tty(_STDERR)
        self.waiting_signals: list[int] = []
        #: A signal that was being ignored, as under nohup, stays ignored and is not here.
        self.earlier_handlers: dict[int, Any] = {
            number: signal.signal(number, lambda received, _: self.waiting_signals.append(received))
            for number in _SIGNALS
            if signal.getsignal(number) != signal.SIG_IGN
        }
        for number in self.earlier_handlers:
            # In the background, entering waits for `fg`, whose SIGCONT must not cut it short.
            signal.siginterrupt(number, False)

    def show(self, frame: str) -> None:
        self.device.enter()
        self.device.write_all(frame.encode(self.encoding, "replace"))

    def restore_handlers(self) -> None:
        while self.earlier_handlers:
            signal.signal(*self.earlier_handlers.popitem())

    def close(self) -> None:
        self.device.leave()
        self.device.close()
        self.restore_handlers()
