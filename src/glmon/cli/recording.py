"""The options of commands that record, or read a recording."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from glmon.cli import options, system
from glmon.console.messages import say
from glmon.model.clock import SECOND
from glmon.model.errors import UsageError

if TYPE_CHECKING:
    from glmon.cli.ranges import Limits
    from glmon.recording.files import Plan
    from glmon.recording.hosts import HostTimeline
    from glmon.recording.reader import Recording
    from glmon.report.view import RunView

# A file that holds nothing yet is about 60 kB.
_LEAST_ROTATION_BYTES = 100_000
_NEED_A_FILE = ("force", "max_size", "rotate_size", "rotate_every", "keep", "per_rank")


def add_record_options(
    parser: argparse.ArgumentParser, *, always: bool = False, of_program: bool = False
) -> None:
    """`always` is for a command whose whole job is to record; `of_program`, for `glmon run`."""
    group = parser.add_argument_group("recording")
    if always:
        parser.add_argument("record", metavar="FILE", help="the recording to make")
    else:
        group.add_argument("--record", metavar="FILE", help="record to FILE as well")
    if of_program:
        group.add_argument(
            "--record-arguments",
            action="store_true",
            help="store the program's arguments in a recording (default: only its name)",
        )
    group.add_argument(
        "--per-rank",
        action="store_true",
        help="put the host and the rank (of mpirun, srun or torchrun) in FILE's name, "
        "as in run-node7-rank3.glmon",
    )
    group.add_argument("--force", action="store_true", help="replace FILE if it is a recording")
    group.add_argument(
        "--max-size",
        type=options.above_zero(options.size),
        metavar="SIZE",
        help="past this size (500MB, 2GiB) raw events stop; samples and summaries go on",
    )
    group.add_argument(
        "--rotate-size",
        type=options.above_zero(options.size),
        metavar="SIZE",
        help="start a new file at this size; files are numbered, as in run.0001.glmon",
    )
    group.add_argument(
        "--rotate-every",
        type=options.above_zero(options.duration),
        metavar="TIME",
        help="start a new file this often",
    )
    group.add_argument(
        "--keep",
        type=options.positive_integer,
        metavar="N",
        help="remove all but the newest N files that this rotation made, in earlier runs too",
    )


def plan_from(arguments: argparse.Namespace) -> Plan | None:
    """None if nothing is to be recorded. Raises GlmonError if the file could not be made."""
    if arguments.record is None:
        if given := [name for name in _NEED_A_FILE if getattr(arguments, name)]:
            raise UsageError(f"--{given[0].replace('_', '-')} needs --record FILE")
        return None
    import platform

    from glmon.recording import files, ranks

    path, rank = arguments.record, ranks.rank_in(os.environ)
    if path in ("", "-"):
        raise UsageError(
            "a recording needs a file's name\n'glmon stream' writes to standard output."
        )
    if arguments.per_rank and os.path.basename(path) and not os.path.isdir(path):
        path = ranks.name_for(path, platform.node(), rank)
    plan = files.Plan(
        path,
        command_line(arguments),
        force=arguments.force,
        max_bytes=arguments.max_size,
        rotate_bytes=arguments.rotate_size,
        rotate_ns=arguments.rotate_every,
        keep=arguments.keep,
        rank=rank,
    )
    if plan.keep and not plan.rotates:
        raise UsageError("--keep needs --rotate-size or --rotate-every")
    if plan.rotate_bytes and plan.rotate_bytes < _LEAST_ROTATION_BYTES:
        raise UsageError("--rotate-size must be at least 100kB, since each file opens alone")
    if plan.rotate_ns and plan.rotate_ns < SECOND:
        raise UsageError("--rotate-every must be at least 1s")
    files.check(plan)
    return plan


def command_line(arguments: argparse.Namespace) -> tuple[str, ...]:
    """As a recording stores it. That gets passed on, and a program's arguments may be secret."""
    words = ("glmon", *sys.argv[1:])
    if "command" not in arguments or arguments.record_arguments:
        return words
    return (*words[: -len(arguments.command)], arguments.command[0])


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="+",
        help="a recording; or several, or a folder of them, to read as one",
    )
    parser.add_argument("--host", metavar="NAME", help="just this one of the recording's hosts")


def opened(paths: Sequence[str], *, check: bool = False) -> Recording:
    """With any damage told on standard error."""
    from glmon.recording.reader import Recording

    return Recording(system.expanded(paths), check=check, warn=say)


def chosen_timelines(recording: Recording, host: str | None) -> Sequence[HostTimeline]:
    return recording.timelines if host is None else [recording.timeline(host)]


def views_of(
    recording: Recording, timelines: Sequence[HostTimeline], limits: Limits, phase: str | None
) -> list[RunView]:
    """Their times count from one start, as --from and --to do."""
    from glmon.report.view import RunView

    views = [RunView(timeline, *limits, recording, phase) for timeline in timelines]
    if starts := [view.first_ns for view in views if view.timeline.span()]:
        for view in views:
            view.zero_ns = view.surroundings.zero_ns = min(starts)
    return views
