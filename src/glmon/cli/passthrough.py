"""Joins the user's terminal to a program that is still running when the screen closes."""

from __future__ import annotations

import os
import select
import termios
import tty
from contextlib import suppress
from typing import TYPE_CHECKING

from glmon.cli.messages import say
from glmon.cli.streams import STDERR, STDIN, streams_on_terminal
from glmon.wire.terminals import OUTPUT_FLAGS

if TYPE_CHECKING:
    from glmon.hosts.ssh.program import RemoteProgram
    from glmon.launch.pty_program import PtyProgram


def pass_through(program: PtyProgram | RemoteProgram) -> None:
    """Returns when the program ends, or the terminal does."""
    with suppress(OSError, termios.error), streams_on_terminal():
        say(f"waiting for {program.command[0]}; Ctrl-C interrupts it")
        program.resize(*os.get_terminal_size(STDERR))
        modes = termios.tcgetattr(STDIN)
        # The program's own terminal does the echoing, the line editing and the signals.
        tty.setraw(STDIN, termios.TCSANOW)  # By default it throws away what has been typed.
        raw = termios.tcgetattr(STDIN)
        raw[OUTPUT_FLAGS] = modes[OUTPUT_FLAGS]
        termios.tcsetattr(STDIN, termios.TCSANOW, raw)
        program.copy_output_to(os.dup(STDERR))
        try:
            while program.exit_status is None:
                if select.select([STDIN], [], [], 0.1)[0]:
                    if not (keys := os.read(STDIN, 1024)):
                        return
                    program.send(keys)
        finally:
            termios.tcsetattr(STDIN, termios.TCSANOW, modes)
