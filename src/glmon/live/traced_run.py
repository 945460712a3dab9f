"""The course of `glmon run`: start the program, watch it, sum it up."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from glmon import __version__
from glmon.console import signals
from glmon.console.messages import say
from glmon.console.streams import streams_on_terminal, terminal_streams
from glmon.hosts.feed import Feed, FeedOptions, open_feed
from glmon.launch import system
from glmon.launch.environment import users_environment
from glmon.launch.output import Transcript
from glmon.launch.program import STDERR, STDIN, LaunchedProgram, LocalProgram, StreamKind
from glmon.live.monitor import LiveMonitor
from glmon.live.program_log import DefaultLog, check_chosen_log, open_log
from glmon.model.cuda_files import without_tracer
from glmon.model.endings import WINDOWS_ENDINGS, signal_name
from glmon.model.errors import GlmonError, UsageError
from glmon.model.events import Program
from glmon.model.frozen import frozen
from glmon.model.quantities import format_duration
from glmon.model.text import printable
from glmon.model.timeline import HostState
from glmon.report.summary import summary_lines
from glmon.trace.environment import foreseen_obstacles, tracing_environment
from glmon.tui.options import ScreenOptions
from glmon.wire.messages import StartProgram

if TYPE_CHECKING:
    from glmon.recording.files import Plan

_LAST_LINES = 10
_START_PATIENCE_S = 5
# An agent says nothing until the counters run or have failed, and gives them up to 12 s.
_COUNTERS_PATIENCE_S = 15


@frozen
class RunOptions:
    command: Sequence[str]
    timing: str
    #: None leaves the program glmon's own streams.
    screen: ScreenOptions | None
    all_kernels: bool
    log_path: str | None
    plan: Plan | None
    #: glmon's own, as a recording may store it.
    command_line: tuple[str, ...]


def run_traced(run: RunOptions, sampling: FeedOptions) -> int:
    _check(run, sampling)
    run_tag = os.urandom(8).hex()
    remarks: list[str] = []
    summary: list[str] = []
    caveats: list[str] = []

    def sum_up() -> None:
        # Not afterwards, of a range: there counts are estimates, and old detail has been let go.
        summary[:] = summary_lines(monitor.timelines[0], all_kernels=run.all_kernels)
        caveats[:] = _caveats(monitor.timelines[0].state())

    # Unwinding clears away the draft of a recording whose program has not started.
    with signals.handling(signals.unwind), open_feed(sampling, run_tag=run_tag) as feed:
        monitor = LiveMonitor(feed, run.command_line, run.plan)
        monitor.on_run_over = sum_up
        try:
            program = _prepare(run, feed, run_tag, monitor.notice)
            program.on_outcome = monitor.note_outcome
            # So that the program has metrics from its first instant.
            monitor.wait_until_sampling(
                _COUNTERS_PATIENCE_S if sampling.counters else _START_PATIENCE_S
            )
            if run.screen:
                remarks = _run_on_screen(program, monitor, run.screen, run.log_path)
            else:
                monitor.print_notices()
                if run.log_path:
                    monitor.notice("There is no screen, so the output goes as it is, not to --log.")
                with signals.handling(program.signal, signals.ENDING | system.KEYBOARD_SIGNALS):
                    program.start([StreamKind.INHERITED] * 3)
                    program.wait()
        finally:
            # The monitor has given its failure as a notice. The status stays the program's.
            with suppress(GlmonError):
                monitor.close()
    # With the terminal gone there is nobody to tell, but the status is still the program's.
    with suppress(OSError):
        if not monitor.run_is_over:
            sum_up()
        state = monitor.timelines[0].state()
        # Some come to light only as the tracer stops.
        remarks += [each for each in _caveats(state) if each not in caveats]
        remarks += _still_running(state.programs)
        print(_describe_end(program), *remarks, *summary, sep="\n", file=sys.stderr)
    return program.wait()


def _check(run: RunOptions, sampling: FeedOptions) -> None:
    """Raises for what can be found wrong before anything has started."""
    if len(sampling.ssh) > 1:
        raise UsageError(f"a program runs on one host, and {len(sampling.ssh)} were given")
    if not sampling.ssh:
        system.find_executable(run.command[0], users_environment())
    if run.log_path:
        check_chosen_log(run.log_path, run.command, run.plan)


def _prepare(
    run: RunOptions, feed: Feed, run_tag: str, notice: Callable[[str], None]
) -> LaunchedProgram:
    if feed.remote:
        from glmon.hosts.ssh.program import RemoteProgram

        return RemoteProgram(run.command, feed, StartProgram(__version__, run.timing), notice)
    # A shell that has run `glmon env` has the tracer already, even for a program that refuses it.
    environment = without_tracer(users_environment())
    path = system.find_executable(run.command[0], environment)
    try:
        environment |= tracing_environment(
            environment, timing=run.timing, run_tag=run_tag, program=path
        )
    except GlmonError as error:
        notice(str(error))
    else:
        # A brief program ends before the agent can look at it.
        for sentence in foreseen_obstacles(environment, path):
            notice(sentence)
    return LocalProgram(run.command, environment)


def _run_on_screen(
    program: LaunchedProgram, monitor: LiveMonitor, screen: ScreenOptions, log_path: str | None
) -> list[str]:
    """Returns what to say of its output."""
    log = open_log(log_path, program.command[0])
    program.transcript = transcript = Transcript(log)
    monitor.program, program.on_change = program, monitor.changed
    on_terminal = terminal_streams()
    streams = [StreamKind.TERMINAL if s in on_terminal else StreamKind.INHERITED for s in range(3)]
    try:
        with signals.handling(program.signal):
            program.start(streams)
            monitor.show(screen)
            if program.exit_status is None and terminal_streams():
                _pass_through(program, transcript)
            program.wait()
    finally:
        discarded = isinstance(log, DefaultLog) and log.tidy_up()
    path = printable(str(log.name))
    # The panel that showed why it failed has just gone.
    last_words = [f"| {line}" for line in program.lines()[-_LAST_LINES:]] if program.wait() else []
    problem = transcript.problem
    if isinstance(log, DefaultLog) and log.dropped_bytes:
        problem = problem or "it grew too long, and lacks its middle; --log FILE keeps all"
    if problem:
        return [*last_words, f"Only part of its output is in {path}: {problem}"]
    return [] if discarded else [*last_words, f"Its output is in {path}"]


def _pass_through(program: LaunchedProgram, transcript: Transcript) -> None:
    """Joins the user's terminal to a program that outlasts the screen, until either ends."""
    with suppress(OSError), streams_on_terminal():
        say(f"waiting for {program.command[0]}; Ctrl-C interrupts it")
        program.resize(*os.get_terminal_size(STDERR))
        with system.passing_keys(STDIN):
            transcript.copy = program.writer_to(STDERR)
            while program.exit_status is None:
                if system.is_readable(STDIN, 0.1):
                    if not (keys := system.read_keys(STDIN)):
                        return
                    program.send(keys)


def _caveats(state: HostState) -> list[str]:
    incomplete = (f"Counts are incomplete: {gap.cause}." for gap in state.uncounted)
    return list(filter(None, (state.trace_notice, *incomplete)))


def _still_running(programs: Sequence[Program]) -> list[str]:
    names = ", ".join(f"{program.name} (pid {program.pid})" for program in programs[:5])
    return [f"Still running, and counted only up to here: {names}"] if programs else []


def _describe_end(program: LaunchedProgram) -> str:
    name, number = printable(program.command[0]), program.outcome.signal
    if program.loss:
        return f"glmon: lost touch with {name}: {program.loss}"
    cause = f" ({signal_name(number)})" if number else ""
    lasted = format_duration(program.lasted_ns)
    status = f"0x{number:X}" if number in WINDOWS_ENDINGS else program.exit_status
    return f"glmon: {name} ended with status {status}{cause} after {lasted}"
