"""Dialogs that ask for a line of text or a decision."""

from __future__ import annotations

import signal
from collections.abc import Callable

from glmon.model.controls import RunningProgram
from glmon.model.errors import GlmonError
from glmon.tui.dialogs.dialog import Page, PageContent, key_lines
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas, Rect
from glmon.tui.draw.text import Line, width_of
from glmon.tui.panels.output import program_name
from glmon.tui.state.screen import Dialog, ScreenState

_LONGEST = 200
_TYPED_KEYS = {"enter": b"\r", "backspace": b"\x7f", "tab": b"\t"}
_SIGNAL_KEYS = {"t": signal.SIGTERM, "9": signal.SIGKILL}


def edited(text: str, key: str) -> str:
    if key == "backspace":
        return text[:-1]
    if key == "ctrl+u":
        return ""
    if key == "ctrl+w":
        return text.rstrip().rpartition(" ")[0]
    return (text + key)[:_LONGEST] if len(key) == 1 else text


def draw_entry(canvas: Canvas, row: Rect, label: str, text: str, hint: Line = ()) -> None:
    x = canvas.put_line(row.x, row.y, [(label + " ", inks.ACCENT | inks.BOLD)], row.width)
    while text and width_of(text) >= row.right - x:
        text = text[1:]
    line = [(text, inks.TEXT), (" ", inks.badge(inks.ACCENT)), ("  ", inks.TEXT), *hint]
    canvas.put_line(x, row.y, line, row.right - x)


class Prompt(Dialog):
    """One line at the foot of the screen. It stays open to show why `accept` refused the text."""

    hints = (("enter", "enter", "accept"), ("escape", "esc", "cancel"))
    takes_text = True

    def __init__(
        self,
        screen: ScreenState,
        label: str,
        accept: Callable[[str], None],
        *,
        text: str = "",
        example: str = "",
        as_typed: bool = False,
    ) -> None:
        super().__init__(screen)
        self._label, self._accept, self._as_typed = label, accept, as_typed
        self._text, self._example, self._refusal = text, example, ""

    def draw(self, canvas: Canvas, area: Rect) -> None:
        row = area.rows(area.height - 1, 1)
        canvas.fill(row)
        hint = (self._refusal, inks.BAD) if self._refusal else (self._example, inks.MUTED)
        draw_entry(canvas, row.inset(1, 0), self._label, self._text, [hint])

    def press(self, key: str) -> None:
        self._text = "" if key == "escape" else edited(self._text, key)
        self._refusal = ""
        try:
            if self._as_typed or key == "enter":
                self._accept(self._text)
        except GlmonError as error:
            self._refusal = str(error).replace("\n", " ")
            return
        if key in ("enter", "escape"):
            self.close()


class Typing(Dialog):
    """Passes keys to the program, for one that asks a question."""

    hints = (("escape", "esc", "stop typing to the program"),)
    takes_text = True

    def __init__(self, screen: ScreenState, program: RunningProgram) -> None:
        super().__init__(screen)
        self._program = program

    def draw(self, canvas: Canvas, area: Rect) -> None:
        if pane := canvas.layout.output:
            canvas.tint(pane, inks.BAR)
            canvas.put(
                pane.x, pane.bottom, " your keys go to the program ", inks.badge(inks.ACCENT)
            )

    def press(self, key: str) -> None:
        if key == "escape" or self._program.exit_status is not None:
            self.close()
        elif len(key) == 1:
            self._program.send(key.encode("utf-8", "replace"))
        elif key[:-1] == "ctrl+" and "a" <= key[-1] <= "z":
            self._program.send(bytes([ord(key[-1]) & 0x1F]))
        elif key in _TYPED_KEYS:
            self._program.send(_TYPED_KEYS[key])


class Leaving(Page):
    """Quitting must neither kill the program nor lose it without saying so."""

    widest = 72
    hints = (
        ("q", "q", "leave it running"),
        ("k", "k", "interrupt it"),
        *((key, key, number.name) for key, number in _SIGNAL_KEYS.items()),
        ("escape", "esc", "stay"),
    )

    def __init__(self, screen: ScreenState, program: RunningProgram) -> None:
        super().__init__(screen)
        self._program = program

    def content(self, width: int, height: int) -> PageContent:
        choices = (
            ("q", "Close the screen. The program goes on, its output comes to this terminal, and "
             "glmon prints the summary when it ends."),
            ("k", "Interrupt the program, as Ctrl-C would, and close the screen."),
            ("t", "Ask it to end, with SIGTERM, and stay to see whether it does."),
            ("9", "End it at once, with SIGKILL, and stay."),
            ("esc", "Stay."),
        )  # fmt: skip
        lines = [line for key, text in choices for line in key_lines(key, text, width, 5)]
        return PageContent(f"{program_name(self._program)} is still running", lines, self.hints)

    def press(self, key: str) -> None:
        if key == "k":
            self._program.interrupt()
        if key in ("q", "k", "enter"):
            self.screen.quit()
        elif key in _SIGNAL_KEYS:
            self._program.signal(_SIGNAL_KEYS[key])
            self.close()
        else:
            super().press(key)
