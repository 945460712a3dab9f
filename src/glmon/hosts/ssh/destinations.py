"""Destinations as users give them."""

from __future__ import annotations

import re

# Before version 9.6, ssh puts names into a ProxyCommand's shell unquoted (CVE-2023-51385). These
# are the characters that it has refused since.
_NOT_IN_USER = "'`\";&<>|(){}"
_NOT_IN_HOST = _NOT_IN_USER + "$\\,"
_COMMENT = re.compile(r"(^|\s)#.*")


def check_destination(text: str) -> str:
    """Raises ValueError."""
    user, _, host = text.removeprefix("ssh://").rpartition("@")
    forbidden = [c for c in user if c in _NOT_IN_USER] + [c for c in host if c in _NOT_IN_HOST]
    if not host:
        cause = "it names no host"
    elif user.startswith("-") or host.startswith("-"):
        cause = "it starts like an option; put ssh's options in a file, and give --ssh-config"
    elif any(character.isspace() for character in text):
        cause = "it holds a space; give one host at a time, with ssh's options in --ssh-config"
    elif forbidden := forbidden + [c for c in text if not c.isprintable()]:
        cause = f"it holds {forbidden[0]!r}"
    elif len(text) > 500:
        cause = "it is too long"
    elif re.fullmatch(r"[^:]+:\d+", host) and not text.startswith("ssh://"):
        cause = f"ssh takes a port as ssh://{text}"
    else:
        return text
    raise ValueError(f"{text[:80]!r} is not a destination: {cause}")


def parse_hosts(text: str) -> list[str]:
    """A destination a line, with comments. Raises ValueError."""
    destinations = []
    for number, line in enumerate(text.split("\n"), 1):
        if destination := _COMMENT.sub("", line).strip():
            try:
                destinations.append(check_destination(destination))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
    if not destinations:
        raise ValueError("it names no host")
    return destinations
