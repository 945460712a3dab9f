"""A failed build's log, without the kernel source that compilers quote in it."""

from __future__ import annotations

import re

from glmon.model.text import printable

_MOST_LINES, _LONGEST_LINE = 100, 300
#: Under the line that is quoted, as in "    ~~~^~".
_POINTER = re.compile(r"[\s~|]*\^[\s~^]*")
#: Newer compilers put a margin before what they quote, as in "   12 | x = y;".
_IN_MARGIN = re.compile(r"\s*\d*\s\|(\s.*)?")
_MESSAGE = re.compile(r".*\b(error|warning|note|remark)\b( #[\w-]+)?:", re.IGNORECASE)


def lines_of(log: bytes) -> tuple[str, ...]:
    kept: list[str] = []
    after_pointer = False
    for line in log.decode("utf-8", "replace").splitlines():
        is_pointer = bool(_POINTER.fullmatch(line))
        if is_pointer and "|" not in line and kept:
            kept.pop()
        # Under the pointer may come the text that the compiler would put there instead.
        is_fix = after_pointer and line[:1].isspace() and not _MESSAGE.match(line)
        if line.strip() and not (is_pointer or is_fix or _IN_MARGIN.fullmatch(line)):
            kept.append(line)
        after_pointer = is_pointer
    # A log that was cut may end between a quotation and its pointer.
    if len(kept) > 1 and _MESSAGE.match(kept[-2]) and kept[-1][:1].isspace():
        kept.pop()
    return tuple(
        printable(line.expandtabs(4).rstrip(), _LONGEST_LINE) for line in kept[:_MOST_LINES]
    )
