"""Textual's command palette, holding every action and dressed in the theme."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar

from rich.color import Color as RichColor
from textual.binding import Binding, BindingType
from textual.color import Color
from textual.command import CommandPalette, DiscoveryHit, Hit, Hits, Provider, SearchIcon
from textual.content import Content

from glmon.model.text import printable
from glmon.tui.actions.commands import use_theme
from glmon.tui.actions.keymap import actions_for, perform
from glmon.tui.draw import ink as inks
from glmon.tui.state.screen import ScreenState

_NAME_WIDTH = 52


class Commands(CommandPalette):
    # Textual's borders, scroll bar, spinner and icon are not ASCII, and take no notice of a theme.
    CSS = """
    Commands, Commands:ansi { background: transparent; }
    Commands > Vertical { width: 70; max-width: 100%; margin-top: 2; }
    Commands #--input, Commands #--input.--list-visible { border: none; padding: 1 1 0 0; }
    Commands SearchIcon { margin: 0 0 0 2; }
    Commands CommandInput, Commands CommandInput:focus { border: none; height: 1; }
    Commands CommandList, Commands CommandList:focus, Commands CommandList.--visible {
        border: none;
        padding: 1 0;
        scrollbar-size: 0 0;
    }
    Commands LoadingIndicator { display: none; }
    Commands CommandList > .option-list--option-highlighted,
    Commands CommandList > .option-list--option-hover,
    Commands CommandList > .option-list--option-disabled,
    Commands CommandInput > .input--placeholder,
    Commands CommandInput > .input--selection,
    Commands CommandInput > .input--cursor {
        color: $glmon-text !important;
        background: $glmon-bar !important;
        text-style: none;
    }
    Commands CommandInput > .input--cursor { text-style: reverse !important; }
    Commands CommandList > .option-list--option-highlighted {
        background: $glmon-selection !important;
        text-style: $glmon-chosen !important;
    }
    Commands #--input, Commands SearchIcon, Commands CommandInput, Commands CommandList {
        color: $glmon-text;
        background: $glmon-bar;
    }
    """

    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "escape", priority=True)]

    def __init__(self, session: ScreenState) -> None:
        super().__init__([_provider_for(session)], placeholder="Search for a command")

    def on_mount(self) -> None:
        self.query_one(SearchIcon).icon = ">"


def css_variables(session: ScreenState) -> dict[str, str]:
    style = session.appearance.palette.style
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


def _provider_for(session: ScreenState) -> type[Provider]:
    class Actions(Provider):
        async def discover(self) -> Hits:
            for name, key, run in _commands(session):
                yield DiscoveryHit(_with_key(Content(name), key), run, name)

        async def search(self, query: str) -> Hits:
            matcher = self.matcher(query)
            for name, key, run in _commands(session):
                if score := matcher.match(name):
                    yield Hit(score, _with_key(Content(name), key), run, name)

    return Actions


def _with_key(name: Content, key: str) -> Content:
    return name + " " * max(_NAME_WIDTH - name.cell_length, 1) + Content.styled(key, "bold")


def _commands(session: ScreenState) -> Iterator[tuple[str, str, Callable[[], None]]]:
    def run(action: Callable[[ScreenState], object]) -> None:
        perform(session, action)
        session.wake(True)

    for action in actions_for(session):
        yield action.name, action.keys[0].replace(" ", "space"), partial(run, action.run)
    for theme in session.appearance.theme_names():
        name = session.appearance.glyphs.spell(printable(f"Theme: {theme}"))
        yield name, "", partial(run, partial(use_theme, name=theme))
