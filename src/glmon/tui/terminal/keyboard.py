"""Cuts a terminal's bytes into keys, mouse reports and pastes.

Textual's parser cannot be given the raw stream. It raises on bad UTF-8 and on out-of-range
numbers, waits for ever for the end of a paste, and types out a sequence that it does not know as
keys, of which one may be `q`.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

ESCAPE = "\x1b"
_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_MAX_PASTE = 64 * 1024
_SEQUENCE = re.compile(
    r"\x1b\[M..."  # The oldest mouse report, which is not asked for.
    r"|\x1b\[<[-\d;]{0,64}[Mm]"  # Ghostty gives the mouse negative places outside its window.
    r"|\x1b\[\[[A-E]"  # The Linux console's function keys.
    r"|\x1b\[[0-?]{0,64}[ -/]{0,4}(?!(?<=\x1b\[)[M\[])[@-~]"
    r"|\x1bO[ -~]"
    r"|\x1b[\]P_][ -~]{0,512}(?:\x07|\x1b\\)",  # A late reply to another program's question.
    re.DOTALL,
)
_UNFINISHED = re.compile(
    r"\x1b(?:\[M.{0,2}|\[\[|\[<[-\d;]{0,64}|\[[0-?]{0,64}[ -/]{0,4}|O)?\Z", re.DOTALL
)
#: How long the rest of a sequence, or of a paste, may lag behind its start on a slow link.
_SEQUENCE_PATIENCE_S, _PASTE_PATIENCE_S = 0.1, 1.0


class Typed(NamedTuple):
    #: One character or one escape sequence, unless it was pasted.
    text: str
    pasted: bool = False


class Keyboard:
    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("ignore").decode
        self._waiting = ""
        self._pasted: str | None = None

    @property
    def patience_s(self) -> float | None:
        """If no more bytes come in this long, call `give_up`."""
        if self._pasted is not None:
            return _PASTE_PATIENCE_S
        return _SEQUENCE_PATIENCE_S if self._waiting else None

    def feed(self, data: bytes) -> Iterator[Typed]:
        text, position = self._waiting + self._decode(data), 0
        while position < len(text):
            if self._pasted is not None:
                end = text.find(_PASTE_END, position)
                # What may be the first part of the end is left for next time.
                upto = end if end >= 0 else max(position, len(text) - len(_PASTE_END) + 1)
                self._pasted = (self._pasted + text[position:upto])[:_MAX_PASTE]
                position = upto
                if end < 0:
                    break
                yield Typed(self._pasted, pasted=True)
                self._pasted, position = None, end + len(_PASTE_END)
            elif found := _SEQUENCE.match(text, position):
                position = found.end()
                if found[0] == _PASTE_START:
                    self._pasted = ""
                else:
                    yield Typed(found[0])
            elif _UNFINISHED.match(text, position):
                break
            else:
                yield Typed(text[position])
                position += 1
        self._waiting = text[position:]

    def give_up(self) -> Iterator[Typed]:
        waiting, pasted = self._waiting, self._pasted
        self._waiting, self._pasted = "", None
        if pasted is not None:
            yield Typed(pasted + waiting, pasted=True)
        elif waiting == ESCAPE:
            yield Typed(waiting)
