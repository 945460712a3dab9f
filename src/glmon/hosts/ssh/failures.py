"""What ssh's last words mean, and what to do about them."""

from __future__ import annotations

import re
from typing import NamedTuple

from glmon.hosts.ssh.shipment import LEAST_PYTHON
from glmon.model.text import printable

SSH_FAILED = 255


class SshFailure(NamedTuple):
    cause: str
    remedy: str = ""
    #: Trying again soon would not help, and repeated logins get an address banned.
    lasting: bool = False


_KNOWN = (
    (
        "REMOTE HOST IDENTIFICATION HAS CHANGED|REVOKED HOST KEY",
        SshFailure(
            "its host key has changed, or been revoked",
            "Find out why before you trust it; 'ssh {}' shows the details.",
            lasting=True,
        ),
    ),
    (
        "Host key verification failed",
        SshFailure(
            "its host key is not known", "Check and accept it once with 'ssh {}'.", lasting=True
        ),
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        SshFailure(
            "the login was refused", "Check the user and the key with 'ssh {}'.", lasting=True
        ),
    ),
    (
        "Could not resolve hostname|open failed: connect failed: Name or service",
        SshFailure("unknown host", "Check its name, or its Host entry in ssh's configuration."),
    ),
    (
        "Connection refused",
        SshFailure("the connection was refused", "Check the port, and that sshd is running there."),
    ),
    (
        "timed out|No route to host|Network is unreachable",
        SshFailure("it cannot be reached", "Check that it is on, and the network or VPN."),
    ),
)


def login_failure(destination: str, errors: bytes) -> SshFailure:
    """For an ssh that failed before the remote command said anything."""
    lines = [printable(line.strip().rstrip(b"."), 300) for line in errors.strip().splitlines()]
    for pattern, failure in _KNOWN:
        # From the end, since a banner comes first and may say anything.
        for line in reversed(lines if pattern.isupper() else lines[-4:]):
            if re.search(pattern, line):
                cause = failure.cause if pattern.isupper() else f"{failure.cause} ({line})"
                return SshFailure(cause, failure.remedy.format(destination), failure.lasting)
    return SshFailure(f"ssh failed ({'; '.join(lines[-2:])})", f"Try 'ssh {destination}'.")


def python_failure(found: bytes, chosen: str | None) -> SshFailure:
    remedy = "Install one there, or give its path with --ssh-python."
    if found.strip():
        cause = f"it has {printable(found.strip(), 80)}, and glmon needs {LEAST_PYTHON} or later"
    elif chosen:
        cause, remedy = f"{chosen} does not run there", "Check the path given to --ssh-python."
    else:
        cause = f"no Python was found there, and glmon needs {LEAST_PYTHON} or later"
    return SshFailure(cause, remedy, lasting=True)
