"""What each kind of terminal can show.

Panels write any character they like; a terminal that lacks it gets a stand-in as the frame leaves.
Only the insides of charts and lanes, where a stand-in would not do, ask which set is in use.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from rich.cells import cell_len

from glmon.model.frozen import frozen
from glmon.tui.draw.text import Line

_SUPERSCRIPTS = dict(zip("¹²³⁴⁵⁶⁷⁸⁹⁰", "1234567890", strict=True))
_FOR_CONSOLE = _SUPERSCRIPTS | dict(zip("╭╮╰╯━▏▶◀●◆▴▾…≈", "┌┐└┘■│><*♦↑↓~~", strict=True))
_FOR_ASCII = _SUPERSCRIPTS | {
    glyph: plain
    for glyphs, plain in (
        ("╭╮╰╯├┤┬┴┼┌┐└┘", "+"),
        ("─▔▁▂", "-"),
        ("│▏▊▎", "|"),
        ("━▃▄▅▀", "="),
        ("█▌▐▒■▆▇", "#"),
        ("▶→", ">"),
        ("◀←", "<"),
        ("▴↑", "^"),
        ("▾↓", "v"),
        ("●◆•", "*"),
        ("…≈", "~"),
        ("·", "."),
        ("×", "x"),
        ("µ", "u"),
        ("°", " "),
        ("±", "~"),
    )
    for glyph in glyphs
}
_NOT_ASCII = re.compile("[^\0-~]")


@frozen
class Glyphs:
    #: A cell filled from the bottom, from empty to full.
    levels: str
    #: Whether charts are drawn in dots, two across and four down in a cell.
    braille: bool
    stand_ins: Mapping[int, str]
    only_ascii: bool = False

    @property
    def row_levels(self) -> str:
        """For charts of one row: short of full where there are levels to spare, to keep apart."""
        return self.levels[:-1] if len(self.levels) > 5 else self.levels

    def showable(self, line: Line) -> Line:
        """The same number of cells, in characters that the terminal has."""
        return [(self.spell(text), ink) for text, ink in line] if self.stand_ins else line

    def spell(self, text: str) -> str:
        if self.stand_ins:
            text = text.translate(self.stand_ins)
        if self.only_ascii:
            return _NOT_ASCII.sub(lambda match: "?" * cell_len(match.group()), text)
        return text


BRAILLE = Glyphs(" ▁▂▃▄▅▆▇█", braille=True, stand_ins={})
BLOCK = Glyphs(" ▁▂▃▄▅▆▇█", braille=False, stand_ins={})
#: The fonts of Linux's console and of Windows' classic one lack eighths and round corners.
CONSOLE = Glyphs(" _▄█", braille=False, stand_ins=str.maketrans(_FOR_CONSOLE))
ASCII = Glyphs(" _.o#", braille=False, stand_ins=str.maketrans(_FOR_ASCII), only_ascii=True)
