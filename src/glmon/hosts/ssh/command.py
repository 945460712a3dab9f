"""ssh's command line, and the log that it asks for, which tells how far a login has got.

The user's configuration decides how to get there, and whom to trust.
"""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator
from enum import IntEnum

from glmon.hosts.ssh.system import can_share_connections, find_ssh
from glmon.launch.system import detaching
from glmon.model.frozen import frozen

_FUNCTIONS = (
    *("ssh_userauth2", "client_status_confirm", "client_input_channel_req"),
    "mux_client_request_session",
)
#: For `LogVerbose`. Unlike a higher `LogLevel`, it tags its lines, and a jump host's ssh adds none.
_LOG_PATTERNS = ",".join(f"*:{function}():*" for function in _FUNCTIONS)

# Windows' ssh leaves in the folder that it was built in.
_TAGGED = re.compile(
    rb"(debug\d: )?(?:[A-Za-z]:\\[^\n:]{0,90}?)?"
    + rf"(?:sshconnect2|clientloop|mux)\.c:(?:{'|'.join(_FUNCTIONS)})\(\):\d+"
    r"(?: \([^)\n]*\))?: ([^\n]*\n?)".encode()
)

# What a configuration written for interactive logins may say that would break a pipe to a command,
# open a port, or make the user's own sessions depend on glmon's.
_OVERRIDES = {
    "RemoteCommand": "none",
    "SessionType": "default",
    "StdinNull": "no",
    "ForkAfterAuthentication": "no",
    "PermitLocalCommand": "no",
    "ClearAllForwardings": "yes",
    "ForwardX11": "no",
    "ControlMaster": "no",
    "EscapeChar": "none",
    "LogLevel": "INFO",
    "LogVerbose": _LOG_PATTERNS,
}


@frozen
class SshCommand:
    destination: str
    config: str | None = None
    #: A program may need the user's keys, as it would under plain ssh. The agent alone does not.
    forward_agent: bool = False

    def configuration(self) -> dict[str, str]:
        """As ssh resolves it, by lower-case name. What is wrong with it, connecting will show."""
        try:
            listing = subprocess.run(
                [*self._start(), "-G", "--", self.destination],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=20,
                check=False,
                **detaching(),
            ).stdout
        except (OSError, subprocess.TimeoutExpired):
            return {}
        pairs = (line.partition(" ") for line in listing.decode("utf-8", "replace").splitlines())
        return {name: value for name, _, value in pairs}

    def words(
        self, remote_command: str, configuration: dict[str, str], *, batch: bool, direct: bool
    ) -> list[str]:
        """`batch` forbids prompts. `direct` passes over a shared connection (ControlPath)."""
        # An older ssh stops at an option that it does not know, and lists only those that it does.
        options = {name: v for name, v in _OVERRIDES.items() if name.lower() in configuration}
        if not self.forward_agent:
            options["ForwardAgent"] = "no"
        if batch:
            options["BatchMode"] = "yes"
        start = self._start()
        if direct or not can_share_connections(start[0]):
            options["ControlPath"] = "none"
        flags = (f"-o{name}={value}" for name, value in options.items())
        return [*start, "-T", *flags, "--", self.destination, remote_command]

    def _start(self) -> list[str]:
        return [find_ssh(), *(["-F", self.config] if self.config else [])]


class Stage(IntEnum):
    CONNECTING = 0
    AUTHENTICATED = 1
    #: The server has handed the command to the account's shell.
    ACCEPTED = 2
    #: The server has told how the session ended, so the link was sound to the last.
    EXITED = 3


_SIGNS = {
    Stage.AUTHENTICATED: re.compile(rb"^Authenticated to"),
    Stage.ACCEPTED: re.compile(rb"^(exec request accepted|master session id)"),
    Stage.EXITED: re.compile(rb"rtype exit-(status|signal)|^Received exit status"),
}


def parse_log(errors: bytes) -> Iterator[tuple[Stage, bytes]]:
    """ssh's standard error in order: the stages that it tells of, and what else it says."""
    at = 0
    for tagged in _TAGGED.finditer(errors):
        yield Stage.CONNECTING, errors[at : tagged.start()]
        at, (is_debugging, text) = tagged.end(), tagged.groups()
        stage = next((s for s, sign in _SIGNS.items() if sign.search(text)), Stage.CONNECTING)
        yield stage, b"" if stage or is_debugging else text
    yield Stage.CONNECTING, errors[at:]
