"""The driver for this system."""

from __future__ import annotations

import sys

from textual.driver import Driver


def driver_class(ascii_only: bool) -> type[Driver] | None:
    """None leaves the choice to Textual."""
    if sys.platform == "win32":
        return None
    from glmon.tui.terminal.driver import AsciiTerminalDriver, TerminalDriver

    return AsciiTerminalDriver if ascii_only else TerminalDriver
