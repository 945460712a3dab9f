"""The course of `glmon run`: start the program, watch it, sum it up."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from glmon.cli import screen, signals, streams
from glmon.cli.environment import users_environment
from glmon.cli.feed import open_feed
from glmon.cli.program_log import discard_if_empty, open_log
from glmon.cli.session import Session
from glmon.export.summary import summary_lines
from glmon.model.errors import GlmonError
from glmon.model.quantities import format_duration
from glmon.model.text import printable
from glmon.sources.program import Program, find_program
from glmon.trace.environment import tracing_environment


def run_traced(command: Sequence[str], arguments: argparse.Namespace) -> int:
    if sys.platform == "win32":
        raise GlmonError("'glmon run' needs Linux, where the tracer runs")
    environment = users_environment()
    path = find_program(command[0], environment)
    run_tag = os.urandom(8).hex()
    remarks: list[str] = []
    with open_feed(arguments, run_tag=run_tag) as feed:
        session = Session(feed)
        try:
            environment |= tracing_environment(
                environment, timing=arguments.timing, run_tag=run_tag, program=path
            )
        except GlmonError as error:
            session.notice(f"Running untraced: {error}")
        try:
            if arguments.no_tui or streams.why_no_screen():
                program = _run_plainly(session, command, environment)
            else:
                program, remarks = _run_on_screen(session, command, environment, arguments)
        finally:
            # The session has given its failure as a notice. The status stays the program's.
            with suppress(GlmonError):
                session.close()
    status = program.wait()
    lasted = format_duration(program.lasted_ns)
    ending = f"glmon: {printable(command[0])} {_describe_status(status)} after {lasted}"
    # With the terminal gone there is nobody to tell, but the status is still the program's.
    with suppress(OSError):
        print(ending, *remarks, *summary_lines(session.timelines[0]), sep="\n", file=sys.stderr)
    return status


def _run_plainly(
    session: Session, command: Sequence[str], environment: Mapping[str, str]
) -> Program:
    screen.print_notices(session)
    program: Program | None = None
    early: list[int] = []

    def forward(number: int) -> None:
        if program is None:
            early.append(number)
        # The terminal has sent Ctrl-C to the program already; twice may mean "abort" to it.
        elif number not in (signal.SIGINT, signal.SIGQUIT) or not streams.in_foreground():
            program.signal(number)

    with signals.handling(forward, (*signals.ENDING, signal.SIGQUIT)):
        program = Program(command, environment)
        for number in early:
            program.signal(number)
        program.wait()
    return program


def _run_on_screen(
    session: Session,
    command: Sequence[str],
    environment: Mapping[str, str],
    arguments: argparse.Namespace,
) -> tuple[Program, list[str]]:
    from glmon.cli.passthrough import pass_through
    from glmon.sources.pty_program import PtyProgram

    options = screen.screen_options(arguments)
    log = open_log(arguments.log, command[0])
    try:
        program = PtyProgram(command, environment, streams.terminal_streams(), log)
        session.program, program.changed = program, session.changed
        with signals.handling(program.signal):
            screen.show(session, options)
            if program.exit_status is None:
                pass_through(program)
            program.wait()
    finally:
        discarded = not arguments.log and discard_if_empty(log)
    path = printable(str(log.name))
    if program.log_problem:
        return program, [f"Only part of its output is in {path}: {program.log_problem}"]
    return program, [] if discarded else [f"Its output is in {path}"]


def _describe_status(status: int) -> str:
    with suppress(ValueError):
        return f"ended with status {status} ({signal.Signals(status - 128).name})"
    return f"ended with status {status}"
