"""Options that several commands share."""

from __future__ import annotations

import argparse
import os

from glmon.model.clock import MILLISECOND, SECOND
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
        type=_sysroot,
        metavar="DIR",
        help="read DIR/proc and DIR/sys instead of this machine",
    )
    group.add_argument(
        "--sudo",
        action="store_true",
        help="open root-only counters once, through sudo; nothing else runs as root",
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


def _sysroot(text: str) -> str:
    if not os.path.isdir(text):
        cause = "is not a folder" if os.path.exists(text) else "does not exist"
        raise argparse.ArgumentTypeError(f"{text!r} {cause}")
    return os.path.abspath(text)
