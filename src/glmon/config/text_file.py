"""A text file, however an editor saved it."""

from __future__ import annotations

import math
import os
import re

from glmon.model.errors import GlmonError

MAX_BYTES = 1 << 20
#: The strictest first: UTF-16 needs its byte-order mark, and nearly any bytes are Windows-1252.
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]
_LINE_END = re.compile("\r+\n|\r")


def read_text(path: str | os.PathLike[str]) -> str:
    """With plain line ends and spaces. Raises GlmonError, naming the file and the cause."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise GlmonError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        cause = "its name has a character that this locale does not allow in a path"
        raise GlmonError(f"cannot read {path}: {cause}") from None
    if len(data) > MAX_BYTES:
        raise GlmonError(f"cannot read {path}: it is over a megabyte, so not the file meant")
    text = _decode(data)
    if text is None or "\0" in text:
        encodings = "UTF-8, Windows-1252, or UTF-16 with a byte-order mark"
        raise GlmonError(f"cannot read {path}: it is not text in {encodings}\nSave it as UTF-8.")
    # Pasting from a web page brings no-break spaces, and DOS editors end with Ctrl-Z.
    text = text.replace("\ufeff", "").replace("\xa0", " ").removesuffix("\x1a")
    return _LINE_END.sub("\n", text)


def _decode(data: bytes) -> str | None:
    from charset_normalizer import from_bytes

    # These files are too short for its statistics, which take "# µ" in UTF-8 for "# Âµ".
    found = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    return str(min(found, key=lambda match: _ENCODINGS.index(match.encoding))) if found else None
