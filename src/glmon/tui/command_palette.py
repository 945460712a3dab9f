"""The command palette. It is Textual's, whose app runs only while the palette is open."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from functools import partial

from rich.color import Color as RichColor
from textual import events
from textual.app import ComposeResult
from textual.color import Color
from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.content import Content
from textual.geometry import Region, Size
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget

from glmon.model.text import printable
from glmon.tui.actions.keymap import Action, actions_for, perform
from glmon.tui.appearance import Appearance
from glmon.tui.draw import ink as inks
from glmon.tui.draw.canvas import Canvas
from glmon.tui.event_loop import EventLoop
from glmon.tui.guest_loop import GuestLoop
from glmon.tui.state.screen import ScreenState
from glmon.tui.terminal.keyboard import Typed
from glmon.tui.terminal.system import Terminal
from glmon.tui.textual_internals import OWN_CSS_ONLY, Commands, GuestApp, LazyStrip, event_of

_BLANK = Strip([], 0)
_NAME_WIDTH = 52


class OpenPalette:
    """Each call returns once Textual has done all that follows from it.

    So a key that comes straight after the one that closes the palette goes to the screen.
    """

    def __init__(
        self,
        state: ScreenState,
        canvas: Canvas,
        terminal: Terminal,
        loop: EventLoop,
        left: Callable[[], None],
    ) -> None:
        """`left` is called when the user has left it, before the chosen action is performed."""
        self._state, self._left = state, left
        self._alarm = loop.alarm(self._run)
        self._guest = GuestLoop(partial(loop.call_soon, self._alarm.set_after, 0))
        self.app = PaletteApp(state, canvas, terminal.write)
        self._running = self._guest.create_task(self.app.run_async(size=terminal.size()))
        self._run()

    def take(self, typed: Typed) -> None:
        event = event_of(typed)
        if isinstance(event, events.Key) and event.key == "enter":
            # Until a search has found nothing, the list still holds the last one's commands.
            self._guest.run_until_complete(self.app.searches_done())
        if event:
            self._soon(self.app.take_input, event)

    def show(self, canvas: Canvas, changed: list[int]) -> None:
        self._soon(self.app.surface.show, canvas, changed)

    def resize(self, width: int, height: int) -> None:
        size = Size(width, height)
        self._soon(self.app.post_message, events.Resize(size, size))

    def repaint(self) -> None:
        self._soon(partial(self.app.refresh, layout=True))

    def close(self) -> None:
        if not self._guest.is_closed():
            try:
                self.app.exit()
                self._guest.run_until_complete(self._running)
            finally:
                self._guest.cancel_tasks_and_close()

    def _soon(self, function: Callable[..., object], *arguments: object) -> None:
        self.app.call_later(function, *arguments)
        self._run()

    def _run(self) -> None:
        if self._guest.is_closed():
            return
        self._alarm.set_after(self._guest.run_until_idle())
        if self.app.was_left or self.app.failure or self._running.done():
            self.close()
            if self.app.failure:
                raise self.app.failure
            self._left()
            if self.app.chosen:
                perform(self._state, self.app.chosen.run)


class PaletteApp(GuestApp, inherit_bindings=False, **OWN_CSS_ONLY):
    """The palette, over the live canvas."""

    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False

    def __init__(self, state: ScreenState, canvas: Canvas, write: Callable[[str], None]) -> None:
        self._state = state
        super().__init__(write)
        self.surface = Surface(state.appearance, canvas)
        self.was_left = False
        self.chosen: Action | None = None

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return css_variables(self._state)

    def get_default_screen(self) -> Backdrop:
        return Backdrop(self.surface)

    def on_mount(self) -> None:
        palette = Commands(
            [_provider(self._state, self._choose)], placeholder="Search for a command"
        )
        self.push_screen(palette, self._leave)

    async def searches_done(self) -> None:
        searches = (search.wait() for search in self.workers)
        await asyncio.gather(*searches, return_exceptions=True)

    def _choose(self, action: Action) -> None:
        self.chosen = action

    def _leave(self, _: None) -> None:
        self.was_left = True


class Backdrop(Screen[None], inherit_bindings=False, **OWN_CSS_ONLY):
    #: The surface covers it, so Textual need not paint it first.
    BLANK = True

    def __init__(self, surface: Surface) -> None:
        super().__init__()
        self._surface = surface

    def compose(self) -> ComposeResult:
        yield self._surface


def rows_of(canvas: Canvas, appearance: Appearance) -> list[Strip]:
    rows = map(appearance.glyphs.showable, canvas.runs(list(range(canvas.height))))
    return [LazyStrip(spans, canvas.width, appearance.palette) for spans in rows]


class Surface(Widget, **OWN_CSS_ONLY):
    """Shows a canvas."""

    DEFAULT_CSS = "Surface { width: 100%; height: 100%; }"

    def __init__(self, appearance: Appearance, canvas: Canvas) -> None:
        super().__init__()
        self._appearance, self._canvas = appearance, canvas
        self._rows: dict[int, Strip] = {}

    def show(self, canvas: Canvas, changed: list[int]) -> None:
        self._canvas, self._rows = canvas, {}
        self.refresh(*(Region(0, y, canvas.width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual's own version would cache, pad and filter each line: half of a frame's cost.
        if not self._rows and self._canvas.width and self._canvas.height:
            self._rows = dict(enumerate(rows_of(self._canvas, self._appearance)))
        rows = [self._rows.get(y, _BLANK) for y in crop.line_range]
        return [
            row
            if crop.x == 0 and row.cell_length == crop.width
            else row.crop_extend(crop.x, crop.right, None)
            for row in rows
        ]


def css_variables(state: ScreenState) -> dict[str, str]:
    style = state.appearance.palette.style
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


def _provider(state: ScreenState, choose: Callable[[Action], None]) -> type[Provider]:
    class Actions(Provider):
        async def discover(self) -> Hits:
            for action, shown in _commands(state):
                yield DiscoveryHit(shown, partial(choose, action), action.name)

        async def search(self, query: str) -> Hits:
            matcher = self.matcher(query)
            for action, shown in _commands(state):
                if score := matcher.match(action.name):
                    yield Hit(score, shown, partial(choose, action), action.name)

    return Actions


def _commands(state: ScreenState) -> Iterator[tuple[Action, Content]]:
    """Every action and every theme, with its line in the palette."""

    def use_theme(theme: str) -> Action:
        name = state.appearance.glyphs.spell(printable(f"Theme: {theme}"))
        return Action(("",), name, lambda _: state.appearance.use_theme(theme))

    for action in (*actions_for(state), *map(use_theme, state.appearance.theme_names())):
        name, key = Content(action.name), action.keys[0].replace(" ", "space")
        shown = name + " " * max(_NAME_WIDTH - name.cell_length, 1) + Content.styled(key, "bold")
        yield action, shown
