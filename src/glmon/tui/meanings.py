"""What a character or an escape sequence from the terminal means: a key, or the mouse."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from glmon.tui.textual_loading import key_table, load_asyncio_without_ssl

#: The buttons' code, the column and the row, and whether it went down or up.
_MOUSE_REPORT = re.compile(r"\x1b\[<(\d+);(\d+);(\d+)([Mm])")
_BUTTON, _SHIFT, _MOTION, _WHEEL = 0x3, 0x4, 0x20, 0x40
_LEFT_BUTTON, _NO_BUTTON = 0, 3
#: Kitty's keys, and xterm's with any modifiers. They are too many for a table.
_NUMBERED_KEY = re.compile(r"\x1b\[[\d:;]*[u~A-FHP-S]")


class MouseReport(NamedTuple):
    what: Literal["push", "drag", "release", "turn"]
    x: int
    y: int
    #: Of the wheel: 1 for down or right.
    direction: int = 0
    sideways: bool = False


def meaning_of(sent: str) -> str | MouseReport | None:
    """A key is its printable character, or else Textual's name for it."""
    if len(sent) == 1 and sent.isprintable():
        return sent
    if report := _MOUSE_REPORT.fullmatch(sent):
        code, column, row = map(int, report.groups()[:3])
        return _mouse(code, column - 1, row - 1, report[4] == "M") if column and row else None
    if sent not in key_table() and _NUMBERED_KEY.fullmatch(sent):
        load_asyncio_without_ssl()
        from glmon.tui.textual_internals import parsed_key

        return parsed_key(sent)
    return key_table().get(sent) or None


def _mouse(code: int, x: int, y: int, is_down: bool) -> MouseReport | None:
    button = code & _BUTTON
    if code & _WHEEL:
        # Its buttons are up, down, left and right.
        return MouseReport("turn", x, y, 1 if button & 1 else -1, bool(button & 2 or code & _SHIFT))
    if code & _MOTION:
        # With no button held, it came up where the terminal could not see.
        return MouseReport("release" if button == _NO_BUTTON else "drag", x, y)
    if not is_down:
        return MouseReport("release", x, y)
    return MouseReport("push", x, y) if button == _LEFT_BUTTON else None
