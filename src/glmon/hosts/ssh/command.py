"""ssh's command line. The user's configuration decides how to get there, and whom to trust."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass

from glmon.hosts.ssh.progress import LOG_PATTERNS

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
    "LogVerbose": LOG_PATTERNS,
}


@dataclass(frozen=True)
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
                start_new_session=True,
                check=False,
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
        if direct:
            options["ControlPath"] = "none"
        flags = (f"-o{name}={value}" for name, value in options.items())
        return [*self._start(), "-T", *flags, "--", self.destination, remote_command]

    def _start(self) -> list[str]:
        return ["ssh", "-F", self.config] if self.config else ["ssh"]
