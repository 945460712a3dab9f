"""The program under `glmon run`, with its own streams."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from glmon.model.batch import Outcome
from glmon.model.clock import boot_ns
from glmon.model.errors import GlmonError
from glmon.model.program_names import program_name

#: Hears that a program has started, and then how it ended, before anyone who waits for that.
Witness = Callable[[Outcome], None]


def find_program(name: str, environment: Mapping[str, str]) -> str:
    path = shutil.which(name, path=environment.get("PATH"))
    if path:
        return path
    if os.sep not in name and os.path.isfile(name):
        cause = f"not found on PATH\nFor the one in this folder, write ./{name}"
    elif os.sep not in name:
        cause = "not found on PATH"
    elif os.path.isdir(name):
        cause = "it is a folder"
    elif os.path.exists(name):
        cause = "it is not executable\nTry 'chmod +x', or name its interpreter before it."
    else:
        cause = "no such file"
    raise GlmonError(f"cannot run {name!r}: {cause}")


def ended(running: Outcome, status: int) -> Outcome:
    """`status` is as `subprocess` gives it: a signal's number is negative."""
    return replace(running, signal=-status) if status < 0 else replace(running, exit_status=status)


def shell_status(status: int) -> int:
    return 128 - status if status < 0 else status


class Program:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        witness: Witness = lambda _: None,
        **spawn_options: Any,
    ) -> None:
        self.command = command
        self.exit_status: int | None = None
        self.lasted_ns: int | None = None
        #: Why its end is not known. That of a child always is.
        self.loss: str | None = None
        #: Called, from another thread, when there is something new to show.
        self.changed: Callable[[], None] = lambda: None
        self._ended = threading.Event()
        path = find_program(command[0], environment)
        # Python ignores these two, and a child would inherit that.
        restored = (signal.SIGPIPE, signal.SIGXFSZ)
        started_ns = boot_ns()
        try:
            self.pid = os.posix_spawn(
                path, list(command), environment, setsigdef=restored, **spawn_options
            )
        except OSError as error:
            causes = {
                errno.ENOEXEC: "it is not a program for this machine, nor a script with a #! line",
                errno.ENOENT: "the interpreter or loader that it names is missing",
            }
            cause = causes.get(error.errno or 0, error.strerror)
            raise GlmonError(f"cannot run {command[0]!r}: {cause}") from None
        self.outcome = Outcome(program_name(command), self.pid)
        witness(self.outcome)
        threading.Thread(target=self._watch, args=(started_ns, witness), daemon=True).start()

    def signal(self, number: int) -> None:
        if self.exit_status is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self) -> int:
        self._ended.wait()
        assert self.exit_status is not None
        return self.exit_status

    def _watch(self, started_ns: int, witness: Witness) -> None:
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.lasted_ns = boot_ns() - started_ns
        self.outcome = ended(self.outcome, status)
        witness(self.outcome)
        self._settle()
        self.exit_status = shell_status(status)
        self._ended.set()
        self.changed()

    def _settle(self) -> None:
        """Runs between the program's end and the news of it."""
