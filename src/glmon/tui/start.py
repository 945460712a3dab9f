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
from glmon.tui.frame import next_frame, update_of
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


def _run(screen: ScreenState) -> int:
    # Starting leaves no garbage. The app turns the collector on again once it is drawing.
    gc.disable()
    # While analysis runs, each numpy call of a frame may wait this long to get the lock back.
    sys.setswitchinterval(0.001)
    try:
        with _opened(screen) as app:
            if error := app.run():
                raise error
    finally:
        gc.enable()
    return app.return_code or 0


@contextmanager
def _opened(screen: ScreenState) -> Iterator[ScreenApp]:
    if sys.platform == "win32":
        from glmon.tui.app import ScreenApp

        yield ScreenApp(screen)
        return

    from glmon.tui.terminal.posix import PosixTerminal

    encoding = "ascii" if screen.appearance.glyphs.only_ascii else "utf-8"
    with closing(PosixTerminal(encoding)) as terminal:
        canvas = next_frame(screen, *terminal.size())
        terminal.show_first(update_of(canvas, canvas.changed_rows(None), screen.appearance))

        from glmon.tui.app import ScreenApp
        from glmon.tui.textual_internals import driver_for

        yield ScreenApp(screen, canvas, driver_for(terminal))
