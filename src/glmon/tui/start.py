"""Opens the screen, and gives the terminal back however it ends."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import closing, redirect_stderr, redirect_stdout

from glmon.model.controls import Monitor
from glmon.model.errors import GlmonError
from glmon.model.timeline import Timeline
from glmon.tui.appearance import appearance_for
from glmon.tui.event_loop import EventLoop
from glmon.tui.frame import next_frame, update_of
from glmon.tui.options import ScreenOptions
from glmon.tui.state.screen import ScreenState
from glmon.tui.terminal.system import Terminal


def run_live(monitor: Monitor, options: ScreenOptions) -> int:
    """Runs until the user quits. Non-zero after a crash."""
    appearance = appearance_for(options)
    return _run(ScreenState(monitor.timelines, appearance, panels=options.panels, monitor=monitor))


def run_replay(timelines: Sequence[Timeline], title: str, options: ScreenOptions) -> int:
    """The same screen over a recording, which may still be growing."""
    return _run(ScreenState(timelines, appearance_for(options), panels=options.panels, title=title))


def _run(screen: ScreenState) -> int:
    # Starting leaves no garbage. The app turns the collector on again.
    gc.disable()
    # While analysis runs, each numpy call of a frame may wait this long to get the lock back.
    sys.setswitchinterval(0.001)
    try:
        _show(screen)
    except GlmonError:
        raise
    except Exception:  # noqa: BLE001 - printed; a traced program is still waited for and summed up
        sys.excepthook(*sys.exc_info())
        return 1
    finally:
        gc.enable()
    return 0


def _show(screen: ScreenState) -> None:
    encoding = "ascii" if screen.appearance.glyphs.only_ascii else "utf-8"
    with (
        # A library's warning would be printed over the screen.
        open(os.devnull, "w", encoding="utf-8", errors="replace") as nowhere,
        redirect_stdout(nowhere),
        redirect_stderr(nowhere),
        closing(EventLoop()) as loop,
        closing(Terminal(encoding)) as terminal,
    ):
        shown = next_frame(screen, *terminal.size())
        terminal.show_first(update_of(shown, shown.changed_rows(None), screen.appearance))
        # The first frame need not wait for the actions to load.
        from glmon.tui.app import ScreenApp

        with closing(ScreenApp(screen, shown, terminal, loop)) as app:
            app.start()
            while not app.has_ended:
                loop.turn()
