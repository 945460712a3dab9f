"""A text file, however an editor saved it."""

from __future__ import annotations

import codecs
import os
import re

from glmon.model.errors import GlmonError

MAX_BYTES = 1 << 20
# UTF-32's little-endian mark begins with UTF-16's, so it goes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LINE_END = re.compile("\r+\n|\r")


def read_text(path: str | os.PathLike[str]) -> str:
    """With plain line ends and spaces. Raises GlmonError, naming the file and the cause."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise GlmonError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise GlmonError(f"cannot read {path}: it is over a megabyte, so not the file meant")
    try:
        text = _decode(data)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise GlmonError(f"cannot read {path}: it is not text\nSave it as UTF-8.")
    # Pasting from a web page brings no-break spaces, and DOS editors end with Ctrl-Z.
    text = text.replace("\ufeff", "").replace("\xa0", " ").removesuffix("\x1a")
    return _LINE_END.sub("\n", text)


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    if 0 in data[:2]:
        return data.decode("utf-16-le" if data[0] else "utf-16-be")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252")
