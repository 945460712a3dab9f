"""Opens the screen. Loading Textual is half of the wait for it, so the first frame comes before."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from glmon.model.controls import Monitor
from glmon.model.timeline import Timeline
from glmon.tui.appearance import appearance_for
from glmon.tui.frame import draw_frame, update_of
from glmon.tui.options import ScreenOptions
from glmon.tui.state.screen import ScreenState

if TYPE_CHECKING:
    from glmon.tui.app import ScreenApp


def run_live(monitor: Monitor, options: ScreenOptions) -> int:
    """Runs until the user quits. Non-zero after a crash."""
    appearance = appearance_for(options)
    return _run(ScreenState(monitor.timelines, appearance, panels=options.panels, monitor=monitor))


def run_replay(timelines: Sequence[Timeline], title: str, options: ScreenOptions) -> int:
    """The same screen over a recording, which may still be growing."""
    return _run(ScreenState(timelines, appearance_for(options), panels=options.panels, title=title))


def _run(session: ScreenState) -> int:
    # Starting leaves no garbage. The app turns the collector on again once it is drawing.
    gc.disable()
    # While analysis runs, each numpy call of a frame may wait this long to get the lock back.
    sys.setswitchinterval(0.001)
    try:
        with _opened(session) as app:
            if error := app.run():
                raise error
    finally:
        gc.enable()
    return app.return_code or 0


@contextmanager
def _opened(session: ScreenState) -> Iterator[ScreenApp]:
    if sys.platform == "win32":
        from glmon.tui.app import ScreenApp

        yield ScreenApp(session)
        return

    from glmon.tui.terminal.takeover import TerminalTakeover

    with closing(
        TerminalTakeover("ascii" if session.appearance.glyphs.only_ascii else "utf-8")
    ) as hold:
        canvas = draw_frame(session, *hold.device.size())
        hold.show(update_of(canvas, canvas.changed_rows(None), session.appearance))

        from glmon.tui.app import ScreenApp
        from glmon.tui.terminal.driver import driver_for

        yield ScreenApp(session, driver_for(hold), canvas)
