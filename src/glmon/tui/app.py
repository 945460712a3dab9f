"""Joins a session to Textual, which provides the terminal, the input and the event loop."""

from __future__ import annotations

import gc

from textual import events
from textual.app import App, ComposeResult
from textual.driver import Driver
from textual.screen import Screen

from glmon.model.errors import GlmonError
from glmon.tui.actions.keymap import press
from glmon.tui.actions.mouse import Mouse
from glmon.tui.command_palette import Commands, css_variables
from glmon.tui.draw.canvas import Canvas
from glmon.tui.frame import draw_frame
from glmon.tui.pacing import Pacer
from glmon.tui.state.refresh import PeriodicRefresh
from glmon.tui.state.screen import ScreenState
from glmon.tui.surface import Surface

_LEFT_BUTTON = 1
_LONGEST_PASTE = 4096


class MainScreen(Screen[None], inherit_bindings=False, inherit_css=False):
    """Passes input to the session, and draws it when the pacer says."""

    #: The surface covers it, so Textual need not paint it first.
    BLANK = True

    def __init__(self, session: ScreenState, shown: Canvas) -> None:
        super().__init__()
        self.surface = Surface(session.appearance, shown)
        self._session = session
        self._upkeep, self._mouse = PeriodicRefresh(session), Mouse(session)
        self._pacer = Pacer(self._draw_or_crash, self._upkeep.data_gap_s)

    def compose(self) -> ComposeResult:
        yield self.surface

    def on_mount(self) -> None:
        self._session.wake = self._pacer.wake
        if monitor := self._session.monitor:
            monitor.subscribe(self._pacer.for_data, self._session.notify)
        else:
            self.set_interval(1, self._follow_recording)
        self._pacer.for_user()

    def on_unmount(self) -> None:
        self._pacer.stop()

    def on_resize(self) -> None:
        self._pacer.for_user()

    def on_screen_resume(self) -> None:
        self._pacer.for_user()

    def on_key(self, event: events.Key) -> None:
        event.stop().prevent_default()
        press(self._session, event.character or "" if event.is_printable else event.key)
        self._pacer.for_user()

    def on_paste(self, event: events.Paste) -> None:
        """Pasted text is typed into a dialog that takes text, and never run as keys."""
        for character in event.text[:_LONGEST_PASTE]:
            if (dialog := self._session.dialog) and dialog.takes_text and character.isprintable():
                dialog.press(character)
        self._pacer.for_user()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == _LEFT_BUTTON:
            self._mouse.push(self.surface.canvas, event.screen_x, event.screen_y)
            self._pacer.for_user()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._mouse.drag(event.screen_x):
            self._pacer.for_user()

    def on_mouse_up(self) -> None:
        self._mouse.release()

    def on_mouse_scroll_down(self, event: events.MouseEvent) -> None:
        self._turn(event, 1, event.shift)

    def on_mouse_scroll_up(self, event: events.MouseEvent) -> None:
        self._turn(event, -1, event.shift)

    def on_mouse_scroll_right(self, event: events.MouseEvent) -> None:
        self._turn(event, 1, sideways=True)

    def on_mouse_scroll_left(self, event: events.MouseEvent) -> None:
        self._turn(event, -1, sideways=True)

    def _follow_recording(self) -> None:
        if self._upkeep.has_grown():
            self._pacer.for_data()

    def _turn(self, event: events.MouseEvent, direction: int, sideways: bool) -> None:
        self._mouse.turn(self.surface.canvas, event.screen_x, event.screen_y, direction, sideways)
        self._pacer.for_user()

    def _draw_or_crash(self) -> None:
        try:
            self._upkeep.before_frame()
            canvas = draw_frame(self._session, *self.app.size)
            driver = self.app._driver if self.app.screen is self else None
            self.surface.show(canvas, driver.write if driver else None)
            self._upkeep.after_frame(canvas)
        except GlmonError as error:
            self.app.exit(error)
            return
        except Exception as error:  # noqa: BLE001 - asyncio would only log it, and freeze the screen
            self._pacer.stop()
            self.call_later(_raise, error)
            return
        _settle_memory()
        if (wait_s := self._upkeep.next_frame_s()) is not None:
            self._pacer.within(wait_s)


def _settle_memory() -> None:
    """What was made in starting never dies, and scanning it would stall a frame for 30 ms."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def _raise(error: Exception) -> None:
    raise error


class ScreenApp(App[GlmonError], inherit_bindings=False, inherit_css=False):
    """Ends with an error if its data could not be read, as from a damaged recording."""

    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False

    def __init__(
        self, session: ScreenState, driver: type[Driver] | None = None, shown: Canvas | None = None
    ) -> None:
        """`shown` is on the terminal already, and would blink if the app began with a blank."""
        self.session, self._shown = session, shown or Canvas(0, 0)
        super().__init__(driver, ansi_color=True)
        session.quit, session.open_palette = self.exit, self._open_palette

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return css_variables(self.session)

    def _open_palette(self) -> None:
        self.refresh_css(animate=False)
        self.push_screen(Commands(self.session))

    def get_default_screen(self) -> MainScreen:
        self.main = MainScreen(self.session, self._shown)
        return self.main
