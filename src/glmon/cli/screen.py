"""Putting a session on the screen."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, get_args

from glmon.cli.environment import users_environment
from glmon.cli.messages import say
from glmon.cli.streams import streams_on_terminal
from glmon.tui.options import GlyphSet, ScreenOptions

if TYPE_CHECKING:
    from glmon.live.monitor import LiveMonitor

#: The agent is usually almost ready by then, and the frame after the first waits for Textual.
_FIRST_FRAME_PATIENCE_S = 0.15


def add_screen_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("screen")
    group.add_argument("--theme", metavar="NAME", help="a theme's name, or the path of its file")
    group.add_argument(
        "--glyphs",
        choices=get_args(GlyphSet),
        help="what to draw charts with (default: the best that the terminal and locale allow)",
    )
    group.add_argument(
        "--ascii", dest="glyphs", action="store_const", const="ascii", help="--glyphs ascii"
    )
    parser.set_defaults(panels=None)


def screen_options(arguments: argparse.Namespace) -> ScreenOptions:
    """Raises GlmonError for a theme that does not load, before anything has been started."""
    from glmon.tui.terminal.abilities import suitable_glyphs

    if arguments.theme:
        from glmon.tui.theme import load_theme

        load_theme(arguments.theme)
    glyphs = arguments.glyphs or suitable_glyphs(users_environment())
    return ScreenOptions(theme=arguments.theme, glyphs=glyphs, panels=arguments.panels)


def show(session: LiveMonitor, options: ScreenOptions) -> int:
    from glmon.tui.start import run_live

    session.wait_until_sampling(_FIRST_FRAME_PATIENCE_S)
    try:
        with streams_on_terminal():
            return run_live(session, options)
    finally:
        print_notices(session)


def print_notices(session: LiveMonitor) -> None:
    """From now on, since there is no screen to show them."""
    session.subscribe(lambda: None, say)
