"""Flags that several commands share, and the typed options that are made of them."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, get_args

from glmon.config.text_file import read_text
from glmon.hosts.ssh.destinations import check_destination, parse_hosts
from glmon.launch.environment import users_environment
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.errors import GlmonError
from glmon.tui.options import GlyphSet, ScreenOptions

if TYPE_CHECKING:
    from glmon.hosts.feed import FeedOptions

_Value = TypeVar("_Value")

LEAST_INTERVAL_NS = 50 * MILLISECOND
LONGEST_INTERVAL_NS = 3600 * SECOND


def add_sampling_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sampling")
    group.add_argument(
        "-i",
        "--interval",
        type=interval,
        metavar="TIME",
        help="time between samples: 250ms, 2s, or seconds (default 1s, least 50ms)",
    )
    group.add_argument(
        "--sysroot",
        metavar="DIR",
        help="read DIR/proc and DIR/sys instead of this machine",
    )
    group.add_argument(
        "--counters",
        action=argparse.BooleanOptionalAction,
        help="read the counters inside NVIDIA's and Intel's GPUs, for memory reads and writes and"
        " each kernel's costs; off by default, since it locks out other profilers",
    )
    group.add_argument(
        "--sudo",
        action="store_true",
        help="open root-only counters once, through sudo; nothing else runs as root, except the"
        " helper of --counters where a GPU's driver lets only root profile",
    )
    group = parser.add_argument_group("other hosts")
    group.add_argument(
        "--ssh",
        type=argument_type(check_destination),
        action="append",
        metavar="DEST",
        help="watch this host instead, as ssh names it; it needs only Python 3.9 (repeatable)",
    )
    group.add_argument(
        "--hosts",
        dest="ssh",
        type=hosts_file,
        action="extend",
        metavar="FILE",
        help="watch the hosts in FILE, a destination a line",
    )
    group.add_argument("--ssh-config", metavar="FILE", help="ssh's configuration file (its -F)")
    group.add_argument(
        "--ssh-python",
        metavar="PATH",
        help="the Python to use on those hosts (default: the first 3.9 or later on their PATH)",
    )


def feed_options(arguments: argparse.Namespace) -> FeedOptions:
    from glmon.hosts.feed import FeedOptions

    return FeedOptions(
        interval_ns=arguments.interval,
        sysroot=arguments.sysroot,
        counters=bool(arguments.counters),
        sudo=arguments.sudo,
        opener_socket=getattr(arguments, "opener_socket", None),
        disabled_providers=tuple(arguments.disabled_providers or ()),
        ssh=tuple(dict.fromkeys(arguments.ssh or ())),
        ssh_config=arguments.ssh_config,
        ssh_python=arguments.ssh_python,
    )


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


def add_timing_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timing",
        choices=("auto", "all"),
        default="auto",
        help="auto times a sample of launches once timing all would slow the program (default)",
    )


def argument_type(parse: Callable[[str], _Value]) -> Callable[[str], _Value]:
    """argparse would put a message of its own in place of a ValueError's."""

    def checked(text: str) -> _Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def above_zero(parse: Callable[[str], int]) -> Callable[[str], int]:
    def checked(text: str) -> int:
        if amount := parse(text):
            return amount
        raise ValueError(f"{text!r} is not above 0")

    return argument_type(checked)


def duration(text: str) -> int:
    # It brings in dataclasses, for which help and the agent's start would otherwise wait.
    from glmon.model.quantities import parse_duration

    return parse_duration(text)


def size(text: str) -> int:
    from glmon.model.quantities import parse_size

    return parse_size(text)


def interval(text: str) -> int:
    nanoseconds = argument_type(duration)(text)
    if not LEAST_INTERVAL_NS <= nanoseconds <= LONGEST_INTERVAL_NS:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 50ms and 1h")
    return nanoseconds


def positive_integer(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def hosts_file(path: str) -> list[str]:
    try:
        return parse_hosts(read_text(path))
    except GlmonError as error:
        raise argparse.ArgumentTypeError(str(error).replace("\n", ". ")) from None
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{path}: {error}") from None
