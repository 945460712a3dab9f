"""How a screen starts. Imports no numpy."""

from __future__ import annotations

from typing import Literal, NamedTuple

GlyphSet = Literal["braille", "block", "ascii"]

#: Every panel, in the order of the keys that toggle them: the digits 1 to 9 and 0, and then U.
PANELS = (
    "cpu",
    "power",
    "memory",
    "gpus",
    "kernels",
    "processes",
    "disk",
    "network",
    "output",
    "missing",
    "programs",
)
PANEL_KEYS = dict(zip(PANELS, "1234567890U", strict=True))


class ScreenOptions(NamedTuple):
    #: A theme's name or a path to its file. None suits the terminal.
    theme: str | None = None
    #: None is braille. `terminal.abilities` says what suits the terminal.
    glyphs: GlyphSet | None = None
    #: Names from `PANELS`. None suits the machine and the size of the window.
    panels: tuple[str, ...] | None = None
