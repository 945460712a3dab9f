"""Shows a `ScreenState` on a terminal: passes input to the actions, and draws as the pacer says."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import TYPE_CHECKING

from glmon.tui.actions.keymap import press
from glmon.tui.actions.mouse import Mouse
from glmon.tui.appearance import Palette
from glmon.tui.draw.canvas import Canvas
from glmon.tui.event_loop import EventLoop
from glmon.tui.frame import StateUpdater, next_frame, update_of
from glmon.tui.meanings import MouseReport, meaning_of
from glmon.tui.pacer import Pacer
from glmon.tui.state.screen import ScreenState
from glmon.tui.terminal.keyboard import Keyboard, Typed
from glmon.tui.terminal.system import Terminal
from glmon.tui.textual_loading import load_asyncio_without_ssl

if TYPE_CHECKING:
    from glmon.tui.command_palette import OpenPalette

_LONGEST_PASTE = 4096
_FOLLOWING_GAP_S = 1.0


class ScreenApp:
    """The terminal's `TerminalListener`. Start it, turn its loop until it has ended, and close it.

    Turning raises GlmonError if the data cannot be read, as from a damaged recording.
    """

    def __init__(
        self, state: ScreenState, shown: Canvas, terminal: Terminal, loop: EventLoop
    ) -> None:
        """`shown` is on the terminal already."""
        self.has_ended = False
        #: The last frame.
        self.canvas = shown
        self.command_palette: OpenPalette | None = None
        self._state, self._terminal, self._loop = state, terminal, loop
        self._updater, self._mouse, self._keyboard = StateUpdater(state), Mouse(state), Keyboard()
        self._pacer = Pacer(loop, self._draw, self._updater.data_gap_s)
        self._keyboard_alarm = loop.alarm(lambda: self._deliver(self._keyboard.give_up()))
        self._following_alarm = loop.alarm(self._follow_recording)
        self._size = shown.width, shown.height
        #: Those of the last frame; None if the terminal may no longer show it.
        self._colours: Palette | None = state.appearance.palette

    def start(self) -> None:
        state = self._state
        state.quit, state.open_palette = self.ended, self._open_command_palette
        state.wake = self._pacer.wake
        _freeze_startup_objects()
        if state.monitor:
            state.monitor.subscribe(self._pacer.for_data, state.notify)
        else:
            self._following_alarm.set_after(_FOLLOWING_GAP_S)
        self._terminal.attach(self._loop, self)

    def close(self) -> None:
        if self.command_palette:
            self.command_palette.close()

    def received(self, data: bytes) -> None:
        self._deliver(self._keyboard.feed(data))
        self._keyboard_alarm.set_after(self._keyboard.patience_s)

    def resized(self) -> None:
        if (size := self._terminal.size()) != self._size:
            self._size, self._colours = size, None
        if self.command_palette:
            self.command_palette.resize(*self._size)
        self._pacer.for_user()

    def repaint(self) -> None:
        if self.command_palette:
            self.command_palette.repaint()
        else:
            self._terminal.write(self._update_for(self.canvas.changed_rows(None)))

    def ended(self) -> None:
        self.has_ended = True

    def _deliver(self, incoming: Iterable[Typed]) -> None:
        for typed in incoming:
            if self.has_ended:
                return
            meaning = None if typed.pasted else meaning_of(typed.text)
            if meaning == "ctrl+z" and self._terminal.can_suspend:
                self._terminal.suspend()
            elif meaning == "ctrl+l":
                self.repaint()
            elif self.command_palette:
                self.command_palette.take(typed)
            elif self._act_on(typed if typed.pasted else meaning):
                self._pacer.for_user()

    def _act_on(self, given: str | MouseReport | Typed | None) -> bool:
        """Returns whether the picture may have changed."""
        match given:
            case str(key):
                press(self._state, key)
            case Typed(text):
                self._paste(text)
            case MouseReport("push", x, y):
                self._mouse.push(x, y)
            case MouseReport("turn", x, y, direction, sideways):
                self._mouse.turn(x, y, direction, sideways)
            case MouseReport("drag", x):
                return self._mouse.drag(x)
            case MouseReport("release"):
                self._mouse.release()
                return False
        return given is not None

    def _paste(self, text: str) -> None:
        """It is typed into a dialog that takes text, and never run as keys."""
        for character in text[:_LONGEST_PASTE]:
            if (dialog := self._state.dialog) and dialog.takes_text and character.isprintable():
                dialog.press(character)

    def _follow_recording(self) -> None:
        self._following_alarm.set_after(_FOLLOWING_GAP_S)
        if self._updater.has_grown():
            self._pacer.for_data()

    def _draw(self) -> None:
        self._updater.before_frame()
        before, colours = self.canvas, self._state.appearance.palette
        self.canvas = next_frame(self._state, *self._size)
        changed = self.canvas.changed_rows(before if colours is self._colours else None)
        self._colours = colours
        if changed and self.command_palette:
            self.command_palette.show(self.canvas, changed)
        elif changed:
            self._terminal.write(self._update_for(changed))
        self._updater.after_frame()
        if (wait_s := self._updater.next_frame_s()) is not None:
            self._pacer.within(wait_s)

    def _update_for(self, rows: list[int]) -> str:
        return update_of(self.canvas, rows, self._state.appearance)

    def _open_command_palette(self) -> None:
        load_asyncio_without_ssl()
        from glmon.tui.command_palette import OpenPalette

        self._mouse.release()
        self.command_palette = OpenPalette(
            self._state, self.canvas, self._terminal, self._loop, self._leave_command_palette
        )

    def _leave_command_palette(self) -> None:
        self.command_palette = None
        self.repaint()
        self._pacer.for_user()


def _freeze_startup_objects() -> None:
    """What was made in starting never dies, and scanning it would stall a frame."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
