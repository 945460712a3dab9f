"""The course of `glmon run`: start the program, watch it, sum it up."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress

from glmon.cli import recording, screen, signals, streams
from glmon.cli.feed import open_feed
from glmon.cli.launchers import Launcher, LocalLauncher, RemoteLauncher, Started
from glmon.cli.program_log import DefaultLog, check_chosen_log, open_log
from glmon.live.monitor import LiveMonitor
from glmon.model.endings import signal_name
from glmon.model.errors import GlmonError
from glmon.model.events import Program
from glmon.model.quantities import format_duration
from glmon.model.text import printable
from glmon.report.summary import summary_lines

_LAST_LINES = 10
_START_PATIENCE_S = 5


def run_traced(command: Sequence[str], arguments: argparse.Namespace) -> int:
    if sys.platform == "win32":
        raise GlmonError("'glmon run' needs Linux, where the tracer runs")
    launcher: Launcher = (RemoteLauncher if arguments.ssh else LocalLauncher)(command, arguments)
    plan = recording.plan_from(arguments)
    if arguments.log:
        check_chosen_log(arguments.log, command, plan)
    remarks: list[str] = []
    # Unwinding clears away the draft of a recording whose program has not started.
    with signals.handling(signals.unwind), open_feed(arguments, run_tag=launcher.run_tag) as feed:
        session = LiveMonitor(feed, recording.command_line(arguments), plan)
        try:
            launcher.prepare(feed, session.notice)
            # So that the program has metrics from its first instant.
            session.wait_until_sampling(_START_PATIENCE_S)
            if arguments.no_tui or streams.why_no_screen():
                screen.print_notices(session)
                if arguments.log:
                    session.notice("There is no screen, so the output goes as it is, not to --log.")
                program = launcher.run_plainly(session.note_outcome)
            else:
                program, remarks = _run_on_screen(session, launcher, arguments)
        finally:
            # The session has given its failure as a notice. The status stays the program's.
            with suppress(GlmonError):
                session.close()
    # With the terminal gone there is nobody to tell, but the status is still the program's.
    with suppress(OSError):
        summary = summary_lines(session.timelines[0])
        remarks += _still_running(session.timelines[0].state().programs)
        print(_describe_end(program), *remarks, *summary, sep="\n", file=sys.stderr)
    return program.wait()


def _run_on_screen(
    session: LiveMonitor, launcher: Launcher, arguments: argparse.Namespace
) -> tuple[Started, list[str]]:
    from glmon.cli.passthrough import pass_through

    options = screen.screen_options(arguments)
    log = open_log(arguments.log, launcher.command[0])
    try:
        program = launcher.start_for_screen(log, session.note_outcome)
        session.program, program.changed = program, session.changed
        with signals.handling(program.signal):
            screen.show(session, options)
            if program.exit_status is None and streams.terminal_streams():
                pass_through(program)
            program.wait()
    finally:
        discarded = isinstance(log, DefaultLog) and log.tidy_up()
    path = printable(str(log.name))
    # The panel that showed why it failed has just gone.
    last_words = [f"| {line}" for line in program.lines()[-_LAST_LINES:]] if program.wait() else []
    problem = program.transcript and program.transcript.problem
    if isinstance(log, DefaultLog) and log.dropped_bytes:
        problem = problem or "it grew too long, and lacks its middle; --log FILE keeps all"
    if problem:
        return program, [*last_words, f"Only part of its output is in {path}: {problem}"]
    return program, [] if discarded else [*last_words, f"Its output is in {path}"]


def _still_running(programs: Sequence[Program]) -> list[str]:
    names = ", ".join(f"{program.name} (pid {program.pid})" for program in programs[:5])
    return [f"Still running, and counted only up to here: {names}"] if programs else []


def _describe_end(program: Started) -> str:
    name, status = printable(program.command[0]), program.wait()
    if program.loss:
        return f"glmon: lost touch with {name}: {program.loss}"
    cause = ""
    if number := program.outcome.signal:
        cause = f" ({signal_name(number)})"
    lasted = format_duration(program.lasted_ns)
    return f"glmon: {name} ended with status {status}{cause} after {lasted}"
