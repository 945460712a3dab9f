"""Sets a marker, now, in every glmon that you have running on this machine, or watching it.

It prints nothing, and exits with 1 if there is no glmon to take the marker.
"""

from __future__ import annotations

import argparse
import os

from glmon.console.messages import say
from glmon.model.clock import boot_ns
from glmon.model.errors import GlmonError
from glmon.model.meeting_folder import folder_for
from glmon.wire.marks import MAX_NOTE_LENGTH, Mark, send_mark

_FULL = "has too many markers unread to take another; is it stopped?"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs="+", metavar="NOTE", help=f"kept up to {MAX_NOTE_LENGTH} characters"
    )


def run(arguments: argparse.Namespace) -> int:
    try:
        delivery = send_mark(Mark(boot_ns(), " ".join(arguments.words)), os.environ)
    except GlmonError as error:
        raise GlmonError(f"no marker was set: {error}") from None
    if delivery.reached:
        if delivery.full:
            say(f"not every glmon has the marker: one {_FULL}")
        return 0
    if delivery.full:
        raise GlmonError(f"no marker was set: glmon {_FULL}")
    raise GlmonError(
        f"no marker was set: no glmon of yours is running (it looked in {folder_for(os.environ)})\n"
        "Start 'glmon' or 'glmon record FILE' first, or run the script under 'glmon run'."
    )
