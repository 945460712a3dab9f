"""The theme and the glyphs in use."""

from __future__ import annotations

import os

from rich.color import ColorSystem
from rich.console import COLOR_SYSTEMS, Console

from glmon.tui.draw.glyphs import ASCII, BLOCK, BRAILLE, CONSOLE, Glyphs
from glmon.tui.options import ScreenOptions
from glmon.tui.palette import Palette
from glmon.tui.theme import DEFAULT, MONOCHROME, SIXTEEN_COLOURS, load_theme, theme_files


class Appearance:
    def __init__(self, theme: str | None, glyphs: Glyphs, system: ColorSystem | None) -> None:
        """With no colour `system`, only a theme that was asked for by name brings colour."""
        suitable = {None: MONOCHROME, ColorSystem.STANDARD: SIXTEEN_COLOURS}.get(system, DEFAULT)
        self.glyphs = glyphs
        self._system = system or ColorSystem.STANDARD
        self._first = self._name = theme or suitable
        self.use_theme(self._first)

    def use_theme(self, name: str) -> None:
        # Set first, so that cycling can pass a theme that does not load.
        self._name = name
        self.palette = Palette(load_theme(name), self._system)

    def theme_names(self) -> list[str]:
        return list(dict.fromkeys([*theme_files(), self._first]))

    def next_theme(self) -> None:
        names = self.theme_names()
        index = names.index(self._name) if self._name in names else -1
        self.use_theme(names[(index + 1) % len(names)])


def appearance_for(options: ScreenOptions) -> Appearance:
    console = os.environ.get("TERM", "").startswith(("linux", "screen.linux"))
    sets = {"braille": BRAILLE, "block": CONSOLE if console else BLOCK, "ascii": ASCII}
    system = COLOR_SYSTEMS.get(Console(force_terminal=True).color_system or "")
    colours = None if os.environ.get("NO_COLOR") else system
    return Appearance(options.theme, sets[options.glyphs or "braille"], colours)
