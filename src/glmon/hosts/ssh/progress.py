"""How far a login has got, by ssh's own account."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import IntEnum

_FUNCTIONS = (
    *("ssh_userauth2", "client_status_confirm", "client_input_channel_req"),
    "mux_client_request_session",
)
#: For `LogVerbose`. Unlike a higher `LogLevel`, it tags its lines, and a jump host's ssh adds none.
LOG_PATTERNS = ",".join(f"*:{function}():*" for function in _FUNCTIONS)

_TAGGED = re.compile(
    rf"(debug\d: )?(?:sshconnect2|clientloop|mux)\.c:(?:{'|'.join(_FUNCTIONS)})\(\):\d+"
    r"(?: \([^)\n]*\))?: ([^\n]*\n?)".encode()
)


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


def sift(errors: bytes) -> Iterator[tuple[Stage, bytes]]:
    """ssh's standard error in order: the stages that it tells of, and what else it says."""
    at = 0
    for tagged in _TAGGED.finditer(errors):
        yield Stage.CONNECTING, errors[at : tagged.start()]
        at, (is_debugging, text) = tagged.end(), tagged.groups()
        stage = next((s for s, sign in _SIGNS.items() if sign.search(text)), Stage.CONNECTING)
        yield stage, b"" if stage or is_debugging else text
    yield Stage.CONNECTING, errors[at:]
