"""Windows, where glmon runs no program, and gives ssh no terminal to prompt on."""

import subprocess


def initial_environment() -> None:
    return None


def has_users_terminal() -> bool:
    return False


def kill_group(leader: subprocess.Popen[bytes]) -> None:
    leader.kill()
