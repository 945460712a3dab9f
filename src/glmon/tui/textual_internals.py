"""Every import from Textual beyond its documented API. After an upgrade, look here first, and then
at `textual_loading.key_table`.

- `Driver` is undocumented. The stock one would take over the terminal, which the screen owns.
- `XTermParser` alone makes Textual's events from what a terminal sends.
- `App._handle_exception` would print a failure while the screen still covers it.
- `Strip` is subclassed with its slots left empty, since making them is slow and rarely needed.
- The command palette's parts have no documented names. Their borders, scroll bar, spinner and icon
  are not ASCII, and take no notice of a theme.
- The class keyword `inherit_css` spares loading and applying styles that nothing here uses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import ClassVar

from rich.console import Console
from rich.segment import Segment
from textual import events
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.binding import Binding, BindingType
from textual.command import CommandPalette, SearchIcon
from textual.driver import Driver
from textual.strip import Strip

from glmon.tui.appearance import Palette
from glmon.tui.draw.text import Line
from glmon.tui.terminal.keyboard import ESCAPE, Typed

OWN_CSS_ONLY = {"inherit_css": False}


class GuestApp(App[None], inherit_bindings=False, **OWN_CSS_ONLY):
    """An app on a terminal that it does not own: it is given its input, and sets no mode."""

    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__(_GuestDriver, ansi_color=True)
        self.write = write
        #: What ended it, for its owner to raise.
        self.failure: Exception | None = None

    def take_input(self, event: events.Event) -> None:
        if self._driver:
            self._driver.process_message(event)

    def _handle_exception(self, error: Exception) -> None:
        self.failure = self.failure or error
        self.exit()


class _GuestDriver(Driver):
    _app: GuestApp

    def write(self, data: str) -> None:
        self._app.write(data)

    def start_application_mode(self) -> None:
        """The screen has set the terminal's modes."""

    def disable_input(self) -> None:
        """The screen reads the terminal."""

    def stop_application_mode(self) -> None:
        """The screen goes on."""


def event_of(typed: Typed) -> events.Event | None:
    """None for a sequence that is neither a key nor the mouse."""
    if typed.pasted:
        return events.Paste(typed.text)
    if typed.text == ESCAPE:
        return events.Key("escape", ESCAPE)
    try:
        (message,) = XTermParser().feed(typed.text)
    except (ValueError, ArithmeticError):
        return None
    # Textual caches every parser, with its last event, which would keep a closed app alive.
    return copy(message) if isinstance(message, events.Key | events.MouseEvent) else None


def parsed_key(sent: str) -> str | None:
    """Its printable character, or else its name."""
    event = event_of(Typed(sent))
    if not isinstance(event, events.Key):
        return None
    return event.character if event.is_printable else event.key


class LazyStrip(Strip):
    """A row that states only the changes between its spans' styles.

    Textual needs a strip's segments and caches only to compose it with something else, such as the
    command palette, so they are made when it first asks for them.
    """

    __slots__ = ("_palette", "_spans", "_width")

    def __init__(self, spans: Line, width: int, palette: Palette) -> None:
        self._spans, self._width, self._palette = spans, width, palette

    def __getattr__(self, name: str) -> object:
        segments = [Segment(text, self._palette.style(ink)) for text, ink in self._spans]
        super().__init__(segments, self._width)
        return object.__getattribute__(self, name)

    @property
    def cell_length(self) -> int:
        return self._width

    def render(self, console: Console) -> str:
        return self._palette.sequence(self._spans)

    def divide(self, cuts: Iterable[int]) -> Sequence[Strip]:
        cuts = list(cuts)
        return [self] if cuts == [self._width] else super().divide(cuts)


class Commands(CommandPalette):
    """In ASCII, and in the colours that `command_palette.css_variables` gives."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "escape", priority=True)]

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

    def on_mount(self) -> None:
        self.query_one(SearchIcon).icon = ">"
