"""Starting the program of `glmon run`, here or on another host."""

from __future__ import annotations

import argparse
import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

from glmon import __version__
from glmon.cli import signals, streams
from glmon.cli.environment import users_environment
from glmon.hosts.feed import Feed
from glmon.launch.program import Program, Witness, find_program
from glmon.model.batch import LinkState
from glmon.model.errors import GlmonError, UsageError
from glmon.trace.environment import tracing_environment

if TYPE_CHECKING:
    from glmon.hosts.ssh.program import RemoteProgram
    from glmon.launch.pty_program import PtyProgram

Started: TypeAlias = "Program | RemoteProgram"


class Launcher(ABC):
    """Making one raises for what can be found wrong before anything has started."""

    def __init__(self, command: Sequence[str], arguments: argparse.Namespace) -> None:
        self.command = command
        self.run_tag = os.urandom(8).hex()
        self._timing: str = arguments.timing

    @abstractmethod
    def prepare(self, feed: Feed, notice: Callable[[str], None]) -> None: ...

    @abstractmethod
    def run_plainly(self, witness: Witness) -> Started:
        """On this process's streams, and to its end."""

    @abstractmethod
    def start_for_screen(self, log: BinaryIO, witness: Witness) -> PtyProgram | RemoteProgram: ...


class LocalLauncher(Launcher):
    def __init__(self, command: Sequence[str], arguments: argparse.Namespace) -> None:
        super().__init__(command, arguments)
        self._environment = users_environment()
        self._path = find_program(command[0], self._environment)

    def prepare(self, feed: Feed, notice: Callable[[str], None]) -> None:
        try:
            self._environment |= tracing_environment(
                self._environment, timing=self._timing, run_tag=self.run_tag, program=self._path
            )
        except GlmonError as error:
            notice(str(error))

    def run_plainly(self, witness: Witness) -> Program:
        program: Program | None = None
        early: list[int] = []

        def forward(number: int) -> None:
            if program is None:
                early.append(number)
            # The terminal has sent Ctrl-C to the program already; twice may mean "abort" to it.
            elif number not in (signal.SIGINT, signal.SIGQUIT) or not streams.in_foreground():
                program.signal(number)

        with signals.handling(forward, (*signals.ENDING, signal.SIGQUIT)):
            program = Program(self.command, self._environment, witness)
            for number in early:
                program.signal(number)
            program.wait()
        return program

    def start_for_screen(self, log: BinaryIO, witness: Witness) -> PtyProgram:
        from glmon.launch.pty_program import PtyProgram

        return PtyProgram(self.command, self._environment, streams.terminal_streams(), log, witness)


class RemoteLauncher(Launcher):
    def __init__(self, command: Sequence[str], arguments: argparse.Namespace) -> None:
        super().__init__(command, arguments)
        if (count := len(set(arguments.ssh))) > 1:
            raise UsageError(f"a program runs on one host, and {count} were given")

    def prepare(self, feed: Feed, notice: Callable[[str], None]) -> None:
        (self._source,) = feed.sources.values()
        self._notice = notice

    def run_plainly(self, witness: Witness) -> RemoteProgram:
        # With a terminal it writes a line at a time. The user's own one edits the input.
        program = self._program(set(streams.terminal_streams()) - {streams.STDIN}, None, witness)
        with signals.handling(program.signal, (*signals.ENDING, signal.SIGQUIT)):
            program.start()
            if terminals := streams.terminal_streams():
                program.resize(*os.get_terminal_size(terminals[-1]))
            was_stale = False
            while not program.has_ended(within_s=0.5):
                stale = self._source.link.state is LinkState.STALE
                if stale != was_stale:
                    news = "is not answering; Ctrl-C stops waiting" if stale else "is back"
                    self._notice(f"{self._source.host} {news}")
                was_stale = stale
        return program

    def start_for_screen(self, log: BinaryIO, witness: Witness) -> RemoteProgram:
        program = self._program(streams.terminal_streams(), log, witness)
        with signals.handling(program.signal):
            program.start()
        return program

    def _program(
        self, on_terminal: Collection[int], log: BinaryIO | None, witness: Witness
    ) -> RemoteProgram:
        from glmon.hosts.ssh.program import RemoteProgram
        from glmon.hosts.ssh.source import SshSource

        assert isinstance(self._source, SshSource)
        return RemoteProgram(
            self._source, self.command, __version__, self._timing, on_terminal, log, witness
        )
