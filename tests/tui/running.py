"""The screen's app on its real loop, given bytes and drawing on an emulated terminal."""

import time
from contextlib import closing, contextmanager

import pyte

from glmon.tui.app import ScreenApp
from glmon.tui.draw.canvas import Canvas
from glmon.tui.event_loop import EventLoop
from glmon.tui.textual_loading import key_table


class EmulatedTerminal:
    can_suspend = False

    def __init__(self, columns, rows):
        self.sent, self._emulated = "", 0
        self._screen = pyte.Screen(columns, rows)
        self._stream = pyte.Stream(self._screen)
        self._stream.feed("\x1b[?7l")

    def size(self):
        return self._screen.columns, self._screen.lines

    def attach(self, _loop, listener):
        listener.resized()

    def write(self, frame):
        self.sent += frame

    def screen(self):
        """Emulating is slow, so it waits until someone looks."""
        self._stream.feed(self.sent[self._emulated :])
        self._emulated = len(self.sent)
        return self._screen

    def text(self):
        return "\n".join(map(str.rstrip, self.screen().display))

    def underlined(self):
        rows = self.screen().buffer.values()
        return "".join(
            cell.data for row in rows for _, cell in sorted(row.items()) if cell.underscore
        )


class User:
    def __init__(self, app, terminal, loop):
        self.app, self.terminal, self._loop = app, terminal, loop
        self._glance = loop.alarm(lambda: None)

    def press(self, *keys):
        """All in one read, as on a slow link."""
        sent_for = {name: sent for sent, name in reversed(key_table().items())}
        self.send("".join(key if len(key) == 1 else sent_for[key] for key in keys))

    def send(self, text):
        self.app.received(text.encode())

    def resize(self, columns, rows):
        self.terminal.screen().resize(rows, columns)
        self.app.resized()

    def text(self):
        return self.terminal.text() if self.app.command_palette else self.app.canvas.text()

    def sees(self, wanted):
        """Text, or after "!" its absence, or a condition."""
        if callable(wanted):
            return wanted()
        return wanted[1:] not in self.text() if wanted.startswith("!") else wanted in self.text()

    def wait_for(self, wanted):
        deadline = time.monotonic() + 60
        while not self.sees(wanted):
            assert time.monotonic() < deadline, f"still waiting for {wanted!r} in\n{self.text()}"
            self._glance.set_after(0.02)
            self._loop.turn()


@contextmanager
def running(screen, size=(140, 44)):
    terminal = EmulatedTerminal(*size)
    with (
        closing(EventLoop()) as loop,
        closing(ScreenApp(screen, Canvas(0, 0), terminal, loop)) as app,
    ):
        app.start()
        user = User(app, terminal, loop)
        user.wait_for("glmon")
        yield user
