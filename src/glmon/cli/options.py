"""Options that several commands share."""

from __future__ import annotations

import argparse

from glmon.config.text_file import read_text
from glmon.hosts.ssh.destinations import check_destination, parse_hosts
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.errors import GlmonError
from glmon.model.quantities import parse_duration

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
        "--sudo",
        action="store_true",
        help="open root-only counters once, through sudo; nothing else runs as root",
    )
    _add_ssh_options(parser)


def _add_ssh_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("other hosts")
    group.add_argument(
        "--ssh",
        type=_destination,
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


def add_timing_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timing",
        choices=("auto", "all"),
        default="auto",
        help="auto times a sample of launches once timing all would slow the program (default)",
    )


def duration(text: str) -> int:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def interval(text: str) -> int:
    nanoseconds = duration(text)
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


def _destination(text: str) -> str:
    try:
        return check_destination(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
