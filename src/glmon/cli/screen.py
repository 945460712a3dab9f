"""Putting a session on the screen."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from glmon.cli.streams import streams_on_terminal

if TYPE_CHECKING:
    from glmon.cli.session import Session
    from glmon.tui.options import ScreenOptions


def add_screen_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("screen")
    group.add_argument("--theme", metavar="NAME", help="a theme's name, or the path of its file")
    group.add_argument("--ascii", action="store_true", help="draw with ASCII characters alone")


def screen_options(arguments: argparse.Namespace) -> ScreenOptions:
    from glmon.tui.options import ScreenOptions

    return ScreenOptions(theme=arguments.theme, glyphs="ascii" if arguments.ascii else None)


def show(session: Session, options: ScreenOptions) -> int:
    from glmon.tui.app import run_live

    try:
        with streams_on_terminal():
            return run_live(session, options)
    finally:
        print_notices(session)


def print_notices(session: Session) -> None:
    """From now on, since there is no screen to show them."""
    session.subscribe(lambda: None, lambda message: print(f"glmon: {message}", file=sys.stderr))
