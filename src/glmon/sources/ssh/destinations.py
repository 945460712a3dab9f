"""Destinations as users give them."""

from __future__ import annotations

import codecs
import re

from glmon.model.errors import UsageError

#: Each takes five descriptors while it logs in, of the usual 1,024.
MAX_HOSTS = 128
_MAX_FILE_BYTES = 1 << 20
# Before version 9.6, ssh puts names into a ProxyCommand's shell unquoted (CVE-2023-51385). These
# are the characters that it has refused since.
_NOT_IN_USER = "'`\";&<>|(){}"
_NOT_IN_HOST = _NOT_IN_USER + "$\\,"
_COMMENT = re.compile(r"(^|\s)#.*")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))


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


def read_hosts_file(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the hosts file {path!r}: {error.strerror}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise UsageError(f"{path!r} is too large for a hosts file, which has a destination a line")
    # Windows PowerShell writes UTF-16. In any other encoding only comments are likely to differ.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16", "replace") if wide else data.decode("utf-8", "surrogateescape")
    destinations = []
    # Files joined with cat have a byte order mark at the start of each part.
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text.translate(_INVISIBLE)), 1):
        if destination := _COMMENT.sub("", line).strip().removesuffix("\x1a"):
            try:
                destinations.append(check_destination(destination))
            except ValueError as error:
                raise UsageError(f"{path}, line {number}: {error}") from None
    if not destinations:
        raise UsageError(f"the hosts file {path!r} names no host")
    return destinations
