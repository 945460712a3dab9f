"""Why a login that succeeded did not run glmon's command, and what to do about it.

A client cannot see whether the shell's start-up files or a forced command are at work, so unless
the session's own words tell, both are named.
"""

from __future__ import annotations

import re

from glmon.hosts.ssh.failures import SshFailure
from glmon.model.text import printable

_EITHER = "its shell's start-up files (or a forced command)"
_CHECK = "'ssh {} echo ok' must print ok at once."
_GUARD = (
    "In ~/.bashrc, ~/.zshenv, ~/.cshrc or config.fish there, do that only if the shell is"
    f" interactive: {_CHECK}"
)
_OTHER_ACCOUNT = "Use an account that may run commands."

WAITING = f"{_EITHER} are holding up the login; still waiting"

# What is said only when the session will run nothing. Each has a cause and a remedy.
_REFUSALS = {
    "Password change required but no TTY": ("its password has expired", "Change it with 'ssh {}'."),
    "This account is currently not available": ("the account's shell is nologin", _OTHER_ACCOUNT),
    "This service allows sftp connections only": ("the account is only for sftp", _OTHER_ACCOUNT),
    "Please login as the user": ("the key is for another account", "Name that one: USER@HOST."),
    "^exec request failed|^channel 0: open failed: (?!connect failed: [A-Z])": (
        "the server will run no command",
        _OTHER_ACCOUNT,
    ),
}
# What explains a session that has ended, though one may also go on after it.
_LAST_WORDS = {
    "not a terminal|Must be connected to a terminal": (
        "its shell's start-up files start tmux, screen or the like, which needs a terminal",
        _GUARD,
    ),
    "exec: restricted": ("the account's shell is restricted", _OTHER_ACCOUNT),
    r"(?i)\bsh: (command )?not found|not found: sh$|'exec' is not recognized": (
        "its shell cannot run sh",
        "glmon needs a Unix host, with sh on the PATH that its start-up files leave.",
    ),
}


class SessionOutput:
    """`said` is what the session has written, on its output and then on its standard error."""

    def __init__(self, destination: str, *said: bytes) -> None:
        self._destination = destination
        lines = (line.strip().rstrip(b".") for text in said for line in text.splitlines())
        self._lines = [printable(line, 200) for line in lines if line]

    def refusal(self) -> SshFailure | None:
        return self._known(_REFUSALS, self._lines)

    def ended(self, status: int | None) -> SshFailure:
        known = self.refusal() or self._known(_LAST_WORDS, self._lines[-2:])
        return known or self._failure(
            f"{_EITHER} ended the session", _GUARD, f"exit status {status}"
        )

    def replaced(self) -> SshFailure:
        """It ended when its input did."""
        return self._failure(
            f"{_EITHER} start another shell or program in place of glmon's command", _GUARD
        )

    def asking(self) -> SshFailure:
        """The command started when its input ended."""
        return self._failure(f"{_EITHER} wait for input", _GUARD)

    def deafened(self) -> SshFailure:
        return self._failure(f"{_EITHER} take away the command's input", _GUARD)

    def stuck(self, waited_s: float) -> SshFailure:
        return self._failure(
            f"{_EITHER} had not finished after {waited_s:.0f} s",
            "'time ssh {} true' shows how long they take. A longer ConnectTimeout is respected.",
        )

    def _known(self, table: dict[str, tuple[str, str]], lines: list[str]) -> SshFailure | None:
        for pattern, (cause, remedy) in table.items():
            for line in filter(re.compile(pattern).search, lines):
                remedy = remedy.format(self._destination)
                return SshFailure(f"logged in, but {cause} ({line})", remedy, lasting=True)
        return None

    def _failure(self, cause: str, remedy: str, otherwise: str = "") -> SshFailure:
        quoted = self._lines[-1] if self._lines else otherwise
        cause += f" ({quoted})" * bool(quoted)
        return SshFailure(cause, remedy.format(self._destination), lasting=True)
