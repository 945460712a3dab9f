"""The theme and the glyphs in use, and the escape sequences that they give each ink."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.color import Color, ColorSystem, ColorType, blend_rgb
from rich.color_triplet import ColorTriplet

from glmon.tui.draw import ink as inks
from glmon.tui.draw.glyphs import ASCII, BLOCK, BRAILLE, CONSOLE, Glyphs
from glmon.tui.draw.ink import Ink
from glmon.tui.draw.text import Line
from glmon.tui.options import ScreenOptions
from glmon.tui.terminal.abilities import has_small_font
from glmon.tui.terminal.colours import colour_system
from glmon.tui.theme import DEFAULT, MONOCHROME, SIXTEEN_COLOURS, Theme, load_theme, theme_files

if TYPE_CHECKING:
    from rich.style import Style

_QUIET = (inks.MUTED, inks.BORDER, inks.NEUTRAL)
#: Hundreds of kernels side by side make many pairs of inks.
_MOST_KEPT = 5000
_CUBE = (0, 95, 135, 175, 215, 255)
_GREY_BELOW = 48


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
    blocks = CONSOLE if has_small_font(os.environ) else BLOCK
    sets = {"braille": BRAILLE, "block": blocks, "ascii": ASCII}
    colours = None if os.environ.get("NO_COLOR") else colour_system(os.environ)
    return Appearance(options.theme, sets[options.glyphs or "braille"], colours)


class _Look(NamedTuple):
    #: Rich's `Style` takes these.
    style: dict[str, Any]
    #: Parameters of the escape sequence that sets it.
    attributes: str
    foreground: str
    background: str


class Palette:
    """What each ink looks like in one theme on one terminal."""

    def __init__(self, theme: Theme, system: ColorSystem) -> None:
        self.theme = theme
        self._system = system
        self._looks: dict[Ink, _Look] = {}
        self._changes: dict[tuple[Ink | None, Ink], str] = {}
        shown = map(self._showable, theme.kernels[: inks.MOST_KERNEL_COLOURS])
        looks = [colour.get_ansi_codes() for colour in shown]
        #: Those that differ on this terminal, which may have fewer colours than the theme.
        self.kernel_inks = [inks.kernel(looks.index(look)) for look in dict.fromkeys(looks)]

    @property
    def colourless(self) -> bool:
        return all(colour.is_default for colour in self.theme.kernels)

    def style(self, ink: Ink) -> Style:
        # Only the command palette needs these, and the first frame need not wait for them.
        from rich.style import Style

        return Style(**self._look(ink).style)

    def sequence(self, line: Line) -> str:
        """The line as a terminal is sent it.

        Textual would reset and restate both colours for each span, at twice the bytes.
        """
        parts: list[str] = []
        before, changes = None, self._changes
        for text, ink in line:
            change = changes.get((before, ink))
            if change is None:
                change = changes[before, ink] = self._change(before, ink)
            parts += change, text
            before = ink
        return "".join(parts) + "\x1b[0m"

    def _change(self, before: Ink | None, after: Ink) -> str:
        if len(self._changes) > _MOST_KEPT:
            self._changes.clear()
        new, old = self._look(after), None if before is None else self._look(before)
        if old is not None and old.attributes in ("", new.attributes):
            codes = [now for now, was in zip(new[1:], old[1:], strict=True) if now != was]
        else:
            codes = ["0", *(code for code in new[1:] if code not in ("", "39", "49"))]
        return f"\x1b[{';'.join(map(str, codes))}m" if codes else ""

    def _look(self, ink: Ink) -> _Look:
        look = self._looks.get(ink)
        if look is None:
            if len(self._looks) > _MOST_KEPT:
                self._looks.clear()
            look = self._looks[ink] = self._resolve(ink)
        return look

    def _resolve(self, ink: Ink) -> _Look:
        front, back = ink & inks.FOREGROUND, (ink & inks.BACKGROUND) >> inks.COLOUR_BITS
        foreground = self._colour(front)
        background = self._colour(back) if back else self.theme.colours["background"]
        if back >> inks.FADE_SHIFT >= inks.SET_ASIDE and not self._can_fade(background):
            background = self.theme.colours["selection"]
        # Where a theme has no colour to say something with, an attribute says it.
        reverse = background.is_default and back not in (0, inks.BAR)
        set_aside = front >> inks.FADE_SHIFT >= inks.SET_ASIDE and not self._can_fade(foreground)
        dim = set_aside or (foreground.is_default and front & inks.INDEX_MASK in _QUIET)
        if reverse or set_aside:
            foreground = self.theme.colours["text"]
        bold, underline = bool(ink & inks.BOLD), bool(ink & inks.UNDERLINE)
        flags = {"1": bold, "2": dim and not (bold or reverse), "4": underline, "7": reverse}
        foreground, background = self._showable(foreground), self._showable(background)
        return _Look(
            {
                "color": foreground,
                "bgcolor": background,
                "bold": bold,
                "dim": flags["2"],
                "underline": underline,
                "reverse": reverse,
            },
            ";".join(code for code, wanted in flags.items() if wanted),
            ";".join(foreground.get_ansi_codes()),
            ";".join(background.get_ansi_codes(foreground=False)),
        )

    def _colour(self, colour: Ink) -> Color:
        index, fade = colour & inks.INDEX_MASK, colour >> inks.FADE_SHIFT
        if index >= inks.FIRST_KERNEL:
            full = self.theme.kernels[(index - inks.FIRST_KERNEL) % len(self.theme.kernels)]
        else:
            full = self.theme.colours[inks.ROLES[index]]
        wanted = fade >= inks.SET_ASIDE or (fade and self.theme.gradient)
        if not (wanted and self._can_fade(full)):
            return full
        behind = self.theme.colours["background"].get_truecolor()
        return Color.from_triplet(blend_rgb(full.get_truecolor(), behind, fade / inks.FADE_STEPS))

    def _can_fade(self, colour: Color) -> bool:
        exact = colour.type is self.theme.colours["background"].type is ColorType.TRUECOLOR
        return exact and self._system is not ColorSystem.STANDARD

    def _showable(self, colour: Color) -> Color:
        if colour.triplet is not None and self._system is ColorSystem.EIGHT_BIT:
            return Color.from_ansi(_nearest_of_256(colour.triplet))
        return colour.downgrade(self._system)


@cache
def _nearest_of_256(colour: ColorTriplet) -> int:
    """Rich turns dark blue-greys into black or vivid blue. The nearest grey serves them better."""
    if max(colour) - min(colour) < _GREY_BELOW and 0 < sum(colour) < 3 * 255:
        return 232 + min(max(round((sum(colour) / 3 - 8) / 10), 0), 23)
    red, green, blue = (min(range(6), key=lambda i: abs(_CUBE[i] - part)) for part in colour)
    return 16 + 36 * red + 6 * green + blue
