"""Windows, where glmon runs no program, and gives ssh no terminal to prompt on."""

from __future__ import annotations

import subprocess


def initial_environment() -> None:
    return None


def keep_exit_statuses() -> None:
    """They are always kept."""


def has_users_terminal() -> bool:
    return False


def is_readable(descriptor: int, timeout_s: float | None) -> bool:
    """A pipe cannot be waited on for a limited time, so a silence goes unnoticed."""
    return True


def widen_pipe(pipe: int, size: int) -> None:
    """A pipe's size is fixed when it is made."""


def kill_group(leader: subprocess.Popen[bytes]) -> None:
    leader.kill()
