"""Outside text, made safe to show."""

from __future__ import annotations

import re

# Control characters drive terminals, direction overrides reorder what follows them, and
# surrogates are what undecodable bytes turn into.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str | bytes, limit: int = 2000) -> str:
    """One line of at most `limit` characters, with anything that a terminal obeys spelled out."""
    if isinstance(text, bytes):
        text = text.decode("utf-8", "replace")
    shown = _UNSAFE.sub(_spell_out, text[: limit + 1])
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _spell_out(match: re.Match[str]) -> str:
    character = match.group()
    if "\ud800" <= character <= "\udfff":
        return "\ufffd"
    return character.encode("unicode_escape").decode("ascii")
