"""What glmon tells the user on standard error."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from glmon.model.text import printable


def say(message: str) -> None:
    """One line, whatever the message holds."""
    _write(printable(message))


def complain(message: str) -> None:
    """An error, whose advice may follow on lines of its own."""
    _write("\n".join(map(printable, message.split("\n"))))


def can_redraw() -> bool:
    """Whether a line there can be written over."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def _write(text: str) -> None:
    # With the terminal gone there is nobody to tell, and that is no reason to stop.
    with suppress(OSError):
        print(f"glmon: {text}", file=sys.stderr)
