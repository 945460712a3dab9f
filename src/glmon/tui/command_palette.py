"""Textual's command palette, with every action, in the theme's colours."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from rich.color import Color as RichColor
from textual.color import Color
from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.content import Content

from glmon.model.text import printable
from glmon.tui.actions.commands import use_theme
from glmon.tui.actions.keymap import actions_for, perform
from glmon.tui.draw import ink as inks
from glmon.tui.state.screen import ScreenState
from glmon.tui.textual_internals import Commands

_NAME_WIDTH = 52


def css_variables(screen: ScreenState) -> dict[str, str]:
    style = screen.appearance.palette.style
    bar, chosen = style(inks.on(inks.BAR)), style(inks.on(inks.SELECTION))
    return {
        "glmon-text": _css(bar.color),
        "glmon-bar": _css(bar.bgcolor),
        "glmon-selection": _css(chosen.bgcolor),
        # Textual's lists ignore reverse video.
        "glmon-chosen": "bold underline" if chosen.reverse else "bold",
    }


def _css(colour: RichColor | None) -> str:
    if colour is None or colour.is_default:
        return "ansi_default"
    return Color(*colour.get_truecolor()).hex


def command_palette(screen: ScreenState) -> Commands:
    class Actions(Provider):
        async def discover(self) -> Hits:
            for name, key, run in _commands(screen):
                yield DiscoveryHit(_with_key(Content(name), key), run, name)

        async def search(self, query: str) -> Hits:
            matcher = self.matcher(query)
            for name, key, run in _commands(screen):
                if score := matcher.match(name):
                    yield Hit(score, _with_key(Content(name), key), run, name)

    return Commands([Actions], placeholder="Search for a command")


def _with_key(name: Content, key: str) -> Content:
    return name + " " * max(_NAME_WIDTH - name.cell_length, 1) + Content.styled(key, "bold")


def _commands(screen: ScreenState) -> Iterator[tuple[str, str, Callable[[], None]]]:
    def run(action: Callable[[ScreenState], object]) -> None:
        perform(screen, action)
        screen.wake(True)

    for action in actions_for(screen):
        yield action.name, action.keys[0].replace(" ", "space"), partial(run, action.run)
    for theme in screen.appearance.theme_names():
        name = screen.appearance.glyphs.spell(printable(f"Theme: {theme}"))
        yield name, "", partial(run, partial(use_theme, name=theme))
